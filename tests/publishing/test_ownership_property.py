"""Random sequences of packs, uploads, deleted sources and a user's own changes. No byte of the user's is ever lost.

Converted weights and trained vocabularies count as the user's bytes, unless a source that still exists can give them.

To replay a failure, run the test with its seed: `-k "sequences[7]"`. The message lists the steps.
"""

import json
import random
import shutil
from pathlib import Path

import pytest
from folders import adopt_as_the_first_release_did, contents, first_release, write_files
from tiny_checkpoints import LATEST, random_state, write_source

from tokenbundle import BundleError, pack, upload

pytestmark = [pytest.mark.usefixtures("hashes_only"), pytest.mark.one_line]
FIRST_RELEASE = ["nanochat", "dendro", "spiece", "curriculum", "gpt2", "character", "model"]
CONFIGS = ("tokenizer_config.json", "special_tokens_map.json")
OWN_FILES = [
    *("notes.txt", "README.md", "tokenizer/notes.txt", "chat_template.jinja", "tokenizer.model", "vocab.json"),
    *("pytorch_model.bin", "model-00001-of-00002.safetensors", "bundle_base.py", "config.json", "tokenizer.json"),
]
VOCABULARIES = ("tokenizer/ranks.tiktoken", "tokenizer/bpe.json", "tokenizer.model", "vocab.json", "merges.txt")


def is_weights(name):
    return name.endswith(".safetensors")


def lost(before, after, is_kind):
    return [name for name in before if is_kind(name) and before[name] != after.get(name)]


class World:
    """A folder and a repo, with what the user has written in each."""

    def __init__(self, seed, folder, hub, sources):
        self.random, self.folder, self.hub, self.sources = random.Random(seed), folder, hub, sources
        self.in_folder, self.in_repo, self.steps, self.done = {}, {}, [], set()
        self.vocabulary_from = self.weights_from = None  # what the folder's were made from: a source, and a checkpoint

    def mark(self):
        return f"mine-{len(self.steps)}"

    def write(self, files):
        self.steps.append(f"write {', '.join(files)}")
        write_files(self.folder, files)
        self.in_folder |= files

    def add(self):
        self.write({self.random.choice(OWN_FILES): json.dumps({self.mark(): 1}).encode()})

    def save_model(self):
        config = json.dumps({"model_type": "llama", self.mark(): 1}).encode()
        self.write({"model.safetensors": self.mark().encode(), "config.json": config, "generation_config.json": config})

    def edit(self):
        files = contents(self.folder)
        likely = [name for name in files if "config" in name or name in ("README.md", "chat_template.jinja")]
        names = likely if likely and self.random.random() < 0.7 else sorted(files.keys() - {"tokenbundle.json"})
        if names:
            name = self.random.choice(sorted(names))
            is_config = name.endswith(("config.json", "_map.json"))
            edited = json.dumps(json.loads(files[name]) | {self.mark(): "x"}).encode() if is_config else None
            self.write(
                {name: edited or files[name] + (f"\n{self.mark()}\n".encode() if name == "README.md" else b"\n")}
            )

    def delete(self):
        if self.in_folder:
            name = self.random.choice(sorted(self.in_folder))
            self.steps.append(f"delete {name}")
            (self.folder / name).unlink()
            del self.in_folder[name]

    def add_to_repo(self):
        files = {self.random.choice(OWN_FILES): self.mark().encode()}
        self.steps.append(f"commit {', '.join(files)}")
        self.hub.put(files)
        self.in_repo |= files

    def delete_source(self):
        if deletable := sorted(name for name, path in self.sources.items() if isinstance(path, Path)):
            name = self.random.choice(deletable)
            self.steps.append(f"delete the source {name}")
            path = self.sources.pop(name)
            shutil.rmtree(path) if path.is_dir() else path.unlink()

    def train(self):
        """The run gets a later checkpoint, and may lose its earlier ones."""
        if run := self.sources.get("model"):
            clears = self.random.random() < 0.5
            self.steps.append(f"train{' and clear the earlier checkpoints' * clears}")
            if clears:
                shutil.rmtree(run / "base_checkpoints")
            state = {name: tensor + len(self.steps) / 64 for name, tensor in random_state(LATEST).items()}
            write_source(run, state=state, place=f"base_checkpoints/d{3 + len(self.steps)}")
            if self.random.random() < 0.6:
                self.pack_source("model", run, {"tokenizer_only": False, "replace": False})

    def check_folder(self, name, options, before, after):
        """Weights and a vocabulary may go only if the source that was packed could make them again."""
        has_model = name in ("model", "itself") and not options["tokenizer_only"]
        if gone := lost(before, after, is_weights):
            assert has_model, gone
            assert options["replace"] or (name == "model" and self.weights_from and self.weights_from.exists()), gone
        kind = {"pickle": "model", "itself": self.vocabulary_from}.get(name, name)
        if gone := lost(before, after, VOCABULARIES.__contains__):
            assert options["replace"] or kind == self.vocabulary_from, gone
        self.vocabulary_from = kind
        if name == "model" and has_model:
            tag = json.loads(after["config.json"])["nanochat_checkpoint"]["tag"]
            self.weights_from = self.sources["model"] / "base_checkpoints" / tag
        if options["replace"]:  # The user has given up these, and only these.
            given_up = ("model", "config.json", "generation_config.json", "tokenizer.json", *VOCABULARIES)
            for changed in lost(before, after, lambda each: each.startswith(given_up)):
                self.in_folder.pop(changed, None)

    def source(self):
        name = self.random.choice([*self.sources, *["model"] * 3 * ("model" in self.sources), *["itself"] * 3])
        options = {"tokenizer_only": self.random.random() < 0.2, "replace": self.random.random() < 0.25}
        return name, self.sources.get(name, self.folder), options

    def pack(self):
        self.pack_source(*self.source())

    def pack_source(self, name, source, options):
        before = contents(self.folder)
        self.steps.append(f"pack {name} {options}")
        try:
            report = pack(source, self.folder, **options)
        except BundleError as error:
            assert contents(self.folder) == before
            if len(self.steps) > 20 and str(error).endswith("or move the file."):  # In the end the user does so.
                clash = str(error).partition(": ")[0].removeprefix(f"{self.folder}/")
                (self.folder / clash).unlink()
                self.in_folder.pop(clash, None)
            return
        self.done.add("pack")
        after = contents(self.folder)
        assert {name for name in before if before[name] != after.get(name)} == {*report.replaced, *report.removed}
        self.check_folder(name, options, before, after)
        if "README.md" in self.in_folder and "README.md" in report.replaced:  # Only our part of a card may change.
            assert before["README.md"].count(b"mine-") == after["README.md"].count(b"mine-")
            self.in_folder["README.md"] = after["README.md"]
        for config in self.in_folder.keys() & CONFIGS if name == "itself" else ():
            marks = {key for key in json.loads(self.in_folder[config]) if key.startswith("mine")}
            assert marks <= json.loads(after[config]).keys()
            self.in_folder[config] = after[config]

    def upload(self):
        (name, source, options), before = self.source(), self.hub.files()
        self.steps.append(f"upload {name} {options}")
        try:
            published = upload(source, "me/repo", **options).published
        except BundleError:
            assert self.hub.files() == before
            return
        self.done.add("upload")
        after = self.hub.files()
        assert {name for name in before if before[name] != after.get(name)} == {*published.replaced, *published.removed}
        has_model = name in ("model", "itself") and not options["tokenizer_only"]
        assert has_model or not lost(before, after, is_weights)
        if name != "itself":  # Our own card and a tokenizer's config.json never replace the user's text.
            assert before.get("README.md", b"").count(b"mine-") == after["README.md"].count(b"mine-")
            assert has_model or "config.json" not in self.in_repo.keys() & set(published.replaced)
        of_old_model = [each for each in published.removed if has_model and each.startswith(("model", "generation"))]
        for changed in (*published.replaced, *of_old_model):
            self.in_repo.pop(changed, None)
        self.in_repo |= {name: data for name, data in after.items() if b"mine-" in data}

    def rehearse_on_folder(self):
        name, source, options = self.source()
        self.steps.append(f"rehearse {name} {options}")
        before = contents(self.folder)
        try:
            published = upload(source, "me/other", rehearse_on=self.folder, **options).published
            removed = self.in_folder.keys() & set(published.removed)
            assert all(each.startswith(("model", "generation")) for each in removed)
        except BundleError:
            pass
        assert contents(self.folder) == before

    def step(self):
        actions = {self.pack: 6, self.upload: 3, self.edit: 2, self.delete: 2, self.rehearse_on_folder: 1}
        actions |= {self.add: 1, self.save_model: 1, self.add_to_repo: 1, self.delete_source: 1, self.train: 2}
        self.random.choices(list(actions), list(actions.values()))[0]()
        folder, repo = contents(self.folder), self.hub.files()
        assert [name for name, data in self.in_folder.items() if folder.get(name) != data] == []
        assert [name for name, data in self.in_repo.items() if repo.get(name) != data] == []


@pytest.mark.slow
@pytest.mark.parametrize("seed", [0, 1, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(2, 14))])
def test_sequences(seed, hub, sources, tmp_path):
    own = {"model": write_source(tmp_path / "source")}
    own["pickle"] = Path(shutil.copy(own["model"] / "tokenizer/tokenizer.pkl", tmp_path))
    for name, source in sources.items():  # They are copied, so that they can be deleted.
        if isinstance(source, Path):
            (copy := tmp_path / "sources" / name).mkdir(parents=True)
            source = Path((shutil.copytree if source.is_dir() else shutil.copy)(source, copy / source.name))
        own[name] = source
    world = World(seed, tmp_path / "folder", hub, own)
    world.folder.mkdir()
    hub.put({})
    if seed % 2:
        name = FIRST_RELEASE[seed // 2 % len(FIRST_RELEASE)]
        first_release(name, world.folder)
        world.vocabulary_from, world.weights_from = name, own["model"] / "base_checkpoints/d3"
        if name != "model" and seed % 4 == 1:
            world.save_model()
            adopt_as_the_first_release_did(world.folder, *world.in_folder)
        hub.put(contents(world.folder))
        world.in_repo |= world.in_folder
    else:
        world.pack_source("model", own["model"], {"tokenizer_only": False, "replace": False})
        while len(world.steps) < 5:  # Later steps seldom leave a converted model alone for long enough.
            world.train()
    try:
        while len(world.steps) < 14 or (len(world.steps) < 80 and len(world.done) < 2):
            world.step()
    except AssertionError as error:
        raise AssertionError(f"after: {'; '.join(world.steps)}") from error
    assert world.done == {"pack", "upload"}

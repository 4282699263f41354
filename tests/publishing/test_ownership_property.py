"""Random sequences of packs, uploads and a user's own changes. No byte that the user wrote is ever lost.

To replay a failure, run the test with its seed: `-k "sequences[7]"`. The message lists the steps.
"""

import json
import random

import pytest
from folders import adopt_as_the_first_release_did, contents, first_release, write_files
from tiny_checkpoints import write_source

from tokenbundle import BundleError, pack, upload

pytestmark = [pytest.mark.usefixtures("hashes_only"), pytest.mark.one_line]
FIRST_RELEASE = ["nanochat", "dendro", "spiece", "curriculum", "gpt2", "character", "model"]
CONFIGS = ("tokenizer_config.json", "special_tokens_map.json")
OWN_FILES = [
    *("notes.txt", "README.md", "tokenizer/notes.txt", "chat_template.jinja", "tokenizer.model", "vocab.json"),
    *("pytorch_model.bin", "model-00001-of-00002.safetensors", "bundle_base.py", "config.json", "tokenizer.json"),
]


class World:
    """A folder and a repo, with what the user has written in each."""

    def __init__(self, seed, folder, hub, sources):
        self.random, self.folder, self.hub, self.sources = random.Random(seed), folder, hub, sources
        self.in_folder, self.in_repo, self.steps, self.done = {}, {}, [], set()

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
            self.write({name: edited or files[name] + b"\n"})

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

    def source(self):
        name = self.random.choice([*self.sources, "itself", "itself", "itself"])
        return name, self.sources.get(name, self.folder), {"tokenizer_only": self.random.random() < 0.2}

    def pack(self):
        (name, source, options), before = self.source(), contents(self.folder)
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
        for replaced in published.replaced:
            if replaced in self.in_repo and replaced in (
                "README.md",
                "config.json",
            ):  # Our defaults never replace these.
                assert name == "itself" or (name, replaced) == ("model", "config.json")
            self.in_repo.pop(replaced, None)
        self.in_repo |= {name: data for name, data in after.items() if b"mine-" in data}

    def rehearse_on_folder(self):
        name, source, options = self.source()
        self.steps.append(f"rehearse {name} {options}")
        before = contents(self.folder)
        try:
            published = upload(source, "me/other", rehearse_on=self.folder, **options).published
            assert not self.in_folder.keys() & set(published.removed)
        except BundleError:
            pass
        assert contents(self.folder) == before

    def step(self):
        actions = {self.pack: 6, self.upload: 3, self.edit: 2, self.delete: 2, self.rehearse_on_folder: 1}
        actions |= {self.add: 1, self.save_model: 1, self.add_to_repo: 1}
        self.random.choices(list(actions), list(actions.values()))[0]()
        folder, repo = contents(self.folder), self.hub.files()
        assert [name for name, data in self.in_folder.items() if folder.get(name) != data] == []
        assert [name for name, data in self.in_repo.items() if repo.get(name) != data] == []


@pytest.mark.parametrize("seed", [0, 1, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(2, 14))])
def test_sequences(seed, hub, sources, tmp_path):
    world = World(seed, tmp_path / "folder", hub, sources | {"model": write_source(tmp_path / "source")})
    world.folder.mkdir()
    hub.put({})
    if seed % 2:
        name = FIRST_RELEASE[seed // 2 % len(FIRST_RELEASE)]
        first_release(name, world.folder)
        if name != "model" and seed % 4 == 1:
            world.save_model()
            adopt_as_the_first_release_did(world.folder, *world.in_folder)
        hub.put(contents(world.folder))
        world.in_repo |= world.in_folder
    try:
        while len(world.steps) < 14 or (len(world.steps) < 80 and len(world.done) < 2):
            world.step()
    except AssertionError as error:
        raise AssertionError(f"after: {'; '.join(world.steps)}") from error
    assert world.done == {"pack", "upload"}

"""An update keeps what the user chose or wrote earlier, and our part of the card stays current."""

import json
import shutil

import pytest
import yaml
from folders import FROZEN, contents, edit_json, first_release, write_files
from tiny_checkpoints import write_source
from tiny_models import TEMPLATE, write_llama, write_tokenizer

from tokenbundle import BundleError, pack, upload

pytestmark = pytest.mark.one_line
SECTION = (
    "## Results\n\nIt is good at sums.\n\n| | |\n|---|---|\n| Layers | 99 |\n\n```python\nprint(1)\n\n# mine\n```\n"
)
EDITED = TEMPLATE.replace("[SEP]", " and [SEP]").encode()


class Place:
    """A folder or a repo, with one way to update it and to edit it."""

    def __init__(self, folder, hub):
        self.folder, self.hub = folder, hub

    def update(self, source, **options):
        return upload(source, "me/repo", **options) if self.hub else pack(source, self.folder, **options)

    def files(self):
        return self.hub.files() if self.hub else contents(self.folder)

    def put(self, files):
        self.hub.put(files) if self.hub else write_files(self.folder, files)

    @property
    def card(self):
        return self.files()["README.md"].decode()

    def edit_card(self, change):
        self.put({"README.md": change(self.card).encode()})


@pytest.fixture(params=["folder", pytest.param("repo", marks=pytest.mark.slow)])
def place(request, hub, hashes_only, tmp_path):
    return Place(tmp_path / "bundle", hub if request.param == "repo" else None)


def train_further(run):
    return write_source(run, place="chatsft_checkpoints/d3", meta={"val_bpb": 0.75, "val_loss": 2.5})


def with_additions(card):
    card = card.replace("library_name:", "language:\n- nb  # Norwegian\nlibrary_name:")
    card = card.replace("\n## Tokenizer\n", "\n## Tokenizer\n\nAsk me first.\n").replace(
        "| Width |", "| `mmlu` | 0.3 |\n| Width |"
    )
    return f"{card}\n{SECTION}"


def test_the_licence_the_description_and_the_constants_carry_over(place, tmp_path):
    run = write_source(tmp_path / "run")
    place.update(run, license="mit", description="For sums.", settings={"logit_softcap": 30, "qk_scale": 2})
    place.update(train_further(run), settings={"qk_scale": 3})
    config = json.loads(place.files()["config.json"])
    assert (config["logit_softcap"], config["qk_scale"], config["nanochat_checkpoint"]["stage"]) == (30, 3, "sft")
    assert "license: mit\n" in place.card and "\nFor sums.\n" in place.card
    place.update(run, license="apache-2.0", description="")
    assert "license: apache-2.0\n" in place.card and "mit" not in place.card and "For sums" not in place.card


@pytest.mark.parametrize("written_by", ["this release", "the first release"])
def test_added_text_stays_and_our_part_is_current(written_by, place, tmp_path):
    run = write_source(tmp_path / "run")
    if written_by == "the first release":
        place.put(contents(first_release("model", tmp_path / "first")))
    else:
        place.update(run)
    place.edit_card(with_additions)
    place.update(train_further(run))
    updated = place.card
    place.update(run)
    assert place.card == updated
    fresh = Place(tmp_path / "fresh", None)
    fresh.update(run)
    expected = with_additions(fresh.card)
    if place.hub:
        expected = expected.replace("path/to/this/bundle", "me/repo").replace("# Chat model", "# `me/repo`")
    assert updated == expected and "| Validation bits per byte | 0.75 |" in updated


@pytest.mark.parametrize("name", ["nanochat", "stock", "spiece", "ranks", "merges"])
def test_a_card_of_the_last_release_is_recognised_in_full(name, tmp_path):
    shutil.unpack_archive(FROZEN / "bundles-v2" / f"{name}.zip", bundle := tmp_path / "bundle")
    pack(bundle, tmp_path / "fresh")
    with (bundle / "README.md").open("a") as card:
        card.write(f"\n{SECTION}")
    pack(bundle, bundle)
    assert (bundle / "README.md").read_text() == f"{(tmp_path / 'fresh/README.md').read_text()}\n{SECTION}"


def test_what_the_user_has_reworded_or_deleted_stays_so(place, tmp_path):
    def edited(card):
        title, example = next(line for line in card.split("\n") if line.startswith("# ")), card.split("```")[1]
        card = card.replace(title, "# Summer").replace(f"```{example}```\n\n", "").replace("e: mit", "e: other")
        return card.replace("ids (nanochat byte-level BPE).", "ids. It is mine.").replace("\n", "\r\n")

    place.update(run := write_source(tmp_path / "run"), license="mit")
    place.edit_card(edited)
    before = place.card
    place.update(run)
    assert place.card == before
    place.update(train_further(run), license="apache-2.0")
    assert "stage sft" in place.card and "stage base" not in place.card
    assert yaml.safe_load(place.card.split("---")[1])["license"] == "apache-2.0" and place.card.count("\n# ") == 1


@pytest.mark.slow
def test_the_sources_own_card_is_updated_around_what_was_added_in_the_repo(hub, hashes_only, tmp_path):
    source, repo = write_llama(tmp_path / "source"), Place(None, hub)
    repo.update(write_files(source, {"README.md": b"---\ntags: [a]\n---\n\n# Mine\n\nScore: 1.\n"}), license="mit")
    repo.edit_card(lambda card: f"{card}\n{SECTION}")
    repo.update(write_files(source, {"README.md": b"---\ntags: [b]\n---\n\n# Mine\n\nScore: 2.\n"}))
    assert repo.card == f"---\nlicense: mit\ntags: [b]\n---\n\n# Mine\n\nScore: 2.\n\n{SECTION}"


@pytest.mark.slow
def test_text_that_was_added_in_a_bundle_and_text_that_was_added_in_its_repo_both_stay(hub, hashes_only, tmp_path):
    bundle, repo = Place(tmp_path / "bundle", None), Place(None, hub)
    bundle.update("dendro")
    bundle.edit_card(lambda card: f"{card}\nFirst draft.\n")
    repo.update(bundle.folder)
    repo.edit_card(lambda card: f"{card}\n{SECTION}")
    bundle.edit_card(lambda card: card.replace("First", "Second"))
    repo.update(bundle.folder)
    assert repo.card.endswith(f"them.\n\nSecond draft.\n\n{SECTION}") and 'repo = "me/repo"' in repo.card


@pytest.mark.slow
def test_a_template_that_was_edited_in_the_repo_stays_through_real_checks(bundles, hub):
    upload(bundles["nanochat"], "me/repo")
    edited = b"{{ '<|bos|>Be brief.' }}" + hub.files()["chat_template.jinja"]
    hub.put({"chat_template.jinja": edited})
    report = upload(bundles["nanochat"], "me/repo")
    assert report.ok and hub.files()["chat_template.jinja"] == edited, report.before.findings


@pytest.mark.slow
@pytest.mark.parametrize("where", ["file", "config"])
def test_an_edited_template_stays_until_another_is_chosen(where, hub, hashes_only, tmp_path):
    source = write_tokenizer(tmp_path / "source", chat_template=TEMPLATE)
    upload(source, "me/repo")
    config = json.loads(hub.files()["tokenizer_config.json"]) | {"chat_template": EDITED.decode()}
    hub.put(
        {"chat_template.jinja": EDITED} if where == "file" else {"tokenizer_config.json": json.dumps(config).encode()}
    )
    for _ in range(2):
        upload(source, "me/repo")
        assert hub.files()["chat_template.jinja"] == EDITED
    edit_json(source / "tokenizer_config.json", chat_template=f"a {TEMPLATE}")
    with pytest.raises(BundleError, match="edited in the repo, and the source's template has changed too"):
        upload(source, "me/repo")
    upload(source, "me/repo", chat_template=write_files(tmp_path, {"t.jinja": TEMPLATE.encode()}) / "t.jinja")
    upload(source, "me/repo")
    assert json.loads(hub.files()["tokenizer_config.json"])["chat_template"] == f"a {TEMPLATE}"
    assert hub.files().get("chat_template.jinja") in (None, f"a {TEMPLATE}".encode())


@pytest.mark.slow
def test_a_named_template_that_was_edited_in_the_repo_is_not_overwritten(hub, hashes_only, tmp_path):
    files = dict.fromkeys(("chat_template.jinja", "additional_chat_templates/b.jinja"), TEMPLATE.encode())
    upload(source := write_files(write_tokenizer(tmp_path / "source"), files), "me/repo")
    hub.put({"additional_chat_templates/b.jinja": EDITED})
    with pytest.raises(BundleError, match="b.jinja: it was edited in the repo"):
        upload(source, "me/repo")

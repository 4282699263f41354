"""`pack`: what it writes, what it refuses, and what it leaves alone."""

import json
import os
import pickle
import shutil
from pathlib import Path

import pytest
import tiktoken
import yaml
from folders import contents
from huggingface_hub import ModelCard
from markdown_it import MarkdownIt
from tiny_checkpoints import write_source
from vocabularies import BYTES, CONTROLS, NANOCHAT_PATTERN, encoding_of, write_pickle

from tokenbundle import BundleError, pack


def pickled(ranks=BYTES, controls=None):
    """tiktoken would panic on some of these, so the state is set by hand."""
    encoding = tiktoken.Encoding.__new__(tiktoken.Encoding)
    encoding.name, encoding._pat_str = "bad", NANOCHAT_PATTERN
    encoding._mergeable_ranks, encoding._special_tokens = ranks, controls or {"<|bos|>": 300}
    return pickle.dumps(encoding)


class MakesAFolder:
    def __reduce__(self):
        return os.mkdir, ("ran",)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        pytest.param(b"", "empty", id="empty"),
        pytest.param(pickled()[:900], "cut off", id="cut off"),
        pytest.param(b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n", "Git LFS", id="pointer"),
        pytest.param(pickle.dumps(MakesAFolder()), "mkdir', which was not run", id="other class"),
        pytest.param(pickled({t: i for t, i in BYTES.items() if i != 65}), "byte 0x41 is missing", id="missing byte"),
        pytest.param(pickled(BYTES | {b"ab": 7}), "rank 7 is repeated", id="repeated rank"),
        pytest.param(pickled(controls={"<|bos|>": 9}), "control id 9 collides", id="colliding id"),
        pytest.param(pickled(BYTES | {b"ab": 10**12}), "limit", id="huge id"),
    ],
)
def test_a_bad_pickle_is_one_line_and_changes_nothing(data, cause, run, bundles, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("tokenizer.pkl").write_bytes(data)
    shutil.copytree(bundles["dendro"], "old")
    before = contents(tmp_path)
    for out in ("old", "new/bundle"):
        status, printed, error = run("pack", "tokenizer.pkl", out)
        assert (status, printed, error.count("\n")) == (2, "", 1)
        assert error.startswith("tokenbundle pack: tokenizer.pkl: ") and cause in error and "; " in error
    assert contents(tmp_path) == before and sorted(os.listdir()) == ["old", "tokenizer.pkl"]


@pytest.mark.parametrize(
    ("files", "source", "options", "message"),
    [
        ({}, "absent.pkl", {}, "no such file"),
        ({}, ".", {}, "no tokenizer is in this folder"),
        ({"160k.model": b""}, ".", {}, "such as 160k.model"),
        ({"notes.txt": b"a"}, "notes.txt", {}, "not a kind of file"),
        ({"ranks": b""}, "ranks", {}, "the file is empty"),
        ({}, "", {}, "a path is empty"),
        ({"model_000007.pt": b""}, ".", {}, "give the nanochat directory"),
        ({"tokenizer.json": b"{}"}, "tokenizer.json", {}, "not a tokenizer.json that"),
        ({"x.model": b"not a model"}, "x.model", {}, "x.model"),
        ({"vocab.json": b"{}"}, ".", {}, "merges.txt"),
        ({}, "dendro", {"no_dummy_prefix": True}, "only SentencePiece"),
        ({}, "dendro", {"step": 5}, "no nanochat checkpoint"),
        ({}, "hf://no-owner", {}, "not a repo id"),
        ({"out": b"a file"}, "dendro", {}, "a file is in the way"),
    ],
)
def test_other_bad_input_is_named(files, source, options, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, data in files.items():
        Path(name).write_bytes(data)
    with pytest.raises(BundleError, match=message):
        pack(source, "out", **options)
    assert contents(tmp_path) == files


@pytest.mark.parametrize(
    "family", ["nanochat", "dendro", "spiece", "curriculum", "gpt2", "character", "ranks", "merges"]
)
def test_packing_again_from_the_source_or_the_bundle_gives_the_same_bytes(family, sources, bundles, tmp_path):
    pack(sources[family], tmp_path / "one", code=True)
    pack(tmp_path / "one", tmp_path / "one")
    pack(tmp_path / "one", tmp_path / "two")
    assert contents(tmp_path / "one") == contents(tmp_path / "two") == contents(bundles[family])
    assert not list(tmp_path.rglob("*.pkl")) and not list(tmp_path.rglob(".*"))


def test_a_bundle_inside_a_nanochat_directory_does_not_hide_later_training(tmp_path):
    pack(write_source(tmp_path), tmp_path)
    write_source(tmp_path, place="chatsft_checkpoints/d3")
    assert "stage sft" in pack(tmp_path, tmp_path).notes[0] and "stage sft" in (tmp_path / "README.md").read_text()
    write_pickle(tmp_path / "tokenizer", encoding_of(BYTES))
    with pytest.raises(BundleError, match="tokenizer.pkl: it gives other ids"):
        pack(tmp_path, tmp_path)


def test_the_json_report_and_the_manifests_ids(run, sources, tmp_path):
    status, printed, _ = run("pack", sources["nanochat"], tmp_path, "--json")
    report, manifest = json.loads(printed), json.loads((tmp_path / "tokenbundle.json").read_bytes())
    assert (status, report["family"], report["vocab_size"], report["engine"]) == (0, "nanochat", 909, "native")
    assert report["files"] == sorted(contents(tmp_path))
    encoding = pickle.loads(sources["nanochat"].read_bytes())
    assert manifest["format_version"] == 2 and len(manifest["probes"]) > 10
    assert all(probe["ids"] == encoding.encode_ordinary(probe["text"]) for probe in manifest["probes"])


def test_another_family_replaces_the_bundle_and_nothing_else(sources, bundles, tmp_path):
    pack(sources["nanochat"], tmp_path)
    mine = {"notes.txt": b"mine", "README.md": b"# Mine", "chat_template.jinja": b"edited", "config.json": b"{}"}
    for name, data in mine.items():
        (tmp_path / name).write_bytes(data)
    report = pack("character", tmp_path, replace=True)
    found, fresh = contents(tmp_path), contents(bundles["character"])
    assert found.pop("tokenbundle.json") != fresh.pop("tokenbundle.json")  # It has no hash of a new card.
    assert found == fresh | mine and not (tmp_path / "tokenizer").exists()
    assert any("chat_template.jinja is not the bundle's, and may shadow" in note for note in report.notes)


def test_a_model_that_was_saved_beside_the_tokenizer_keeps_its_config(sources, tmp_path):
    pack(sources["nanochat"], tmp_path)
    (tmp_path / "config.json").write_text('{"model_type": "llama"}')
    assert "config.json" not in pack(sources["nanochat"], tmp_path).files
    assert (tmp_path / "config.json").read_text() == '{"model_type": "llama"}'


def test_a_file_that_pack_did_not_write_is_not_replaced(tmp_path):
    (tmp_path / "tokenizer.json").write_text("mine")
    with pytest.raises(BundleError, match="tokenizer.json: pack did not write this file"):
        pack("dendro", tmp_path)
    assert os.listdir(tmp_path) == ["tokenizer.json"] and (tmp_path / "tokenizer.json").read_text() == "mine"


def test_the_card_has_valid_metadata_and_keeps_token_names_text(tmp_path):
    hostile = ["<script>x</script>", "`` [a](b) `", "\n---\nlicense: x\n# Title\n```python", "`x", "![](u)", "x\\"]
    controls = {name: 256 + i for i, name in enumerate(CONTROLS + hostile)}
    pack(write_pickle(tmp_path, encoding_of(BYTES, controls=controls)), tmp_path / "out")
    text = (tmp_path / "out/README.md").read_text("utf-8")
    metadata = {"library_name": "transformers", "tags": ["tokenizer", "tokenbundle", "nanochat"]}
    assert ModelCard(text).data.to_dict() == yaml.safe_load(text.split("---\n")[1]) == metadata

    blocks = MarkdownIt().parse(ModelCard(text).text)
    (line,) = [block for block in blocks if block.content.startswith("Control tokens")]
    assert {part.type for part in line.children} == {"text", "code_inline"}
    shown = [part.content for part in line.children if part.type == "code_inline"]
    assert shown == [name.replace("\n", "\\n") for name in controls]
    assert [block.type for block in blocks].count("fence") == 2

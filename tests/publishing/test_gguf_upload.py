"""`upload --gguf`, and what later commands do with that file."""

import pytest
from folders import write_files
from llamacpp.gguf_cases import write_model

from tokenbundle import BundleError, export, pack, upload

pytestmark = pytest.mark.one_line


@pytest.fixture
def source(tmp_path):
    return write_model(tmp_path / "source")


@pytest.mark.slow
def test_it_is_in_the_commit_and_in_the_card(source, hub, tmp_path):
    report = upload(source, "me/repo", gguf=True, gguf_dtype="q8_0", keep_download=tmp_path / "kept")
    export(source, tmp_path / "out", to="gguf", dtype="q8_0")
    assert report.ok and report.packed.gguf.ok and hub.commits() == 1
    assert hub.files()["model.gguf"] == (tmp_path / "out/model.gguf").read_bytes()
    assert b"hf download me/repo model.gguf --local-dir .\nllama-cli -m model.gguf" in hub.files()["README.md"]
    for again in (tmp_path / "kept", "hf://me/repo"):
        assert "model.gguf" not in pack(again, tmp_path / "again").files


def test_a_file_of_older_weights_does_not_stay(source, hub, hashes_only):
    upload(source, "me/repo", gguf=True)
    assert not upload(source, "me/repo", gguf=True).published.changed
    assert "model.gguf was kept" in " ".join(upload(source, "me/repo", tokenizer_only=True).packed.notes)
    assert upload(write_model(source, seed=1), "me/repo").published.removed == ("model.gguf",)
    assert b"llama.cpp" not in hub.files()["README.md"]


def test_the_sources_own_card_gets_the_section(source, hub, hashes_only):
    upload(write_files(source, {"README.md": b"---\ntags: [a]\n---\n# Mine\n"}), "me/repo", gguf=True)
    assert hub.files()["README.md"].startswith(b"---\ntags: [a]\n---\n# Mine\n\n## llama.cpp\n")


def test_other_ids_send_nothing_unless_asked_and_then_the_card_says_so(source, hub, hashes_only):
    with pytest.raises(BundleError, match="cannot be exported exactly"):
        upload(source, "me/repo", gguf=True, add_bos=True)
    assert not hub.server.repos
    upload(source, "me/repo", gguf=True, add_bos=True, inexact=True)
    assert b"other ids than training did" in hub.files()["README.md"]

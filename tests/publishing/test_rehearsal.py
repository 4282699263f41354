"""The whole way, with every check: pack, verify, commit, download, verify."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import sentencepiece
import transformers
from tiny_checkpoints import FIRST, write_source
from transformers import AutoTokenizer
from vocabularies import write_curriculum

from tokenbundle import BundleError, api, upload, verify
from tokenbundle.hub.local import LocalHub

ROOT = Path(__file__).parents[2]
ENGINES = {
    "nanochat": "native",
    "dendro": "portable",
    "curriculum": "native",
    "gpt2": "native",
    "character": "portable",
}


@pytest.mark.parametrize(("family", "engine"), ENGINES.items())
@pytest.mark.slow
def test_each_family_ends_verified_with_no_finding(family, engine, sources):
    report = upload(sources[family], "demo/tiny", rehearse=True)
    assert report.ok and report.before.engine == report.after.engine == engine
    assert not report.before.findings and not report.after.findings
    assert {"vocabulary", "model card", "save and reload"} <= {check.name for check in report.before.checks}
    assert {"file hashes", "recorded ids", "probe texts"} <= {check.name for check in report.after.checks}
    has_stock_reader = "without trust" in {check.reader for check in report.after.checks}
    assert has_stock_reader == (family in ("nanochat", "dendro", "gpt2"))


@pytest.mark.slow
def test_the_dummy_prefix_stays_off_in_the_download(hub, sources, tmp_path):
    report = upload(sources["spiece"], "me/repo", no_dummy_prefix=True)
    assert report.ok and not report.before.findings and not report.after.findings
    for name, data in hub.files().items():
        (tmp_path / name).write_bytes(data)
    library = sentencepiece.SentencePieceProcessor(model_file=str(sources["spiece"]))
    tokenizer = AutoTokenizer.from_pretrained(tmp_path, trust_remote_code=True)
    assert tokenizer.encode(" the end") == library.encode("the end") != tokenizer.encode("the end")
    assert verify("me/repo", against=sources["spiece"]).ok


@pytest.mark.one_line
@pytest.mark.slow
def test_the_files_that_a_repo_keeps_are_checked_before_the_commit(hub):
    hub.put({"chat_template.jinja": b"{{ raise_exception('left over') }}"})
    report = upload("character", "me/repo")
    assert not report.before.ok and not report.ok and report.published is None
    assert [check.name for check in report.before.checks if not check.ok] == ["chat template"]
    assert "tokenbundle.json" not in hub.files()


@pytest.mark.slow
def test_the_users_token_is_neither_sent_nor_printed(run, hashes_only, monkeypatch):
    seen = []

    class Listening(LocalHub):
        def __init__(self):
            super().__init__()
            self.before = lambda method, path, headers: seen.append(f"{path} {headers}")

    monkeypatch.setattr(api, "LocalHub", Listening)
    monkeypatch.setenv("HF_TOKEN", "hf_secret")
    status, printed, error = run("upload", "dendro", "demo/tiny", "--rehearse", "--json")
    assert status == 0 and json.loads(printed)["rehearsal"]
    assert upload("dendro", "demo/tiny", rehearse=True, token="hf_secret").ok
    assert any("Bearer rehearsal-" in request for request in seen)
    assert "hf_secret" not in "".join([*seen, printed, error])


@pytest.mark.slow
@pytest.mark.one_line
def test_retired_ids_and_added_tokens_are_no_fault(tmp_path):
    size = len(json.loads((write_curriculum(tmp_path / "source") / "vocab.json").read_bytes()))
    write_curriculum(tmp_path / "source", compatibility_reserved_ids={"<|user|>": size})
    api.pack(tmp_path / "source", tmp_path / "bundle")
    tokenizer = AutoTokenizer.from_pretrained(tmp_path / "bundle", trust_remote_code=True)
    tokenizer.add_tokens(["zqz"])
    tokenizer.save_pretrained(tmp_path / "saved")
    report = verify(tmp_path / "saved", against=tmp_path / "source")
    assert report.ok and {finding.text for finding in report.findings} == {"zqz"}


@pytest.mark.one_line
@pytest.mark.slow
def test_a_stock_model_is_verified_and_keeps_its_tokenizers_code(tmp_path):
    api.pack(write_source(tmp_path / "source", FIRST), tmp_path / "bundle", stock=True)
    if transformers.__version__.startswith("4."):
        with pytest.raises(BundleError, match="has no nanochat class"):
            verify(tmp_path / "bundle")
    else:
        report = verify(tmp_path / "bundle", against=tmp_path / "source")
        assert report.ok and not report.findings and report.engine == "native"


@pytest.mark.long
@pytest.mark.shared
@pytest.mark.one_line
def test_the_script_rehearses_a_real_vocabulary_offline(shared_data, tmp_path):
    command = [sys.executable, ROOT / "upload.py", shared_data / "nanochat-65536", "demo/nanochat", "--rehearse"]
    done = subprocess.run(
        command, cwd=tmp_path, env=os.environ | {"HF_HUB_OFFLINE": "1"}, capture_output=True, text=True
    )
    assert (done.returncode, done.stderr) == (0, "") and not list(tmp_path.iterdir())
    assert "65,536 ids" in done.stdout and len(done.stdout.splitlines()) == 4
    assert done.stdout.splitlines()[-1].startswith("Verified demo/nanochat@")
    assert done.stdout.endswith("against tiktoken.\n")


@pytest.mark.shared
@pytest.mark.one_line
@pytest.mark.parametrize("name", ["sentencepiece/test_model.model", "sentencepiece/tokenizer.model.v1", "curriculum"])
def test_real_sources_have_no_finding(name, shared_data, tmp_path):
    api.pack(shared_data / name, tmp_path)
    report = verify(tmp_path, against=shared_data / name)
    assert report.ok and not report.findings

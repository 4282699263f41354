"""`upload`, and `hf://` sources, with the real client and a local Hub."""

import json
import shutil

import pytest
import torch
from tiny_checkpoints import write_source

from tokenbundle import BundleError, api, export, pack, upload, verify
from tokenbundle.report import VerifyReport

pytestmark = pytest.mark.usefixtures("hashes_only")


def test_a_new_repo_is_private_and_gets_the_bundle_alone_in_one_commit(hub, run, bundles, tmp_path):
    bundle = shutil.copytree(bundles["nanochat"], tmp_path / "bundle")
    (bundle / "secrets.txt").write_text("not for the Hub")
    status, printed, _ = run("upload", bundle, "me/repo", "--json")
    report, files = json.loads(printed), hub.files()
    assert status == 0 and report["ok"] and report["published"]["private"] and hub.server.repos["me/repo"].private
    assert hub.commits() == 1 and report["published"]["commit"] == hub.server.repos["me/repo"].refs["main"]
    hashed = json.loads((bundle / "tokenbundle.json").read_bytes())["files"]
    assert files.keys() == {*hashed, "README.md", "tokenbundle.json", ".gitattributes"}
    assert all(files[name] == (bundle / name).read_bytes() for name in hashed)
    assert b'repo = "me/repo"' in files["README.md"] and str(tmp_path).encode() not in b"".join(files.values())


def test_public_applies_to_a_new_repo_only_and_a_repeat_makes_no_commit(hub, run):
    assert run("upload", "dendro", "me/repo", "--public")[0] == 0
    status, printed, _ = run("upload", "dendro", "me/repo")
    assert status == 0 and "so no commit was made" in printed and "already exists and is public" in printed
    assert not hub.server.repos["me/repo"].private and hub.commits() == 1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "ref"), [(["--revision", "try/one"], "try/one"), (["--create-pr"], "refs/pr/1")], ids=["branch", "pr"]
)
def test_a_branch_or_a_pull_request_leaves_main_alone(options, ref, hub, run):
    upload("character", "me/repo")
    before = hub.files()
    status, printed, _ = run("upload", "dendro", "me/repo", *options)
    assert status == 0 and hub.files() == before
    assert "dendro_vocab.json" in hub.files(ref=ref) and "character_vocab.json" not in hub.files(ref=ref)
    assert ("/me/repo/discussions/1" in printed) == ("--create-pr" in options)
    assert verify("me/repo", revision=ref).target == f"me/repo@{hub.server.repos['me/repo'].refs[ref][:12]}"


@pytest.mark.parametrize("name", ["", "two words", "a..b", "end/"])
def test_a_rehearsal_refuses_a_branch_that_the_hub_would(name):
    with pytest.raises(BundleError, match="no such branch name"):
        upload("dendro", "me/repo", rehearse=True, revision=name)


@pytest.mark.slow
def test_earlier_files_go_and_the_owners_stay(hub, run, sources, bundles):
    upload(sources["nanochat"], "me/repo")
    mine = {"notes.txt": b"mine", "added_tokens.json": b"{}", "chat_template.jinja": b"edited"}
    hub.put(mine)
    status, printed, _ = run("upload", "character", "me/repo")
    assert hub.files().keys() == {path.name for path in bundles["character"].iterdir()} | {*mine, ".gitattributes"}
    assert status == 0 and "Removed tokenizer/ranks.tiktoken" in printed
    assert "Warning: added_tokens.json" in printed and "Warning: chat_template.jinja" in printed
    assert "notes.txt" not in printed and b"ASCII" in hub.files()["README.md"]


@pytest.mark.slow
@pytest.mark.parametrize("first", [True, False], ids=["written first", "edited later"])
def test_the_owners_readme_and_model_config_are_kept(first, hub, sources):
    mine = {"README.md": b"# Mine", "config.json": b'{"model_type": "llama"}'}
    if not first:
        upload(sources["nanochat"], "me/repo")
    hub.put(mine)
    for _ in range(2):
        report = upload(sources["nanochat"], "me/repo")
        assert report.ok and mine.items() <= hub.files().items() and len(report.published.notes) == 2


def test_a_card_that_was_edited_in_the_bundle_is_sent_unless_its_metadata_is_broken(hub, tmp_path):
    pack("dendro", tmp_path)
    (tmp_path / "README.md").write_text("---\nlicense: [mit\n---\nMine")
    with pytest.raises(BundleError, match="metadata at the top of README.md is not valid"):
        upload(tmp_path, "me/repo")
    (tmp_path / "README.md").write_text("---\nlicense: mit\n---\nMine")
    upload(tmp_path, "me/repo")
    assert hub.files()["README.md"].endswith(b"Mine") and hub.commits() == 1


def test_nothing_is_sent_if_the_bundle_fails_its_checks(hub, run, monkeypatch):
    monkeypatch.setattr(api, "verify_repo", lambda *_: VerifyReport("it", False, None, None, None, (), (), ()))
    status, printed, _ = run("upload", "dendro", "me/repo")
    assert status == 1 and printed.endswith("Nothing was uploaded.\n") and not hub.server.repos


def test_a_file_that_comes_back_changed_fails_the_upload(hub, run):
    def damage(method, path, headers):
        if path.endswith("/dendro_vocab.json"):
            blob = hub.server.blobs.folder / list(hub.server.repos["me/repo"].commits.values())[-1]["dendro_vocab.json"]
            blob.write_bytes(blob.read_bytes().replace(b"<0x41>", b"<0x40>"))

    hub.server.before = damage
    status, printed, _ = run("upload", "dendro", "me/repo")
    assert status == 1 and "dendro_vocab.json does not have the hash" in printed


@pytest.mark.slow
@pytest.mark.parametrize("place", ["tokenizer.pkl", "tokenizer/tokenizer.pkl"])
def test_a_repo_with_a_pickle_is_a_source_and_its_code_is_not_run(place, hub, sources, bundles, tmp_path):
    hub.put({place: sources["nanochat"].read_bytes(), "tokenizer_config.json": b"{}", "old.py": b"1 / 0"}, "me/old")
    pack("hf://me/old", tmp_path)
    assert (tmp_path / "tokenbundle.json").read_bytes() == (bundles["nanochat"] / "tokenbundle.json").read_bytes()
    assert upload("hf://me/old@main", "me/repo").ok


@pytest.mark.slow
def test_of_a_flat_repo_only_the_chosen_checkpoint_is_downloaded(hub, tmp_path):
    source = write_source(tmp_path / "source", place=".")
    files = {path.name: path.read_bytes() for path in source.iterdir()}
    hub.put(files | {"model_000003.pt": b"earlier", "optim_000007.pt": b"large"}, "me/old")
    asked = []
    hub.server.before = lambda method, path, headers: asked.append(path)
    assert "model.safetensors" not in pack("hf://me/old", tmp_path / "small", tokenizer_only=True).files
    assert not [path for path in asked if path.endswith(".pt")]

    assert upload("hf://me/old", "me/repo").ok
    assert {path.rpartition("/")[2] for path in asked if path.endswith(".pt")} == {"model_000007.pt"}
    export("hf://me/repo", tmp_path / "back")
    back = torch.load(tmp_path / "back/base_checkpoints/d3/model_000007.pt")
    torch.testing.assert_close(back, torch.load(source / "model_000007.pt"), atol=0, rtol=0)
    assert upload("hf://me/repo", "me/copy").ok
    assert hub.files("me/copy")["README.md"].count(b'repo = "me/copy"') == 1
    assert hub.files("me/copy")["model.safetensors"] == hub.files()["model.safetensors"]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("hf://me/repo", "hf://me/repo/tokenizer.pkl: the file is empty"),
        ("hf://me/absent", "me/absent: the Hub has no such repo"),
        ("hf://me/repo@absent", "me/repo: there is no such revision"),
    ],
)
def test_errors_name_a_source_as_it_was_typed(source, message, hub, run, tmp_path):
    hub.put({"tokenizer.pkl": b""})
    status, _, error = run("pack", source, tmp_path / "out")
    assert status == 2 and message in error and not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("token", "repo_id", "message"),
    [
        ("", "me/repo", "you are not logged in"),
        ("hf_secret", "me/repo", "401"),
        ("hf_secret\u200b", "me/repo", "the access token has a space or another character"),
        ("hf_secret", "no owner", "not a repo id"),
    ],
)
def test_a_bad_login_or_name_is_one_line_without_the_token(token, repo_id, message, hub, run, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", token)
    status, printed, error = run("upload", "dendro", repo_id)
    assert (status, printed, error.count("\n")) == (2, "", 1) and message in error and "secret" not in error
    assert not hub.server.repos

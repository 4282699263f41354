"""Nothing is written, removed or uploaded through a link that leads out of the folder."""

import hashlib
import json
import shutil

import pytest
from folders import contents, edit_json, write_files
from huggingface_hub import snapshot_download
from tiny_checkpoints import write_source

from tokenbundle import BundleError, encode, pack, show, upload

pytestmark = pytest.mark.usefixtures("hashes_only")


def move_out(path, outside):
    outside.mkdir(exist_ok=True)
    path.symlink_to(path.rename(outside / path.name))


@pytest.mark.parametrize("version", [1, 2])
def test_a_listed_file_behind_a_link_is_not_removed(version, tmp_path):
    bundle, outside = tmp_path / "bundle", write_files(tmp_path / "outside", {"mine.txt": b"mine"})
    pack("dendro", bundle)
    (bundle / "link").symlink_to(outside)
    files = json.loads((bundle / "tokenbundle.json").read_bytes())["files"]
    files["link/mine.txt"] = hashlib.sha256(b"mine").hexdigest()
    generated = list(files) if version == 2 else None
    edit_json(bundle / "tokenbundle.json", files=files, generated=generated, format_version=version)
    pack(bundle, bundle)
    assert contents(outside) == {"mine.txt": b"mine"}


@pytest.mark.parametrize("name", ["tokenizer", "tokenizer.json", "tokenbundle.json", ".tokenbundle"])
def test_nothing_is_written_through_a_link(name, sources, tmp_path):
    bundle, outside = tmp_path / "bundle", tmp_path / "outside"
    pack(write_source(tmp_path / "source"), bundle, tokenizer_only=True)
    if name == ".tokenbundle":
        (bundle / name).mkdir()
    move_out(bundle / name, outside)
    before = contents(tmp_path)
    with pytest.raises(BundleError, match=f"{name}: (this|a) link"):
        pack(sources["nanochat"], bundle)
    assert contents(tmp_path) == before and (bundle / name).is_symlink()


def test_linked_files_outlive_another_family_and_the_folder_itself_may_be_a_link(sources, tmp_path):
    bundle, outside = tmp_path / "bundle", tmp_path / "outside"
    pack(sources["nanochat"], bundle)
    for name in ("tokenizer", "README.md", "chat_template.jinja"):
        move_out(bundle / name, outside)
    before = contents(outside)
    (tmp_path / "link").symlink_to(bundle)
    pack("character", tmp_path / "link", replace=True)
    assert contents(outside) == before and (bundle / "README.md").is_symlink()


@pytest.mark.parametrize(
    "name",
    ["README.md", "model.safetensors", "config.json", "chat_template.jinja", "tokenizer_config.json", "tokenizer"],
)
def test_nothing_is_uploaded_through_a_link(name, hub, run, tmp_path):
    pack(write_source(tmp_path / "source"), bundle := tmp_path / "bundle")
    move_out(bundle / name, tmp_path / "outside")
    for arguments in ([bundle, "me/repo"], ["dendro", "me/repo", "--rehearse-on", bundle]):
        status, _, error = run("upload", *arguments)
        assert status == 2 and f"{bundle / name}: this link leads out" in error and not hub.server.repos


@pytest.mark.slow
def test_a_linked_checkpoint_is_packed_but_not_uploaded(tmp_path):
    source = write_source(tmp_path / "source")
    move_out(source / "base_checkpoints", tmp_path / "outside")
    with pytest.raises(BundleError, match="base_checkpoints: this link leads out.*`pack` first"):
        upload(source, "me/repo", rehearse=True)
    pack(source, tmp_path / "bundle")
    assert upload(tmp_path / "bundle", "me/repo", rehearse=True).ok


def test_a_private_file_does_not_reach_a_bundle_by_way_of_a_copy(tmp_path):
    pack("dendro", bundle := tmp_path / "bundle")
    (bundle / "README.md").write_text("private")
    move_out(bundle / "README.md", tmp_path / "outside")
    with pytest.raises(BundleError, match="README.md: this link leads out"):
        pack(bundle, tmp_path / "copy")


@pytest.mark.slow
def test_links_within_the_folder_and_those_of_the_hubs_cache_work(hub, tmp_path):
    pack(write_source(tmp_path / "source"), bundle := tmp_path / "bundle")
    move_out(bundle / "model.safetensors", bundle / "large")
    upload(bundle, "me/repo")
    cache = tmp_path / "cache"
    snapshot = cache / snapshot_download("me/repo", cache_dir=cache, endpoint=hub.server.url)
    assert (snapshot / "README.md").is_symlink()
    move_out((snapshot / "model.safetensors").resolve(), cache / "blobs")  # Newer clients share blobs between repos.
    assert upload(snapshot, "me/copy").ok and upload("dendro", "me/copy", rehearse_on=snapshot, replace=True).ok
    assert hub.files("me/copy")["model.safetensors"] == (bundle / "model.safetensors").read_bytes()
    (snapshot / "README.md").unlink()
    (snapshot / "README.md").symlink_to(shutil.copy(bundle / "README.md", cache))
    with pytest.raises(BundleError, match="README.md: this link leads out"):
        upload(snapshot, "me/copy")


@pytest.mark.parametrize("name", ["masks", ".unfinished"])
def test_shards_are_not_written_through_a_link(name, sources, tmp_path):
    write_files(tmp_path, {"chats.jsonl": b'[{"role": "user", "content": "hi"}]', "outside/.mine": b"mine"})
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / name).symlink_to(tmp_path / "outside")
    with pytest.raises(BundleError, match=f"{name}: this link leads out"):
        encode(sources["nanochat"], tmp_path / "chats.jsonl", out=tmp_path / "out", chat=True)
    assert contents(tmp_path / "outside") == {".mine": b"mine"}


def test_encode_and_show_leave_a_users_files_alone(tmp_path):
    mine = {"a.txt": b"text", "index.html": b"<p>mine", "out/.unfinished/notes.txt": b"mine"}
    write_files(tmp_path, mine)
    encode("dendro", tmp_path / "a.txt", out=tmp_path / "out")
    with pytest.raises(BundleError, match="index.html: it exists, and is not a page that `show` wrote"):
        show("dendro", text="a", html=tmp_path / "index.html")
    for text in ("first", "second"):
        show("dendro", text=text, html=tmp_path / "page.html")
    assert mine.items() <= contents(tmp_path).items()

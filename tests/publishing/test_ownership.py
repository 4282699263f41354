"""A file is ours or theirs: in a folder, and in a repo."""

import json
import shutil

import pytest
from folders import adopt_as_the_first_release_did, contents, edit_json, first_release, write_files
from tiny_checkpoints import write_source
from transformers import AutoModelForCausalLM, AutoTokenizer, LlamaConfig, LlamaForCausalLM

from tokenbundle import BundleError, pack, upload

pytestmark = [pytest.mark.usefixtures("hashes_only")]
MODEL_FILES = ("model.safetensors", "config.json", "generation_config.json")


@pytest.fixture
def llama(tmp_path):
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    LlamaForCausalLM(LlamaConfig(vocab_size=1000, **sizes)).save_pretrained(tmp_path / "llama")
    return tmp_path / "llama"


def manifest_of(folder):
    return json.loads((folder / "tokenbundle.json").read_bytes())


@pytest.mark.parametrize("last", ["spiece", "nanochat", "itself without the model"])
def test_a_saved_model_outlives_every_pack(last, llama, sources):
    model = contents(llama)
    pack(sources["spiece"], llama)
    assert set(MODEL_FILES) <= set(pack(llama, llama).files)
    assert not set(MODEL_FILES) & set(manifest_of(llama)["generated"])
    report = pack(sources.get(last, llama), llama, tokenizer_only=True, replace=last == "nanochat")
    assert model.items() <= contents(llama).items()
    assert all(f"{llama / name} is yours, and was kept." in report.notes for name in MODEL_FILES)


@pytest.mark.slow
def test_a_copy_of_a_saved_model_is_the_users_too(hub, llama, sources, tmp_path):
    model = contents(llama)
    pack(sources["spiece"], llama)
    pack(llama, tmp_path / "copy")
    upload(llama, "me/repo")
    for source in ("spiece", "nanochat", "character"):
        pack(sources[source], tmp_path / "copy", replace=True)
        upload(sources[source], "me/repo", replace=True)
        assert model.items() <= contents(tmp_path / "copy").items() and model.items() <= hub.files().items()


@pytest.mark.slow
def test_a_model_that_the_first_release_adopted_is_kept(hub, llama):
    model = contents(llama)
    adopt_as_the_first_release_did(first_release("spiece", llama), *MODEL_FILES)
    model["tokenizer.model"] = (llama / "tokenizer.model").read_bytes()  # It may have been the only copy.
    hub.put(contents(llama))
    assert "tokenization_spiece.py" in pack("dendro", llama, replace=True).removed
    assert "tokenization_spiece.py" in upload("dendro", "me/repo", replace=True).published.removed
    assert model.items() <= contents(llama).items() and model.items() <= hub.files().items()


@pytest.mark.parametrize("name", ["nanochat", "dendro", "spiece", "curriculum", "gpt2", "character", "model"])
def test_an_untouched_bundle_of_the_first_release_can_be_packed_again_or_replaced(name, tmp_path):
    in_place, replaced = first_release(name, tmp_path / "one"), first_release(name, tmp_path / "two")
    renewed = (".py", "bundle.json", "README.md", "config.json")
    state = {name: data for name, data in contents(in_place).items() if not name.endswith(renewed)}
    configs = {path: json.loads(path.read_bytes()) for path in in_place.glob("*config.json")}
    pack(in_place, in_place)
    assert state.items() <= contents(in_place).items()
    for path, before in configs.items():  # Only the names of our classes may change.
        after = json.loads(path.read_bytes())
        assert {key for key in before if before[key] != after[key]} <= {"auto_map", "architectures", "tokenizer_class"}
    if name == "curriculum":  # Its config names a pad token that somebody chose.
        assert "tokenizer_config.json" not in manifest_of(in_place)["generated"]
        return
    assert "tokenizer_config.json" in manifest_of(in_place)["generated"]
    other = "character" if name == "dendro" else "dendro"
    assert "tokenizer_config.json" in pack(other, replaced, replace=name not in ("dendro", "character")).replaced


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("tokenizer_config.json", {"my_key": "mine"}),
        ("tokenizer_config.json", {"padding_side": "left"}),
        ("generation_config.json", {"temperature": 0.1}),
        ("config.json", {"rope_theta": 7.0}),
    ],
)
def test_an_edit_that_the_first_release_listed_is_not_replaced(name, changes, tmp_path):
    bundle = first_release("model", tmp_path / "bundle")
    edit_json(bundle / name, **changes)
    adopt_as_the_first_release_did(bundle, name)
    before = contents(bundle)
    with pytest.raises(BundleError, match=f"{name}: this older tokenbundle.json does not say"):
        pack(write_source(tmp_path / "source"), bundle)
    assert contents(bundle) == before


def test_a_checkpoint_is_packed_again_over_the_first_releases_bundle_of_it(tmp_path):
    bundle = first_release("model", tmp_path / "bundle")
    report = pack(write_source(tmp_path / "source"), bundle)
    assert {"model.safetensors", "config.json"} <= set(report.replaced)


@pytest.mark.parametrize("family", ["spiece", "gpt2"])
def test_a_vocabulary_that_was_packed_where_it_lay_stays(family, sources, tmp_path):
    files = contents(sources[family]) if family == "gpt2" else {"tokenizer.model": sources[family].read_bytes()}
    pack(write_files(tmp_path, files), tmp_path)
    pack("character", tmp_path, replace=True)
    assert files.items() <= contents(tmp_path).items()


@pytest.mark.parametrize("name", ["tokenizer_config.json", "chat_template.jinja", "tokenization_nanochat.py"])
def test_an_edited_file_is_not_mended_from_the_source(name, sources, bundles, tmp_path):
    bundle = shutil.copytree(bundles["nanochat"], tmp_path / "bundle")
    (bundle / name).write_bytes((bundle / name).read_bytes() + b"\n")
    before = contents(bundle)
    with pytest.raises(BundleError, match=f"{name}: this file has changed since it was packed"):
        pack(sources["nanochat"], bundle)
    assert contents(bundle) == before and not list(bundle.glob(".*"))


def test_packing_in_place_rewrites_only_our_keys_and_the_files_stay_the_users(run, bundles, sources, tmp_path):
    bundle = shutil.copytree(bundles["nanochat"], tmp_path / "bundle")
    mine = {"dtype": "mine", "name_or_path": "mine", "padding_side": "left", "chat_template": "mine"}
    edit_json(bundle / "tokenizer_config.json", **mine, tokenizer_class="Other")
    edit_json(bundle / "special_tokens_map.json", my_token="<|bos|>")
    edit_json(bundle / "config.json", my_key=1)
    (bundle / "chat_template.jinja").write_bytes(b"{{ messages[0].content }}\r\n")
    untouched = {
        name: (bundle / name).read_bytes() for name in ("special_tokens_map.json", "config.json", "chat_template.jinja")
    }
    status, printed, _ = run("pack", bundle, bundle)
    config = json.loads((bundle / "tokenizer_config.json").read_bytes())
    assert status == 0 and "Rewrote our keys auto_map, tokenizer_class, and kept the rest" in printed
    assert mine.items() <= config.items() and config["tokenizer_class"] == "PreTrainedTokenizerFast"
    assert untouched.items() <= contents(bundle).items()
    assert not pack(bundle, bundle).replaced
    pack(bundle, tmp_path / "copy")
    for folder in (bundle, tmp_path / "copy"):
        assert not {*untouched, "tokenizer_config.json"} & set(manifest_of(folder)["generated"])
        with pytest.raises(BundleError, match="this file is yours"):
            pack(sources["nanochat"], folder)


def test_a_folder_from_save_pretrained_gives_a_bundle_that_can_be_replaced(bundles, tmp_path):
    AutoTokenizer.from_pretrained(bundles["nanochat"], trust_remote_code=True).save_pretrained(tmp_path / "saved")
    pack(tmp_path / "saved", tmp_path / "bundle")
    pack("character", tmp_path / "bundle", replace=True)
    assert contents(tmp_path / "bundle") == contents(bundles["character"])


@pytest.mark.parametrize("changed", MODEL_FILES)
@pytest.mark.parametrize("family", ["nanochat", "character"])
def test_a_model_that_the_user_has_changed_stays_whole(changed, family, tmp_path):
    source, bundle = write_source(tmp_path / "source"), tmp_path / "bundle"
    pack(source, bundle)
    data = (bundle / changed).read_bytes()
    (bundle / changed).write_bytes(data[:-1] + (b"\0" if changed == "model.safetensors" else b" "))
    model = {name: (bundle / name).read_bytes() for name in (*MODEL_FILES, "modeling_nanochat.py")}
    pack(source if family == "nanochat" else family, bundle, tokenizer_only=True, replace=family == "character")
    assert model.items() <= contents(bundle).items()
    assert AutoModelForCausalLM.from_pretrained(bundle, trust_remote_code=True).config.n_layer == 3


@pytest.mark.slow
def test_whatever_is_replaced_or_removed_is_named(hub, run, sources, tmp_path):
    pack(sources["nanochat"], tmp_path)
    upload(sources["nanochat"], "me/repo")
    for command, place, files in (("pack", tmp_path, lambda: contents(tmp_path)), ("upload", "me/repo", hub.files)):
        before, printed, after = files(), run(command, "dendro", place, "--replace")[1], files()
        expected = {
            f"{'Replaced' if name in after else 'Removed'} {name}" for name in before if before[name] != after.get(name)
        }
        named = {line.removesuffix(".").partition(",")[0] for line in printed.splitlines() if line.startswith("Re")}
        assert named == expected and len(named) > 10


@pytest.mark.slow
def test_an_equal_file_in_a_repo_stays_its_owners(hub, sources):
    mine = {"tokenizer.model": sources["spiece"].read_bytes()}
    hub.put(mine)
    upload(sources["spiece"], "me/repo")
    upload("character", "me/repo")
    assert mine.items() <= hub.files().items()


@pytest.mark.slow
def test_the_sources_own_card_replaces_the_repos(hub, tmp_path):
    pack("dendro", tmp_path)
    for text in (b"First", b"Second"):
        (tmp_path / "README.md").write_bytes(text)
        published = upload(tmp_path, "me/repo").published
    assert hub.files()["README.md"] == b"Second" and published.replaced == ("README.md",)


@pytest.mark.parametrize(
    ("mine", "message"),
    [
        ({"model-00001-of-00002.safetensors": b"old"}, "model-00001-of-00002.safetensors: these weights are not"),
        ({"tokenizer": b"mine"}, "tokenizer: a file is in the way"),
        ({"tokenizer.json/notes.txt": b"mine"}, "tokenizer.json: a folder"),
    ],
)
def test_a_clash_is_refused_before_anything_is_written(mine, message, hub, tmp_path):
    source, folder = write_source(tmp_path / "source"), write_files(tmp_path / "folder", mine)
    hub.put(mine)
    with pytest.raises(BundleError, match=message):
        pack(source, folder)
    with pytest.raises(BundleError, match=f"me/repo/{message}"):
        upload(source, "me/repo", revision="new")
    assert contents(folder) == mine and hub.commits() == 1 and list(hub.server.repos["me/repo"].refs) == ["main"]


def test_a_key_that_was_added_to_the_manifest_is_not_lost(tmp_path):
    pack("dendro", tmp_path)
    edit_json(tmp_path / "tokenbundle.json", note="mine")
    with pytest.raises(BundleError, match="its key 'note' is not ours"):
        pack("character", tmp_path)


@pytest.mark.slow
def test_a_rehearsal_on_a_folder_tells_what_would_change_and_changes_nothing(run, sources, tmp_path):
    pack(sources["nanochat"], tmp_path)
    write_files(tmp_path, {"notes.txt": b"mine", "README.md": b"mine", ".git/config": b"", "large.bin": bytes(2 << 20)})
    before = contents(tmp_path)
    status, printed, _ = run("upload", "dendro", "me/repo", "--rehearse-on", tmp_path, "--revision", "v2")
    assert status == 0 and "as a rehearsal" in printed and contents(tmp_path) == before
    for line in ("Replaced tokenizer.json.", "Removed tokenizer/ranks.tiktoken,", "Kept notes.txt.", "Kept README.md."):
        assert line in printed
    assert ".git" not in printed


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({}, "not a folder"),
        ({"model.safetensors": b"version https://git-lfs.github.com/spec/v1\n"}, "git lfs pull"),
        ({".gitignore": b"# data\r\n*.json\r\n"}, r"'\*\.json' on line 2"),
    ],
)
def test_a_rehearsal_on_a_folder_refuses_what_the_hub_would(files, message, tmp_path):
    with pytest.raises(BundleError, match=message):
        upload("dendro", "me/repo", rehearse_on=write_files(tmp_path / "repo", files))

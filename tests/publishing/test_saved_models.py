"""A model that `save_pretrained` wrote goes up with its tokenizer."""

import json
import os
import shutil

import pytest
import torch
import yaml
from folders import contents, edit_json, write_files
from tiny_models import SIZES
from transformers import (
    AutoModelForCausalLM,
    AutoTokenizer,
    LlamaConfig,
    LlamaForCausalLM,
    Qwen2Config,
    Qwen2ForCausalLM,
)
from vocabularies import byte_level, wordpiece, write_saved

from tokenbundle import BundleError, api, pack, upload, verify
from tokenbundle.hub import local_store


@pytest.fixture
def llama(sources, tmp_path):
    """With the tokenizer whose BOS, PAD and EOS are 0, 1 and 2."""
    folder = shutil.copytree(sources["merges"], tmp_path / "llama")
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    model = LlamaForCausalLM(LlamaConfig(vocab_size=704, bos_token_id=0, pad_token_id=1, eos_token_id=2, **sizes))
    model.save_pretrained(folder, max_shard_size="30KB")
    return write_files(folder, {"LICENSE": b"Mine", "optimizer.pt": b"", "runs/log": b""})


def model_in(folder):
    return {name: data for name, data in contents(folder).items() if name.startswith(("model", "config", "gen", "LIC"))}


@pytest.mark.slow
def test_one_upload_sends_it_all_and_says_what_stayed(llama, run, tmp_path):
    status, printed, _ = run(
        "upload", llama, "me/llama", "--rehearse", "--verbose", "--keep-download", tmp_path / "kept"
    )
    assert status == 0 and printed.splitlines()[-1].startswith("Verified me/llama@")
    (listed,) = (line for line in printed.splitlines() if line.startswith("The model's files: "))
    assert all(name in listed for name in model_in(llama))
    assert "Left behind: optimizer.pt, runs/." in printed
    assert model_in(tmp_path / "kept") == model_in(llama) and (tmp_path / "kept/.gitattributes").is_file()
    assert not [path for path in (tmp_path / "kept").rglob("*") if path.is_symlink() or path.name == ".cache"]
    prompt = AutoTokenizer.from_pretrained(tmp_path / "kept", trust_remote_code=True)("the", return_tensors="pt")
    models = (AutoModelForCausalLM.from_pretrained(folder) for folder in (llama, tmp_path / "kept"))
    assert torch.equal(*(model(**prompt).logits for model in models))


@pytest.mark.slow
@pytest.mark.parametrize("packed_first", [False, True])
def test_weights_are_neither_copied_nor_downloaded(packed_first, llama, hub, hashes_only, tmp_path, monkeypatch):
    source = pack(llama, tmp_path / "bundle").out if packed_first else llama
    publish, requests, staged = api.publish, [], []

    def publishing(client, bundle, *rest):
        staged.extend(path.is_symlink() for path in bundle.glob("*.safetensors"))
        return publish(client, bundle, *rest)

    monkeypatch.setattr(api, "publish", publishing)
    hub.server.before = lambda method, path, headers: requests.append(path)
    assert upload(source, "me/repo").ok and model_in(llama).items() <= hub.files().items()
    assert staged == [True, True] and not [path for path in requests if path.endswith(".safetensors")]


def test_the_rehearsals_hub_keeps_no_copy_of_the_weights(llama, hashes_only, monkeypatch):
    add_stream, stored = local_store.Blobs.add_stream, []
    monkeypatch.setattr(local_store.Blobs, "add_stream", lambda *given: stored.append(given[2]) or add_stream(*given))
    assert upload(llama, "me/repo", rehearse=True).ok
    assert stored and not {path.stat().st_size for path in llama.glob("*.safetensors")} & set(stored)


@pytest.mark.long
@pytest.mark.one_line
def test_other_weights_in_the_repo_show_in_their_hash(llama, hub):
    assert upload(llama, "me/repo").ok
    name = "model-00001-of-00002.safetensors"
    hub.put({name: (llama / name).read_bytes()[:-1] + b"\x01"})
    assert [finding.problem.split()[0] for finding in verify("me/repo").findings if not finding.warning] == [name]


def test_a_repo_is_a_source_with_its_model(llama, hub, tmp_path):
    hub.put(contents(llama))
    assert pack("hf://me/repo", tmp_path / "out").left_behind == ("optimizer.pt", "runs/log")
    assert model_in(tmp_path / "out") == model_in(llama)
    assert "model-00001-of-00002.safetensors" in pack("hf://me/repo", tmp_path / "b", tokenizer_only=True).left_behind


def test_the_model_of_another_folder_stays_the_users(llama, tmp_path, hashes_only):
    wordpiece().save(str(source := tmp_path / "tokenizer.json"))
    options = {"bos": "[PAD]", "pad": "[UNK]", "eos": "[CLS]"}
    report = pack(source, tmp_path / "out", model=llama, **options)
    assert model_in(tmp_path / "out") == model_in(llama) and "tokenizer.json" in report.left_behind
    assert json.loads((tmp_path / "out/tokenbundle.json").read_bytes())["options"]["model"] == "llama"
    pack("dendro", tmp_path / "out", replace=True)
    assert model_in(tmp_path / "out") == model_in(llama)


def with_ids(name, **ids):
    return lambda folder: edit_json(folder / name, **ids)


def both_with(**ids):
    return lambda folder: [edit_json(folder / name, **ids) for name in ("config.json", "generation_config.json")]


def only_pickled(folder):
    for path in folder.glob("model*"):
        path.unlink()
    (folder / "pytorch_model.bin").write_bytes(b"")


def cut_off(folder):
    os.truncate(folder / "model-00002-of-00002.safetensors", 2000)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("change", "message"),
    [
        (with_ids("config.json", vocab_size=699), "700 ids, more than the model's 699 embedding rows"),
        (both_with(eos_token_id=1), r"eos_token_id is 1, .*has 2, '</s>'; set it to 2 in .* or pass --eos '<pad>'"),
        (
            with_ids("generation_config.json", bos_token_id=67),
            "generation_config.json: its bos_token_id is 67, the token",
        ),
        (both_with(pad_token_id=9999), "pad_token_id is 9999, which is no id"),
        (only_pickled, "pytorch_model.bin, are a pickle.*save_pretrained again"),
        (cut_off, "model-00002-of-00002.safetensors: missing, cut off"),
        (lambda folder: (folder / "model-00001-of-00002.safetensors").unlink(), "00002.safetensors: missing"),
        (
            with_ids("model.safetensors.index.json", weight_map={"a": "../x.safetensors"}),
            "must name files of the folder",
        ),
        (lambda folder: (folder / "config.json").unlink(), "has no config.json beside it"),
        (with_ids("config.json", auto_map={"AutoModel": "mine.Model"}), "needs mine.py"),
    ],
)
def test_a_model_that_does_not_fit_is_refused_before_anything_is_sent(change, message, llama, hub, tmp_path):
    change(llama)
    with pytest.raises(BundleError, match=message):
        upload(llama, "me/repo")
    assert not hub.server.repos and pack(llama, tmp_path / "out", tokenizer_only=True).model_files == ()


def test_further_stop_ids_and_a_missing_pad_are_no_fault(llama, tmp_path):
    edit_json(llama / "generation_config.json", eos_token_id=[1, 2], pad_token_id=None)
    edit_json(llama / "config.json", eos_token_id=1, pad_token_id=-1)
    assert pack(llama, tmp_path / "out").notes == ()


def test_a_link_out_of_the_models_folder_is_not_sent(llama, hub, tmp_path):
    (llama / "LICENSE").unlink()
    (llama / "LICENSE").symlink_to(write_files(tmp_path, {"private": b"secret"}) / "private")
    with pytest.raises(BundleError, match="LICENSE: this link leads out"):
        upload("character", "me/repo", model=llama, bos="<PAD>", pad="<BOS>")


@pytest.mark.slow
def test_a_models_own_code_goes_with_it_and_runs_only_with_trust(llama, tmp_path):
    edit_json(llama / "config.json", auto_map={"AutoModelForCausalLM": "mine.Mine"})
    write_files(llama, {"mine.py": b"from .base import Mine\n", "base.py": b"class Mine: ...\n"})
    with (llama / "base.py").open("a") as file:
        file.write(f"open({str(tmp_path / 'ran')!r}, 'w').close()\n")
    report = upload(llama, "me/repo", rehearse=True)
    assert {"mine.py", "base.py"} <= set(report.published.files) and not (tmp_path / "ran").exists()
    assert any("--trust-remote-code" in line for line in report.before.left_out) and report.before.not_covered
    with pytest.raises(BundleError, match=r"not ours \(mine.py, base.py\).*--trust-remote-code"):
        upload(llama, "me/repo", rehearse=True, code=True)


def test_the_folder_for_the_download_must_be_new(llama, hub):
    with pytest.raises(BundleError, match="not empty"):
        upload("dendro", "me/repo", keep_download=llama)
    assert not hub.server.repos


def test_the_licence_and_the_description_are_in_the_card_as_text(tmp_path):
    source = write_saved(tmp_path / "source", wordpiece())
    pack(source, tmp_path / "out", license="Apache-2.0", description="# For *DNA*.\n---\n<script> [a](b)")
    pack(tmp_path / "out", tmp_path / "out")
    _, metadata, text = (tmp_path / "out/README.md").read_text().split("---\n", 2)
    assert yaml.safe_load(metadata)["license"] == "apache-2.0"
    assert text.split("\n")[3] == r"\# For \*DNA\*. --- \<script\> \[a\](b)"
    with pytest.raises(BundleError, match="give the Hub's id"):
        pack(source, tmp_path / "out", license="mit\ntags: x")


def test_a_bundle_with_a_model_packs_to_the_same_bytes_and_gets_its_address(llama, hub, hashes_only, tmp_path):
    pack(llama, tmp_path / "one")
    pack(tmp_path / "one", tmp_path / "two")
    assert contents(tmp_path / "one") == contents(tmp_path / "two")
    upload(tmp_path / "one", "me/repo")
    assert b'repo = "me/repo"\n\nfrom transformers import AutoModelForCausalLM' in hub.files()["README.md"]


def test_the_models_own_card_goes_with_it(llama, tmp_path):
    card = b"---\r\nlicense:\r\n- other\r\ntags: [a]\r\n---\r\n# Mine\r\n\r\nText.\r\n"
    write_files(llama, {"README.md": card})
    assert "README.md" not in pack(llama, tmp_path / "one").left_behind
    pack(llama, tmp_path / "two", license="mit", description="New.")
    assert (tmp_path / "one/README.md").read_bytes() == (llama / "README.md").read_bytes() == card
    assert (tmp_path / "two/README.md").read_text() == "---\nlicense: mit\ntags: [a]\n---\n# Mine\n\nNew.\n\nText.\n"
    with pytest.raises(BundleError, match="README.md: it is yours"):
        pack(tmp_path / "one", tmp_path / "one", license="mit")


@pytest.mark.slow
def test_a_qwen_2_does_not_take_the_split_of_its_own_tokenizer_away(tmp_path):
    """transformers 5 loads Qwen2Tokenizer beside such a model, whatever class the tokenizer was saved by."""
    config = Qwen2Config(vocab_size=704, num_key_value_heads=1, **SIZES)
    Qwen2ForCausalLM(config).save_pretrained(source := tmp_path / "source")
    write_saved(source, byte_level("<e>"), eos_token="<e>")
    assert upload(source, "me/qwen", rehearse=True, keep_download=tmp_path / "kept").ok
    reader, text = AutoTokenizer.from_pretrained(tmp_path / "kept", trust_remote_code=True), "1234 e\u0301"
    assert reader.encode(text) == byte_level("<e>").encode(text).ids

"""Weights and vocabularies are the user's, whoever wrote the file."""

import json
import shutil

import pytest
from folders import contents, first_release, write_files
from tiny_checkpoints import LATEST, random_state, write_source
from tiny_models import llama, write_llama, write_tokenizer
from vocabularies import BYTES, byte_level, encoding_of, write_pickle, write_ranks, write_saved

from tokenbundle import BundleError, pack, upload

pytestmark = pytest.mark.one_line


def pickle_with(folder, *tokens):
    return write_pickle(folder, encoding_of(BYTES | {token: 256 + i for i, token in enumerate(tokens)}))


@pytest.fixture
def other(tmp_path):
    return pickle_with(tmp_path / "other", b"ab", b"cd")


@pytest.fixture
def with_llama(tmp_path):
    """A bundle with a model, whose tokenizer has as many ids as `other` and the same table in another order."""
    llama().save_pretrained(tmp_path / "llama")
    pack(pickle_with(tmp_path / "own", b"cd", b"ab"), tmp_path / "bundle", model=tmp_path / "llama")
    return tmp_path / "bundle"


def another_state():
    return {name: tensor + 0.5 for name, tensor in random_state(LATEST).items()}


def refused(folder, message, *arguments, **options):
    before = contents(folder)
    with pytest.raises(BundleError, match=f"{message}.*--replace"):
        pack(*arguments, folder, **options)
    assert contents(folder) == before


@pytest.mark.slow
@pytest.mark.parametrize("place", ["base_checkpoints/d3", "chatsft_checkpoints/d3"])
def test_a_tokenizer_alone_changes_nothing_in_the_bundle_of_its_model(place, hub, hashes_only, tmp_path):
    run, bundle = write_source(tmp_path / "run", place=place), tmp_path / "bundle"
    pack(run, bundle)
    upload(run, "me/repo")
    before, tokenizer = contents(bundle), shutil.copy(run / "tokenizer/tokenizer.pkl", tmp_path)
    shutil.rmtree(run)
    pack(tokenizer, bundle)
    assert contents(bundle) == before and not upload(tokenizer, "me/repo").published.changed


@pytest.mark.long
def test_the_model_that_a_repo_keeps_is_verified_with_the_new_tokenizer(tmp_path):
    run = write_source(tmp_path / "run", place="chatsft_checkpoints/d3")
    pack(run, tmp_path / "repo")
    pack(run, tmp_path / "tokenizer", tokenizer_only=True)
    report = upload(tmp_path / "tokenizer", "me/repo", rehearse_on=tmp_path / "repo")
    assert report.ok and not report.published.removed, report.before.findings
    assert "logits equal the recorded ones" in [check.name for check in report.before.checks]


def test_the_first_releases_model_is_kept_too(tmp_path):
    bundle = first_release("model", tmp_path / "bundle")
    weights = (bundle / "model.safetensors").read_bytes()
    pack(write_source(tmp_path / "run") / "tokenizer/tokenizer.pkl", bundle)
    assert (bundle / "model.safetensors").read_bytes() == weights and "step 7" in (bundle / "README.md").read_text()


def test_converted_weights_give_way_only_while_the_source_has_their_checkpoint(tmp_path):
    run, bundle = write_source(tmp_path / "run"), tmp_path / "bundle"
    pack(run, bundle, dtype="bfloat16")
    refused(
        bundle, "model.safetensors: these weights would be lost", write_source(tmp_path / "b", state=another_state())
    )
    write_source(run, state=another_state(), place="chatsft_checkpoints/d3")
    assert "model.safetensors" in pack(run, bundle).replaced
    shutil.rmtree(run / "chatsft_checkpoints")
    refused(bundle, "model.safetensors: these weights would be lost", run)
    assert "model.safetensors" in pack(run, bundle, replace=True).replaced


@pytest.mark.slow
def test_copied_weights_give_way_only_while_the_source_has_them_too(tmp_path):
    source, bundle = write_llama(tmp_path / "source"), tmp_path / "bundle"
    pack(source, bundle)
    write_llama(source, seed=1)
    refused(bundle, "model.safetensors: these weights would be lost", source)
    write_llama(source / "checkpoint-1")
    assert "model.safetensors" in pack(source, bundle).replaced
    sharded = write_llama(tmp_path / "sharded", seed=2, max_shard_size="20KB")
    refused(bundle, "model.safetensors: these weights are not the bundle's", sharded)
    assert pack(sharded, bundle, replace=True).removed == ("model.safetensors",)


@pytest.mark.slow
def test_in_a_repo_a_new_model_takes_the_place_of_all_of_the_old_one(hub, hashes_only, tmp_path):
    first = write_llama(tmp_path / "first", max_shard_size="20KB")
    upload(write_files(first, {"quantize_config.json": b"{}", "LICENSE": b"Mine"}), "me/repo")
    upload(second := write_llama(tmp_path / "second", seed=1), "me/repo")
    assert hub.files().keys() - contents(second).keys() == {
        "LICENSE",
        "README.md",
        "tokenbundle.json",
        ".gitattributes",
    }
    hub.put({"adapter_config.json": b"{}"})  # transformers would put it on top of any model.
    with pytest.raises(BundleError, match="adapter_config.json: these weights are not the bundle's"):
        upload(second, "me/repo")
    assert upload(second, "me/repo", replace=True).published.removed == ("adapter_config.json",)


def test_a_vocabulary_gives_way_only_with_replace(other, run, tmp_path):
    pack(pickle_with(tmp_path / "own", b"cd", b"ab"), bundle := tmp_path / "bundle")
    for source in (other, "character"):
        refused(bundle, "this vocabulary would be lost", source)
    assert "Replaced tokenizer/ranks.tiktoken." in run("pack", other, bundle, "--replace")[1]


def test_a_source_that_still_has_the_vocabulary_needs_no_flag(tmp_path):
    ranks = write_ranks(tmp_path / "ranks.tiktoken", BYTES | {b"12": 256})
    pack(ranks, tmp_path / "one", pattern="gpt2", special=["<a>"])
    assert pack(ranks, tmp_path / "one", pattern="qwen").replaced
    pack(write_tokenizer(tmp_path / "saved"), tmp_path / "two")
    assert "tokenizer.json" in pack(write_tokenizer(tmp_path / "extended", "<a>"), tmp_path / "two").replaced
    refused(tmp_path / "two", "this vocabulary would be lost", tmp_path / "saved")


@pytest.mark.slow
def test_a_tokenizer_is_refused_beside_a_model_of_another_vocabulary(other, with_llama, hub, hashes_only):
    refused(with_llama, "model.safetensors: this model has another vocabulary", other)
    hub.put(before := contents(with_llama))
    for source in (other, "character"):
        with pytest.raises(BundleError, match="me/repo/model.safetensors: this model has another vocabulary"):
            upload(source, "me/repo")
    assert hub.commits() == 1
    notes = upload(other, "me/repo", replace=True).packed.notes
    assert hub.files()["model.safetensors"] == before["model.safetensors"] and "another vocabulary" in notes[-1]


@pytest.mark.slow
def test_a_repo_that_we_did_not_write_is_judged_by_its_own_tokenizer(hub, hashes_only, tmp_path):
    library = byte_level("<s>")
    llama(1000).save_pretrained(write_saved(tmp_path / "repo", library))
    hub.put(contents(tmp_path / "repo"))
    described = json.loads(library.to_str())
    described["model"]["merges"] = described["model"]["merges"][:-150]
    write_files(tmp_path, {"fewer/tokenizer.json": json.dumps(described).encode()})
    with pytest.raises(BundleError, match="another vocabulary"):
        upload(tmp_path / "fewer/tokenizer.json", "me/repo")
    assert upload(tmp_path / "repo/tokenizer.json", "me/repo", special=["<new>"]).ok


def test_a_model_with_no_tokenizer_is_judged_by_its_rows(other, tmp_path):
    llama(200).save_pretrained(tmp_path / "llama")
    refused(tmp_path / "llama", "this model has 200 embedding rows", other)


def test_a_flat_checkpoint_counts_as_a_model(other, tmp_path):
    refused(write_source(tmp_path / "run", place="."), "model_000007.pt: this model has another vocabulary", other)


@pytest.mark.slow
def test_the_repo_is_checked_as_it_will_be_before_the_commit(hub, run):
    hub.put({"config.json": json.dumps({"model_type": "llama", "vocab_size": 50, "eos_token_id": 7}).encode()})
    status, printed, _ = run("upload", "character", "me/repo")
    assert status == 1 and printed.endswith("Nothing was uploaded.\n") and hub.commits() == 1

"""Bundles, fine-tuned or not, back in nanochat's layout."""

import json
import pickle
import shutil

import pytest
import torch
from tiny_checkpoints import (
    CONTROL_IDS,
    FIRST,
    GENERATIONS,
    LATEST,
    PADDED_SIZE,
    PATTERN,
    TOKENS,
    VOCAB_SIZE,
    assert_close,
    needed_settings,
    random_ids,
    random_state,
    write_source,
)
from transformers import AutoModelForCausalLM, AutoTokenizer

from tokenbundle import pack
from tokenbundle.errors import BundleError
from tokenbundle.models import export

WEIGHTS, META = "chatsft_checkpoints/d3/model_000007.pt", "chatsft_checkpoints/d3/meta_000007.json"


def packed(tmp_path, generation=LATEST, **options):
    pack(write_source(tmp_path / "source", generation, place="chatsft_checkpoints/d3"), tmp_path / "bundle", **options)
    return tmp_path / "bundle"


def load(folder):
    return AutoModelForCausalLM.from_pretrained(folder, trust_remote_code=True)


@pytest.mark.parametrize(("generation", "stock"), [*((each, False) for each in GENERATIONS), (FIRST, True)])
def test_export_gives_back_the_source(generation, stock, tmp_path):
    report = export(packed(tmp_path, generation, stock=stock, settings=needed_settings(generation)), tmp_path / "out")
    assert report.files == [META, WEIGHTS, "tokenizer/token_bytes.pt", "tokenizer/tokenizer.pkl"]
    assert report.generation == generation
    assert not any("Warning" in note for note in report.notes)
    torch.testing.assert_close(torch.load(tmp_path / "out" / WEIGHTS), random_state(generation), atol=0, rtol=0)
    metas = [json.loads((tmp_path / name / META).read_text()) for name in ("out", "source")]
    assert metas[0]["model_config"] == metas[1]["model_config"]
    assert metas[0].get("tokenbundle_settings", {}) == needed_settings(generation)


@pytest.mark.parametrize("saved_by_stock_class", [False, True])
def test_a_tokenizer_alone_gives_the_pickle_and_the_byte_counts(saved_by_stock_class, tmp_path):
    bundle = packed(tmp_path, tokenizer_only=True)
    if saved_by_stock_class:
        AutoTokenizer.from_pretrained(bundle, trust_remote_code=False).save_pretrained(bundle := tmp_path / "saved")
    assert export(bundle, tmp_path / "out").generation is None
    encoding = pickle.loads((tmp_path / "out/tokenizer/tokenizer.pkl").read_bytes())
    assert encoding.decode_tokens_bytes(range(len(TOKENS))) == TOKENS
    assert (encoding._special_tokens, encoding._pat_str) == (CONTROL_IDS, PATTERN)
    lengths = torch.load(tmp_path / "out/tokenizer/token_bytes.pt")
    assert (lengths.dtype, lengths.tolist()) == (torch.int32, [1] * 256 + [2, 3, 4, 2, 2] + [0] * 9)


@pytest.mark.parametrize(
    ("generation", "settings", "warning"),
    [(LATEST, {"rope_theta": 5e5}, "cannot store rope_theta=500000"), ("2026-01-18", {"logit_softcap": 20}, "03-03")],
)
def test_unusual_constants_bring_a_warning_and_survive_packing_again(generation, settings, warning, tmp_path):
    bundle = packed(tmp_path, generation, settings=settings)
    assert any(note.startswith("Warning") and warning in note for note in export(bundle, tmp_path / "out").notes)
    pack(tmp_path / "out", tmp_path / "again")
    assert torch.equal(*(load(folder)(random_ids(9)).logits for folder in (bundle, tmp_path / "again")))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("generation", "multiple", "rows"), [(FIRST, None, VOCAB_SIZE + 1), (LATEST, None, 320), (LATEST, 128, PADDED_SIZE)]
)
def test_an_added_token_is_exported_with_its_rows(generation, multiple, rows, tmp_path):
    bundle, tuned = packed(tmp_path, generation), tmp_path / "tuned"
    tokenizer, model = AutoTokenizer.from_pretrained(bundle, trust_remote_code=True), load(bundle)
    tokenizer.add_tokens(["<|tool|>"], special_tokens=True)
    for part in (model, tokenizer):
        part.save_pretrained(tuned)
    with pytest.raises(BundleError, match="resize_token_embeddings"):
        export(tuned, tmp_path / "out")
    assert not (tmp_path / "out").exists()

    model.resize_token_embeddings(len(tokenizer), multiple)
    model.save_pretrained(tuned, max_shard_size="60KB")
    (tuned / "model.safetensors").unlink(missing_ok=True)
    assert export(tuned, tmp_path / "out").vocab_size == VOCAB_SIZE + 1
    assert len(torch.load(tmp_path / "out" / WEIGHTS)["lm_head.weight"]) == rows
    pack(tmp_path / "out", tmp_path / "again")
    ids = torch.tensor([AutoTokenizer.from_pretrained(tmp_path / "again", trust_remote_code=True).encode("a<|tool|>")])
    assert ids[0, -1] == VOCAB_SIZE
    assert_close(load(tmp_path / "again")(ids).logits, model(ids).logits[..., : VOCAB_SIZE + 1])


def test_the_bundles_code_is_not_run(tmp_path):
    bundle = packed(tmp_path)
    for path in bundle.glob("*.py"):
        path.write_text("raise SystemExit")
    assert export(bundle, tmp_path / "out").generation == LATEST


@pytest.mark.parametrize(
    ("removed", "message"),
    [(["model.safetensors"], "no model.safetensors"), (["tokenizer", "tokenizer.json"], "has no nanochat tokenizer")],
)
def test_a_partial_bundle_is_refused(removed, message, tmp_path):
    shutil.copytree(packed(tmp_path), tmp_path / "partial", ignore=shutil.ignore_patterns(*removed))
    with pytest.raises(BundleError, match=message):
        export(tmp_path / "partial", tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_the_runs_settings_come_back_after_tuning_and_its_text_is_never_published(tmp_path):
    sizes = {"max_seq_len": 256, "device_batch_size": 4, "total_batch_size": 4096}
    rates = {"embedding_lr": 0.2, "matrix_lr": 0.01}
    source = write_source(tmp_path / "source", meta=sizes | {"user_config": rates | {"run": "private-name"}})
    pack(source, tmp_path / "bundle")
    assert not [path for path in (tmp_path / "bundle").glob("*.*") if b"private-name" in path.read_bytes()]
    load(tmp_path / "bundle").save_pretrained(tmp_path / "tuned")
    shutil.copytree(tmp_path / "bundle/tokenizer", tmp_path / "tuned/tokenizer")
    export(tmp_path / "tuned", tmp_path / "out")
    meta = json.loads((tmp_path / "out/base_checkpoints/d3/meta_000007.json").read_bytes())
    assert sizes.items() <= meta.items() and meta["user_config"] == rates

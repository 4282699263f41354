"""What a checkpoint becomes in a bundle, and which checkpoints are refused."""

import json
import os

import pytest
import torch
from safetensors.torch import load_file
from tiny_checkpoints import (
    ASSISTANT_END,
    BOS,
    FIRST,
    LATEST,
    PADDED_SIZE,
    assert_close,
    needed_settings,
    random_ids,
    random_state,
    write_source,
    write_weights,
)

from tokenbundle.errors import BundleError
from tokenbundle.remote.modeling_nanochat import NanoChatGPTForCausalLM

WEIGHTS = "base_checkpoints/d3/model_000007.pt"
FIELDS = ("rope_theta", "qk_scale", "value_gate_scale", "short_window", "logit_softcap")


def stored(folder):
    tensors = {name: tensor for path in folder.glob("*.safetensors") for name, tensor in load_file(path).items()}
    return without_prefix(tensors)


def without_prefix(tensors):
    return {name.removeprefix("transformer."): tensor for name, tensor in tensors.items()}


@pytest.mark.parametrize(
    ("generation", "constants"),
    [
        ("2025-10-13", (1e4, 1, 2, None, 15)),
        ("2026-01-11", (1e4, 1, 2, 1024, 15)),
        ("2026-01-18", (1e4, 1, 2, 1024, 15)),
        ("2026-03-09", (1e5, 1.15, 3, 768, 15)),
        ("2026-03-14", (1e5, 1.2, 3, 512, 15)),
    ],
)
def test_each_generation_gets_its_constants_and_keeps_its_tensors(generation, constants, tmp_path):
    source = write_source(tmp_path / "source", generation, sequence_len=2048)
    packed = write_weights(source, tmp_path / "out", settings=needed_settings(generation))
    config = json.loads((tmp_path / "out/config.json").read_text())
    assert tuple(config[name] for name in FIELDS) == constants
    assert (packed.record["generation"], config["dtype"]) == (generation, "float32")
    assert json.loads((tmp_path / "out/generation_config.json").read_text())["eos_token_id"] == [ASSISTANT_END, BOS]
    torch.testing.assert_close(stored(tmp_path / "out"), without_prefix(random_state(generation)), atol=0, rtol=0)


def test_a_setting_settles_which_of_two_generations_it_is(tmp_path):
    source = write_source(tmp_path / "source", "2026-01-18")
    with pytest.raises(BundleError, match="ambiguous, .* --set logit_softcap=15 .* or --set logit_softcap=20 "):
        write_weights(source, tmp_path / "guessed")
    packed = write_weights(source, tmp_path / "out", settings={"logit_softcap": "20"})
    assert packed.record["generation"] == "2026-03-03"
    assert json.loads((tmp_path / "out/config.json").read_text())["logit_softcap"] == 20


def test_a_lost_window_pattern_and_a_forks_fields_are_pointed_out(tmp_path):
    source = write_source(tmp_path / "source", window_pattern=None, n_experts=2)
    notes = " ".join(write_weights(source, tmp_path / "out").notes)
    assert "--set window_pattern=" in notes and "n_experts" in notes
    write_weights(source, tmp_path / "set", settings={"window_pattern": "SSSL"})
    assert json.loads((tmp_path / "set/config.json").read_text())["short_window"] == 128


def test_a_dtype_rounds_every_tensor(tmp_path):
    write_weights(write_source(tmp_path / "source"), tmp_path / "out", dtype="bfloat16")
    expected = {name: tensor.bfloat16() for name, tensor in random_state(LATEST).items()}
    torch.testing.assert_close(stored(tmp_path / "out"), without_prefix(expected), atol=0, rtol=0)
    assert NanoChatGPTForCausalLM.from_pretrained(tmp_path / "out", dtype="auto").dtype == torch.bfloat16


def test_shards_load_as_one_model(tmp_path, monkeypatch):
    source = write_source(tmp_path / "source")
    write_weights(source, tmp_path / "whole")
    monkeypatch.setattr("tokenbundle.models.shards.MAX_SHARD_BYTES", 60_000)
    write_weights(source, tmp_path / "parts")
    assert len(list((tmp_path / "parts").glob("model-*-of-*.safetensors"))) > 2
    models = [NanoChatGPTForCausalLM.from_pretrained(tmp_path / name) for name in ("parts", "whole")]
    assert_close(*(model(random_ids(9)).logits for model in models))


def test_compiled_names_shared_memory_and_early_padding_are_taken(tmp_path):
    state = random_state(FIRST, rows=PADDED_SIZE)
    state["lm_head.weight"] = state["transformer.wte.weight"]
    state["transformer.h.0.attn.c_q.weight"] = torch.nn.Parameter(state["transformer.h.1.attn.c_q.weight"].T)
    compiled = {f"_orig_mod.{name}": tensor for name, tensor in state.items()}
    write_weights(write_source(tmp_path / "source", FIRST, state=compiled), tmp_path / "out")
    torch.testing.assert_close(stored(tmp_path / "out"), without_prefix(state), atol=0, rtol=0)


def test_the_card_has_the_figures_and_keeps_their_names_text(tmp_path):
    meta = {"metrics": {"<b>|\n# mmlu": 0.3125}, "user_config": {"run": "private-name"}}
    card = write_weights(write_source(tmp_path / "source", meta=meta), tmp_path / "out").card
    assert "| Validation bits per byte | 1.25 |" in card
    assert r"| \<b\>\| \# mmlu | 0.3125 |" in card
    assert "private-name" not in card


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"bigram_embed.weight": torch.zeros(2, 2)}, "unknown tensors: bigram_embed.weight"),
        ({"resid_lambdas": None}, "missing tensors: resid_lambdas"),
        ({"smear_lambda": None, "smear_gate.weight": None}, "missing tensors: smear_gate.weight, smear_lambda"),
        ({"lm_head.weight": torch.zeros(300, 32)}, r"lm_head.weight is \[300, 32\] instead of \[320, 32\]"),
        ({"step": 7}, r"step \(int\)"),
        ({"x0_lambdas": torch.zeros(3, dtype=torch.int8)}, r"x0_lambdas \(int8\)"),
        ({"_orig_mod.x0_lambdas": torch.zeros(3)}, "x0_lambdas is there with and without"),
        ({"x0_lambdas": torch.full((3,), torch.nan)}, "gives NaN.*x0_lambdas"),
    ],
)
def test_bad_tensors_are_refused_by_name(changes, message, tmp_path):
    state = {name: value for name, value in (random_state(LATEST) | changes).items() if value is not None}
    with pytest.raises(BundleError, match=f"model_000007.pt: .*{message}"):
        write_weights(write_source(tmp_path / "source", state=state), tmp_path / "out")


@pytest.mark.parametrize(
    ("model_config", "message"),
    [
        ({"n_layer": "3"}, "n_layer is '3'"),
        ({"n_layer": 10**9}, "cannot be 1000000000 layers"),
        ({"n_kv_head": 3}, "multiple of n_kv_head"),
        ({"window_pattern": ""}, "not a window pattern"),
        ({"vocab_size": 271}, "vocab_size is 271, but the tokenizer has 270"),
        ({"meta": {"model_config": None}}, "model_config is missing"),
    ],
)
def test_bad_sizes_are_refused(model_config, message, tmp_path):
    with pytest.raises(BundleError, match=message):
        write_weights(write_source(tmp_path / "source", **model_config), tmp_path / "out")


@pytest.mark.parametrize("kept", [0, 0.5, 0.999])
def test_a_cut_off_file_is_refused(kept, tmp_path):
    weights = write_source(tmp_path / "source") / WEIGHTS
    os.truncate(weights, int(weights.stat().st_size * kept))
    with pytest.raises(BundleError, match="model_000007.pt: cut off"):
        write_weights(tmp_path / "source", tmp_path / "out")


def test_a_checkpoint_without_its_meta_file_is_refused(tmp_path):
    (write_source(tmp_path / "source") / WEIGHTS).with_name("meta_000007.json").unlink()
    with pytest.raises(BundleError, match="meta_000007.json: missing"):
        write_weights(tmp_path / "source", tmp_path / "out")


def test_an_object_in_a_checkpoint_is_named_and_not_run(tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    source = write_source(tmp_path / "source", state=random_state(LATEST) | {"hook": MakesAFolder()})
    with pytest.raises(BundleError, match=r"objects other than tensors \(\w+\.mkdir\)"):
        write_weights(source, tmp_path / "out")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("generation", "options", "message"),
    [
        ("2026-01-11", {"stock": True}, "leave out --stock"),
        (FIRST, {"stock": True, "settings": {"qk_scale": 1.2}}, "leave out --stock"),
        (FIRST, {"settings": {"short_window": 64}}, "no window_pattern"),
        (FIRST, {"settings": {"value_gate_scale": 3}}, "no value embeddings"),
        (FIRST, {"dtype": "float16"}, "lm_head.weight has values beyond its range"),
    ],
)
def test_an_option_that_cannot_hold_is_refused(generation, options, message, tmp_path):
    state = random_state(generation)
    state["lm_head.weight"][0, 0] = -1e6
    with pytest.raises(BundleError, match=message):
        write_weights(write_source(tmp_path / "source", generation, state=state), tmp_path / "out", **options)

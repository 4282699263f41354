"""vLLM's log-probabilities against those of the bundle's own class, which other tests hold to nanochat's."""

import json

import pytest
import torch
from engines import engine_of
from folders import first_release
from safetensors.torch import load_file, save_file
from tiny_checkpoints import FIRST, GENERATIONS, LATEST, assert_close, needed_settings, random_ids, write_source
from vllm import SamplingParams

import tokenbundle
from tokenbundle.remote.modeling_nanochat import NanoChatGPTForCausalLM

SHARED_AND_MORE = [(640, 1), (256, 300), (257, 2), (200, 51), (1, 0), (1, 130)]
EVERY_TOKEN = SamplingParams(temperature=0, max_tokens=6, ignore_eos=True, logprobs=-1, detokenize=False)


def wide_bundle(folder, generation=LATEST):
    """Heads of 64, and short windows of 256 to 512 tokens."""
    write_source(folder / "source", generation, n_embd=256, sequence_len=1024)
    tokenbundle.pack(folder / "source", folder / "bundle", settings=needed_settings(generation))
    assert json.loads((folder / "bundle/tokenbundle.json").read_bytes())["model"]["generation"] == generation
    return folder / "bundle"


def as_tensor(steps):
    return torch.tensor([[step[i].logprob for i in range(len(step))] for step in steps])


def generated_logprobs(engine, bundle, prompts):
    """vLLM's and ours, for every token at each generated position; and the tokens that each prompt found cached."""
    results = engine.generate([{"prompt_token_ids": ids} for ids in prompts], EVERY_TOKEN, use_tqdm=False)
    model = NanoChatGPTForCausalLM.from_pretrained(bundle, dtype=torch.float32).requires_grad_(False)
    found, expected = [], []
    for ids, result in zip(prompts, results, strict=True):
        (output,) = result.outputs
        found.append(as_tensor(output.logprobs))
        expected.append(model(torch.tensor([[*ids, *output.token_ids[:-1]]])).logits[0, len(ids) - 1 :].log_softmax(-1))
    return torch.cat(found), torch.cat(expected), [result.num_cached_tokens for result in results]


def check_a_batch_with_a_shared_prefix(engine, bundle):
    """The prompts part from the first at a block's end, just after one, inside one, and at once."""
    first = random_ids(700)[0].tolist()
    others = [first[:shared] + random_ids(1 + more, shared)[0, 1:].tolist() for shared, more in SHARED_AND_MORE]
    gaps = []
    for prompts, cached in (([first], [0]), (others, [640, 256, 256, 128, 0, 0])):
        found, expected, found_cached = generated_logprobs(engine, bundle, prompts)
        assert found_cached == cached
        assert_close(found, expected)
        gaps.append((found - expected).abs().max())
    print(f"largest gap: {max(gaps):.1e}")


@pytest.mark.parametrize("generation", sorted([*GENERATIONS, "2026-03-03"]))
def test_each_generation_in_chunks_batches_and_from_the_prefix_cache(generation, tmp_path):
    bundle = wide_bundle(tmp_path, generation)
    # By default vLLM keeps a window's blocks only at the end of a prompt, and where it has seen prompts part.
    with engine_of(bundle, prefix_cache_retention_interval=0 if generation == FIRST else 128) as engine:
        check_a_batch_with_a_shared_prefix(engine, bundle)


@pytest.mark.long
def test_tensor_parallelism_over_two_processes(tmp_path):
    bundle = wide_bundle(tmp_path)
    options = {"tensor_parallel_size": 2, "distributed_executor_backend": "mp"}
    with engine_of(bundle, prefix_cache_retention_interval=128, **options) as engine:
        check_a_batch_with_a_shared_prefix(engine, bundle)


def test_a_stock_bundle_runs_on_vllms_own_code(tmp_path):
    bundle = wide_bundle(tmp_path, FIRST)
    tokenbundle.pack(tmp_path / "source", tmp_path / "stock", stock=True)
    with engine_of(tmp_path / "stock") as engine:
        found, expected, _ = generated_logprobs(engine, bundle, [random_ids(150)[0].tolist()])
    assert_close(found, expected)


def test_bfloat16_stays_near_float32(tmp_path):
    bundle = wide_bundle(tmp_path)
    with engine_of(bundle, dtype="bfloat16") as engine:
        found, expected, _ = generated_logprobs(engine, bundle, [random_ids(n, n)[0].tolist() for n in (1, 150, 330)])
    assert 0 < (found - expected).abs().mean() < 0.1


def test_the_first_releases_bundle_with_heads_of_8(tmp_path):
    bundle = first_release("model", tmp_path / "old")
    with engine_of(bundle, trust_remote_code=True) as engine:
        found, expected, _ = generated_logprobs(engine, bundle, [random_ids(n, n)[0].tolist() for n in (3, 200)])
    assert_close(found, expected)


@pytest.mark.shared
@pytest.mark.parametrize("date", ["2025-10-13", "2026-01-16", "2026-01-28", "2026-03-04", "2026-03-09", "2026-07-03"])
def test_nanochats_own_checkpoints_give_nanochats_own_logits(date, shared_data, tmp_path):
    source = shared_data / "checkpoints" / date
    caps = {"2026-01-28": {"logit_softcap": 15}, "2026-03-04": {"logit_softcap": 20}}
    tokenbundle.pack(source, tmp_path / "bundle", settings=caps.get(date))
    expected = json.loads((source / "expected.json").read_bytes())
    ids, by_position = expected["input_ids"], expected.get("logits_fp32_rope", expected["logits"])
    by_position = {int(position): logits for position, logits in by_position.items() if int(position) < 250}
    with engine_of(tmp_path / "bundle") as engine:
        prompts = [{"prompt_token_ids": ids[: position + 1]} for position in by_position]
        results = engine.generate(prompts, EVERY_TOKEN, use_tqdm=False)
    found = torch.cat([as_tensor(result.outputs[0].logprobs[:1]) for result in results])
    wanted = torch.tensor(list(by_position.values())).log_softmax(-1)
    assert_close(found, wanted)
    print(f"largest gap: {(found - wanted).abs().max():.1e}")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"transformer.bigram_lambdas": torch.zeros(3)}, "have transformer.bigram_lambdas"),
        ({"transformer.smear_lambda": None}, "lack .* of transformer.smear_lambda"),
        ({"transformer.h.1.attn.c_k.weight": None}, "lack .* of transformer.h.1.attn.c_qkv"),
    ],
)
def test_weights_that_do_not_fit_are_refused(changes, message, tmp_path):
    path = wide_bundle(tmp_path) / "model.safetensors"
    save_file(
        {name: tensor.clone() for name, tensor in (load_file(path) | changes).items() if tensor is not None}, path
    )
    with pytest.raises(ValueError, match=message), engine_of(path.parent):
        pass

"""Checkpoints that nanochat's own code wrote, against the logits and continuations that it gave."""

import json

import pytest
import torch
from tiny_checkpoints import assert_close
from transformers import AutoModelForCausalLM

from tokenbundle import pack
from tokenbundle.model import ModelOptions, find_checkpoint
from tokenbundle.model.loading import load_source
from tokenbundle.model.reference import reference_logits


@pytest.mark.shared
@pytest.mark.parametrize(
    ("date", "generation"),
    [
        ("2025-10-13", "2025-10-13"),
        ("2026-01-16", "2026-01-11"),
        ("2026-01-28", "2026-01-18"),
        ("2026-03-04", "2026-03-03"),
        ("2026-03-09", "2026-03-09"),
        ("2026-07-03", "2026-03-14"),
    ],
)
def test_the_model_and_the_plain_formulas_equal_nanochat(date, generation, shared_data, tmp_path):
    folder = shared_data / "checkpoints" / date
    expected = json.loads((folder / "expected.json").read_bytes())
    by_position = expected.get("logits_fp32_rope", expected["logits"])
    ids, positions, logits = expected["input_ids"], list(map(int, by_position)), torch.tensor([*by_position.values()])
    settings = {"logit_softcap": 20} if date == "2026-03-04" else {}

    source = load_source(find_checkpoint(folder, ModelOptions()), settings)
    assert source.generation == generation
    assert_close(reference_logits(source.tensors, source.network, ids, positions, None), logits)

    pack(folder, tmp_path / "bundle", settings=settings)
    model = AutoModelForCausalLM.from_pretrained(tmp_path / "bundle", trust_remote_code=True)
    assert_close(model(torch.tensor([ids])).logits[0, positions], logits)
    for case in expected["greedy"].values():
        prompt, continuation = case["prompt_ids"], case["continuation"]
        options = {"do_sample": False, "eos_token_id": None, "max_new_tokens": len(continuation)}
        assert model.generate(torch.tensor([prompt]), **options)[0].tolist() == prompt + continuation

"""`transformers serve` takes its class from `architectures`. At width 768 the built-in one loads, and is wrong."""

import pytest
import torch
from servers import serving
from tiny_checkpoints import ASSISTANT_END, BOS, CONTROL_IDS, write_source
from transformers import AutoModelForCausalLM

import tokenbundle
from tokenbundle.models import ModelOptions, find_checkpoint
from tokenbundle.models.loading import load_source
from tokenbundle.models.reference import reference_logits

pytestmark = [pytest.mark.slow, pytest.mark.one_line]
TEXT, NEW_TOKENS = "<|user_end|>?", 24
PROMPT = [
    BOS,
    CONTROL_IDS["<|user_start|>"],
    *TEXT.encode(),
    *(CONTROL_IDS[n] for n in ("<|user_end|>", "<|assistant_start|>")),
]


def greedy_by_the_plain_formulas(folder):
    source, ids = load_source(find_checkpoint(folder, ModelOptions()), {}), list(PROMPT)
    while len(ids) < len(PROMPT) + NEW_TOKENS and ids[-1] not in (ASSISTANT_END, BOS):
        ids.append(int(reference_logits(source.tensors, source.network, ids, [len(ids) - 1], None).argmax()))
    return ids[len(PROMPT) :]


def test_a_bundle_and_a_later_save_of_it_give_the_true_greedy_text(tmp_path):
    source = write_source(tmp_path / "source", place="chatsft_checkpoints/d3", n_embd=768)
    path = next(source.rglob("model_*.pt"))
    state = torch.load(path)
    state["lm_head.weight"][128:] = state["lm_head.weight"][:32] = 0  # The reply is then printable ASCII.
    torch.save(state, path)
    expected = bytes(greedy_by_the_plain_formulas(source)).decode()
    assert len(expected) == NEW_TOKENS and len(set(expected)) > 4

    tokenbundle.pack(source, tmp_path / "bundle")
    AutoModelForCausalLM.from_pretrained(tmp_path / "bundle", trust_remote_code=True).save_pretrained(
        tmp_path / "saved"
    )
    tokenbundle.load(tmp_path / "bundle").save_pretrained(tmp_path / "saved")
    options = ("--trust-remote-code", "--device", "cpu")
    with serving("transformers.cli.transformers", "serve", *options, log=tmp_path / "log") as server:
        for name in ("bundle", "saved"):
            request = {"model": str(tmp_path / name), "messages": [{"role": "user", "content": TEXT}]}
            request |= {"temperature": 0, "max_tokens": NEW_TOKENS}
            answer = server.post("/v1/chat/completions", **request)
            assert answer["usage"]["prompt_tokens"] == len(PROMPT)
            assert answer["choices"][0]["message"]["content"] == expected
            assert server.streamed_reply(**request) == expected

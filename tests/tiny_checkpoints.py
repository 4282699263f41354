"""Tiny nanochat directories with random weights, built without the package's own tables of shapes and constants."""

import json
import pickle

import tiktoken
import torch

from tokenbundle.models import ModelOptions, find_checkpoint, write_model

PATTERN = (
    r"""'(?i:[sdmt]|ll|ve|re)|[^\r\n\p{L}\p{N}]?+\p{L}+|\p{N}{1,2}| ?[^\s\p{L}\p{N}]++[\r\n]*|\s*[\r\n]|\s+(?!\S)|\s+"""  # noqa: E501
)
TOKENS = [bytes([byte]) for byte in range(256)] + [b"th", b"the", b" the", b"in", b"\xe4\xb8"]
CONTROL_NAMES = ["bos"] + [f"{a}_{b}" for a in ("user", "assistant", "python", "output") for b in ("start", "end")]
CONTROL_IDS = {f"<|{name}|>": len(TOKENS) + index for index, name in enumerate(CONTROL_NAMES)}
BOS, ASSISTANT_END = CONTROL_IDS["<|bos|>"], CONTROL_IDS["<|assistant_end|>"]
VOCAB_SIZE, PADDED_SIZE = 270, 320
GENERATIONS = ["2025-10-13", "2026-01-11", "2026-01-18", "2026-03-09", "2026-03-14"]
FIRST, LATEST = GENERATIONS[0], GENERATIONS[-1]


def needed_settings(generation):
    """Two generations have the same tensors, so their checkpoints are packed only with their soft cap."""
    return {"2026-01-18": {"logit_softcap": 15}, "2026-03-03": {"logit_softcap": 20}}.get(generation, {})


def random_state(generation, rows=None, width=32):
    """Three layers, with four query heads and two key heads."""
    rows = rows or (VOCAB_SIZE if generation == FIRST else PADDED_SIZE)
    generator = torch.Generator().manual_seed(0)

    def matrix(*shape):
        return torch.randn(shape, generator=generator) * shape[-1] ** -0.5

    state = {"transformer.wte.weight": matrix(rows, width).bfloat16(), "lm_head.weight": 4 * matrix(rows, width)}
    square, half = (width, width), (width // 2, width)
    shapes = {"attn.c_q": square, "attn.c_k": half, "attn.c_v": half, "attn.c_proj": square}
    for layer in range(3):
        for name, shape in (shapes | {"mlp.c_fc": (4 * width, width), "mlp.c_proj": (width, 4 * width)}).items():
            state[f"transformer.h.{layer}.{name}.weight"] = matrix(*shape)
    if generation >= "2026-01-11":
        state |= {"resid_lambdas": torch.tensor([1.1, 0.8, 0.9]), "x0_lambdas": torch.tensor([0.2, -0.3, 0.4])}
    for layer in (0, 2) if generation >= "2026-01-18" else ():
        state[f"value_embeds.{layer}.weight"] = matrix(rows, width // 2).bfloat16()
        state[f"transformer.h.{layer}.attn.ve_gate.weight"] = matrix(2, 12 if generation >= "2026-03-09" else 32)
    if generation >= "2026-03-14":
        state["smear_gate.weight"] = matrix(1, 24)
        state |= {"smear_lambda": torch.tensor([0.7]), "backout_lambda": torch.tensor([0.3])}
    return state


def state_that_replies(reply_ids):
    """A model whose likeliest token depends on the last one alone, and that would go on after its reply."""
    state = random_state(LATEST)
    for name in state:
        if name.endswith(("c_proj.weight", "lm_head.weight", "smear_lambda")):
            state[name].zero_()
    chain = [CONTROL_IDS["<|assistant_start|>"], *reply_ids, ASSISTANT_END, ord("!"), ord("!")]
    for channel, (token, successor) in enumerate(zip(chain, chain[1:], strict=False)):
        state["transformer.wte.weight"][token] = torch.eye(32)[channel]
        state["lm_head.weight"][successor, channel] = 8
    return state


def write_source(folder, generation=LATEST, *, state=None, place="base_checkpoints/d3", meta=None, **model_config):
    """A nanochat directory, or with `place="."` a flat folder."""
    sizes = {"sequence_len": 256, "vocab_size": VOCAB_SIZE, "n_layer": 3, "n_head": 4, "n_kv_head": 2, "n_embd": 32}
    sizes |= {} if generation == FIRST else {"window_pattern": "SL"}
    tokenizer = folder if place == "." else folder / "tokenizer"
    for each in (folder / place, tokenizer):
        each.mkdir(parents=True, exist_ok=True)
    state = random_state(generation, width=model_config.get("n_embd", 32)) if state is None else state
    torch.save(state, folder / place / "model_000007.pt")
    meta = {"step": 7, "val_bpb": 1.25, "model_config": sizes | model_config} | (meta or {})
    (folder / place / "meta_000007.json").write_text(json.dumps(meta))
    ranks = {token: rank for rank, token in enumerate(TOKENS)}
    encoding = tiktoken.Encoding("rustbpe", pat_str=PATTERN, mergeable_ranks=ranks, special_tokens=CONTROL_IDS)
    (tokenizer / "tokenizer.pkl").write_bytes(pickle.dumps(encoding))
    return folder


def write_weights(source, out, **options):
    """The model's part of a bundle, without the tokenizer's."""
    out.mkdir()
    options = ModelOptions(**options)
    token_ids = {"bos_token_id": BOS, "eos_token_id": [ASSISTANT_END, BOS], "pad_token_id": BOS}
    return write_model(find_checkpoint(source, options), out, options, vocab_size=VOCAB_SIZE, token_ids=token_ids)


def random_ids(length, seed=0):
    ids = torch.randint(len(TOKENS), (1, length), generator=torch.Generator().manual_seed(seed))
    ids[0, 0] = BOS
    return ids


def assert_close(found, expected):
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=0)

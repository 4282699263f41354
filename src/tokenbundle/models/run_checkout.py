"""A script for a new process: runs a bundle's weights through the `nanochat/gpt.py` of a user's checkout."""

import dataclasses
import importlib
import json
import sys
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from safetensors.torch import load_file


def build(gpt: Any, model_config: dict[str, Any]) -> torch.nn.Module:
    """The checkout's network in float32, with its rotary tables filled in."""
    known = {field.name for field in dataclasses.fields(gpt.GPTConfig)}
    # A checkpoint with no window pattern was trained without short windows, whatever the checkout's default is.
    sizes = {name: value for name, value in ({"window_pattern": "L"} | model_config).items() if name in known}
    with torch.device("meta"):
        model = gpt.GPT(gpt.GPTConfig(**sizes))
    model.to_empty(device="cpu")
    model.init_weights()
    return model.float().eval()


def answer(request: dict[str, Any]) -> dict[str, Any]:
    sys.dont_write_bytecode = True
    sys.path.insert(0, request["checkout"])
    gpt = importlib.import_module("nanochat.gpt")
    tensors = {request["names"][name]: tensor for file in request["files"] for name, tensor in load_file(file).items()}
    # Older checkouts round their rotary tables to bfloat16 and insist on it. That noise would hide a small edit.
    with (
        mock.patch.object(torch, "bfloat16", torch.float32),
        mock.patch.object(torch.Tensor, "bfloat16", torch.Tensor.float),
        torch.no_grad(),
    ):
        model = build(gpt, request["model_config"])
        state = model.state_dict()
        # One side may have padding rows that the other lacks.
        used = {name: slice(request["model_config"]["vocab_size"]) for name in request["token_tables"]}
        ours, theirs = (
            {name: tensor[used.get(name, ...)] for name, tensor in each.items()} for each in (tensors, state)
        )
        shapes = [{(name, tensor.shape) for name, tensor in each.items()} for each in (ours, theirs)]
        if different := sorted({name for name, _ in shapes[0] ^ shapes[1]}):
            return {"different": different}
        for name, tensor in theirs.items():
            tensor.copy_(ours[name])
        probe = request["probe"]
        return {"logits": model(torch.tensor([probe["ids"]]))[0, probe["positions"]].tolist()}


if __name__ == "__main__":
    Path(sys.argv[2]).write_text(json.dumps(answer(json.loads(Path(sys.argv[1]).read_bytes()))), "utf-8")

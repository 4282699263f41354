"""nanochat's forward pass as bare formulas: one row, float32, no cache, no padding and no fused kernel.

It reads the source checkpoint and shares no code with `modeling_nanochat.py`, which is checked against it.
"""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from .network import Network


def reference_logits(
    tensors: Mapping[str, Tensor], network: Network, ids: Sequence[int], positions: Sequence[int], dtype: str | None
) -> Tensor:
    """The logits at some positions. With a `dtype`, each weight is first rounded to it."""

    def widen(tensor: Tensor) -> Tensor:
        return (tensor if dtype is None else tensor.to(getattr(torch, dtype))).float()

    def project(x: Tensor, name: str) -> Tensor:
        # A block of rows at a time, so that no float32 copy of the output layer is made.
        return torch.cat([x @ widen(rows).T for rows in tensors[f"{name}.weight"].split(8192)], -1)

    def heads(x: Tensor) -> Tensor:
        return x.reshape(len(ids), -1, network.n_embd // network.n_head)

    x = _norm(widen(tensors["transformer.wte.weight"][list(ids)]))
    if "smear_lambda" in tensors:
        gate = widen(tensors["smear_lambda"]) * project(x[1:, : network.smear_channels], "smear_gate").sigmoid()
        x = torch.cat([x[:1], x[1:] + gate * x[:-1]])
    first = middle = x
    for layer in range(network.n_layer):
        block = f"transformer.h.{layer}"
        if "resid_lambdas" in tensors:
            x = widen(tensors["resid_lambdas"])[layer] * x + widen(tensors["x0_lambdas"])[layer] * first
        h = _norm(x)
        q, k, v = (heads(project(h, f"{block}.attn.c_{name}")) for name in "qkv")
        if f"value_embeds.{layer}.weight" in tensors:
            gate = project(h[:, : network.value_gate_channels], f"{block}.attn.ve_gate").sigmoid()
            values = heads(widen(tensors[f"value_embeds.{layer}.weight"][list(ids)]))
            v = v + network.value_gate_scale * gate[..., None] * values
        q, k = (network.qk_scale * _norm(_rotate(each, network.rope_theta)) for each in (q, k))
        x = x + project(_attend(q, k, v, _window(network, layer)), f"{block}.attn.c_proj")
        x = x + project(project(_norm(x), f"{block}.mlp.c_fc").relu() ** 2, f"{block}.mlp.c_proj")
        if layer == network.n_layer // 2:
            middle = x
    if "backout_lambda" in tensors:
        x = x - widen(tensors["backout_lambda"]) * middle
    logits = project(_norm(x[list(positions)]), "lm_head")[:, : network.vocab_size]
    return network.logit_softcap * torch.tanh(logits / network.logit_softcap)


def _norm(x: Tensor) -> Tensor:
    return x / torch.sqrt((x * x).mean(-1, keepdim=True) + 1.1920929e-7)


def _rotate(x: Tensor, theta: float) -> Tensor:
    length, _, size = x.shape
    angles = torch.arange(length)[:, None, None] * (1 / theta ** (torch.arange(0, size, 2) / size))
    a, b = x.chunk(2, -1)
    return torch.cat([a * angles.cos() + b * angles.sin(), b * angles.cos() - a * angles.sin()], -1)


def _window(network: Network, layer: int) -> int | None:
    if network.window_pattern is None:
        return None
    letters = (network.window_pattern.upper() * network.n_layer)[: network.n_layer - 1] + "L"
    return network.sequence_len if letters[layer] == "L" else network.short_window


def _attend(q: Tensor, k: Tensor, v: Tensor, window: int | None) -> Tensor:
    length, count, size = q.shape
    distance = torch.arange(length)[:, None] - torch.arange(length)
    hidden = (distance < 0) | (distance > (length if window is None else window))
    outputs = []
    for head in range(count):
        shared = head // (count // k.shape[1])
        scores = q[:, head] @ k[:, shared].T / size**0.5
        outputs.append(scores.masked_fill(hidden, -torch.inf).softmax(-1) @ v[:, shared])
    return torch.cat(outputs, -1)

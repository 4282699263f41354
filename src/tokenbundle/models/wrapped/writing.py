"""Writes a user's own network into a bundle: its weights, its configs and our wrapper."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from ...bundle.names import CONFIG, GENERATION_CONFIG
from ...files import copy_remote_code, write_json
from ...formats.python_code import package_names
from ..discovery import checkpoint_at
from ..shards import write_shards
from .checkpoints import read_weights
from .naming import AUTO_MAP, MODEL_TYPE, REMOTE_FILES, OwnNetwork
from .original import run_original

PREFIX = "network."  # the wrapper's attribute for the user's module
_RECORDED_LOGITS = 4


def write_network(
    network: OwnNetwork,
    files: Sequence[str],
    folder: Path,
    *,
    dtype: str | None,
    vocab_size: int,
    token_ids: Mapping[str, Any],
    earlier_settings: Mapping[str, Any],
) -> dict[str, Any]:
    """Gives the manifest's record. The caller copies `files`, which are the user's code and data.

    `earlier_settings` stand in for `--set` values that neither the user nor the checkpoint gives.
    """
    weights = read_weights(network.checkpoint)
    carried = {key: value for key, value in earlier_settings.items() if key not in weights.settings}
    network = dataclasses.replace(network, settings={**carried, **network.settings})
    original = run_original(network, weights, files, vocab_size=vocab_size, dtype=dtype)
    tensors = {PREFIX + name: weights.tensors[stored] for name, stored in original.tensors.items()}
    write_shards(tensors, folder, dtype)
    for name in REMOTE_FILES:
        copy_remote_code(name, folder)

    logits = torch.tensor(original.logits)
    config = {
        "model_type": MODEL_TYPE,
        "auto_map": AUTO_MAP,
        "architectures": ["WrappedForCausalLM"],
        "code_files": list(files),
        "builder": network.code.name,
        "arguments": original.arguments,
        "arguments_class": original.arguments_class,
        "calling": original.calling,
        "max_input_length": original.limit,
        "vocab_size": logits.shape[1],
    }
    config |= {"max_position_embeddings": original.context} if original.context else {}
    write_json(folder / CONFIG, {**token_ids, **config})
    # Tables are often padded to a round size, and no token stands for the further rows.
    unused = {"suppress_tokens": list(range(vocab_size, logits.shape[1]))} if logits.shape[1] > vocab_size else {}
    write_json(folder / GENERATION_CONFIG, {**token_ids, **unused, "use_cache": False})

    top_logits, top_ids = logits.topk(min(_RECORDED_LOGITS, logits.shape[1]))
    nanochat = checkpoint_at(network.checkpoint)
    return {
        "code": f"{network.modules[0]}:{network.code.name}",
        "stage": nanochat.stage if nanochat else None,
        "settings": dict(network.settings),
        "arguments": original.arguments,
        "dtype": dtype,
        "tokenizer_size": vocab_size,
        "weights": sum(tensor.numel() for tensor in tensors.values()),
        "limit": original.limit,
        "packages": sorted({*network.packages} & {*package_names(original.modules)} | {"torch"}),
        "probe": {
            "ids": original.ids,
            "positions": original.positions,
            "top_ids": top_ids.tolist(),
            "top_logits": [[round(value, 5) for value in row] for row in top_logits.tolist()],
            "tolerance": original.tolerance,
        },
    }

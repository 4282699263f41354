"""Reads the checkpoint of a user's own network. No code in it is run."""

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from ...errors import BundleError
from ...files import read_json
from ..discovery import checkpoint_at
from ..loading import unpickle
from ..network import name_list
from ..shards import read_safetensors

_SETTINGS_KEYS = ("model_args", "model_config")  # those of nanoGPT and llama2.c, and that of nanochat
_SAVE_ALONE = "save the model's state_dict() and nothing else."


@dataclass(frozen=True)
class Weights:
    tensors: dict[str, torch.Tensor]  # mapped from the file, under the names that it gives them
    key: str | None  # the entry of a torch file that holds the state dict, unless that is the whole file
    settings: dict[str, Any]  # what the checkpoint says that the network was built with


def read_weights(path: Path) -> Weights:
    if path.suffix == ".safetensors":
        return Weights(read_safetensors(path), None, {})
    content = unpickle(path)
    if not isinstance(content, Mapping):
        raise BundleError(f"holds a {type(content).__name__}, not named tensors", _SAVE_ALONE, place=path)
    key = _state_dict_key(content, path)
    tensors = content if key is None else content[key]
    if others := [name for name, tensor in tensors.items() if tensor.layout != torch.strided or tensor.is_meta]:
        raise BundleError(f"these are not dense tensors: {name_list(others)}", _SAVE_ALONE, place=path)
    settings = _settings_in(content)
    if not settings and (nanochat := checkpoint_at(path)) and nanochat.meta.is_file():
        settings = _settings_in(read_json(nanochat.meta))
    return Weights({name: tensor.detach() for name, tensor in tensors.items()}, key, settings)


def _is_state_dict(value: object) -> bool:
    if not (isinstance(value, Mapping) and value):
        return False
    return all(isinstance(name, str) and isinstance(tensor, torch.Tensor) for name, tensor in value.items())


def _state_dict_key(content: Mapping[Any, Any], path: Path) -> str | None:
    if _is_state_dict(content):
        return None
    keys = [key for key, value in content.items() if isinstance(key, str) and _is_state_dict(value)]
    if "model" in keys:
        return "model"
    if len(keys) != 1:
        cause = f"holds several state dicts ({name_list(keys)})" if keys else "holds no dict of tensors alone"
        raise BundleError(cause, _SAVE_ALONE, place=path)
    return keys[0]


def _settings_in(content: Mapping[Any, Any]) -> dict[str, Any]:
    """Only values that `config.json` can hold."""
    group = next((content[key] for key in _SETTINGS_KEYS if isinstance(content.get(key), Mapping)), dict[str, Any]())
    settings: dict[str, Any] = {}
    for key, value in group.items():
        with suppress(TypeError, ValueError):
            settings |= json.loads(json.dumps({key: value}, allow_nan=False))
    return settings

"""Reads a nanochat checkpoint without running any of it, and works out the network that it belongs to."""

import pickle
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from ..errors import BundleError
from ..files import read_json
from .discovery import Checkpoint
from .network import SIZES, Network, identify, name_list, nearest_generation, open_constants, read_sizes
from .options import DTYPES, parse_settings

# `export` leaves edited constants under this key of the meta file, where nanochat does not look.
SAVED_SETTINGS = "tokenbundle_settings"


@dataclass(frozen=True)
class Source:
    """A checked checkpoint. Its tensors have nanochat's names and are mapped from the file, not read."""

    tensors: dict[str, torch.Tensor]
    meta: dict[str, Any]
    network: Network
    generation: str
    settings: dict[str, Any]
    notes: list[str]


def load_source(checkpoint: Checkpoint, settings: Mapping[str, Any], *, may_guess: bool = True) -> Source:
    """A bundle that is being checked may have been packed on a guess, so only packing turns `may_guess` off."""
    if not checkpoint.meta.exists():
        raise BundleError(
            f"missing, and {checkpoint.weights.name} has no sizes without it",
            "restore it, choose another --step, or pass --tokenizer-only.",
            place=checkpoint.meta,
        )
    meta = read_json(checkpoint.meta)
    first = read_sizes(meta.get("model_config"), f"{checkpoint.meta}: model_config")
    saved = meta.get(SAVED_SETTINGS, {})
    if not isinstance(saved, dict):
        raise BundleError(f"{SAVED_SETTINGS} is not an object", "remove it and use --set.", place=checkpoint.meta)
    settings = parse_settings(saved, f"{checkpoint.meta}: {SAVED_SETTINGS}") | dict(settings)
    first = replace(first, window_pattern=settings.get("window_pattern", first.window_pattern))

    tensors = read_tensors(checkpoint.weights)
    candidates = identify(first, {name: tuple(tensor.shape) for name, tensor in tensors.items()}, checkpoint.weights)
    if not may_guess:
        _refuse_ambiguous(candidates, settings, checkpoint.weights)
    network = replace(next(iter(candidates.values())), **settings)
    if "short_window" in settings and network.window_pattern is None:
        raise BundleError(f"--set short_window: {checkpoint.meta} has no window_pattern", "set that too, or neither.")
    if "value_gate_scale" in settings and not network.value_gate_channels:
        raise BundleError(f"--set value_gate_scale: {checkpoint.weights} has no value embeddings", "leave it out.")
    notes = _doubts(meta["model_config"], network)
    return Source(tensors, meta, network, nearest_generation(candidates, network), settings, notes)


def _refuse_ambiguous(candidates: Mapping[str, Network], settings: Mapping[str, Any], file: Path) -> None:
    if unsettled := [key for key in open_constants(candidates) if key not in settings]:
        choices = [
            " ".join(f"--set {key}={getattr(network, key):g}" for key in unsettled) + f" (nanochat from {name} on)"
            for name, network in candidates.items()
        ]
        raise BundleError(
            f"it is ambiguous, since {len(candidates)} generations of nanochat have these tensors and give different "
            "logits",
            f"look in the nanochat/gpt.py that trained it, and pass {' or '.join(choices)}.",
            place=file,
        )


def read_tensors(path: Path) -> dict[str, torch.Tensor]:
    state = unpickle(path)
    remedy = "save the model's state_dict() and nothing else"
    if not isinstance(state, dict):
        raise BundleError(f"holds a {type(state).__name__}, not named tensors", f"{remedy}.", place=path)
    if others := [f"{name} ({kind})" for name, value in state.items() if (kind := _foreign_kind(name, value))]:
        raise BundleError(f"holds objects that are not weights: {name_list(others)}", f"{remedy}.", place=path)
    tensors = {}
    for stored_name, tensor in state.items():
        name = stored_name.removeprefix("_orig_mod.")
        if name in tensors:
            raise BundleError(f"{name} is there with and without the prefix _orig_mod", f"{remedy}.", place=path)
        tensors[name] = tensor.detach()
    return tensors


def dtype_name(tensor: torch.Tensor) -> str:
    return str(tensor.dtype).removeprefix("torch.")


def unpickle(path: Path) -> Any:
    damaged = f"{path}: cut off, damaged or not a PyTorch checkpoint; copy or download it again."
    try:
        with path.open("rb") as file:
            if not zipfile.is_zipfile(file):
                raise BundleError(damaged)
        try:
            return torch.load(path, map_location="cpu", weights_only=True, mmap=True)
        except pickle.UnpicklingError as error:
            names = name_list(sorted(torch.serialization.get_unsafe_globals_in_checkpoint(path))) or "unreadable data"
            raise BundleError(
                f"holds objects other than tensors ({names}), and loading them could run code",
                "save the model's state_dict() and nothing else.",
                place=path,
            ) from error
    except OSError as error:
        raise BundleError(f"{error.strerror}", "check the file.", place=path) from error
    except BundleError:
        raise
    except Exception as error:  # Damaged bytes make torch's unpickler raise nearly any built-in exception.
        raise BundleError(damaged) from error


def _foreign_kind(name: Any, value: Any) -> str | None:
    """What an entry of a state dict is, unless it is a weight."""
    if not isinstance(name, str) or not isinstance(value, torch.Tensor):
        return type(value).__name__
    if value.layout != torch.strided or value.is_meta:
        return "not a dense tensor"
    return None if dtype_name(value) in (*DTYPES, "float64") else dtype_name(value)


def _doubts(model_config: Mapping[str, Any], network: Network) -> list[str]:
    """Notes on what had to be assumed, each with the way to say otherwise."""
    notes = []
    if network.value_gate_channels and network.window_pattern is None:
        notes.append(
            "The meta file has no window_pattern, so every layer sees all tokens. Some tuning scripts left it out; "
            "if the base model has one, pass it, as in --set window_pattern=SSSL."
        )
    if unknown := sorted(model_config.keys() - {*SIZES, "window_pattern"}):
        notes.append(
            f"model_config has fields that nanochat does not, and they were not used: {name_list(unknown)}. "
            "If they change the network, use --set, and check with verify --nanochat-code."
        )
    return notes

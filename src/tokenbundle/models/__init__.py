"""Whole models: finding a checkpoint, writing it into a bundle, checking it and exporting it again.

Choosing a checkpoint needs no third-party package. The functions below import torch when they are called.
"""

import importlib.util
import os
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from ..errors import BundleError
from ..files import read_json
from ..report import Check
from . import formats
from .discovery import Checkpoint, find_checkpoint, needed_files
from .options import ModelOptions
from .results import ExportReport, PackedModel
from .wrapped.naming import MODEL_TYPE as WRAPPED
from .wrapped.naming import OwnNetwork

__all__ = [
    "Checkpoint",
    "ExportReport",
    "ModelOptions",
    "OwnNetwork",
    "PackedModel",
    "check_model",
    "check_sizes",
    "export",
    "find_checkpoint",
    "holds_checkpoint_of",
    "needed_files",
    "require_torch",
    "settings_in_meta",
    "write_model",
]


def write_model(
    checkpoint: Checkpoint, folder: Path, options: ModelOptions, *, vocab_size: int, token_ids: Mapping[str, Any]
) -> PackedModel:
    """Adds the weights, configs and model code to a staging folder that holds the tokenizer's files.

    `token_ids` are the configs' `bos_token_id`, `eos_token_id` and `pad_token_id`.
    """
    require_torch(f"{checkpoint.weights}: packing a model", ", or pass --tokenizer-only")
    from . import writing

    return writing.write_model(checkpoint, folder, options, vocab_size, token_ids)


def settings_in_meta(checkpoint: Checkpoint) -> Collection[str]:
    """The constants that `export` has left in a checkpoint's meta file."""
    require_torch(f"{checkpoint.weights}: packing a model", ", or pass --tokenizer-only")
    from . import loading

    saved = read_json(checkpoint.meta).get(loading.SAVED_SETTINGS) if checkpoint.meta.is_file() else None
    return saved if isinstance(saved, dict) else ()


def check_sizes(config: dict[str, Any], shapes: Mapping[str, Sequence[int]], path: Path) -> None:
    """Refuses a `config.json` that does not describe these tensors. A wrapped network is checked when it is loaded."""
    if config.get("model_type") != WRAPPED:
        formats.check_sizes(config, shapes, path)


def holds_checkpoint_of(source: Path, bundle: Path, record: Mapping[str, Any]) -> bool:
    """Whether a bundle's weights are, bit for bit, those of a checkpoint that is still in `source`."""
    require_torch(f"{bundle}: comparing its weights with {source}")
    from . import checking

    return checking.holds_checkpoint_of(source, bundle, record)


def check_model(
    folder: Path,
    record: Mapping[str, Any],
    run: Callable[[str, Any], Any],
    *,
    source: Path | None,
    nanochat_code: Path | None,
    python: str,
) -> list[Check]:
    """Compares a bundle's model with its record, and with the source and a nanochat checkout where they are given.

    `run(script, request)` gives a script's `answer(request)`, from a process in which the bundle's code may run.
    """
    require_torch(f"{folder}: checking a model")
    from . import checking

    return checking.check_model(folder, record, run, source, nanochat_code, python)


def export(bundle: str | os.PathLike[str], out: str | os.PathLike[str]) -> ExportReport:
    """Writes a local bundle, fine-tuned or not, as a nanochat directory. None of the bundle's code is run."""
    require_torch(f"{bundle}: exporting")
    from . import exporting

    return exporting.export(Path(bundle), Path(out))


def require_torch(task: str, alternative: str = "") -> None:
    for package in ("torch", "safetensors"):
        if importlib.util.find_spec(package) is None:
            raise BundleError(f"{task} needs {package}", f"install tokenbundle with its `model` extra{alternative}.")

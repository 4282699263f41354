"""What a user's own module does with its checkpoint. `run_original.py` finds that out, on a copy of the code."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...child import run_child
from ...errors import BundleError
from ...files import read_bounded, write_files
from ...redaction import without_secrets
from ...scratch import scratch_folder
from .checkpoints import Weights
from .naming import OwnNetwork


@dataclass(frozen=True)
class Original:
    arguments: dict[str, Any]  # This field and the next two are those of `WrappedConfig`.
    arguments_class: str | None
    calling: str
    tensors: dict[str, str]  # the network's name for each tensor, with the checkpoint's; a tied one is there once
    stated: dict[str, Any]  # the settings that the built network keeps
    limit: int | None  # the most ids that it takes
    context: int | None  # the same, or else the context that it states
    tolerance: float  # how far rounding may move a logit, as a share of the largest
    ids: list[int]
    positions: list[int]
    logits: list[list[float]]  # at each of these positions, from the ids up to there
    modules: list[str]  # the top-level modules that were imported


def run_original(
    network: OwnNetwork,
    weights: Weights,
    files: Sequence[str],
    *,
    vocab_size: int,
    dtype: str | None,
    python: str = sys.executable,
) -> Original:
    """`files` are the code and its data. The copy has nothing else, so the code finds what a reader's would."""
    with scratch_folder() as folder:
        write_files(folder, {name: read_bounded(network.root / name) for name in files})
        request = {
            "folder": str(folder),
            "entry": network.modules[0],
            "builder": network.code.name,
            "settings": network.settings,
            "recorded": weights.settings,
            "checkpoint": str(network.checkpoint.absolute()),
            "key": weights.key,
            "dtype": dtype,
            "vocab_size": vocab_size,
        }
        script = Path(__file__).with_name("run_original.py")
        response = run_child(script, request, python=python, env={"CUDA_VISIBLE_DEVICES": ""})
    if "refusal" in response:
        cause, remedy = response["refusal"]
        raise BundleError(without_secrets(cause), f"{remedy}.", place=network.code)
    original = Original(**response)
    _refuse_other_settings(network, weights, original)
    return original


def _refuse_other_settings(network: OwnNetwork, weights: Weights, original: Original) -> None:
    """The number of heads, for one, changes the logits and no tensor's shape. Dropout changes neither."""
    built = original.stated | original.arguments
    for key, trained in weights.settings.items():
        if "drop" not in key and trained is not None and built.get(key, trained) != trained:
            raise BundleError(
                f"it was trained with {key}={trained!r}, and {network.code} builds it with {built[key]!r}",
                "build it as it was trained.",
                place=network.checkpoint,
            )

"""Checks a wrapped network: against its manifest, and against the user's module on the original checkpoint."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
import torch

from ...bundle.names import CONFIG
from ...errors import BundleError
from ...files import read_json
from ...report import Check, Finding
from ..checking import PACK_AGAIN, compare_weights, not_loaded
from ..shards import read_shards
from .checkpoints import read_weights
from .naming import OwnNetwork, code_files
from .original import run_original
from .writing import PREFIX


@dataclasses.dataclass(frozen=True)
class _Probe:
    ids: list[int]
    positions: list[int]
    top_ids: list[list[int]]
    top_logits: list[list[float]]
    tolerance: Annotated[float, msgspec.Meta(le=0.1)]


@dataclasses.dataclass(frozen=True)
class _Record:
    settings: dict[str, Any]
    dtype: Literal["float32", "bfloat16", "float16"] | None
    tokenizer_size: int
    probe: _Probe


def check_network(
    folder: Path, stored: Mapping[str, Any], run: Callable[[str, Any], Any], source: OwnNetwork | None, python: str
) -> Iterator[Check]:
    """`run(script, request)` gives a script's `answer(request)`, from a process in which the bundle's code may run."""
    try:
        record = msgspec.convert(stored, _Record)
        probe = record.probe
        top_ids = torch.tensor(probe.top_ids).view(len(probe.positions), -1)
        top_logits = torch.tensor(probe.top_logits).view(top_ids.shape)
    except (ValueError, RuntimeError) as error:
        cause = f"the manifest's model entry is damaged ({error})"
        raise BundleError(cause, f"{PACK_AGAIN}.", place=folder) from error

    def bundle_logits(ids: list[int], positions: list[int]) -> Any:
        request = {"folder": str(folder.absolute()), "ids": ids, "positions": positions}
        return run(str(Path(__file__).with_name("run_bundle.py")), request)

    if "error" in (response := bundle_logits(probe.ids, probe.positions)):
        yield not_loaded(response["error"])
        return
    logits = torch.tensor(response["logits"])
    found = logits.gather(1, _for_each_way(top_ids).clamp(0, logits.shape[1] - 1))
    yield _compare("the recorded ones", found, top_logits, probe.tolerance)
    if not source:
        return

    source, config = dataclasses.replace(source, settings=record.settings), read_json(folder / CONFIG)
    data = [name for name in code_files(config) if name not in source.modules and (source.root / name).is_file()]
    weights, size = read_weights(source.checkpoint), record.tokenizer_size
    original = run_original(
        source, weights, [*source.modules, *data], vocab_size=size, dtype=record.dtype, python=python
    )
    expected = {PREFIX + name: weights.tensors[origin] for name, origin in original.tensors.items()}
    yield compare_weights(read_shards(folder), expected, record.dtype)
    if (original.ids, original.positions) != (probe.ids, probe.positions):
        if "error" in (response := bundle_logits(original.ids, original.positions)):
            yield not_loaded(response["error"])
            return
        logits = torch.tensor(response["logits"])
    yield _compare("those of your own module", logits, torch.tensor(original.logits), original.tolerance)
    problem = f"the model's max_input_length is {config.get('max_input_length')}, and your module's is {original.limit}"
    findings = () if config.get("max_input_length") == original.limit else (Finding(problem, PACK_AGAIN),)
    yield Check("the limit on the input's length", 1, "limits", findings)


def _for_each_way(rows: torch.Tensor) -> torch.Tensor:
    """`run_bundle.py` gives each position with padding on the left, then on the right, and the last from `generate`."""
    return torch.cat([rows, rows, rows[-1:]])


def _compare(other: str, found: torch.Tensor, once: torch.Tensor, tolerance: float) -> Check:
    expected, problem = _for_each_way(once), None
    if found.shape != expected.shape:
        problem = f"the model gives {found.shape[-1]} logits at a position, and {other} number {expected.shape[-1]}"
    else:
        gaps = torch.where(found == expected, 0, found - expected).abs().nan_to_num(torch.inf)  # Both may be -inf.
        if gaps.max() > tolerance * max(1.0, float(expected.amax(-1).abs().max())):
            problem = f"the model's logits differ from {other} by up to {gaps.max():.3g}"
    remedy = f"check that the checkpoint holds all that is random in the network, and {PACK_AGAIN}"
    return Check(f"logits equal {other}", expected.numel(), "logits", (Finding(problem, remedy),) if problem else ())

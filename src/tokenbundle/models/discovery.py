"""Chooses a checkpoint from file names alone, so a repo's listing and a local folder give the same answer."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from ..errors import BundleError
from .options import STAGE_FOLDERS, ModelOptions

_STAGES = {folder: stage for stage, folder in STAGE_FOLDERS.items()}
_WEIGHTS = re.compile(rf"(?:({'|'.join(_STAGES)})/(?:([^/]+)/)?)?model_([0-9]+)\.pt")
_MOST_LISTED = 8


@dataclass(frozen=True)
class Checkpoint:
    """A `model_<step>.pt` file. In a flat folder it has no stage and no tag."""

    weights: Path
    stage: str | None
    tag: str | None
    step: int

    @property
    def meta(self) -> Path:
        return self.weights.with_name(self.weights.stem.replace("model", "meta") + ".json")

    def __str__(self) -> str:
        return _spell(self.stage, self.tag, self.step)


def find_checkpoint(folder: Path, options: ModelOptions) -> Checkpoint | None:
    """The most tuned, then the deepest, then the latest checkpoint that fits the options.

    None means that the folder has no checkpoint and that no option asks for a model.
    """
    patterns = ("model_*.pt", "*_checkpoints/model_*.pt", "*_checkpoints/*/model_*.pt")
    names = [path.relative_to(folder).as_posix() for pattern in patterns for path in folder.glob(pattern)]
    return _choose(names, options, folder, str(folder))


def checkpoint_at(file: Path) -> Checkpoint | None:
    """What the path of a file tells, if it is named as nanochat names its checkpoints."""
    parts = file.absolute().parts
    matches = filter(None, (_WEIGHTS.fullmatch("/".join(parts[-count:])) for count in (3, 2, 1)))
    return next((Checkpoint(file, _STAGES.get(match[1]), match[2], int(match[3])) for match in matches), None)


def needed_files(names: Sequence[str], options: ModelOptions) -> list[str]:
    """Of a repo's files, the weights and the meta file of the checkpoint that `find_checkpoint` would take."""
    chosen = _choose(names, options, Path(), "the repo")
    wanted = () if chosen is None else (chosen.weights.as_posix(), chosen.meta.as_posix())
    return [name for name in wanted if name in names]


def _choose(names: Iterable[str], options: ModelOptions, root: Path, place: str) -> Checkpoint | None:
    matches = filter(None, map(_WEIGHTS.fullmatch, names))
    found = [Checkpoint(root / match[0], _STAGES.get(match[1]), match[2], int(match[3])) for match in matches]
    found.sort(key=_preference, reverse=True)
    for each in found:
        if (
            options.stage in (None, each.stage)
            and options.tag in (None, each.tag)
            and options.step in (None, each.step)
        ):
            return each
    if found:
        listed = "; ".join(map(str, found[:_MOST_LISTED])) + ("; ..." if len(found) > _MOST_LISTED else "")
        wanted = _spell(options.stage, options.tag, options.step)
        raise BundleError(f"no checkpoint has {wanted}", f"choose one that is there ({listed}).", place=place)
    if options != ModelOptions():
        raise BundleError(
            "no model_<step>.pt here or in <stage>_checkpoints/<tag>/",
            "name the folder that has the checkpoint, or leave out the options for a model.",
            place=place,
        )
    return None


def _preference(checkpoint: Checkpoint) -> tuple[int, int, int, Path]:
    depth = re.match("d([0-9]+)", checkpoint.tag or "")
    tuning = [None, *STAGE_FOLDERS].index(checkpoint.stage)
    return tuning, int(depth[1]) if depth else -1, checkpoint.step, checkpoint.weights


def _spell(stage: str | None, tag: str | None, step: int | None) -> str:
    parts = {"stage": stage, "tag": tag, "step": step}
    return ", ".join(f"{name} {value}" for name, value in parts.items() if value is not None)

"""Shares `--include` and a saved folder's files between a tokenizer's own code and its model."""

import dataclasses
import glob
import os
from pathlib import Path

from ..families import local_folder
from ..files import file_names
from ..packing import ModelChoice
from ..packing.remaining_files import matches
from .staging import Staged


def tokenizers_globs(choice: ModelChoice, model: object) -> list[str]:
    """The globs of `--include` that match no file beside the model."""
    place = choice.network.root if choice.network else model
    folder = local_folder(place) if choice.include and isinstance(place, str | os.PathLike) else None
    names = file_names(folder) if folder else []
    return [each for each in choice.include if not any(matches(name, [each]) for name in names)]


def left_to_the_model(choice: ModelChoice, staged: Staged, saved_in: Path | None) -> ModelChoice:
    """The choice without the globs and the files that the tokenizer's code has taken."""
    include = [each for each in choice.include if each not in staged.used_globs]
    taken = [name for name in file_names(saved_in) if staged.has_copy_of(saved_in / name)] if saved_in else []
    return dataclasses.replace(choice, include=include, exclude=[*choice.exclude, *map(glob.escape, taken)])

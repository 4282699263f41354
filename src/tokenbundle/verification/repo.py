"""The files of the repo that is being checked."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..files import file_names, read_json

_MAX_HEADER_BYTES = 1 << 26


@dataclass(frozen=True)
class Repo:
    """A folder, which for a download may lack large files: `names` and `shapes` (of tensors) tell of them all."""

    label: str
    folder: Path
    names: Sequence[str]
    shapes: Mapping[str, list[int]]

    @staticmethod
    def local(folder: Path, label: str | None = None) -> "Repo":
        shapes: dict[str, list[int]] = {}
        for path in sorted(folder.glob("*.safetensors")):
            shapes |= _tensor_shapes(path)
        return Repo(label or str(folder), folder, file_names(folder), shapes)

    def config(self, name: str) -> dict[str, Any]:
        """A JSON file's content, which is empty if the repo has no such file."""
        return read_json(self.folder / name) if (self.folder / name).is_file() else {}


def _tensor_shapes(path: Path) -> dict[str, list[int]]:
    """Nothing for a damaged file, which the hashes and the model's own checks report."""
    with path.open("rb") as file:
        size = int.from_bytes(file.read(8), "little")
        try:
            header = json.loads(file.read(min(size, _MAX_HEADER_BYTES)))
            header.pop("__metadata__", None)
            return {name: list(map(int, tensor["shape"])) for name, tensor in header.items()}
        except (ValueError, AttributeError, LookupError, TypeError, OverflowError, RecursionError):
            return {}

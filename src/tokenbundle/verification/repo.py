"""The files of the repo that is being checked."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..bundle.names import is_loaded_weights, is_weights
from ..files import file_names, read_json

MAX_HEADER_BYTES = 1 << 26
Shapes = dict[str, list[int]]


@dataclass(frozen=True)
class Repo:
    """A folder, which for a download may lack large files: `names` and `headers` tell of them all."""

    label: str
    folder: Path
    names: Sequence[str]
    headers: Mapping[str, Shapes | None]  # the tensors in each safetensors file, or None if it cannot be read

    @staticmethod
    def local(folder: Path, label: str | None = None) -> "Repo":
        headers = {path.name: _tensor_shapes(path) for path in sorted(folder.glob("*.safetensors"))}
        return Repo(label or str(folder), folder, file_names(folder), headers)

    @property
    def shapes(self) -> Shapes:
        """The tensors of the files that transformers would load. Others count only where there are no such files."""
        whole = [name for name in self.headers if name == "model.safetensors"]
        shards, variants = (list(filter(test, self.headers)) for test in (is_loaded_weights, is_weights))
        files = whole or shards or variants or self.headers
        return {name: shape for file in files for name, shape in (self.headers[file] or {}).items()}

    def config(self, name: str) -> dict[str, Any]:
        """A JSON file's content, which is empty if the repo has no such file."""
        return read_json(self.folder / name) if (self.folder / name).is_file() else {}


def _tensor_shapes(path: Path) -> Shapes | None:
    try:
        with path.open("rb") as file:
            size = int.from_bytes(file.read(8), "little")
            if size > MAX_HEADER_BYTES:
                return None
            header = json.loads(file.read(size))
        header.pop("__metadata__", None)
        return {name: list(map(int, tensor["shape"])) for name, tensor in header.items()}
    except (OSError, ValueError, AttributeError, LookupError, TypeError, OverflowError, RecursionError):
        return None

"""The files of the repo that is being checked."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..files import file_names, read_json, sha256
from ..models.tensors import Shapes, loaded_shapes, tensor_shapes


@dataclass(frozen=True)
class Repo:
    """A repo's folder. A download may lack the large files, but `names` and `headers` still list them."""

    label: str
    folder: Path
    names: Sequence[str]
    headers: Mapping[str, Shapes | None]  # the tensors in each safetensors file, or None if it cannot be read
    hashes: Mapping[str, str] = field(default_factory=dict)  # the Hub's, for files that were not downloaded

    @staticmethod
    def local(folder: Path, label: str | None = None) -> "Repo":
        headers = {path.name: tensor_shapes(path) for path in sorted(folder.glob("*.safetensors"))}
        return Repo(label or str(folder), folder, file_names(folder), headers)

    @property
    def shapes(self) -> Shapes:
        return loaded_shapes(self.headers)

    def sha256(self, name: str) -> str | None:
        """None if there is no such file."""
        return sha256(self.folder / name) if (self.folder / name).is_file() else self.hashes.get(name)

    def config(self, name: str) -> dict[str, Any]:
        """A JSON file's content, which is empty if the repo has no such file."""
        return read_json(self.folder / name) if (self.folder / name).is_file() else {}

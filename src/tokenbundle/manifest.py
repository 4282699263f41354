"""`tokenbundle.json`: what lets anybody check a bundle without its source."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from .errors import BundleError
from .files import read_json, write_json

NAME = "tokenbundle.json"
FORMAT_VERSION = 1


@dataclass(frozen=True)
class Manifest:
    family: str
    library: str  # what gave the ids below
    files: dict[str, str]  # the SHA-256 of each file but this one and the README, which people edit
    card: str | None  # that of the generated README, to tell it from an edited one; None if none was written
    vocabulary: str  # the digest of the source's table
    frame: list[list[int]]
    probes: list[dict[str, Any]]  # text and ids
    chats: list[dict[str, Any]]  # messages, ids and mask
    model: dict[str, Any] | None = None
    training: dict[str, Any] | None = None

    def write(self, folder: Path) -> None:
        write_json(folder / NAME, {"format_version": FORMAT_VERSION, **dataclasses.asdict(self)})

    def without(self, name: str) -> "Manifest":
        return dataclasses.replace(self, files={key: value for key, value in self.files.items() if key != name})


def _is_inside(name: str) -> bool:
    parts = PurePosixPath(name).parts
    return bool(parts) and not any(part.startswith((".", "/")) for part in parts) and not set(name) & set("\\:\0")


def _are_ids(value: Any) -> bool:
    return isinstance(value, list) and all(type(i) is int for i in value)


_VALID: dict[str, Callable[[Any], bool]] = {
    "family": lambda value: isinstance(value, str),
    "library": lambda value: isinstance(value, str),
    "files": lambda value: all(_is_inside(name) and isinstance(digest, str) for name, digest in value.items()),
    "card": lambda value: isinstance(value, str | None),
    "vocabulary": lambda value: isinstance(value, str),
    "frame": lambda value: len(value) == 2 and all(map(_are_ids, value)),
    "probes": lambda value: all(isinstance(probe["text"], str) and _are_ids(probe["ids"]) for probe in [] + value),
    "chats": lambda value: all(isinstance(c["messages"], list) and _are_ids(c["ids"] + c["mask"]) for c in [] + value),
    "model": lambda value: isinstance(value, dict | None),
    "training": lambda value: isinstance(value, dict | None),
}


def read_manifest(folder: Path) -> Manifest | None:
    if not (path := folder / NAME).is_file():
        return None
    data = read_json(path)
    if type(version := data.get("format_version")) is int and version > FORMAT_VERSION:
        raise BundleError(f"{path}: format {version} is newer than this release reads; upgrade tokenbundle.")
    for key, is_valid in {"format_version": lambda value: value == FORMAT_VERSION, **_VALID}.items():
        try:
            valid = is_valid(data.get(key))
        except (TypeError, LookupError, AttributeError):
            valid = False
        if not valid:
            raise BundleError(f"{path}: its {key!r} is missing or malformed; pack the bundle again from the source.")
    return Manifest(**{key: data.get(key) for key in _VALID})  # type: ignore[arg-type]

"""`tokenbundle.json`: what lets anybody check a bundle without its source."""

import dataclasses
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .errors import BundleError
from .files import read_json, write_json

NAME = "tokenbundle.json"
FORMAT_VERSION = 1
# transformers reads these when they are there, whatever else a repo holds.
_SHADOWING = re.compile(
    r"tokenizer\.json|tokenizer\.model|tekken\.json|added_tokens\.json|chat_template\.(jinja|json)|adapter_config\.json"
    r"|(additional_chat_templates|custom_generate)/.*"
)


@dataclass(frozen=True)
class Manifest:
    family: str
    library: str  # what gave the ids below
    files: dict[str, str]  # the SHA-256 of each file but this one and the README, which people edit
    card: str | None  # that of the generated README, to tell it from an edited one; None if none was written
    vocabulary: str  # the digest of the source's table and rules
    frame: list[list[int]]  # the ids that a plain call puts before and behind a text
    probes: list[dict[str, Any]]  # text and ids
    chats: list[dict[str, Any]]  # messages, ids and mask
    model: dict[str, Any] | None = None
    training: dict[str, Any] | None = None
    no_dummy_prefix: bool | None = None  # true if `pack` changed the source in that way

    def write(self, folder: Path) -> None:
        write_json(folder / NAME, {"format_version": FORMAT_VERSION, **dataclasses.asdict(self)})

    def without(self, name: str) -> "Manifest":
        return dataclasses.replace(self, files={key: value for key, value in self.files.items() if key != name})

    def shadowed_by(self, names: Iterable[str]) -> list[str]:
        """Of a repo's files, those outside the bundle that a reader would load in place of its own."""
        others = [name for name in names if name not in self.files]
        whole = ["model.safetensors"] if "model.safetensors.index.json" in self.files else []
        return [name for name in others if _SHADOWING.fullmatch(name) or name in whole]


def _is_inside(name: str) -> bool:
    """Files in a manifest get read and removed, so a name must stay in the folder, and out of `.git`."""
    is_plain = name.isprintable() and not re.search(r"[\\:]", name)
    return is_plain and all(0 < len(part.encode()) < 256 and part[0] != "." for part in name.split("/"))


def _all(value: Any, is_valid: Callable[[Any], bool]) -> bool:
    return isinstance(value, list) and all(map(is_valid, value))


def _are_ids(value: Any) -> bool:
    return _all(value, lambda i: type(i) is int)


def _is_message(message: Any) -> bool:
    content = message["content"]
    has_text = isinstance(content, str) or _all(content, lambda part: isinstance(part["text"], str))
    return has_text and isinstance(message["role"], str)


def _is_chat(chat: Any) -> bool:
    is_filled = bool(chat["messages"] and chat["ids"])
    return is_filled and _all(chat["messages"], _is_message) and _are_ids(chat["ids"]) and _are_ids(chat["mask"])


_VALID: dict[str, Callable[[Any], bool]] = {
    "family": lambda value: isinstance(value, str),
    "library": lambda value: isinstance(value, str),
    "files": lambda value: all(_is_inside(name) and isinstance(digest, str) for name, digest in value.items()),
    "card": lambda value: isinstance(value, str | None),
    "vocabulary": lambda value: isinstance(value, str),
    "frame": lambda value: _all(value, _are_ids) and len(value) == 2,
    "probes": lambda value: _all(value, lambda probe: isinstance(probe["text"], str) and _are_ids(probe["ids"])),
    "chats": lambda value: _all(value, _is_chat),
    "model": lambda value: isinstance(value, dict | None),
    "training": lambda value: isinstance(value, dict | None),
    "no_dummy_prefix": lambda value: isinstance(value, bool | None),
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
            raise BundleError(f"{path}: its {key!r} is missing or malformed; pack the source into a new folder.")
    fields: dict[str, Any] = {key: data.get(key) for key in _VALID}
    return Manifest(**fields)

"""`tokenbundle.json`: what lets anybody check a bundle without its source."""

import dataclasses
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, TypedDict

import msgspec

from ..errors import BundleError
from ..files import read_json, write_json
from .names import MANIFEST, is_inside

FORMAT_VERSION = 2
_OPTIONAL_KEYS = ("card_parts", "source_template", "reference")  # These are written only if they have a value.


class Probe(TypedDict):
    text: str
    ids: list[int]


class _Part(TypedDict):
    text: str


class _TypedPart(_Part, total=False):
    type: str


class _Message(TypedDict):
    role: str
    content: str | list[_TypedPart]


class ChatRecord(TypedDict):
    messages: Annotated[list[_Message], msgspec.Meta(min_length=1)]
    ids: Annotated[list[int], msgspec.Meta(min_length=1)]
    mask: list[int]


class Recorded(TypedDict, total=False):
    """The options that a bundle was packed with."""

    pattern: str
    split: str
    unk: str
    nfc: bool
    special: list[tuple[str, Annotated[int, msgspec.Meta(ge=0)] | None]]
    bos: str
    eos: str
    pad: str
    add_bos: bool
    add_eos: bool
    chat_template: str  # its text
    model: str  # the name of its folder
    license: str
    description: str
    base_model: str
    include: list[str]  # the names of the files that --include added


class TrainingRecord(TypedDict):
    """The function that --reference named, whose ids the bundle was held to."""

    name: str
    sha256: str | None  # of its file


class CardParts(TypedDict):
    """A short hash of each paragraph, table row and example of the card, to tell them from text that is added later."""

    generated: list[str]
    from_source: list[str]  # The source's own card had these. Only an upload records them.


@dataclass(frozen=True)
class Manifest:
    family: str
    library: str  # what gave the ids below
    files: dict[str, str]  # the SHA-256 of each file but this one and the README, which people edit
    vocabulary: str  # the digest of the source's table and rules
    frame: Annotated[list[list[int]], msgspec.Meta(min_length=2, max_length=2)]  # a plain call's ids around a text
    probes: list[Probe]
    chats: list[ChatRecord]
    card: str | None = None  # the SHA-256 of the generated README, to tell it from an edited one
    generated: list[str] | None = None  # those of `files` that are ours; format 1 does not say
    model: dict[str, Any] | None = None
    training: dict[str, Any] | None = None
    no_dummy_prefix: bool | None = None  # true if `pack` changed the source in that way
    options: Recorded | None = None
    added_tokens: dict[str, int] | None = None  # those that the source's configs and the options gave
    card_parts: CardParts | None = None
    source_template: str | None = None  # the SHA-256 of an upload's source's chat template, if no file has that hash
    reference: TrainingRecord | None = None
    format_version: Annotated[int, msgspec.Meta(ge=1)] = FORMAT_VERSION

    def write(self, folder: Path) -> None:
        keys = dataclasses.asdict(self)
        write_json(folder / MANIFEST, {key: keys[key] for key in keys if keys[key] or key not in _OPTIONAL_KEYS})


def read_manifest(folder: Path) -> Manifest | None:
    if not (path := folder / MANIFEST).is_file():
        return None

    def malformed(key: str, detail: str) -> BundleError:
        return BundleError(
            f"its {key!r} is missing or malformed ({detail})", "pack the source into a new folder.", place=path
        )

    data = {"format_version": None} | read_json(path)
    if type(version := data["format_version"]) is int and version > FORMAT_VERSION:
        raise BundleError(f"format {version} is newer than this release reads", "upgrade tokenbundle.", place=path)
    try:
        manifest = msgspec.convert(data, Manifest)
    except msgspec.ValidationError as error:
        key = re.search(r"`\$\.(\w+)", str(error)) or re.search(r"`(\w+)`", str(error))
        raise malformed(key[1] if key else "content", str(error)) from error
    except UnicodeEncodeError as error:
        raise malformed("content", "a key has a lone surrogate") from error
    if outside := [name for name in manifest.files if not is_inside(name)]:
        raise malformed("files", f"{outside[0]!r} is no name of a bundle's file")
    if manifest.format_version > 1 and manifest.generated is None:
        raise malformed("generated", "it must be a list of names")
    return manifest


def unknown_keys(folder: Path) -> list[str]:
    """The keys that somebody has added to a folder's manifest."""
    return sorted(read_json(folder / MANIFEST).keys() - {field.name for field in dataclasses.fields(Manifest)})

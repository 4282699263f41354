"""`manifest.json`: what a folder of shards was made from, and what it holds. It is written last."""

import dataclasses
import json
import re
from dataclasses import dataclass
from typing import Any

from ..errors import BundleError
from .indexed import DTYPES, HEADER_BYTES, index_size_bytes

NAME = "manifest.json"
FORMAT_VERSION = 2
MASKS = "masks"


@dataclass(frozen=True)
class Input:
    path: str
    format: str
    size_bytes: int
    sha256: str = ""  # of a file that is not cut, once it has been read. The first format has it for all files.
    cuts: list[int] = dataclasses.field(default_factory=list)  # the byte offsets of its second and later parts
    footer_sha256: str = ""  # Parquet's footer bears on every part.


@dataclass(frozen=True)
class PartHash:
    sha256: str
    lines: int  # if the file is cut behind this part, at a line end


@dataclass(frozen=True)
class BadLine:
    line: int  # counted from the start of its part
    cause: str


@dataclass(frozen=True)
class Recipe:
    """All that decides the shards' bytes."""

    bundle: str  # only a name for people; the fingerprint is what counts
    family: str
    fingerprint: str
    vocab_size: int
    dtype: str
    prefix: list[int]  # the ids before each document
    suffix: list[int]  # and behind it
    field: str
    chat: bool
    lines: bool
    shard_bytes: int
    inputs: list[Input]
    layout: str = "megatron"
    tokenizer_fingerprint: str = ""  # without the markers and the chat template; the first format has none
    ignore: list[str] = dataclasses.field(default_factory=list)

    @property
    def is_first_format(self) -> bool:
        return not self.tokenizer_fingerprint


@dataclass(frozen=True)
class Shard:
    """One with no documents has no files, since NumPy cannot map an empty one."""

    name: str
    documents: int
    tokens: int
    trained_tokens: int
    skipped_count: int
    skipped: list[str]
    # For chats. `ChatCounts` says what these count.
    ignored: dict[str, int] = dataclasses.field(default_factory=dict)
    removed_reasoning: int = 0
    typed_markers: int = 0
    parts: list[PartHash] = dataclasses.field(default_factory=list)  # of its input. The first format has none.
    unplaced: list[BadLine] = dataclasses.field(default_factory=list)  # The finished manifest has these in `skipped`.

    def file_sizes(self, recipe: Recipe) -> dict[str, int]:
        sizes = {}
        for stream in streams(recipe) if self.documents else ():
            sizes[f"{stream.prefix}{self.name}.bin"] = stream.header_bytes + self.tokens * DTYPES[stream.dtype].itemsize
            sizes[f"{stream.prefix}{self.name}.idx"] = index_size_bytes(self.documents)
        return sizes


@dataclass(frozen=True)
class Stream:
    """One `.bin` and `.idx` of each shard."""

    prefix: str  # of the files' names
    dtype: str
    header_bytes: int


def streams(recipe: Recipe) -> list[Stream]:
    """The ids, and for chats their masks."""
    ids = Stream("", recipe.dtype, HEADER_BYTES[recipe.layout])
    return [ids, Stream(f"{MASKS}/", "uint8", 0)] if recipe.chat else [ids]


def shard_name(index: int) -> str:
    return f"shard-{index:05d}"


def json_bytes(data: Any) -> bytes:
    return (json.dumps(data, indent=2, sort_keys=True, default=dataclasses.asdict) + "\n").encode()


def manifest_bytes(recipe: Recipe, shards: list[Shard]) -> bytes:
    totals = {key: sum(getattr(shard, key) for shard in shards) for key in ("documents", "tokens", "skipped_count")}
    return json_bytes({"format_version": FORMAT_VERSION, **dataclasses.asdict(recipe), **totals, "shards": shards})


def _is_required(field: dataclasses.Field[Any]) -> bool:
    return field.default is dataclasses.MISSING and field.default_factory is dataclasses.MISSING


def _built(kind: Any, value: Any, key: str) -> Any:
    """A JSON value as a dataclass, a list or dict of one type, or a plain type. Numbers are counts."""
    if dataclasses.is_dataclass(kind) and isinstance(kind, type) and type(value) is dict:
        # A field with a default came with a later format.
        fields = [f for f in dataclasses.fields(kind) if f.name in value or _is_required(f)]
        return kind(**{f.name: _built(f.type, value.get(f.name), f.name) for f in fields})
    if getattr(kind, "__origin__", None) is list and type(value) is list:
        return [_built(kind.__args__[0], item, key) for item in value]
    if getattr(kind, "__origin__", None) is dict and type(value) is dict:
        return {name: _built(kind.__args__[1], item, key) for name, item in value.items()}
    if type(value) is not kind or (kind is int and not 0 <= value < 1 << 62):
        raise ValueError(f"its {key!r} is missing or malformed")
    return value


def parse_shard(data: bytes) -> Shard:
    """Raises ValueError for anything else."""
    shard: Shard = _built(Shard, json.loads(data), "shard")
    return shard


def parse_manifest(data: bytes, path: object) -> tuple[Recipe, list[Shard]]:
    try:
        found = json.loads(data)
        version = _built(int, found.get("format_version") if type(found) is dict else None, "format_version")
        if version > FORMAT_VERSION:
            raise BundleError(f"format {version} is newer than this release reads", "upgrade tokenbundle.", place=path)
        recipe, shards = _built(Recipe, found, "recipe"), _built(list[Shard], found.get("shards"), "shards")
        if recipe.dtype not in DTYPES:
            raise ValueError("its 'dtype' is unknown")
        if recipe.layout not in HEADER_BYTES:
            raise ValueError("its 'layout' is unknown")
        if not all(re.fullmatch("shard-[0-9]{5,12}", shard.name) for shard in shards):
            raise ValueError("a shard's name is malformed")
        if not all(shard.documents <= shard.tokens and (shard.documents or not shard.tokens) for shard in shards):
            raise ValueError("a shard's counts disagree")
    except (ValueError, RecursionError) as error:
        raise BundleError(
            f"not a manifest of shards ({error})", "restore it, or name another folder.", place=path
        ) from error
    return recipe, shards

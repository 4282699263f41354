"""What all formats share: the limits on input, added tokens, and GPT-2's spelling of bytes."""

import codecs
import json
from os import PathLike
from typing import Any, NamedTuple

FilePath = str | PathLike[str]
Item = str | int  # a text to encode, or an id to pass through

MAX_FILE_BYTES = 64 << 20
MAX_IDS = 1_000_000
MAX_TOKEN_BYTES = 16_384

# Printable bytes stand for themselves, and the 68 others move up to U+0100 in order.
_OTHERS = [byte for byte in range(256) if not chr(byte).isprintable() or byte == ord(" ")]
ALPHABET = "".join(chr(256 + _OTHERS.index(byte) if byte in _OTHERS else byte) for byte in range(256))
_BYTES = codecs.charmap_build(ALPHABET)


class Added(NamedTuple):
    """A token that is found in text before the vocabulary sees it. The fields are those of `tokenizers.AddedToken`."""

    content: str
    single_word: bool = False
    lstrip: bool = False
    rstrip: bool = False
    normalized: bool = False
    special: bool = True

    @classmethod
    def of(cls, token: Any) -> "Added":
        return cls(*(getattr(token, name) for name in cls._fields))


def spell(data: bytes) -> str:
    return codecs.charmap_decode(data, "strict", ALPHABET)[0]


def unspell(spelling: str) -> bytes | None:
    """None unless each character is in the alphabet."""
    try:
        return codecs.charmap_encode(spelling, "strict", _BYTES)[0]
    except UnicodeEncodeError:
        return None


def read_bytes(path: FilePath) -> bytes:
    with open(path, "rb") as file:
        data = file.read(MAX_FILE_BYTES + 1)
    if len(data) > MAX_FILE_BYTES:
        raise ValueError(f"{path}: over the limit of {MAX_FILE_BYTES >> 20} MB for a tokenizer file; check the path.")
    if data.startswith(b"version https://git-lfs"):
        raise ValueError(f"{path}: this is a Git LFS pointer, not the file itself; run `git lfs pull`.")
    return data


def parse_json(data: bytes, path: FilePath) -> dict[str, Any]:
    try:
        found = json.loads(data)
    except (ValueError, RecursionError) as error:
        place = f" line {error.lineno}" if isinstance(error, json.JSONDecodeError) else ""
        raise ValueError(f"{path}{place}: not valid JSON ({error}); copy the file again from its source.") from error
    if not isinstance(found, dict):
        raise ValueError(f"{path}: not a JSON object; copy the file again from its source.")
    return found


def json_bytes(data: object) -> bytes:
    return (json.dumps(data, indent=2, sort_keys=True, ensure_ascii=False) + "\n").encode()

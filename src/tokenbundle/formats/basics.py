"""What all formats share: the limits on input, added tokens, and GPT-2's spelling of bytes."""

import codecs
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

from ..files import read_bounded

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
    """A tokenizer's file, which has a lower limit than a config."""
    return read_bounded(Path(path), MAX_FILE_BYTES)

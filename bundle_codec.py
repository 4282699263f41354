# SPDX-License-Identifier: MIT
"""What most codecs have in common: each token stands for some bytes, and a text is those bytes joined."""

import codecs
import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from .bundle_parts import Decoder, Encoder, Span, StockModel, Stream, Table, state_without_caches
from .bundle_portable import PortableEncoder
from .bundle_table import checked_ids


def refuse_surrogates(text: str, start: int = 0) -> str:
    try:
        str.encode(text)
    except UnicodeEncodeError as error:
        position = start + error.start
        raise ValueError(f"the text has a lone surrogate, {text[error.start]!a}, at position {position}.") from None
    return text


def _joined(ids: object, data: Sequence[bytes | None]) -> bytes:
    return b"".join([data[i] or b"" for i in checked_ids(ids, data)])


class ByteStream:
    def __init__(self, data: Sequence[bytes | None]) -> None:
        self._data = data
        self._utf8 = codecs.getincrementaldecoder("utf-8")("replace")

    def step(self, token_ids: object) -> str:
        return self._utf8.decode(_joined(token_ids, self._data))

    def flush(self) -> str:
        return self._utf8.decode(b"", True)


class ByteDecoder:
    """`data` has the bytes of each id. Broken UTF-8 becomes U+FFFD."""

    def __init__(self, data: Sequence[bytes | None]) -> None:
        self._data = data

    def decode(self, ids: Sequence[object]) -> str:
        return _joined(ids, self._data).decode("utf-8", "replace")

    def stream(self) -> Stream:
        return ByteStream(self._data)


class ByteCodec(ABC):
    """A `Codec` that lacks only `new_encoder` and `files`. What it keeps in a `cached_property` is never pickled."""

    @abstractmethod
    def new_encoder(self) -> Encoder: ...

    @abstractmethod
    def files(self) -> dict[str, bytes]: ...

    def __getstate__(self) -> dict[str, object]:
        return state_without_caches(self)

    @cached_property
    def encoder(self) -> Encoder:
        return self.new_encoder()

    @property
    def engine(self) -> str:
        return "portable" if isinstance(self.encoder, PortableEncoder) else "native"

    def mended(self, text: str, start: int = 0) -> str:
        return refuse_surrogates(text, start)

    def locate(self, text: str, table: Table) -> tuple[list[int], list[Span]]:
        """A token that holds part of a character covers all of it."""
        ids = self.encoder.encode(text)
        byte_offsets = np.cumsum([0, *(len(table.data[i] or b"") for i in ids)])
        starts_character = np.frombuffer(text.encode(), np.uint8) & 0xC0 != 0x80
        character_of_byte = np.cumsum(starts_character) - 1
        starts = character_of_byte[byte_offsets[:-1]]
        ends = character_of_byte[byte_offsets[1:] - 1] + 1
        return ids, list(zip(starts.tolist(), ends.tolist(), strict=True))

    def word_starts(self, text: str) -> list[int]:
        return [match.start() for match in re.finditer(r"\s+\S*|\S+", text)]

    def decoder(self, table: Table, skip_special_tokens: bool) -> Decoder:
        return ByteDecoder(table.decoded(skip_special_tokens))

    def stock_model(self) -> StockModel | None:
        return None

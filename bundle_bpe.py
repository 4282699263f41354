# SPDX-License-Identifier: MIT
"""What the byte-pair codecs share: split patterns, and the C++ engine if tokenbundle is installed."""

import os
from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import accumulate
from typing import Protocol

import numpy as np

from .bundle_codec import ByteCodec, ByteDecoder
from .bundle_library import splitter
from .bundle_parts import Decoder, Encoder, Table

ENGINE_INTERFACE = 1
MAX_IDS = 1_000_000
MAX_TOKEN_BYTES = 16_384
NANOCHAT_PATTERN = (
    r"'(?i:[sdmt]|ll|ve|re)|[^\r\n\p{L}\p{N}]?+\p{L}+|\p{N}{1,2}| ?[^\s\p{L}\p{N}]++[\r\n]*|\s*[\r\n]|\s+(?!\S)|\s+"
)
GPT2_PATTERN = r"'(?:[sdmt]|ll|ve|re)| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
SPLITTERS = {NANOCHAT_PATTERN: "nanochat", GPT2_PATTERN: "gpt2"}  # the engine's names for them

Tokens = list[bytes | None]  # by id


class EngineDecoder(Protocol):
    def decode(self, ids: Sequence[object]) -> str | None:
        """None unless all are plain ints that the table has."""


class Engine(Protocol):
    """All that a bundle uses of the module `tokenbundle._engine`. Merges are rows of left, right and result ids."""

    def Encoder(self, tokens: Tokens, merges: np.ndarray, rule: str, splitter: str) -> Encoder: ...

    def Decoder(self, tokens: Tokens) -> EngineDecoder: ...

    def read_merges(self, text: str, alphabet: str, tokens: Tokens) -> np.ndarray | None:
        """The merges in GPT-2's format, or None unless every line is well formed."""


_engine: Engine | None
try:
    from tokenbundle import _engine  # type: ignore[no-redef]
except ImportError:
    _engine = None


def native_engine(splitter_name: str | None) -> Engine | None:
    """The engine, or None where the portable path is to be taken."""
    forced = os.environ.get("TOKENBUNDLE_ENGINE", "")
    if forced not in ("", "native", "portable"):
        raise ValueError(f"TOKENBUNDLE_ENGINE is {forced!r}; set it to 'native' or 'portable', or unset it.")
    is_installed = getattr(_engine, "INTERFACE", None) == ENGINE_INTERFACE
    is_usable = is_installed and splitter_name is not None
    if forced == "native" and not is_usable:
        cause = "does not know this split pattern" if is_installed else "is not installed, or is of another version"
        raise RuntimeError(f"TOKENBUNDLE_ENGINE is 'native', but tokenbundle's engine {cause}; unset the variable.")
    return _engine if is_usable and forced != "portable" else None


class NativeDecoder(ByteDecoder):
    def __init__(self, engine: Engine, data: Tokens) -> None:
        super().__init__(data)
        self._native = engine.Decoder(data)

    def decode(self, ids: Sequence[object]) -> str:
        text = self._native.decode(ids)
        return super().decode(ids) if text is None else text  # That converts odd ids, or says what is wrong with them.


class BytePairCodec(ByteCodec):
    """`library_pattern` is the split pattern as `tokenizers` reads it, or None if it cannot split the same way."""

    def __init__(self, library_pattern: str | None) -> None:
        self.library_pattern = library_pattern

    @cached_property
    def _split(self) -> Callable[[str], list[str]] | None:
        return None if self.library_pattern is None else splitter(self.library_pattern)

    def word_starts(self, text: str) -> list[int]:
        if self._split is None:
            return super().word_starts(text)
        return [0, *accumulate(map(len, self._split(text)))][:-1]

    def decoder(self, table: Table, skip_special_tokens: bool) -> Decoder:
        if _engine and self.engine == "native":
            return NativeDecoder(_engine, table.decoded(skip_special_tokens))
        return super().decoder(table, skip_special_tokens)

# SPDX-License-Identifier: MIT
"""What the byte-pair codecs share: split patterns, and the C++ engine if tokenbundle is installed."""

import os
from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import accumulate
from typing import Protocol

import numpy as np

from .bundle_codec import ByteCodec, ByteDecoder
from .bundle_library import python_normalizer, splitter, text_locator
from .bundle_parts import Decoder, Encoder, Item, Json, Rows, Span, Table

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


class NormalizingEncoder:
    """An `Encoder` whose texts are first brought to a normal form."""

    def __init__(self, encoder: Encoder, normalize: Callable[[str], str]) -> None:
        self._encoder, self._normalize = encoder, normalize
        self.containing = encoder.containing
        self.reset_cache, self.cache_info = encoder.reset_cache, encoder.cache_info

    def encode(self, text: str) -> list[int]:
        return self._encoder.encode(self._normalize(text))

    def encode_rows(self, items: Sequence[Item], limit: int | None, threads: int) -> Rows:
        normal = [self._normalize(item) if isinstance(item, str) else item for item in items]
        return self._encoder.encode_rows(normal, limit, threads)


class BytePairCodec(ByteCodec):
    """`pre_tokenizer` is the splitting as `tokenizers` reads it, or None if that cannot split the same way."""

    tokens: Tokens

    def __init__(self, pre_tokenizer: Json | None, normal_form: str | None = None) -> None:
        self.pre_tokenizer, self.normal_form = pre_tokenizer, normal_form

    @cached_property
    def ids_by_bytes(self) -> dict[bytes, int]:
        return {token: i for i, token in enumerate(self.tokens) if token}

    @cached_property
    def _split(self) -> Callable[[str], list[str]] | None:
        return None if self.pre_tokenizer is None else splitter(self.pre_tokenizer)

    @cached_property
    def _locate_changed(self) -> Callable[[str], tuple[list[Span], list[int]]]:
        if (model := self.stock_model()) is None:
            raise ValueError("with this split pattern there are no offsets for a text that is not in normal form.")
        return text_locator(model)

    def changes(self, text: str) -> bool:
        """Whether a text's tokens might spell something else: it is normalised, or gains a space, or loses a byte."""
        return self.normal_form is not None and python_normalizer(self.normal_form)(text) != text

    def locate(self, text: str, table: Table) -> tuple[list[int], list[Span]]:
        if not self.changes(text):
            return super().locate(text, table)
        ids, spans = self.encoder.encode(text), self._locate_changed(text)[0]
        return ids, spans if len(spans) == len(ids) else [(0, len(text))] * len(ids)  # Two normalisers may differ.

    def word_starts(self, text: str) -> list[int]:
        if self.changes(text):
            spans, words = self._locate_changed(text)
            return [spans[at][0] for at in range(len(words)) if at == 0 or words[at] != words[at - 1]]
        if self._split is None:
            return super().word_starts(text)
        return [0, *accumulate(map(len, self._split(text)))][:-1]

    def decoder(self, table: Table, skip_special_tokens: bool) -> Decoder:
        if _engine and self.engine == "native":
            return NativeDecoder(_engine, table.decoded(skip_special_tokens))
        return super().decoder(table, skip_special_tokens)

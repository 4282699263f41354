# SPDX-License-Identifier: MIT
"""What the byte-pair codecs share: limits, offsets, and texts that are changed before they are split."""

from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import accumulate

from .bundle_codec import ByteCodec, ByteDecoder
from .bundle_engine import Engine, Tokens, engine_if_allowed
from .bundle_library import python_normalizer, splitter, text_locator
from .bundle_parts import Decoder, Encoder, Item, Json, Rows, Span, Table

MAX_IDS = 1_000_000
MAX_TOKEN_BYTES = 16_384
NANOCHAT_PATTERN = (
    r"'(?i:[sdmt]|ll|ve|re)|[^\r\n\p{L}\p{N}]?+\p{L}+|\p{N}{1,2}| ?[^\s\p{L}\p{N}]++[\r\n]*|\s*[\r\n]|\s+(?!\S)|\s+"
)
GPT2_PATTERN = r"'(?:[sdmt]|ll|ve|re)| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"


class NativeDecoder(ByteDecoder):
    def __init__(self, engine: Engine, data: Tokens) -> None:
        super().__init__(data)
        self._native = engine.Decoder(data)

    def decode(self, ids: Sequence[object]) -> str:
        text = self._native.decode(ids)
        return super().decode(ids) if text is None else text  # That converts odd ids, or says what is wrong with them.


class NormalizingEncoder:
    """An `Encoder` whose texts are changed first."""

    def __init__(self, encoder: Encoder, normalize: Callable[[str], str]) -> None:
        self._encoder, self._normalize = encoder, normalize
        self.containing = encoder.containing
        self.reset_cache, self.cache_info = encoder.reset_cache, encoder.cache_info

    def encode(self, text: str) -> list[int]:
        return self._encoder.encode(self._normalize(text) if isinstance(text, str) else text)

    def encode_rows(self, items: Sequence[Item], limit: int | None, threads: int) -> Rows:
        normal = [self._normalize(item) if isinstance(item, str) else item for item in items]
        return self._encoder.encode_rows(normal, limit, threads)


def normalizing(engine: Engine, encoder: Encoder, form: str, normalize: Callable[[str], str]) -> Encoder:
    """Most text is in NFC already. The engine finds the few parts that may not be, and only they are normalised."""

    def in_parts(text: str) -> str:
        parts, done = [], 0
        for start, end in engine.unsettled_spans(text):
            if (normal := normalize(text[start:end])) != text[start:end]:
                parts += [text[done:start], normal]
                done = end
        return "".join([*parts, text[done:]]) if parts else text

    return NormalizingEncoder(encoder, in_parts if form == "NFC" else normalize)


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
        if self.engine == "native" and (engine := engine_if_allowed()):
            return NativeDecoder(engine, table.decoded(skip_special_tokens))
        return super().decoder(table, skip_special_tokens)

# SPDX-License-Identifier: MIT
"""The codec with the `tokenizers` library's ids for a byte-level BPE: on the engine, or on that library."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from .bundle_bpe import GPT2_PATTERN, SPLITTERS, BytePairCodec, NormalizingEncoder, Tokens, native_engine
from .bundle_library import normalizer, piece_encoder, pre_tokenizer_of, splitter, text_encoder
from .bundle_parts import Encoder, Json, StockModel
from .bundle_portable import PieceEncoder, PortableEncoder

GPT2_SPLITTING = pre_tokenizer_of(GPT2_PATTERN)


def steps_of(pre_tokenizer: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    if pre_tokenizer["type"] != "Sequence":
        return [pre_tokenizer]
    return [step for inner in pre_tokenizer["pretokenizers"] for step in steps_of(inner)]


def patterns_of(pre_tokenizer: Json) -> list[str] | None:
    """The regexes that cut a text one after another, or None if the pre-tokenizer does more than that."""
    *steps, last = steps_of(pre_tokenizer)
    if last["type"] != "ByteLevel" or last["add_prefix_space"]:
        return None
    if any(
        step["type"] != "Split" or step["behavior"] != "Isolated" or "Regex" not in step["pattern"] for step in steps
    ):
        return None
    return [step["pattern"]["Regex"] for step in steps] + [GPT2_PATTERN] * last.get("use_regex", True)


def with_prefix_space(pre_tokenizer: Json, wanted: object) -> Json:
    """transformers' `add_prefix_space`. None leaves the pre-tokenizer as it is."""
    if wanted is None or bool(wanted) == any(step.get("add_prefix_space") for step in steps_of(pre_tokenizer)):
        return pre_tokenizer
    if pre_tokenizer["type"] != "ByteLevel" and patterns_of(pre_tokenizer) != [GPT2_PATTERN]:
        raise ValueError("add_prefix_space can be changed only where GPT-2's pattern alone splits the text.")
    uses_regex = pre_tokenizer.get("use_regex", True)
    return {"type": "ByteLevel", "add_prefix_space": bool(wanted), "trim_offsets": True, "use_regex": uses_regex}


class MergeCodec(BytePairCodec):
    """Of the neighbours in a piece, the pair that is first in the list merges first.

    `merges` has a row of left, right and result ids for each. `files` are saved just as they were read.
    """

    pre_tokenizer: Json

    def __init__(
        self,
        spellings: Sequence[str | None],
        tokens: Tokens,
        merges: np.ndarray,
        pre_tokenizer: Json,
        files: Mapping[str, bytes],
        *,
        normal_form: str | None = None,
        whole_pieces: bool = False,
    ) -> None:
        super().__init__(pre_tokenizer, normal_form)
        self.spellings, self.tokens, self.merges, self.whole_pieces = spellings, tokens, merges, whole_pieces
        self._files = files

    @cached_property
    def missing_bytes(self) -> bytes:
        """The library drops these from a text."""
        present = {token[0] for token in self.tokens if token and len(token) == 1}
        return bytes(sorted(set(range(256)) - present))

    def changes(self, text: str) -> bool:
        return patterns_of(self.pre_tokenizer) is None or bool(self.missing_bytes) or super().changes(text)

    def new_encoder(self) -> Encoder:
        patterns = patterns_of(self.pre_tokenizer) or []
        is_plain = len(patterns) == 1 and not self.whole_pieces and not self.missing_bytes
        splitter_name = SPLITTERS.get(patterns[0]) if is_plain else None
        engine = native_engine(splitter_name)
        if engine and splitter_name:
            native = engine.Encoder(self.tokens, self.merges, "lowest", splitter_name)
            return NormalizingEncoder(native, normalizer(self.normal_form)) if self.normal_form else native
        if patterns == [GPT2_PATTERN] and not self.normal_form:  # This one has the engine's controls of its cache.
            return PieceEncoder(splitter(self.pre_tokenizer), piece_encoder(self.stock_model()))
        return PortableEncoder(text_encoder(self.stock_model()), releases_gil=True)

    def files(self) -> dict[str, bytes]:
        return dict(self._files)

    def stock_model(self) -> StockModel:
        spellings = [spelling or "" for spelling in self.spellings]
        ids = {spellings[i]: i for i, token in enumerate(self.tokens) if token is not None}
        merges = [(spellings[left], spellings[right]) for left, right, _ in self.merges.tolist()]
        return StockModel(self.pre_tokenizer, ids, merges, self.whole_pieces, self.normal_form)

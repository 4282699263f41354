# SPDX-License-Identifier: MIT
"""The codec with the `tokenizers` library's ids for a byte-level BPE: on the engine, or on that library."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from .bundle_bpe import GPT2_PATTERN, BytePairCodec, NormalizingEncoder, normalizing
from .bundle_engine import Engine, Tokens, native_engine, splitter_for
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


def _splitter_name(pre_tokenizer: Json) -> str | None:
    """The engine's name for the splitting, leaving a prefix space aside."""
    *steps, last = steps_of(pre_tokenizer)
    if last["type"] != "ByteLevel" or (steps and last["add_prefix_space"]):
        return None
    patterns = [GPT2_PATTERN] * last.get("use_regex", True)
    for step in reversed(steps):
        # A pattern that the engine knows by itself matches all text, so to keep only its matches loses nothing.
        keeps_matches = step.get("behavior") == "Removed" and step.get("invert") and len(steps) + len(patterns) == 1
        if step["type"] == "Split" and (step["behavior"] == "Isolated" or keeps_matches) and "Regex" in step["pattern"]:
            patterns.insert(0, step["pattern"]["Regex"])
        elif step["type"] == "Digits" and step["individual_digits"]:
            patterns.insert(0, _digit_pattern(step))
        else:
            return None
    return splitter_for(patterns)


def _digit_pattern(step: Mapping[str, Any]) -> str:
    """The library's regexes know Unicode 16, but its `Digits` that of its compiler, which may have 13 more."""
    bytes_only = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": False}
    knows_17 = len(splitter({"type": "Sequence", "pretokenizers": [step, bytes_only]})("\U00011de0" * 2)) == 2
    return r"[\p{N}\x{11de0}-\x{11de9}\x{16ff4}-\x{16ff6}]" if knows_17 else r"\p{N}"


def _with_space(text: str) -> str:
    return text if text[:1] in ("", " ") else f" {text}"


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

    def _native_encoder(self, engine: Engine, splitter_name: str) -> Encoder:
        rule = "library, whole" if self.whole_pieces else "library"
        encoder = engine.Encoder(self.tokens, self.merges, rule, splitter_name)
        if steps_of(self.pre_tokenizer)[-1]["add_prefix_space"]:
            encoder = NormalizingEncoder(encoder, _with_space)
        return (
            normalizing(engine, encoder, self.normal_form, normalizer(self.normal_form))
            if self.normal_form
            else encoder
        )

    def new_encoder(self) -> Encoder:
        splitter_name = _splitter_name(self.pre_tokenizer)
        if (engine := native_engine(splitter_name)) and splitter_name:
            return self._native_encoder(engine, splitter_name)
        patterns = patterns_of(self.pre_tokenizer)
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

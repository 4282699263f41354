# SPDX-License-Identifier: MIT
"""Turns the arguments of transformers' calls into a `Call`, and that call's outputs into what transformers returns."""

import functools
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from transformers import BatchEncoding

from .bundle_calls import Call, Column, Padding, Truncation, only_texts
from .bundle_offsets import Located, Side, locate_rows, locate_texts, located_columns
from .bundle_parts import Rows
from .bundle_private import TransformersHooks, lazy_batch

NO_PAIRS = "this tokenizer takes no text pair; use apply_chat_template, or join the two texts."
# Each has an argument `return_NAME`. Where that is None, `model_input_names` decides on the first two.
_MODEL_INPUTS = ("token_type_ids", "attention_mask")
_OUTPUTS = (*_MODEL_INPUTS, "special_tokens_mask", "offsets_mapping", "overflowing_tokens", "length")


def _truncation_of(tokenizer: TransformersHooks, options: Mapping[str, Any], frame_length: int) -> Truncation | None:
    strategy = options.get("truncation_strategy", "do_not_truncate")
    if strategy == "do_not_truncate":
        return None
    max_length = options["max_length"]
    if max_length < frame_length:
        raise ValueError(f"max_length {max_length} leaves no room for the tokens that this tokenizer adds.")
    return Truncation(max_length, options.get("stride", 0), strategy.value, tokenizer.truncation_side == "left")


def _padding_of(tokenizer: TransformersHooks, options: Mapping[str, Any]) -> Padding | None:
    strategy = options.get("padding_strategy", "do_not_pad")
    if strategy == "do_not_pad":
        return None
    side = options.get("padding_side") or tokenizer.padding_side
    if side not in ("left", "right"):
        raise ValueError(f"padding_side is {side!r}; it must be 'left' or 'right'.")
    return Padding(
        length=options["max_length"] if strategy == "max_length" else None,
        multiple=options.get("pad_to_multiple_of") or 1,
        left=side == "left",
        token=tokenizer.pad_token,
        token_id=tokenizer.pad_token_id,
        type_id=tokenizer.pad_token_type_id,
    )


def _wanted_outputs(tokenizer: TransformersHooks, options: Mapping[str, object]) -> set[str]:
    asked = {name for name in _OUTPUTS if options.get(f"return_{name}")}
    undecided = {name for name in _MODEL_INPUTS if options.get(f"return_{name}") is None}
    return asked | undecided.intersection(tokenizer.model_input_names)


def _with_torch_tensors(columns: Mapping[str, object]) -> dict[str, object]:
    """Arrays become tensors with no copy. transformers converts the rest."""
    try:
        import torch
    except ImportError as error:
        raise ImportError("return_tensors='pt' needs PyTorch; install torch, or ask for 'np'.") from error
    return {name: torch.from_numpy(rows) if isinstance(rows, np.ndarray) else rows for name, rows in columns.items()}


def _sides_of(entry: object, index: int, *, words: bool, takes_pairs: bool) -> Sequence[Side]:
    """The one or two sides of an entry in a batch. A side is a text, or with `words` a list of them."""
    sides: Sequence[Any] = [entry]
    if isinstance(entry, list | tuple) and (not words or (entry and isinstance(entry[0], list | tuple))):
        sides = entry
    if len(sides) != 1 and not takes_pairs:
        raise ValueError(NO_PAIRS)
    texts = [word for side in sides for word in side] if words else sides
    if len(sides) not in (1, 2) or not all(isinstance(text, str) for text in texts):
        raise ValueError(f"text {index} must be a str or a pair of them; for words, set is_split_into_words=True.")
    return sides


class Request:
    """A call with transformers' `options`. `plain_call` has the markers and frame that those ask for."""

    def __init__(self, tokenizer: TransformersHooks, plain_call: Call, options: Mapping[str, Any]) -> None:
        self._warn_if_too_long = tokenizer.warn_if_too_long
        self._call = replace(
            plain_call,
            truncation=_truncation_of(tokenizer, options, len(plain_call.prefix) + len(plain_call.suffix)),
            padding=_padding_of(tokenizer, options),
            is_split_into_words=bool(options.get("is_split_into_words")),
        )
        self._wanted = _wanted_outputs(tokenizer, options)
        self._is_batch = bool(options.get("is_batch"))
        self._tensors: str | None = options.get("return_tensors")
        self._max_length: int | None = options.get("max_length")
        self._verbose: bool = options.get("verbose", True)

    def _batch_of(self, text: object, text_pair: object) -> tuple[Sequence[object], bool]:
        """The entries to encode, and whether the caller gave a single one and no batch."""
        if isinstance(text, list | tuple):
            is_one_list_of_words = self._call.is_split_into_words and (not text or isinstance(text[0], str))
            if self._is_batch or not is_one_list_of_words:
                if text_pair is None:
                    return tuple(text), False
                if isinstance(text_pair, str) or not isinstance(text_pair, Collection) or len(text_pair) != len(text):
                    raise ValueError(f"text_pair must be a list as long as text, which has {len(text)}.")
                return tuple(zip(text, text_pair, strict=True)), False
        elif not isinstance(text, str):
            raise ValueError(f"text must be a str or a list of str, not {type(text).__name__}.")
        return [text if text_pair is None else (text, text_pair)], True

    def encode(self, text: object, text_pair: object, *, takes_pairs: bool) -> BatchEncoding:
        call = self._call
        batch, is_single = self._batch_of(text, text_pair)
        if self._needs_located_rows(batch):
            words = call.is_split_into_words
            entries = [_sides_of(entry, i, words=words, takes_pairs=takes_pairs) for i, entry in enumerate(batch)]
            located, columns = located_columns(locate_rows(call, entries), self._wanted)
            return self._result(columns, located.copy, is_single, n_sequences=len(entries[0]) if entries else None)
        texts = only_texts(batch)
        limit = call.truncation.max_length if call.truncation and not call.truncation.left else None
        columns = self._columns(call.rows(texts, limit))
        return self._result(columns, functools.partial(locate_texts, call, texts), is_single)

    def encode_chats(self, rows: Rows, masks: Rows | None, sides: Callable[[], Sequence[Side]]) -> BatchEncoding:
        """Cuts and pads encoded chats. `sides` gives what they were encoded from, if offsets are asked for."""
        call = self._call

        def locate_chats() -> list[Located]:
            return locate_texts(call, sides())

        if "overflowing_tokens" in self._wanted:
            if masks is not None:
                raise ValueError("a mask cannot overflow into further rows; leave return_overflowing_tokens out.")
            located, columns = located_columns(locate_chats(), self._wanted)
            return self._result(columns, located.copy, is_single=not self._is_batch)
        columns = self._columns(rows)
        if "offsets_mapping" in self._wanted:
            columns["offset_mapping"] = [row.offsets for row in locate_chats()]
        if masks is not None:  # They are cut and padded as the ids are, but with zeros.
            with_zeros = replace(call, padding=call.padding._replace(token_id=0) if call.padding else None)
            columns["assistant_masks"] = self._shaped(with_zeros, masks, call.truncate(masks), ())["input_ids"]
        return self._result(columns, locate_chats, is_single=not self._is_batch)

    def _needs_located_rows(self, batch: Sequence[object]) -> bool:
        call = self._call
        if call.is_split_into_words or self._wanted & {"offsets_mapping", "overflowing_tokens"}:
            return True
        has_pairs = not {list, tuple}.isdisjoint(map(type, batch))
        return has_pairs or (call.truncation is not None and call.truncation.strategy == "only_second")

    def _columns(self, rows: Rows) -> dict[str, Column]:
        longest = self._call.truncate(rows)
        self._warn_if_too_long(longest, self._max_length, self._verbose)
        return self._shaped(self._call, rows, longest, self._wanted)

    def _shaped(self, call: Call, rows: Rows, longest: int, wanted: Collection[str]) -> dict[str, Column]:
        return call.columns(rows, longest, wanted, as_arrays=self._tensors in ("np", "pt"))

    def _result(
        self,
        columns: Mapping[str, Column],
        locate: Callable[[], list[Located]],
        is_single: bool,
        n_sequences: int | None = 1,
    ) -> BatchEncoding:
        data: Mapping[str, object] = columns
        if is_single and not self._tensors and "overflowing_tokens" not in self._wanted:
            data = {name: rows if name == "length" else rows[0] for name, rows in columns.items()}
        if self._tensors == "pt":
            data = _with_torch_tensors(data)
        return lazy_batch(data, locate, n_sequences, self._tensors)

# SPDX-License-Identifier: MIT
"""Every private name of transformers and tokenizers that a tokenizer uses or overrides.

If a new release of either library breaks a bundle, look here first.
"""

import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tokenizers import Encoding, Tokenizer
from transformers import BatchEncoding, PreTrainedTokenizerBase
from transformers.utils import cached_file

from .bundle_offsets import Located

HUB_OPTIONS = (
    *("cache_dir", "force_download", "local_files_only", "proxies", "revision", "subfolder", "token"),
    "_commit_hash",  # AutoTokenizer passes it, so that all files come from one commit.
)


def find_file(repo: str, hub_options: Mapping[str, object], name: str) -> str | None:
    """The local path of a file in a folder or a Hub repo, or None if it has no such file."""
    return cached_file(repo, name, _raise_exceptions_for_missing_entries=False, **hub_options)


class TransformersHooks(PreTrainedTokenizerBase):
    """Passes transformers' private calls on to two methods, which `BundleTokenizer` gives."""

    def encode_with_options(self, text: object, text_pair: object, options: Mapping[str, object]) -> BatchEncoding:
        raise NotImplementedError

    def stock_backend(self) -> Tokenizer | None:
        raise NotImplementedError

    def _encode_plus(self, text: object, text_pair: object = None, **options: object) -> BatchEncoding:
        return self.encode_with_options(text, text_pair, options)

    def _batch_encode_plus(self, batch_text_or_text_pairs: Sequence[object], **options: object) -> BatchEncoding:
        """Only transformers 4 has this. In 5, batches go to `_encode_plus`."""
        return self.encode_with_options(list(batch_text_or_text_pairs), None, options | {"is_batch": True})

    def _convert_id_to_token(self, index: int) -> str:
        """`generate(stop_strings=...)` calls this."""
        return self.convert_ids_to_tokens(index)

    @property
    def backend_tokenizer(self) -> Tokenizer:
        if (backend := self.stock_backend()) is None:
            raise AttributeError  # Python then asks `__getattr__`.
        return backend

    _tokenizer = backend_tokenizer

    def __getattr__(self, name: str) -> Any:
        if name in ("backend_tokenizer", "_tokenizer"):  # transformers 5 would give the property object itself.
            raise AttributeError(f"this {type(self).__name__} has no {name}: `tokenizers` cannot give its ids exactly.")
        return super().__getattr__(name)

    def warn_if_too_long(self, length: int, max_length: int | None = None, verbose: bool = True) -> None:
        self._eventual_warn_about_too_long_sequence(range(length), max_length, verbose)

    def with_strategies(self, options: Mapping[str, object]) -> dict[str, object]:
        """A caller's options, with `padding` and `truncation` worked out as transformers does for a call."""
        padding, truncation, max_length, _ = self._get_padding_truncation_strategies(**options)
        return {**options, "padding_strategy": padding, "truncation_strategy": truncation, "max_length": max_length}


def _state_of(row: Located) -> dict[str, object]:
    names = ("ids", "tokens", "offsets", "type_ids", "attention_mask", "special_tokens_mask")
    return {name: getattr(row, name) for name in names} | {
        "words": row.word_ids,
        "sequence_ranges": {n: {"start": start, "end": end} for n, (start, end) in enumerate(row.text_ranges())},
        "overflowing": [_state_of(further) for further in row.overflowing],
    }


def _as_encoding(row: Located) -> Encoding | Located:
    """Unpickling is the only way to fill an `Encoding`. That of tokenizers 1.0 has no offsets, so ours stands in."""
    if not hasattr(Encoding, "offsets"):
        return row
    encoding = Encoding()
    encoding.__setstate__(json.dumps(_state_of(row)).encode())
    return encoding


class LazyBatch(BatchEncoding):
    """Calls `locate_rows` when `tokens()`, `word_ids()` or the like are first used."""

    __orig_bases__ = (BatchEncoding,)  # dill, which `datasets` uses, would otherwise take the parent's generic bases.
    _n_sequences: int | None = 1
    locate_rows: Callable[[], list[Located]]

    def __getattr__(self, name: str) -> Any:
        if name != "_encodings":
            return super().__getattr__(name)
        self._encodings = [_as_encoding(row) for row in self.locate_rows()]
        return self._encodings

    @property
    def is_fast(self) -> bool:
        return "locate_rows" in vars(self) or self._encodings is not None

    def __reduce__(self) -> tuple[object, ...]:
        return BatchEncoding, (self.data, self._encodings if hasattr(Encoding, "offsets") else None)


def lazy_batch(
    columns: Mapping[str, object], locate_rows: Callable[[], list[Located]], n_sequences: int | None, tensors: object
) -> LazyBatch:
    batch = LazyBatch(columns, tensor_type=tensors, n_sequences=n_sequences)
    batch.locate_rows = locate_rows
    del batch._encodings
    return batch


class UnpaddedBatch(LazyBatch):
    """Its masks are all ones, and cost as much to make as the ids. They wait until more than `input_ids` is read."""

    @classmethod
    def of(cls, rows: list[list[int]], lengths: list[int], locate_rows: Callable[[], list[Located]]) -> "UnpaddedBatch":
        batch = object.__new__(cls)
        batch.__dict__.update(data={"input_ids": rows}, mask_lengths=lengths, locate_rows=locate_rows)
        return batch

    @property
    def data(self) -> dict[str, object]:
        state = self.__dict__
        if (lengths := state.get("mask_lengths")) is not None:
            state["data"].setdefault("attention_mask", [[1] * length for length in lengths])
            state.pop("mask_lengths", None)
        return state["data"]

    @data.setter
    def data(self, value: dict[str, object]) -> None:
        self.__dict__.pop("mask_lengths", None)
        self.__dict__["data"] = value

    def __getitem__(self, key: object) -> Any:
        return self.__dict__["data"][key] if key == "input_ids" else super().__getitem__(key)

    def __getattr__(self, name: str) -> Any:
        return self[name] if name == "input_ids" and name in self.__dict__["data"] else super().__getattr__(name)

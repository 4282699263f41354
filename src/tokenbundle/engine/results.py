"""What a call on the fast path returns. Every private name of transformers that the engine uses is in this file."""

import json
from collections.abc import Callable, Mapping
from typing import Any

from tokenizers import Encoding
from transformers import BatchEncoding


def strategies(tokenizer: Any, options: Mapping[str, Any]) -> tuple[str, str, int]:
    """A call's padding, truncation and `max_length`, worked out as transformers does."""
    given = {
        key: options[key] for key in options.keys() & {"padding", "truncation", "max_length", "pad_to_multiple_of"}
    }
    found = tokenizer._get_padding_truncation_strategies(**given, verbose=options.get("verbose", True))
    return found[0].value, found[1].value, found[2]


def warn_if_too_long(tokenizer: Any, length: int, options: Mapping[str, Any]) -> None:
    max_length, verbose = options.get("max_length"), options.get("verbose", True)
    tokenizer._eventual_warn_about_too_long_sequence(range(length), max_length, verbose)


def encoding_of(state: Mapping[str, object]) -> Encoding:
    """Unpickling is the only way to fill an `Encoding`."""
    encoding = Encoding()
    encoding.__setstate__(json.dumps(state).encode())
    return encoding


class LazyBatch(BatchEncoding):
    """Calls `find_encodings` when `tokens()`, `word_ids()` or the like are first used."""

    __orig_bases__ = (BatchEncoding,)  # dill, which `datasets` uses, would otherwise take the parent's generic bases.
    _n_sequences: int | None = 1
    is_fast = True
    find_encodings: Callable[[], list[Encoding]]

    @classmethod
    def of(
        cls, data: dict[str, Any], find_encodings: Callable[[], list[Encoding]], n_sequences: int = 1
    ) -> "LazyBatch":
        batch = object.__new__(cls)  # For a short text, `__init__` alone would double the time.
        batch.__dict__.update(data=data, find_encodings=find_encodings, _n_sequences=n_sequences)
        return batch

    def __getattr__(self, name: str) -> Any:
        if name != "_encodings":
            return super().__getattr__(name)
        self._encodings = self.find_encodings()
        return self._encodings

    def __reduce__(self) -> tuple[object, ...]:
        return BatchEncoding, (self.data, self._encodings)


class UnpaddedBatch(LazyBatch):
    """A batch whose attention masks are all ones. They cost as much as the ids, so they are made on first use."""

    mask_lengths: list[int]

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

"""The engine's interface in Python, for vocabularies that the engine does not know."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, pairwise

import numpy as np

from ..formats.basics import Item

_CHARS_FOR_A_THREAD = 1 << 17


class ListRows:
    """Rows of ids, as lists. The engine's `Rows` has the same methods on one flat array."""

    def __init__(self, rows: list[list[int]]) -> None:
        self.rows = rows

    def longest(self) -> int:
        return max(map(len, self.rows), default=0)

    def join(self, ends: list[int]) -> None:
        self.rows = [list(chain.from_iterable(self.rows[start:end])) for start, end in pairwise([0, *ends])]

    def truncate(self, limit: int, left: bool) -> None:
        self.rows = [row[max(len(row) - limit, 0) :] if left else row[:limit] for row in self.rows]

    def lists(self, prefix: list[int], suffix: list[int]) -> list[list[int]]:
        return [prefix + row + suffix for row in self.rows] if prefix or suffix else self.rows

    def ones(self, extra: int) -> list[list[int]]:
        return [[1] * (len(row) + extra) for row in self.rows]

    def matrix(
        self, prefix: list[int], suffix: list[int], width: int, pad: int, left: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        ids, mask = np.full((len(self.rows), width), pad, np.int64), np.zeros((len(self.rows), width), np.int64)
        for i, row in enumerate(self.lists(prefix, suffix)):
            start = width - len(row) if left else 0
            ids[i, start : start + len(row)], mask[i, start : start + len(row)] = row, 1
        return ids, mask

    def arrays(self) -> tuple[np.ndarray, np.ndarray]:
        offsets = np.cumsum([0, *map(len, self.rows)], dtype=np.int64)
        return np.fromiter(chain.from_iterable(self.rows), np.uint32, offsets[-1]), offsets


def _default_threads(items: Sequence[Item]) -> int:
    if os.environ.get("TOKENIZERS_PARALLELISM", "true")[:1] in "fFnN0":  # false, no, 0 or empty
        return 1
    chars = sum(len(item) for item in items if isinstance(item, str))
    return min(os.cpu_count() or 1, chars // _CHARS_FOR_A_THREAD)


class PortableEncoder:
    """The engine's interface over a function from text to ids. `releases_gil` says that threads would help it."""

    def __init__(self, encode: Callable[[str], list[int]], *, releases_gil: bool = False) -> None:
        self._encode, self._releases_gil = encode, releases_gil

    def encode(self, text: str) -> list[int]:
        if not isinstance(text, str):
            raise TypeError(f"text must be a str, not {type(text).__name__}")
        if not text.isascii():
            text.encode()  # raises on a surrogate, as the engine does
        return self._encode(text)

    def _encode_all(self, items: Sequence[Item]) -> list[list[int]]:
        return [[item] if isinstance(item, int) else self.encode(item) for item in items]

    def encode_rows(self, items: Sequence[Item], limit: int | None, threads: int) -> ListRows:
        threads = threads or _default_threads(items)
        if threads < 2 or len(items) < 2 or not self._releases_gil:
            return ListRows(self._encode_all(items))
        step = len(items) // (threads * 8) + 1
        with ThreadPoolExecutor(threads) as pool:
            parts = pool.map(self._encode_all, [items[i : i + step] for i in range(0, len(items), step)])
            return ListRows(list(chain.from_iterable(parts)))

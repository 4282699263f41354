"""A corpus that a program gives as an iterable of texts or records.

Its items are copied to a temporary file of JSON Lines, as far as they are read. So a generator can be hashed, divided
among threads and resumed as any file is, and one with no end can be read up to `max_mb`.
"""

import io
import json
import os
import re
import tempfile
import threading
import weakref
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice
from typing import Any

from ..errors import BundleError
from .chats import opens_chat, without_nulls
from .json_columns import record_decoder

NAME = "the iterable"
_ITEMS_TO_JUDGE = 16
_LIKE_A_PATH = re.compile(r"[!-~]*(/|\*|\.[A-Za-z])[!-~]*|.*(/|/\*|\*\.\w+|\.(txt|md|jsonl?|csv|parquet|arrow|gz|zst))")


class PlaceName(str):
    """A string that is known to be a path or a URL, as on the command line. `Path` would spoil a URL."""

    def __fspath__(self) -> str:
        return str(self)


def _are_places(items: Sequence[Any]) -> bool:
    """Strings may be either paths or texts. A path with a slip in it must give an error, and not pass as a text."""
    if not all(isinstance(item, str | os.PathLike) for item in items):
        return False
    if any(isinstance(item, os.PathLike) for item in items):
        return True
    if any(len(item) > 4096 or "\n" in item for item in items):
        return False
    if len(items) == 1 and re.fullmatch("[!-~]{0,100}", items[0]):
        return True
    named = sum(os.path.exists(item) or bool(_LIKE_A_PATH.fullmatch(item)) for item in items)
    return 2 * named >= len(items)


def _dataset_records(dataset: Any) -> Iterator[Any]:
    """Read as its saved folder is, since `datasets` itself would give the answer "42" as a number."""
    for table in dataset.with_format("arrow").iter(1000):
        yield from map(record_decoder(table.schema, by_datasets=True), table.to_pylist())


def places_or_spool(corpus: Iterable[Any]) -> "list[Any] | Spool":
    if isinstance(corpus, Mapping | bytes) or hasattr(corpus, "columns") or not isinstance(corpus, Iterable):
        raise BundleError(
            f"a {type(corpus).__name__} is not a corpus",
            "give paths, or an iterable of texts or records, such as one split of a data set or a table's rows.",
        )
    if hasattr(corpus, "features"):  # `datasets` has two kinds, and only one has a format.
        is_plain = getattr(corpus, "format", {}).get("type", "") is None
        return Spool(_dataset_records(corpus) if is_plain else map(without_nulls, corpus))
    items = iter(corpus)
    first = list(islice(items, _ITEMS_TO_JUDGE))
    if _are_places(first):
        return [*first, *items]
    return Spool(iter([[*first, *items]]) if opens_chat(first[0]) else chain(first, items))


def _as_json(value: Any) -> Any:
    if isinstance(value, Mapping):
        return dict(value)
    for method in ("tolist", "model_dump", "isoformat"):  # NumPy's and torch's values, pydantic's, and dates
        if hasattr(value, method):
            return getattr(value, method)()
    raise TypeError(f"it holds a {type(value).__name__}")


class Spool:
    def __init__(self, items: Iterator[Any]) -> None:
        self._items, self._lock = enumerate(items, 1), threading.Lock()
        self._file = tempfile.TemporaryFile()  # noqa: SIM115 (It lives as long as this object.)
        weakref.finalize(self, self._file.close)
        self._failure: BundleError | None = None
        self.size_bytes = 0

    def _next_line(self) -> bytes:
        try:
            number, item = next(self._items, (0, None))
        except Exception as error:  # The caller's own code runs here.
            raise BundleError(f"it raised {type(error).__name__}: {error}", place=NAME) from error
        try:
            record = {"text": item} if isinstance(item, str) else item
            text = json.dumps(record, ensure_ascii=False, default=_as_json) + "\n" if number else ""
        except (TypeError, ValueError, RecursionError) as error:
            raise BundleError(f"not JSON ({error})", "leave that field out.", place=f"{NAME} record {number}") from None
        return text.encode("utf-8", "backslashreplace")  # A lone surrogate becomes its JSON escape.

    def fill(self, size_bytes: float = float("inf")) -> None:
        """Takes items until the file has this size. A generator that has failed must not seem to have ended."""
        if self._failure:
            raise self._failure
        self._file.seek(self.size_bytes)
        try:
            while self.size_bytes < size_bytes and (line := self._next_line()):
                self.size_bytes += self._file.write(line)
        except BundleError as error:
            self._failure = error
            raise

    def read(self, start: int, size: int) -> bytes:
        with self._lock:
            self.fill(start + size)
            self._file.seek(start)
            return self._file.read(size)


class SpoolReader(io.RawIOBase):
    """One reader's position in a spool."""

    def __init__(self, spool: Spool) -> None:
        self._spool, self._at = spool, 0

    def seek(self, offset: int, whence: int = 0) -> int:
        self._at = offset + (self._at if whence else 0)
        return self._at

    def readinto(self, buffer: Any) -> int:
        data = self._spool.read(self._at, len(buffer))
        buffer[: len(data)] = data
        self._at += len(data)
        return len(data)

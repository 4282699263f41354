"""A part of an input file, which is hashed while it is read for encoding.

Nobody has read the lines before a part when its task starts. So its lines are numbered from its own start, and a bad
line gets its true number later: from the counts of the earlier parts or, for an error, by reading them.
"""

import hashlib
import io
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..texts.places import TABLE_FORMATS, CorpusFile, explained
from ..texts.reading import BLOCK_BYTES, MAX_LISTED, Reader, Span
from .manifest import BadLine, PartHash, Shard

_TRAILER_BYTES = 16  # A table's footer is followed by no more than this.


@dataclass(frozen=True)
class Part:
    """A span, and the bytes of its file that are hashed with it. The parts of a file cover it with no gap."""

    span: Span
    size_bytes: int  # For Parquet this is an estimate. It decides which parts share a shard.
    start: int = 0
    end: int | None = None

    @property
    def follows_lines(self) -> bool:
        return self.start > 0 and self.span.file.format not in TABLE_FORMATS


class Hasher:
    """Hashes each byte of a part once and in order, however the file's reader moves about."""

    def __init__(self, part: Part) -> None:
        self._part, self._digest, self._at, self._lines = part, hashlib.sha256(), part.start, 0
        self._has_seen_end = False

    def _add(self, data: memoryview) -> None:
        self._digest.update(data)
        self._at += len(data)
        if self._part.end is not None and self._part.span.file.format not in TABLE_FORMATS:
            self._lines += int(np.count_nonzero(np.frombuffer(data, np.uint8) == ord("\n")))  # faster than `count`

    def _read_up_to(self, stored: Any, end: int | None, advance: Callable[[int], Any] = lambda _: None) -> None:
        if stored.tell() != self._at:
            stored.seek(self._at)
        while data := stored.read(BLOCK_BYTES if end is None else min(BLOCK_BYTES, end - self._at)):
            self._add(memoryview(data))
            advance(len(data))

    def read(self, stored: Any, size: int) -> bytes:
        """What a table's reader has jumped over, such as other columns, is read too, unless it wants the footer."""
        start, end = stored.tell(), self._part.end
        is_footer = size < 0 or start + size + _TRAILER_BYTES >= self._part.span.file.size_bytes
        if self._at < start and (end is None or start < end) and not is_footer:
            self._read_up_to(stored, start)
        data: bytes = stored.read(size)
        if start <= self._at:
            self._add(memoryview(data)[self._at - start : None if end is None else end - start])
            self._has_seen_end |= size != 0 and not data
        return data

    def result(self, advance: Callable[[int], Any] = lambda _: None) -> PartHash:
        """Reads whatever is left of the part."""
        if not self._has_seen_end and self._at != self._part.end:
            with explained(file := self._part.span.file, "check the path."), file.open() as stored:
                self._read_up_to(stored, self._part.end, advance)
        return PartHash(self._digest.hexdigest(), self._lines)

    @property
    def span(self) -> Span:
        """The part's span, with a file that is read through this hasher."""
        file = self._part.span.file
        return replace(self._part.span, file=_HashedFile(file.location, file.size_bytes, file.spool, self))


@dataclass(frozen=True)
class _HashedFile(CorpusFile):
    hasher: Any = None

    def open(self, block_bytes: int | None = None) -> Any:
        return _HashedStream(super().open(block_bytes), self.hasher)


class _HashedStream(io.RawIOBase):
    def __init__(self, stored: Any, hasher: Hasher) -> None:
        self._stored, self._hasher = stored, hasher

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return int(self._stored.tell())

    def seek(self, offset: int, whence: int = 0) -> int:
        self._stored.seek(offset, whence)
        return self.tell()

    def read(self, size: int = -1) -> bytes:
        return self._hasher.read(self._stored, size)

    def close(self) -> None:
        super().close()
        self._stored.close()


def hash_parts(_: None, parts: Sequence[Part], threads: int, advance: Callable[[int], Any]) -> list[PartHash]:
    """The task for a runner, for parts that an earlier run has encoded."""
    return [Hasher(part).result(advance) for part in parts]


def lines_before(part: Part) -> int:
    return Hasher(Part(part.span, part.start, 0, part.start)).result().lines if part.follows_lines else 0


class PartReader(Reader):
    """`part` is the one that is being read."""

    def __init__(self, part: Part, **options: Any) -> None:
        super().__init__(**options)
        self.part, self._skips = part, options["skip_bad"]
        self.unplaced: list[BadLine] = []

    def reject(self, file: CorpusFile, line: int, cause: str, remedy: str = "mend it", *, unit: str = "") -> None:
        if not (self._skips and self.part.follows_lines):
            super().reject(file, lines_before(self.part) + line, cause, remedy, unit=unit)
            return
        self.skipped_count += 1
        if len(self.unplaced) < MAX_LISTED:
            self.unplaced.append(BadLine(line, cause))


def placed(shard: Shard, first: Part, earlier_lines: int) -> Shard:
    """The shard with all its bad lines in `skipped`. Only a shard's first part can follow other lines of its file."""
    reader = Reader(skip_bad=True)
    for bad in shard.unplaced:
        reader.reject(first.span.file, earlier_lines + bad.line, bad.cause)
    return replace(shard, skipped=[*reader.skipped, *shard.skipped][:MAX_LISTED], unplaced=[])

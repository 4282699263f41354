"""Divides a corpus into shards. The division depends on the files alone, never on who does the work."""

import hashlib
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Any, TypeVar

from ..texts.json_arrays import is_plain_json
from ..texts.mislabels import mislabel
from ..texts.places import CorpusFile, explained
from ..texts.reading import BLOCK_BYTES, Span
from ..texts.tables import parquet_file
from .manifest import Input
from .parts import Part

T = TypeVar("T")

_FILES_IN_A_SURVEY = 256
_SEARCH_BYTES = 1 << 16
_PARQUET_TRAILER_BYTES = 8


@dataclass(frozen=True)
class Survey:
    input: Input
    parts: list[Part]


def _grouped(items: Iterable[tuple[T, int]], size_bytes: int, most: int | None = None) -> list[list[T]]:
    """Neighbours go together while they stay within `size_bytes`, and are no more than `most`."""
    groups: list[list[T]] = []
    filled = 0
    for item, size in items:
        if not groups or filled + size > size_bytes or len(groups[-1]) == most:
            groups.append([])
            filled = 0
        groups[-1].append(item)
        filled += size
    return groups


def survey_groups(files: Sequence[CorpusFile], shard_bytes: int) -> list[list[CorpusFile]]:
    return _grouped(((file, file.size_bytes) for file in files), shard_bytes, _FILES_IN_A_SURVEY)


def shard_parts(surveys: Sequence[Survey], shard_bytes: int) -> list[list[Part]]:
    return _grouped(((part, part.size_bytes) for found in surveys for part in found.parts), shard_bytes)


def _first_byte(row_group: Any) -> int:
    columns = map(row_group.column, range(row_group.num_columns))
    return min((column.dictionary_page_offset or column.data_page_offset for column in columns), default=0)


def _survey_parquet(file: CorpusFile, stored: Any, shard_bytes: int) -> tuple[list[Part], str]:
    """The parts, and the footer's hash."""
    with parquet_file(file, stored) as table:
        metadata = table.metadata
        rows = [metadata.row_group(index).num_rows for index in range(metadata.num_row_groups)]
        row_bytes = file.size_bytes / max(sum(rows), 1)
        groups = _grouped(((index, int(count * row_bytes)) for index, count in enumerate(rows)), shard_bytes)
        offsets = [_first_byte(metadata.row_group(group[0])) for group in groups[1:]]
        stored.seek(-metadata.serialized_size - _PARQUET_TRAILER_BYTES, os.SEEK_END)
        footer = hashlib.sha256(stored.read()).hexdigest()
    cuts = list(accumulate((min(max(offset, 0), file.size_bytes) for offset in offsets), max))
    parts, first_row = [], 1
    for group, start, end in zip(groups, [0, *cuts], [*cuts, None], strict=False):
        count = sum(rows[index] for index in group)
        parts.append(Part(Span(file, group[0], group[-1] + 1, first_row), int(count * row_bytes), start, end))
        first_row += count
    return parts, footer


def _line_cuts(file: CorpusFile, stored: Any, shard_bytes: int) -> Iterator[int]:
    """Each part ends with the first line end that gives it `shard_bytes` or more."""
    first = stored.read(BLOCK_BYTES)
    if is_plain_json(file, first) or mislabel(file, first, by_line=True):
        return  # It is read, refused or skipped as a whole.
    at = shard_bytes - 1
    while at < file.size_bytes:
        stored.seek(at)
        if not (block := stored.read(_SEARCH_BYTES)):
            return
        end = block.find(b"\n") + 1
        at += end or len(block)
        if end and at < file.size_bytes:
            yield at
            at += shard_bytes - 1


def survey(file: CorpusFile, shard_bytes: int, lines: bool) -> Survey:
    """Cuts a file at line ends or between row groups, and reads only there. Other formats, and gzip, cannot be cut."""
    by_line = not file.compression and (file.format == "jsonl" or (file.format == "text" and lines))
    cuts, footer = [], ""
    with explained(file, "check the path."):
        if not file.size_bytes:  # A web server may not tell the size.
            with file.open() as stored:
                file = replace(file, size_bytes=sum(map(len, iter(lambda: stored.read(BLOCK_BYTES), b""))))
        if by_line and file.size_bytes > shard_bytes:
            with file.open(_SEARCH_BYTES) as stored:
                cuts = list(_line_cuts(file, stored, shard_bytes))
        if file.format == "parquet":
            with file.open(_SEARCH_BYTES) as stored:
                parts, footer = _survey_parquet(file, stored, shard_bytes)
        else:
            bounds = zip([0, *cuts], [*cuts, None], strict=True) if file.size_bytes else ()
            parts = [
                Part(Span(file, start, end), (end or file.size_bytes) - start, start, end) for start, end in bounds
            ]
    kind = f"{file.format}+{file.compression}" if file.compression else file.format
    return Survey(Input(str(file), kind, file.size_bytes, "", [part.start for part in parts[1:]], footer), parts)


def survey_all(
    settings: tuple[int, bool], files: Sequence[CorpusFile], threads: int, advance: Callable[[int], Any]
) -> list[Survey]:
    """The task for a runner. `settings` are the bytes in a shard, and whether text goes by lines."""
    surveys = [survey(file, *settings) for file in files]
    advance(sum(file.size_bytes for file in files))
    return surveys

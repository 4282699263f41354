"""Divides a corpus into shards. The division depends on the files alone, never on who does the work."""

import hashlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from ..texts.json_arrays import is_plain_json
from ..texts.mislabels import mislabel
from ..texts.places import CorpusFile, explained
from ..texts.reading import BLOCK_BYTES, Span
from ..texts.tables import parquet_file
from .manifest import Input

T = TypeVar("T")

_FILES_IN_A_SURVEY = 256


@dataclass(frozen=True)
class Survey:
    """What one pass over a file found. Each span comes with its share of the file's bytes."""

    input: Input
    spans: list[tuple[Span, int]]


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


def shard_spans(surveys: Sequence[Survey], shard_bytes: int) -> list[list[tuple[Span, int]]]:
    return _grouped((((span, size), size) for found in surveys for span, size in found.spans), shard_bytes)


def _row_group_spans(file: CorpusFile, stored: Any, shard_bytes: int) -> list[tuple[Span, int]]:
    with parquet_file(file, stored) as table:
        rows = [table.metadata.row_group(index).num_rows for index in range(table.num_row_groups)]
    row_bytes = file.size_bytes / max(sum(rows), 1)
    spans, first_row = [], 1
    for group in _grouped(((index, int(count * row_bytes)) for index, count in enumerate(rows)), shard_bytes):
        count = sum(rows[index] for index in group)
        spans.append((Span(file, group[0], group[-1] + 1, first_row), int(count * row_bytes)))
        first_row += count
    return spans


def survey(file: CorpusFile, shard_bytes: int, lines: bool, advance: Callable[[int], Any]) -> Survey:
    """Hashes a file, and cuts it at line ends or between row groups. Other formats, and gzip, cannot be cut."""
    by_line = not file.compression and (file.format == "jsonl" or (file.format == "text" and lines))
    digest, spans = hashlib.sha256(), []
    at, line, start, first_line = 0, 1, 0, 1
    with explained(file, "check the path."), file.open() as stored:
        while block := stored.read(BLOCK_BYTES):
            digest.update(block)
            if by_line and not at and (is_plain_json(file, block) or mislabel(file, block, by_line=True)):
                by_line = False  # It is read, refused or skipped as a whole.
            counted = 0
            while by_line and (end := block.find(b"\n", max(start + shard_bytes - 1 - at, 0)) + 1):
                line += block.count(b"\n", counted, end)
                spans.append((Span(file, start, at + end, first_line), at + end - start))
                start, first_line, counted = at + end, line, end
            if by_line:  # NumPy is several times as fast at this as bytes.count.
                line += int(np.count_nonzero(np.frombuffer(block, np.uint8)[counted:] == ord("\n")))
            at += len(block)
            advance(len(block))
        if file.format == "parquet":
            spans = _row_group_spans(file, stored, shard_bytes)
        elif at > start:
            spans.append((Span(file, start, None, first_line), at - start))
    kind = f"{file.format}+{file.compression}" if file.compression else file.format
    return Survey(Input(str(file), kind, at, digest.hexdigest()), spans)


def survey_all(
    settings: tuple[int, bool], files: Sequence[CorpusFile], threads: int, advance: Callable[[int], Any]
) -> list[Survey]:
    """The task for a runner. `settings` are the bytes in a shard, and whether text goes by lines."""
    return [survey(file, *settings, advance) for file in files]

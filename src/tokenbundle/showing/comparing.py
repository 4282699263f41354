"""Tokenizers side by side on a corpus: how many tokens, how much of the vocabulary, and whether the text comes back."""

import os
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from tqdm import tqdm

from ..texts.places import CorpusFile
from ..texts.reading import Reader, Span
from .views import View

RARE_BELOW = 10  # An id that occurs fewer times than this is rare.


@dataclass(frozen=True)
class Score:
    """An unknown token can stand for any amount of text, so it flatters `bytes_per_token`.

    The shares are of the vocabulary's ordinary ids. `round_trip` says whether decoding gave each text back exactly.
    """

    tokens: int | None
    bytes_per_token: float | None
    unknown_tokens: int = 0
    problem: str | None = None
    unused_share: float | None = None
    rare_share: float | None = None  # those that occur, but fewer than RARE_BELOW times
    round_trip: bool | None = None

    @property
    def is_flattered(self) -> bool:
        return self.unknown_tokens * 1000 > (self.tokens or 0)


@dataclass(frozen=True)
class Comparison:
    file: str
    text_bytes: int
    scores: tuple[Score, ...]  # one for each tokenizer

    @property
    def best(self) -> float | None:
        return max((s.bytes_per_token for s in self.scores if s.bytes_per_token and not s.is_flattered), default=None)


class _Tally:
    """What one tokenizer has made of some texts."""

    def __init__(self, view: View, ordinary_ids: np.ndarray) -> None:
        self._view, self._ordinary_ids = view, ordinary_ids
        self._counts = np.zeros(max([int(ordinary_ids.max(initial=0)), *view.control_ids]) + 1, np.int64)
        self._round_trip = True
        self._problem: str | None = None

    def add_texts(self, texts: list[str]) -> None:
        try:
            ids, offsets = self._view.encode([] if self._problem else texts)
        except ValueError as error:
            self._problem = str(error)
            return
        np.add.at(self._counts, ids, 1)
        if self._round_trip and not self._problem:
            rows = [ids[start:end].tolist() for start, end in pairwise(offsets)]
            self._round_trip = self._view.decode(rows) == texts

    def add(self, other: "_Tally") -> None:
        self._counts += other._counts
        self._round_trip &= other._round_trip
        self._problem = self._problem or other._problem

    def score(self, text_bytes: int) -> Score:
        if self._problem:
            return Score(None, None, problem=self._problem)
        tokens, counts, unknown_id = int(self._counts.sum()), self._counts[self._ordinary_ids], self._view.unknown_id
        return Score(
            tokens=tokens,
            bytes_per_token=text_bytes / tokens if tokens else None,
            unknown_tokens=0 if unknown_id is None else int(self._counts[unknown_id]),
            unused_share=float(np.mean(counts == 0)),
            rare_share=float(np.mean((counts > 0) & (counts < RARE_BELOW))),
            round_trip=self._round_trip,
        )


def _read_into(tallies: Sequence[_Tally], file: CorpusFile, reader: Reader, max_bytes: float, progress: Any) -> int:
    """Gives the number of bytes of text."""
    text_bytes = 0
    with closing(reader.batches(Span(file), progress.update)) as batches:
        for batch in batches:
            texts = []
            for text in batch.documents:
                if text_bytes < max_bytes:
                    texts.append(text)
                    text_bytes += len(text.encode("utf-8", "surrogatepass"))
            for tally in tallies:
                tally.add_texts(texts)
            if text_bytes >= max_bytes:
                break
    return text_bytes


def compare(
    views: list[View], files: list[CorpusFile], reader: Reader, max_bytes: float
) -> tuple[list[Comparison], Comparison]:
    """A comparison for each file, named without the folder that they all share, and one for all of them."""
    columns = [(view, view.ordinary_ids()) for view in views]
    totals, rows = [_Tally(*column) for column in columns], []
    shared = os.path.commonprefix([str(file) for file in files]).rfind("/") + 1
    size_bytes = sum(file.size_bytes for file in files)
    with tqdm(desc="comparing", total=size_bytes, unit="B", unit_scale=True, disable=None, leave=False) as progress:
        for file in files:
            tallies = [_Tally(*column) for column in columns]
            text_bytes = _read_into(tallies, file, reader, max_bytes, progress)
            rows.append(Comparison(str(file)[shared:], text_bytes, tuple(each.score(text_bytes) for each in tallies)))
            for total, tally in zip(totals, tallies, strict=True):
                total.add(tally)
    text_bytes = sum(row.text_bytes for row in rows)
    return rows, Comparison("all files", text_bytes, tuple(total.score(text_bytes) for total in totals))

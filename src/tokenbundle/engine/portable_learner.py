"""The engine's `Learner` in Python, for installs with no compiler. It gives the same merges, more slowly."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import pairwise

Pair = tuple[int, int]


def _replaced(ids: Sequence[int], pair: Pair, new_id: int) -> list[int]:
    result: list[int] = []
    for i in ids:
        if i == pair[1] and result and result[-1] == pair[0]:
            result[-1] = new_id
        else:
            result.append(i)
    return result


class PortableLearner:
    def __init__(self, first_id: int) -> None:
        self._next_id = first_id
        self._pieces: list[tuple[Sequence[int], int]] = []  # the ids of each, and how often it occurs
        self._counts: Counter[Pair] = Counter()
        self._places: defaultdict[Pair, set[int]] = defaultdict(set)  # the pieces that have a pair, or once had it
        self._unqueued: set[Pair] = set()
        self._queue: list[tuple[int, Pair]] = []  # a count that may since have fallen, negated, and its pair
        self._taken: Pair | None = None

    def add_ids(self, ids: Sequence[int], occurrences: int) -> None:
        for pair in pairwise(ids):
            self._counts[pair] += occurrences
            self._places[pair].add(len(self._pieces))
            self._unqueued.add(pair)
        self._pieces.append((ids, occurrences))

    def take_best(self) -> Pair | None:
        """The most frequent pair, and of equal ones that with the lowest ids. It is not given a second time."""
        while self._unqueued:
            pair = self._unqueued.pop()
            heapq.heappush(self._queue, (-self._counts[pair], pair))
        while self._queue:
            negated, pair = heapq.heappop(self._queue)
            if (count := self._counts[pair]) and count == -negated:
                self._taken = pair
                return pair
            if count:
                heapq.heappush(self._queue, (-count, pair))
        return None

    def merge(self) -> None:
        """Makes the next id from the pair that was just taken."""
        assert self._taken
        for place in self._places.pop(self._taken):
            ids, occurrences = self._pieces[place]
            merged = _replaced(ids, self._taken, self._next_id)
            self._pieces[place] = merged, occurrences
            for pair in pairwise(ids):
                self._counts[pair] -= occurrences
            for pair in pairwise(merged):
                self._counts[pair] += occurrences
                if self._next_id in pair:
                    self._places[pair].add(place)
                    self._unqueued.add(pair)
        self._next_id += 1

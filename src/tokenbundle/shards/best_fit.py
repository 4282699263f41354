"""Best-fit-decreasing packing of lengths into rows.

The longest piece goes first, into the fullest row that has room for it. That row stays the best fit for further pieces
of the same length until it has no room for one. So all pieces of one length are placed by a few array operations, and
the work in Python grows with the number of different lengths, not with the number of pieces.
"""

from bisect import bisect_left, insort

import numpy as np


def cut(starts: np.ndarray, lengths: np.ndarray, row_length: int) -> tuple[np.ndarray, np.ndarray]:
    """The starts and lengths of the documents' pieces. Only a document that is longer than a row has more than one."""
    counts = -(-lengths // row_length)
    skipped = (np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)) * row_length
    return np.repeat(starts, counts) + skipped, np.minimum(np.repeat(lengths, counts) - skipped, row_length)


class _OpenRows:
    """The numbers of the rows that were begun, grouped by the room that is left in them."""

    def __init__(self, row_length: int) -> None:
        self._row_length, self._count = row_length, 0
        self._rooms: list[int] = []  # the keys of `_groups`, sorted
        self._groups: dict[int, list[np.ndarray]] = {}

    def add(self, rows: np.ndarray, room: int) -> None:
        if room and len(rows):
            if room not in self._groups:
                insort(self._rooms, room)
            self._groups.setdefault(room, []).append(rows)

    def take(self, length: int, pieces: int) -> tuple[np.ndarray, int]:
        """Some of the best-fitting rows for that many pieces, or else new rows, and the room that each has."""
        place = bisect_left(self._rooms, length)
        is_new = place == len(self._rooms)
        room = self._row_length if is_new else self._rooms[place]
        wanted = -(-pieces // (room // length))
        if is_new:
            self._count += wanted
            return np.arange(self._count - wanted, self._count), room
        rows = self._groups[room].pop()
        if not self._groups[room]:
            del self._groups[room], self._rooms[place]
        self.add(rows[wanted:], room)
        return rows[:wanted], room


def best_fit(lengths: np.ndarray, row_length: int) -> np.ndarray:
    """The number of each piece's row. Each length is from 1 to `row_length`."""
    longest_first = np.argsort(-lengths, kind="stable")
    row_of, open_rows, placed = np.empty(len(lengths), np.int64), _OpenRows(row_length), 0
    values, counts = np.unique(lengths, return_counts=True)
    for length, left in zip(values[::-1].tolist(), counts[::-1].tolist(), strict=True):
        while left:
            rows, room = open_rows.take(length, left)
            in_each = room // length
            count = min(left, len(rows) * in_each)
            row_of[longest_first[placed : placed + count]] = rows[np.arange(count) // in_each]
            filled, in_last = divmod(count, in_each)
            open_rows.add(rows[:filled], room % length)
            open_rows.add(rows[filled:], room - in_last * length)
            placed, left = placed + count, left - count
    return row_of

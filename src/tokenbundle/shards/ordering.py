"""The order of a data set's rows, and its validation split.

All of it is arithmetic on a row's number or a document's ids. So a run can begin at any step, and no result depends on
the machine, on NumPy's generators or on the number of workers. Changing a result here would change users' runs.
"""

import hashlib
import zlib
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

_ROUNDS = 4


def _hashed(text: str) -> int:
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest(), "little")


def shuffled(index: int, count: int, key: str) -> int:
    """The number at `index` in a permutation of `range(count)` that `key` chooses.

    A Feistel network permutes all numbers of an even count of bits. It is applied again until the result is in range.
    """
    half_bits = (count.bit_length() + 1) // 2
    mask = (1 << half_bits) - 1
    while True:
        high, low = index >> half_bits, index & mask
        for round_number in range(_ROUNDS):
            high, low = low, high ^ (_hashed(f"{key} {round_number} {low}") & mask)
        if (index := high << half_bits | low) < count:
            return index


def interleaved(index: int, counts: Sequence[int]) -> tuple[int, int]:
    """Spreads `counts[i]` turns of each source evenly. Gives the source at `index`, and its number of earlier turns."""
    total = sum(counts)
    for source, count in enumerate(counts):
        earlier = index * count // total
        if (index + 1) * count // total > earlier:
            return source, earlier
        index, total = index - earlier, total - count
    raise AssertionError("the last source that has turns takes every index that is left")


def held_out(ids: np.ndarray, offsets: np.ndarray, share: float) -> np.ndarray:
    """For each document in flat `ids`, whether it is for validation. Only the document's own ids decide."""
    sums = np.fromiter((zlib.crc32(ids[start:end].data) for start, end in pairwise(offsets.tolist())), np.uint64)
    # A CRC is linear, so the sums of similar documents are related. Two multiplications undo that.
    for factor in (0xBF58476D1CE4E5B9, 0x94D049BB133111EB):
        sums = (sums ^ (sums >> np.uint64(29))) * np.uint64(factor)
    return sums / 2.0**64 < share

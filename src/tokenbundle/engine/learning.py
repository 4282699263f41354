"""Learns byte-pair merges on the engine: from bytes, or going on from where a vocabulary stopped.

A merge takes the most frequent pair, and of equal pairs the one with the lowest ids, as in rustbpe.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from typing import Any

from tqdm import tqdm

from ..errors import BundleError
from ..formats.basics import MAX_TOKEN_BYTES
from ..formats.nfc import to_nfc
from ..formats.patterns import library_pattern
from .portable_learner import PortableLearner
from .vocabularies import forced_path, native

Pair = tuple[int, int]

# The libraries get texts in short parts. On one huge piece they take quadratic time, rustbpe's regex engine panics, and
# a token could pass the size that bundles allow. A part ends at a word's end or a line's start, if there is one.
# native/counter.cpp makes the same cuts. To move one would change the vocabulary that a command gives.
_PART_CHARS = MAX_TOKEN_BYTES // 4
_PART = re.compile(rf".{{1,{_PART_CHARS}}}(?:\Z|(?<=\S)(?= )|(?<=\n)(?=\S))|.{{1,{_PART_CHARS}}}", re.DOTALL)


def in_parts(texts: Iterable[str]) -> Iterator[str]:
    return (part for text in texts for part in _PART.findall(text))


def splitter_of(pattern: str) -> str | None:
    """The engine's name for a tiktoken pattern. None if the engine does not know it, is missing or is turned off."""
    if forced_path() == "portable" or native is None or (restated := library_pattern(pattern)) is None:
        return None
    return native.splitter_for([restated])


def _engine() -> Any:
    if native is None:
        raise BundleError("this needs the C++ engine", "install tokenbundle again, with a C++20 compiler.")
    return native


@contextmanager
def within_memory() -> Iterator[None]:
    try:
        yield
    except (MemoryError, OverflowError) as error:
        raise BundleError("the corpus has too many different pieces to hold in memory", "set --max-mb.") from error


@dataclass(frozen=True)
class Splitting:
    """How a text becomes pieces. Without `in_parts`, a piece is cut after each 4,096 bytes."""

    splitter: str  # the engine's name for the pattern
    in_parts: bool = False  # Texts are first cut into the parts that the function of this name gives.
    nfc: bool = False

    def counter(self) -> Any:
        """Any number of threads may `add` to it: a list of str, or the engine's `Documents`."""
        return _engine().PieceCounter(self.splitter, self.in_parts)

    def normalised(self, texts: Any) -> Any:
        """`Documents` become strings only if NFC may change one of them."""
        if not self.nfc or not (isinstance(texts, list) or texts.doubtful(native.Sieve([]), True)):
            return texts
        return [to_nfc(text) for text in texts]


@dataclass(frozen=True)
class CountedPieces:
    """Each piece starts as the engine's `encoder` gives it or, with none, as its bytes."""

    counter: Any
    encoder: Any = None


Pieces = CountedPieces | Mapping[tuple[int, ...], int]  # or how often each piece occurs, by its ids


def _new_learner(first_id: int, count: int, *, is_portable: bool) -> Any:
    return PortableLearner(first_id) if is_portable else _engine().Learner(first_id, count)


class Learner:
    """Holds a copy of the pieces. Most of its memory is taken in `merges`, so let go of the counter before that."""

    def __init__(self, pieces: Pieces, first_id: int, count: int) -> None:
        is_portable = (native is None or forced_path() == "portable") and not isinstance(pieces, CountedPieces)
        self._learner, self._count = _new_learner(first_id, count, is_portable=is_portable), count
        with within_memory():
            if isinstance(pieces, CountedPieces):
                self._learner.add_pieces(pieces.counter, pieces.encoder)
            else:
                for ids, occurrences in pieces.items():
                    self._learner.add_ids(ids, occurrences)

    def merges(self, accepts: Callable[[Pair], bool] | None = None) -> list[Pair]:
        """`count` merges, or fewer if no pair is left. Merge i makes the id `first_id + i`. Call it once."""
        merges = []
        best_pairs = islice(filter(accepts, iter(self._learner.take_best, None)), self._count)
        with within_memory(), tqdm(best_pairs, "merging", self._count, False, unit=" merges", disable=None) as pairs:
            for pair in pairs:
                self._learner.merge()
                merges.append(pair)
        return merges


def tokens_with(tokens: Sequence[bytes], merges: Iterable[Pair]) -> list[bytes]:
    """The tokens by id, and then those that the merges make."""
    tokens = list(tokens)
    for left, right in merges:
        tokens.append(tokens[left] + tokens[right])
    return tokens


def continue_merges(
    tokens: Sequence[bytes | None], pieces: Pieces, count: int, *, allows: Callable[[bytes], bool] = lambda _: True
) -> list[Pair]:
    """Up to `count` merges that go on from a vocabulary of ranks or of merges. Merge i makes the id `len(tokens) + i`.

    `tokens` has each id's bytes, control tokens included, or None for an id that must join nothing, such as a byte of
    SentencePiece's fallback. The new merges must rank behind all old ones. A pair is passed over if its bytes are
    already a token's, or if `allows` refuses them.

    The pieces are those of a counter, or else how often each piece occurs, by the ids that the old vocabulary gives it:

        continue_merges([b"a", b"b", b"ab"], {(2, 2, 0): 5, (1, 0): 3}, 2) == [(2, 0), (2, 3)]
    """
    spellings, taken = list(tokens), set(tokens)

    def accepts(pair: Pair) -> bool:
        left, right = spellings[pair[0]], spellings[pair[1]]
        if (
            not (left and right)
            or (token := left + right) in taken
            or len(token) > MAX_TOKEN_BYTES
            or not allows(token)
        ):
            return False
        spellings.append(token)
        taken.add(token)
        return True

    return Learner(pieces, len(tokens), count).merges(accepts)

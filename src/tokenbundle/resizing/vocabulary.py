"""What `extend` and `trim` need of a BPE vocabulary, whichever files hold it."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

SPACE = "▁"  # SentencePiece's

Pair = tuple[int, int]
IdMap = Mapping[int, int]  # the new id of each old id that is kept
Join = Callable[[Pair], tuple[float, int] | None]  # the rank of a pair's merge and the id that it makes, if it has one
PieceCounts = Counter[tuple[int, ...]]


class NewToken(NamedTuple):
    data: bytes
    pair: Pair | None  # None for a character that SentencePiece lacked


def merged(ids: Iterable[int], join: Join, *, until: int = 1) -> list[int]:
    """Makes the merge of the lowest rank again and again, until none fits or `until` ids are left."""
    ids = list(ids)
    merges = list(map(join, pairwise(ids)))
    while len(ids) > until and (best := min(filter(None, merges), default=None)):
        at = merges.index(best)
        ids[at : at + 2] = [best[1]]
        start = max(at - 1, 0)
        merges[start : at + 2] = map(join, pairwise(ids[start : at + 2]))
    return ids


class Vocabulary(ABC):
    """It is never changed: `extended` and `trimmed` give a new one."""

    tokens: dict[int, bytes]  # those that merges may join or make; not control, added or fallback tokens
    others: set[int]  # the rest of the ids
    is_by_characters = False  # as in SentencePiece, where merging starts from characters and not from bytes

    @abstractmethod
    def join(self, pair: Pair) -> tuple[float, int] | None: ...

    @abstractmethod
    def encode(self, text: str) -> list[int]:
        """By the format's own library."""

    @abstractmethod
    def extended(self, new: Sequence[NewToken]) -> "Vocabulary":
        """The new tokens get the ids from `size` on, and their merges rank behind all old ones."""

    @abstractmethod
    def trimmed(self, id_map: IdMap) -> "Vocabulary": ...

    @abstractmethod
    def files(self) -> dict[str, bytes]:
        """The bundle's files that hold it."""

    def normalized(self, text: str) -> str:
        """The characters that SentencePiece's merging starts from."""
        return text

    def fallback_ids(self, character: bytes) -> list[int]:
        """What stands for a character that is no token. Empty if that is lost or becomes the unknown token."""
        return []

    def count_pieces(self, texts: Iterable[str]) -> PieceCounts:
        """How often each piece occurs, by its ids. For SentencePiece a piece is a word with the space before it."""
        counts: PieceCounts = Counter()
        openers = self.others | {i for i, token in self.tokens.items() if token.startswith(SPACE.encode())}
        for ids in map(self.encode, texts):
            starts = [at for at, i in enumerate(ids) if i in openers]
            counts.update(tuple(ids[start:end]) for start, end in pairwise([0, *starts, len(ids)]) if end > start + 1)
        return counts

    @cached_property
    def size(self) -> int:
        return max([*self.tokens, *self.others]) + 1

    @cached_property
    def ids(self) -> dict[bytes, int]:
        return {token: i for i, token in self.tokens.items()}

    def _units(self, token: bytes) -> list[bytes]:
        return [char.encode() for char in token.decode()] if self.is_by_characters else [bytes([b]) for b in token]

    def is_unit(self, i: int) -> bool:
        return len(self._units(self.tokens[i])) < 2

    def parts(self, i: int) -> list[int]:
        """The two tokens that a token is merged from. One that no merge reaches has the tokens where merging stops."""
        if i not in self.tokens or self.is_unit(i):
            return []
        return merged((self.ids[unit] for unit in self._units(self.tokens[i]) if unit in self.ids), self.join, until=2)

    def is_reached(self, i: int) -> bool:
        return self.is_unit(i) or merged(self.parts(i), self.join) == [i]

    def needed_ids(self) -> set[int]:
        """Those without which some text would not encode, or a control token would be lost."""

        def is_needed(token: bytes) -> bool:  # The fallback bytes of a space would decode as its sign.
            return token == SPACE.encode() or not self.fallback_ids(token)

        return self.others | {i for i, token in self.tokens.items() if self.is_unit(i) and is_needed(token)}


def counted(pieces: Counter[str], encode_piece: Callable[[str], Iterable[int]]) -> PieceCounts:
    counts: PieceCounts = Counter()
    for piece, count in pieces.items():
        counts[tuple(encode_piece(piece))] += count
    return counts

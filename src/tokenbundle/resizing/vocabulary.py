"""What `extend` and `trim` need of a BPE vocabulary, whichever files hold it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache, cached_property
from itertools import pairwise
from typing import NamedTuple

SPACE = "▁"  # SentencePiece's

Pair = tuple[int, int]
IdMap = Mapping[int, int]  # the new id of each old id that is kept
Join = Callable[[Pair], tuple[float, int] | None]  # the rank of a pair's merge and the id that it makes, if it has one
Piece = tuple[int, ...]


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

    def pieces(self, text: str) -> Iterable[Piece]:
        """The ids of each piece. This is for SentencePiece, where that is a word with the space before it."""
        ids, openers = self.encode(text), self._openers
        starts = [at for at, i in enumerate(ids) if at == 0 or i in openers]
        return (tuple(ids[start:end]) for start, end in pairwise([*starts, len(ids)]))

    @cached_property
    def _openers(self) -> set[int]:
        return self.others | {i for i, token in self.tokens.items() if token.startswith(SPACE.encode())}

    def encode_piece(self, piece: str) -> Piece:
        return tuple(self.encode(piece))

    @cached_property
    def cached_piece(self) -> Callable[[str], Piece]:
        return cache(self.encode_piece)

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

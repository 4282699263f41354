"""Compares two tokenizers. Each may be the source, a `tokenizer.json`, or a reader."""

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Literal, Protocol

from ..families import Reference
from ..formats.basics import Added
from ..formats.failures import Failure, attempt
from ..formats.reference import Encode
from ..report import Check, Finding, Part
from .differences import shrunk_difference
from .parts import Parts, of_reference
from .reader import NO_RIGHT_IDS, Ids, any_of

_BATCH_TEXTS = 10_000
_BESIDE_MARKERS = ("", "a", " a", "a ", "The", " ", "  ", "\n", "1", ".", "é")


class Comparable(Protocol):
    @property
    def name(self) -> str:
        """For messages."""

    @property
    def label(self) -> str | None:
        """How a reader loaded the repo. None for a tokenizer in this process."""

    @property
    def added(self) -> Mapping[int, Added]: ...

    @property
    def new_ids(self) -> frozenset[int]:
        """Of a source, the ordinary ids by which the repo extends it."""

    def ordinary(self, texts: Sequence[str]) -> list[Ids]:
        """Nothing is added, and no control token is recognised."""

    def marked(self, texts: Sequence[str]) -> list[Ids]:
        """Nothing is added, and added tokens are recognised."""

    def decode(self, rows: Sequence[list[int]]) -> list[str | Failure]: ...


class LibraryTokenizer:
    """A source, or a bundle's own vocabulary, as its library reads it."""

    label = None

    def __init__(self, reference: Reference, name: str) -> None:
        self.reference, self.name = reference, name
        self.added = reference.all_added()
        self.new_ids: frozenset[int] = frozenset()

    @cached_property
    def parts(self) -> Parts | None:
        return of_reference(self.reference)

    def ordinary(self, texts: Sequence[str]) -> list[Ids]:
        return self.reference.encode_all(texts)

    @cached_property
    def _marked(self) -> Encode:
        return self.reference.marked_encoder(self.added)

    def marked(self, texts: Sequence[str]) -> list[Ids]:
        return [attempt(self._marked, text) for text in texts]

    def decode(self, rows: Sequence[list[int]]) -> list[str | Failure]:
        return [attempt(self.reference.decode, ids) for ids in rows]


class Comparison:
    """Two tokenizers. The ids of `right` count as correct."""

    def __init__(self, right: Comparable, other: Comparable) -> None:
        self.right, self.other = right, other
        self.known_faults: list[Callable[[str], bool]] = []  # whether a fault that has been found shows in a text
        self._reference = right.reference if isinstance(right, LibraryTokenizer) else None
        # A plain added token is found in ordinary text too. If only one tokenizer has it, `check_added` says so.
        plain = [
            {(i, token) for i, token in tokenizer.added.items() if not token.special} for tokenizer in (right, other)
        ]
        unseen = [
            name
            for tokenizer in (right, other)
            if isinstance(tokenizer, LibraryTokenizer)
            for name in tokenizer.reference.plain_added()
        ]
        self._confusing = any_of([*(token.content for _, token in plain[0] ^ plain[1]), *unseen])

    def usable(self, texts: Iterable[str]) -> Iterable[str]:
        """The texts for which both tokenizers must give the same ordinary ids."""
        accepted = map(self._reference.accepted, texts) if self._reference else texts
        return filter(self.is_usable, accepted)

    def accepts(self, text: str) -> bool:
        return not self._reference or self._reference.accepted(text) == text

    def is_usable(self, text: str) -> bool:
        return not self._confusing.search(text)

    def search(self, texts: Iterable[str], part: Part | None, problem: str, remedy: str) -> tuple[int, Finding | None]:
        """Gives the number of texts tried, and the smallest difference in the first batch that has a difference."""
        count, usable = 0, iter(self.usable(texts))
        while batch := list(itertools.islice(usable, min(64 + 2 * count, _BATCH_TEXTS))):
            count += len(batch)
            encoders, new_ids = (self._right_ids, self.other.ordinary), self.right.new_ids
            if found := shrunk_difference(batch, *encoders, problem, remedy, part, new_ids=new_ids):
                return count, found
        return count, None

    def search_beside_markers(self, part: Part, problem: str, remedy: str) -> Finding | None:
        """A step may treat the start of a text otherwise than the start of a part that follows an added token."""
        shared = [token.content for i, token in sorted(self.right.added.items()) if self.other.added.get(i) == token]
        if self.known_faults or not shared:
            return None
        names, contexts = dict.fromkeys([*shared[:2], *shared[-2:]]), list(itertools.product(_BESIDE_MARKERS, repeat=2))
        texts = list(self.usable(f"{before}{name}{behind}" for name in names for before, behind in contexts))
        encoders, problem = (self.right.marked, self.other.marked), f"{problem}, beside an added token"
        return shrunk_difference(texts, *encoders, problem, remedy, part, new_ids=self.right.new_ids)

    def _right_ids(self, texts: Sequence[str]) -> list[Ids]:
        rows = zip(texts, self.right.ordinary(texts), strict=True)
        return [NO_RIGHT_IDS if any(shows(text) for shows in self.known_faults) else ids for text, ids in rows]

    def differs(self, part: Part | Literal["ids"]) -> str:
        """How a finding about this part starts."""
        verb = "differ from those" if part.endswith("s") else "differs from that"
        return f"the {part} of {self.other.name} {verb} of {self.right.name}"

    def name(self, part: Part) -> str:
        return f"{part} of {self.other.name}, against {self.right.name}"

    def proof(self, part: Part, count: int, unit: str) -> Check:
        return Check(self.name(part), count, unit, (), self.other.label, part, proved=True)

    def sampling(self, part: Part, count: int, *findings: Finding | None, unit: str = "texts") -> Check:
        return Check(self.name(part), count, unit, tuple(filter(None, findings)), self.other.label, part)

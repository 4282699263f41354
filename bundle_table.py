# SPDX-License-Identifier: MIT
"""The table: ids, spellings, bytes and added tokens."""

import operator
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property

from .bundle_library import normalizer
from .bundle_markers import MarkerFinder
from .bundle_parts import Added, Markers, state_without_caches


def plain(value: object) -> object:
    """An array or tensor as lists, and one of their numbers as Python's own."""
    return value.tolist() if hasattr(value, "tolist") else value


def checked_ids(ids: object, table: Sequence[object]) -> list[int]:
    """One id, or a list, array or tensor of them, as a list of ints that the table has."""
    values = plain(ids)
    checked = []
    for position, value in enumerate(values if isinstance(values, Iterable) else [values]):
        number = value if type(value) is int else plain(value)
        if not isinstance(number, int) or isinstance(number, bool):
            raise ValueError(f"{value!r} at position {position} is not an id; ids are ints.")
        if not 0 <= number < len(table) or table[number] is None:
            raise ValueError(f"id {number} at position {position} is not in this vocabulary of {len(table)} ids.")
        checked.append(operator.index(number))
    return checked


class TokenTable:
    """`spellings` and `data` give each id's name and its bytes, or None for an id that is not used."""

    normal_form: str | None = None  # the codec's, if it has one

    def __init__(
        self, spellings: Sequence[str | None], data: Sequence[bytes | None], control_ids: Mapping[str, int]
    ) -> None:
        self.spellings = list(spellings)
        self.data = list(data)
        self.base_size = len(spellings)
        self.ids = {spelling: i for i, spelling in enumerate(spellings) if spelling is not None}
        self.ids.update(control_ids)  # A retired id has its token's spelling too.
        self.added = {i: Added(name) for name, i in control_ids.items()}

    def __getstate__(self) -> dict[str, object]:
        return state_without_caches(self)

    def add(self, token: Added) -> None:
        """Has the token found in text from now on. It keeps its id if it has one, and stays special if it is."""
        if not token.content:
            return
        data = token.content.encode()
        token_id = self.ids.get(token.content)
        if token_id is None:
            token_id = len(self.spellings)
            self.data.append(data)
            self.spellings.append(token.content)
            self.ids[token.content] = token_id
        elif self.data[token_id] != data:
            return  # It spells other bytes, as "Ġ" does a space; matching it in text would change the text.
        elif token_id in self.added and self.added[token_id].special:
            token = token._replace(special=True)
        self.added[token_id] = token
        vars(self).pop("_finders", None)
        vars(self).pop("_without_special_tokens", None)

    def special_names(self) -> list[str]:
        return [token.content for _, token in sorted(self.added.items()) if token.special]

    def decoded(self, skip_special_tokens: bool) -> list[bytes | None]:
        return self._without_special_tokens if skip_special_tokens else self.data

    @cached_property
    def _without_special_tokens(self) -> list[bytes | None]:
        skipped = set(self.special_names())  # By name, so that a retired id goes with its token.
        return [b"" if name in skipped else data for name, data in zip(self.spellings, self.data, strict=True)]

    @cached_property
    def _finders(self) -> dict[tuple[bool, bool], Markers]:
        return {}

    def markers(self, *, control_tokens: bool, later_special_tokens: bool) -> Markers:
        def is_wanted(token_id: int, token: Added) -> bool:
            if not token.special:
                return True
            return control_tokens if token_id < self.base_size else later_special_tokens

        finders, key = self._finders, (control_tokens, later_special_tokens)
        if key not in finders:
            finders[key] = self.new_markers({i: token for i, token in self.added.items() if is_wanted(i, token)})
        return finders[key]

    def new_markers(self, tokens: Mapping[int, Added]) -> Markers:
        return MarkerFinder(tokens, normalizer(self.normal_form) if self.normal_form else None)

    def in_place_of(self, part: str, text: str, *, follows: bool = False, precedes: bool = False) -> str:
        return text

"""Finds added tokens in text, as `tokenizers` does: the earliest, then the longest, and those not `normalized` first.

A small regex stops wherever a token might begin. There, one dict look-up is made for each length that such a token
has, so the cost does not grow with the number of tokens. One regex with every token as an alternative took 3 s for
20 kB of text at 100,000 tokens. A text with a token that takes white space, or must be a word, is left to the class.
"""

import os
import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence

from ..formats.basics import Added, Item
from .vocabularies import native

_MAX_HEAD_CHARS = 4


def _class_of(chars: set[str]) -> str:
    """A regex for at least these characters. Those past U+FFFF go in as one range: `re` would try each in turn."""
    listed = "".join(re.escape(char) for char in sorted(chars) if char <= "\uffff")
    return f"[{listed}\U00010000-\U0010ffff]" if max(chars) > "\uffff" else f"[{listed}]"


class _Search:
    """One pass over a text. A token's head is its first few characters."""

    def __init__(self, ids: Mapping[str, int]) -> None:
        self._ids = ids
        head_chars = min(_MAX_HEAD_CHARS, *map(len, ids))
        lengths: dict[str, set[int]] = {}
        for content in ids:
            lengths.setdefault(content[:head_chars], set()).add(len(content))
        self._lengths = {head: sorted(found, reverse=True) for head, found in lengths.items()}
        self.possible_head = re.compile("".join(_class_of({head[n] for head in lengths}) for n in range(head_chars)))

    def cut(self, text: str, skipped: set[int]) -> Iterator[Item]:
        """A token that is skipped stays text, and no other is looked for inside it."""
        at = done = 0
        while head := self.possible_head.search(text, at):
            start = head.start()
            at = start + 1
            for length in self._lengths.get(head[0], ()):
                if (content := text[start : start + length]) in self._ids:
                    at = start + len(content)
                    if self._ids[content] not in skipped:
                        yield from [text[done:start]] if start > done else ()
                        yield self._ids[content]
                        done = at
                    break
        if done < len(text):
            yield text[done:]


class TokenFinder:
    """With `as_text`, special tokens stay text. `normal_form` is that in which `normalized` tokens are looked for."""

    def __init__(self, tokens: Mapping[int, Added], *, as_text: bool, normal_form: str | None) -> None:
        self._skipped = {i for i, token in tokens.items() if token.special and as_text}
        self._with_rules = {i for i, token in tokens.items() if token.lstrip or token.rstrip or token.single_word}
        self.names = [token.content for i, token in tokens.items() if i not in self._skipped]
        groups = [{t.content: i for i, t in tokens.items() if t.normalized == flag} for flag in (False, True)]
        self._searches = [_Search(group) for group in groups if group and self.names]
        self._normal_form = normal_form if any(i not in self._skipped for i in groups[1].values()) else None
        self.has_changing_token = not all(map(self._is_normal, groups[1]))
        self.looks_at_all_text = self._normal_form is not None
        self._start = os.path.commonprefix(self.names)[:2]
        # If the tokens share fewer than two first characters, a search for that prefix would match most texts.
        head_chars = min([_MAX_HEAD_CHARS, *map(len, self.names)])
        needs_sieve = native and self.names and len(self._start) < 2
        self._sieve = native.Sieve(sorted({name[:head_chars] for name in self.names})) if needs_sieve else None

    def _is_normal(self, text: str) -> bool:
        return self._normal_form is None or unicodedata.is_normalized(self._normal_form, text)  # type: ignore[arg-type]

    def may_occur_in(self, text: str) -> bool:
        if self._start in text:
            for search in self._searches:  # A generator would double the time for a short text.
                if search.possible_head.search(text):
                    return True
        return self.looks_at_all_text and (self.has_changing_token or not self._is_normal(text))

    def candidates(self, texts: Sequence[str]) -> list[int]:
        """The indexes of the texts that may contain a token."""
        places: Sequence[int] = range(len(texts) if self.names else 0)
        if native and self.names and not self.looks_at_all_text:
            places = self._sieve(texts) if self._sieve else native.Encoder.containing(texts, self._start)
        return [at for at in places if self.may_occur_in(texts[at])]

    def cut(self, text: str) -> list[Item] | None:
        """The text as ordinary parts and ids. None if only the class knows how it is cut."""
        if self.looks_at_all_text and (self.has_changing_token or not self._is_normal(text)):
            return None
        items: list[Item] = [text]
        for search in self._searches:
            cut = (search.cut(item, self._skipped) if isinstance(item, str) else [item] for item in items)
            items = [part for parts in cut for part in parts]
        return items if self._with_rules.isdisjoint(item for item in items if type(item) is int) else None

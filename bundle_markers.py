# SPDX-License-Identifier: MIT
"""Finds added tokens in text, as `tokenizers` does: the earliest, then the longest, and control tokens first.

A small regex stops wherever a token might begin. There, one dict look-up is made for each length that such a token
has, so the cost does not grow with the number of tokens. One regex with every token as an alternative took 3 s for
20 kB of text at 100,000 tokens.
"""

import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence

from .bundle_engine import engine_if_allowed
from .bundle_library import is_word_character
from .bundle_parts import Added, Encoder, Item

# Unicode's White_Space. Python's own also has \x1c to \x1f.
WHITE_SPACE = "\t\n\v\f\r \x85\xa0\u1680\u2028\u2029\u202f\u205f\u3000" + "".join(map(chr, range(0x2000, 0x200B)))
_MAX_HEAD_CHARS = 4


def _class_of(chars: set[str]) -> str:
    """A regex for at least these characters. Those past U+FFFF go in as one range: `re` would try each in turn."""
    listed = "".join(re.escape(char) for char in sorted(chars) if char <= "\uffff")
    return f"[{listed}\U00010000-\U0010ffff]" if max(chars) > "\uffff" else f"[{listed}]"


def _stands_alone(text: str, start: int, end: int) -> bool:
    neighbours = text[max(start - 1, 0) : start] + text[end : end + 1]
    return not any(map(is_word_character, neighbours))


class _Search:
    """One pass over a text, for one or more tokens. A token's head is its first few characters."""

    def __init__(self, tokens: Mapping[int, Added]) -> None:
        self._tokens = tokens
        self._ids = {token.content: i for i, token in tokens.items()}
        head_chars = min(_MAX_HEAD_CHARS, *map(len, self._ids))
        lengths: dict[str, set[int]] = {}
        for content in self._ids:
            lengths.setdefault(content[:head_chars], set()).add(len(content))
        self._lengths = {head: sorted(found, reverse=True) for head, found in lengths.items()}
        self.possible_head = re.compile("".join(_class_of({head[n] for head in lengths}) for n in range(head_chars)))

    def _matches(self, text: str) -> Iterator[tuple[int, int, int]]:
        """The start, end and id of each token in the text."""
        at = 0
        while head := self.possible_head.search(text, at):
            start = head.start()
            at = start + 1
            for length in self._lengths.get(head[0], ()):
                content = text[start : start + length]
                if content in self._ids:
                    at = start + len(content)
                    token_id = self._ids[content]
                    # A word that is not alone is passed over whole: no shorter token is tried in its place.
                    if not self._tokens[token_id].single_word or _stands_alone(text, start, at):
                        yield start, at, token_id
                    break

    def occurs_in(self, text: str) -> bool:
        return any(self._matches(text))

    def cut(self, text: str) -> Iterator[tuple[Item, int]]:
        done = 0
        for start, end, token_id in self._matches(text):
            token = self._tokens[token_id]
            start = max(start, done)  # The token before may have taken this one's leading white space.
            if token.lstrip:
                start = done + len(text[done:start].rstrip(WHITE_SPACE))
            while token.rstrip and end < len(text) and text[end] in WHITE_SPACE:
                end += 1
            if start > done:
                yield text[done:start], start - done
            done = max(end, done)
            yield token_id, done - start
        if done < len(text):
            yield text[done:], len(text) - done


class MarkerFinder:
    """Tokens that are not `normalized` are found first, and the others in the text that is left between them.

    If the codec has a normal form, that is where they are looked for, and `normalize` gives it.
    """

    def __init__(self, tokens: Mapping[int, Added], normalize: Callable[[str], str] | None = None) -> None:
        first = {i: token for i, token in tokens.items() if not token.normalized}
        second = {i: token for i, token in tokens.items() if token.normalized}
        self._normalize = normalize if second else None
        if normalize:
            second = {i: token._replace(content=normalize(token.content)) for i, token in second.items()}
        self._first, self._second = (_Search(group) if group else None for group in (first, second))
        self._searches = [search for search in (self._first, self._second) if search]
        self.start = "" if self._normalize else os.path.commonprefix([token.content for token in tokens.values()])[:2]
        head_chars = min([_MAX_HEAD_CHARS, *(len(token.content) for token in tokens.values())])
        heads = sorted({token.content[:head_chars] for token in tokens.values()})
        # Without two characters that all tokens start with, a search for `start` would pass most texts.
        engine = engine_if_allowed() if tokens and len(self.start) < 2 and not self._normalize else None
        self._sieve = engine.Sieve(heads) if engine else None

    def likely_in(self, items: Sequence[Item], encoder: Encoder) -> list[int]:
        if not self._searches:
            return []
        return self._sieve(items) if self._sieve else encoder.containing(items, self.start)

    def occur_in(self, text: str) -> bool:
        for search in self._searches:  # A generator would double the time for a short text.
            if search.possible_head.search(text) and search.occurs_in(text):
                return True
        return self._normalize is not None and self._normalize(text) != text

    def _cut_normalized(self, search: _Search, text: str) -> Iterator[tuple[Item, int]]:
        normal = self._normalize(text) if self._normalize else text
        if normal == text or not search.occurs_in(normal):
            yield from search.cut(text) if normal == text else [(text, len(text))]
            return
        left = len(text)  # The sizes are those of the normal form, so the last part makes up the difference.
        *parts, (last, _) = search.cut(normal)
        for item, size in parts:
            yield item, min(size, left)
            left -= min(size, left)
        yield last, left

    def cut(self, text: str) -> list[tuple[Item, int]]:
        parts: list[tuple[Item, int]] = list(self._first.cut(text)) if self._first else [(text, len(text))]
        if not self._second:
            return parts
        finer: list[tuple[Item, int]] = []
        for item, size in parts:
            finer += self._cut_normalized(self._second, item) if isinstance(item, str) else [(item, size)]
        return finer

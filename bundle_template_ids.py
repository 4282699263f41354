# SPDX-License-Identifier: MIT
"""The ids and masks of rendered chats, from a table and a codec.

A chat is cut at its added tokens as any text is, so its ids are the stock class's. Only if the caller has had a hand in
a control token is it cut again, with that spelling disguised.
"""

from bisect import bisect_left
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import accumulate, chain

from .bundle_calls import Call
from .bundle_markers import WHITE_SPACE
from .bundle_parts import CutText, Item, Span
from .bundle_template import Chat, Spellings, overlaps

Parts = list[tuple[Item, int]]  # each with the number of characters that it takes up
Encoded = tuple[list[int], list[int]]  # a chat's ids, and its mask


def placed(parts: Parts) -> Iterator[tuple[Item, int, int]]:
    at = 0
    for item, size in parts:
        yield item, at, at + size
        at += size


class TemplateEncoder:
    """`control_ids` are those that only a template may make, and `unknown_id` one that any text may."""

    def __init__(self, call: Call, control_ids: Collection[int], unknown_id: int | None) -> None:
        table = self.table = call.table
        self._codec, self._control_ids = call.codec, frozenset(control_ids)
        self.is_ordinary = (self._control_ids - {unknown_id}).isdisjoint  # of the ids of a text
        self._texts = replace(call, markers=table.new_markers({}))
        self.added_names = [token.content for token in table.added.values()]
        self.spellings = Spellings([table.added[i].content for i in control_ids])
        # A normal form could make a control token of other characters.
        exact = {i: table.added[i]._replace(normalized=False) for i in control_ids if table.normal_form}
        self.markers = table.new_markers(table.added | exact)

    def _has_typed_token(self, chat: Chat, parts: Parts) -> bool:
        for item, start, end in placed(parts):
            if type(item) is int and item in self._control_ids and overlaps(chat.typed, start, end):
                found = chat.text[start:end]  # It may have taken the caller's white space.
                start += len(found) - len(found.lstrip(WHITE_SPACE))
                if not found.strip(WHITE_SPACE) or overlaps(chat.typed, start, start + len(found.strip(WHITE_SPACE))):
                    return True
        return False

    def cut(self, chat: Chat) -> Parts:
        parts = self.markers.cut(chat.text)
        if not self._has_typed_token(chat, parts):
            return parts
        disguised, undo = self.spellings.disguised(chat)
        return [
            (self.table.in_place_of(item, item.translate(undo)) if isinstance(item, str) else item, size)
            for item, size in self.markers.cut(disguised)
        ]

    def _located(self, text: str) -> tuple[list[int], list[Span]]:
        return self._codec.locate(self.table.in_place_of(text, self._codec.mended(text)), self.table)

    def _broken_up(self, chat: Chat, parts: Parts) -> Iterator[tuple[Item, int]]:
        """Some vocabularies give a control token for ordinary text. If that is the caller's, it goes by character."""
        for item, start, end in placed(parts):
            if isinstance(item, int):
                yield item, end - start
                continue
            places = [
                at
                for token_id, (first, last) in zip(*self._located(item), strict=True)
                if not self.is_ordinary([token_id]) and overlaps(chat.typed, start + first, start + last)
                for at in range(first + 1, last)
            ]
            cuts = sorted({0, *places, len(item)})
            for first, last in zip(cuts, cuts[1:], strict=False):
                text = self.table.in_place_of(item, item[first:last], follows=first > 0, precedes=last < len(item))
                yield text, last - first if last < len(item) else end - start - first

    def rows(self, parts: Sequence[Parts]) -> Iterator[list[list[int]]]:
        rows, at = self._texts.rows([item for each in parts for item, _ in each]).lists([], []), 0
        for each in parts:
            yield rows[at : at + len(each)]
            at += len(each)

    def with_added_tokens(self, texts: Sequence[str]) -> set[int]:
        return {at for at in self.markers.likely_in(texts, self._codec.encoder) if self.markers.occur_in(texts[at])}

    def ordinary_rows(self, texts: Sequence[str]) -> list[list[int]]:
        return self._codec.encoder.encode_rows(texts, None, 0).lists([], [])

    def ids_of_head(self, text: str, length: int) -> list[int]:
        return self._codec.encoder.encode(self.table.in_place_of(text, text[:length], precedes=True))

    def count_within(self, head: list[int], row: list[int]) -> int:
        """How many of a text's first tokens lie wholly in a start of it, which alone has the ids `head`."""
        if row[: len(head)] == head:
            return len(head)
        data = self.table.data
        room = sum(len(data[i] or b"") for i in head)
        ends = accumulate(len(data[i] or b"") for i in row)
        return next((count for count, end in enumerate(ends) if end > room), len(row))

    def _mask_of_text(self, text: str, row: list[int], spans: Sequence[Span]) -> list[int]:
        """A token is trained on if any of it is. `spans` count from the start of the text."""
        start, end = spans[0]
        if end >= len(text) and start > 0:  # the usual case: a role, and then the reply
            with suppress(UnicodeError):
                count = self.count_within(self.ids_of_head(text, start), row)
                return [0] * count + [1] * (len(row) - count)
        return [int(overlaps(spans, first, last)) for first, last in self._located(text)[1]]

    def mask(self, spans: Sequence[Span], parts: Parts, rows: list[list[int]]) -> list[int]:
        mask: list[int] = []
        number = 0
        for (item, start, end), row in zip(placed(parts), rows, strict=True):
            while number < len(spans) and spans[number][1] <= start:
                number += 1
            if number == len(spans) or spans[number][0] >= end:
                mask += [0] * len(row)
            elif isinstance(item, int) or (spans[number][0] <= start and end <= spans[number][1]):
                mask += [1] * len(row)
            else:
                inside = spans[number : bisect_left(spans, (end,), number)]
                mask += self._mask_of_text(item, row, [(first - start, last - start) for first, last in inside])
        return mask

    def _checked(self, chat: Chat, parts: Parts, rows: list[list[int]]) -> tuple[Parts, list[list[int]]]:
        from_text = (row for (item, _), row in zip(parts, rows, strict=True) if type(item) is not int)
        if not chat.typed or all(map(self.is_ordinary, from_text)):
            return parts, rows
        parts = list(self._broken_up(chat, parts))
        return parts, next(self.rows([parts]))

    def encode(self, chats: Sequence[Chat]) -> Iterator[Encoded]:
        all_parts = [self.cut(chat) for chat in chats]
        for chat, parts, rows in zip(chats, all_parts, self.rows(all_parts), strict=True):
            parts, rows = self._checked(chat, parts, rows)
            yield list(chain.from_iterable(rows)), self.mask(chat.trained, parts, rows)

    def cut_text(self, chat: Chat) -> CutText:
        """What offsets are worked out from."""
        parts = self.cut(chat)
        return CutText(chat.text, self._checked(chat, parts, next(self.rows([parts])))[0])

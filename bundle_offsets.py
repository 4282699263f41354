# SPDX-License-Identifier: MIT
"""Offsets, word ids, pairs and overflow, by the rules of the `tokenizers` library. Only calls that need them come here.

The ids are the codec's, as in every other call.
"""

from bisect import bisect_right
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from .bundle_calls import Call, Column, Padding, Truncation
from .bundle_markers import WHITE_SPACE
from .bundle_parts import CutText, Item, Span

Side = str | CutText | Sequence[Item]  # one half of a pair: a text, a list of words, or a chat's items
_SEQUENCE_IDS = {"$A": 0, "$B": 1}


class Stretch(NamedTuple):
    """Tokens in a row that have one origin."""

    kind: str  # "$A" or "$B" for the first or the second text, "marker" or "pad"
    type_id: int
    ids: list[int]
    tokens: list[str | None]
    offsets: list[Span]
    words: Sequence[int | None]

    def part(self, start: int, end: int) -> "Stretch":
        cut = slice(start, end)
        return Stretch(self.kind, self.type_id, self.ids[cut], self.tokens[cut], self.offsets[cut], self.words[cut])


def _filler(kind: str, type_id: int, ids: list[int], tokens: list[str | None]) -> Stretch:
    """Tokens that stand for nothing in the text."""
    return Stretch(kind, type_id, ids, tokens, [(0, 0)] * len(ids), [None] * len(ids))


@dataclass
class Located:
    """One row of a result, under the names that a `tokenizers.Encoding` has."""

    stretches: list[Stretch]
    overflowing: list["Located"] = field(default_factory=list)

    def __len__(self) -> int:
        return sum(len(stretch.ids) for stretch in self.stretches)

    @property
    def ids(self) -> list[int]:
        return [i for stretch in self.stretches for i in stretch.ids]

    @property
    def tokens(self) -> list[str | None]:
        return [token for stretch in self.stretches for token in stretch.tokens]

    @property
    def offsets(self) -> list[Span]:
        return [span for stretch in self.stretches for span in stretch.offsets]

    @property
    def word_ids(self) -> list[int | None]:
        return [word for stretch in self.stretches for word in stretch.words]

    @property
    def type_ids(self) -> list[int]:
        return [stretch.type_id for stretch in self.stretches for _ in stretch.ids]

    @property
    def sequence_ids(self) -> list[int | None]:
        return [_SEQUENCE_IDS.get(stretch.kind) for stretch in self.stretches for _ in stretch.ids]

    @property
    def attention_mask(self) -> list[int]:
        return [int(stretch.kind != "pad") for stretch in self.stretches for _ in stretch.ids]

    @property
    def special_tokens_mask(self) -> list[int]:
        return [int(stretch.kind not in _SEQUENCE_IDS) for stretch in self.stretches for _ in stretch.ids]

    def text_ranges(self) -> list[tuple[int, int]]:
        """Where the tokens of each side start and end."""
        ranges, start = [], 0
        for stretch in self.stretches:
            if stretch.kind in _SEQUENCE_IDS:
                ranges.append((start, start + len(stretch.ids)))
            start += len(stretch.ids)
        return ranges

    def pad(self, width: int, padding: Padding) -> None:
        count = width - len(self)
        pads = _filler("pad", padding.type_id, [padding.token_id] * count, [padding.token] * count)
        self.stretches = [pads, *self.stretches] if padding.left else [*self.stretches, pads]
        for further in self.overflowing:
            further.pad(width, padding)


def _items_of(call: Call, part: Item) -> list[tuple[Item, int]]:
    if isinstance(part, int):  # A chat's marker takes up as many characters as its spelling.
        return [(part, len(call.table.spellings[part] or ""))]
    return call.markers.cut(call.mended(part))


def _trimmed(call: Call, token: str, span: Span) -> Span:
    """The span without the token's outer spaces. A byte-level token spells a space as Ġ."""
    (start, end), spaces = span, f"Ġ{WHITE_SPACE}"
    leading, trailing = len(token) - len(token.lstrip(spaces)), len(token) - len(token.rstrip(spaces))
    if not (start == 0 and leading == 1 and call.framing.keeps_first_space):
        start = min(start + leading, end)
    return start, max(end - trailing, start) if end >= trailing else end


def _stretch_of(call: Call, side: Side, kind: str) -> Stretch:
    ids: list[int] = []
    offsets: list[Span] = []
    words: list[int] = []
    at = 0
    parts: Sequence[Item] = [side.text] if isinstance(side, CutText) else [side] if isinstance(side, str) else side
    for part_index, part in enumerate(parts):
        if call.is_split_into_words:
            at = 0  # Offsets count from the start of each word.
        part_start = at
        for item, size in side.parts if isinstance(side, CutText) else _items_of(call, part):
            if isinstance(item, int):
                item_ids, spans, word_starts = [item], [(0, size)], [0]
            else:
                item_ids, spans = call.codec.locate(item, call.table)
                word_starts = call.codec.word_starts(item)
            if call.is_split_into_words:
                words += [part_index] * len(item_ids)
            else:
                last_word = words[-1] if words else -1
                words += [last_word + bisect_right(word_starts, start) for start, _ in spans]
            ids += item_ids
            spans = [(at + start, at + end) for start, end in spans]
            if call.framing.trims_offsets and isinstance(part, str):
                found = part[at - part_start : at - part_start + size]  # An added token may have taken spaces too.
                tokens = [found] if isinstance(item, int) else [call.table.spellings[i] or "" for i in item_ids]
                spans = [_trimmed(call, token, span) for token, span in zip(tokens, spans, strict=True)]
            offsets += spans
            at += size
    return Stretch(kind, 0, ids, [call.table.spellings[i] for i in ids], offsets, words)


def _kept_lengths(lengths: list[int], room: int, strategy: str) -> list[int]:
    """How many tokens each side may keep, if there is room for so many in all."""
    excess = sum(lengths) - room
    if room == 0:
        return [0] * len(lengths)
    if excess <= 0:
        return lengths
    kept = lengths.copy()
    if strategy != "longest_first":
        which = 1 if strategy == "only_second" else 0
        if which >= len(lengths):
            raise ValueError("truncation='only_second' needs a pair, and this text has no second sequence.")
        if lengths[which] <= excess:
            raise ValueError(f"truncation={strategy!r} cannot reach max_length: that sequence is too short.")
        kept[which] -= excess
    elif len(lengths) == 1:
        kept = [room]
    else:
        shorter, longer = (1, 0) if lengths[0] > lengths[1] else (0, 1)
        kept[shorter] = min(lengths[shorter], room // 2)
        kept[longer] = room - kept[shorter]
    return kept


def _windows(stretch: Stretch, size: int, truncation: Truncation) -> list[Stretch]:
    """The tokens that are kept, and then those that overflow. Each window repeats `stride` of the one before."""
    length = len(stretch.ids)
    if length <= size:
        return [stretch]
    if size == 0:
        return [stretch.part(0, 0), stretch]
    if truncation.stride >= size:
        raise ValueError(f"stride {truncation.stride} must be less than the {size} tokens that max_length leaves.")
    starts = range(0, length - truncation.stride, size - truncation.stride)
    if truncation.left:
        return [stretch.part(max(length - start - size, 0), length - start) for start in starts]
    return [stretch.part(start, start + size) for start in starts]


def _framed(call: Call, texts: Sequence[Stretch]) -> Located:
    single: list[Item] = [*call.prefix, "$A", *call.suffix]
    template = call.pair_template() if len(texts) == 2 else [(item, 0) for item in single]
    return Located(
        [
            texts[_SEQUENCE_IDS[item]]._replace(type_id=type_id)
            if isinstance(item, str)
            else _filler("marker", type_id, [item], [call.table.spellings[item]])
            for item, type_id in template
        ]
    )


def _located(call: Call, sides: Sequence[Side]) -> Located:
    texts = [_stretch_of(call, side, kind) for side, kind in zip(sides, _SEQUENCE_IDS, strict=False)]
    if not call.truncation:
        return _framed(call, texts)
    frame_length = len(call.prefix) + len(call.suffix)
    if call.truncation.stride > call.truncation.max_length - frame_length:
        raise ValueError(f"stride {call.truncation.stride} is more than max_length leaves for a text.")
    room = call.truncation.max_length - (len(call.pair_template()) - 2 if len(texts) == 2 else frame_length)
    if room < 0:
        raise ValueError(f"max_length {call.truncation.max_length} leaves no room for the tokens that a pair adds.")
    kept = _kept_lengths([len(text.ids) for text in texts], room, call.truncation.strategy)
    windows = [_windows(text, size, call.truncation) for text, size in zip(texts, kept, strict=True)]

    row = _framed(call, [side[0] for side in windows])
    if len(windows) == 1:
        row.overflowing = [_framed(call, [window]) for window in windows[0][1:]]
    else:  # Every other combination of windows, in the library's order.
        firsts, seconds = windows
        pairs = [(first, second) for first in firsts[1:] for second in seconds]
        pairs += [(firsts[0], second) for second in seconds[1:]]
        row.overflowing = [_framed(call, pair) for pair in pairs]
    return row


def locate_rows(call: Call, batch: Sequence[Sequence[Side]]) -> list[Located]:
    """Each entry of the batch has one side, or the two of a pair."""
    rows = [_located(call, sides) for sides in batch]
    if call.padding:
        width = call.padding.width(max(map(len, rows), default=0))
        for row in rows:
            row.pad(width, call.padding)
    return rows


def locate_texts(call: Call, batch: Sequence[Side]) -> list[Located]:
    return locate_rows(call, [[side] for side in batch])


def located_columns(rows: list[Located], wanted: Collection[str]) -> tuple[list[Located], dict[str, Column]]:
    """The rows of a result, with those that overflow if they are `wanted`, and the result's outputs."""
    with_overflow = "overflowing_tokens" in wanted
    groups = [[row, *row.overflowing] if with_overflow else [row] for row in rows]
    rows = [row for group in groups for row in group]
    columns: dict[str, Column] = {"input_ids": [row.ids for row in rows]}
    if "token_type_ids" in wanted:
        columns["token_type_ids"] = [row.type_ids for row in rows]
    if "attention_mask" in wanted:
        columns["attention_mask"] = [row.attention_mask for row in rows]
    if "special_tokens_mask" in wanted:
        columns["special_tokens_mask"] = [row.special_tokens_mask for row in rows]
    if "offsets_mapping" in wanted:
        columns["offset_mapping"] = [row.offsets for row in rows]
    if "length" in wanted:
        columns["length"] = [len(row) for row in rows]
    if with_overflow:
        columns["overflow_to_sample_mapping"] = [i for i, group in enumerate(groups) for _ in group]
    return rows, columns

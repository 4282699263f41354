# SPDX-License-Identifier: MIT
"""One call of a tokenizer: added tokens, markers, truncation and padding, over flat rows of ids.

Settings travel with each call and never live in a shared backend, so threads can share one tokenizer. Pairs, offsets
and overflow need more than flat rows, and are in bundle_offsets.py.
"""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, cast

import numpy as np

from .bundle_parts import Codec, Framing, Item, Markers, Rows, Runs, Table

Column = Sequence[object] | np.ndarray  # one output of a call, with an entry for each row


class Truncation(NamedTuple):
    max_length: int
    stride: int
    strategy: str  # "longest_first", "only_first" or "only_second"
    left: bool


class Padding(NamedTuple):
    length: int | None  # None for that of the longest row
    multiple: int
    left: bool
    token: str
    token_id: int
    type_id: int

    def width(self, longest: int) -> int:
        length = self.length or longest
        return length + -length % self.multiple


def only_texts(texts: Sequence[object]) -> Sequence[str]:
    if set(map(type, texts)) != {str}:
        for i, text in enumerate(texts):
            if not isinstance(text, str):
                raise ValueError(f"text {i} must be a str, not {type(text).__name__}.")
    return cast(Sequence[str], texts)


def _padded(rows: list[list[int]], width: int, pad: int, left: bool) -> list[list[int]]:
    if left:
        return [[pad] * (width - len(row)) + row for row in rows]
    return [row + [pad] * (width - len(row)) for row in rows]


@dataclass(slots=True)
class Call:
    """All that decides the ids of a call. It is never changed, so a result can keep it to work out more later."""

    table: Table
    codec: Codec
    markers: Markers
    prefix: list[int]  # the ids that go before each text
    suffix: list[int]  # and behind it
    framing: Framing = Framing()
    truncation: Truncation | None = None
    padding: Padding | None = None
    is_split_into_words: bool = False

    def ids(self, text: str) -> list[int]:
        """One text, framed, and neither cut nor padded."""
        markers = self.markers
        try:
            if markers.start not in text or not markers.occur_in(text):
                return [*self.prefix, *self.codec.encoder.encode(text), *self.suffix]
        except UnicodeError:
            pass  # `rows` mends the text, or says what is wrong with it.
        return self.rows([text]).lists(self.prefix, self.suffix)[0]

    def rows(self, items: Sequence[Item], limit: int | None = None, threads: int = 0) -> Rows:
        """One row for each item, with no frame. A row may be cut short once it has `limit` ids."""
        try:
            return self._encoded(items, limit, threads)
        except UnicodeError:
            pass  # Outside this block, the codec's own error is not chained to this one.
        mended = [self.mended(item) if isinstance(item, str) else item for item in items]
        return self._encoded(mended, limit, threads)

    def batch_rows(self, texts: Iterable[str], num_threads: int) -> Rows:
        """`rows`, for arguments that come straight from a caller."""
        if isinstance(texts, str):
            raise TypeError("texts must be a list of str; for one text, pass [text].")
        if num_threads < 0:
            raise ValueError(f"num_threads is {num_threads}; give a count, or 0 to let the engine choose.")
        return self.rows(only_texts(tuple(texts)), None, num_threads)

    def _encoded(self, items: Sequence[Item], limit: int | None, threads: int) -> Rows:
        encoder, markers = self.codec.encoder, self.markers
        likely = markers.likely_in(items, encoder)
        marked = {i for i in likely if markers.occur_in(str(items[i]))}
        if not marked:
            return encoder.encode_rows(items, limit, threads)
        parts: list[Item] = []
        ends = []
        for i, item in enumerate(items):
            if i in marked and isinstance(item, str):
                parts += [part for part, _ in markers.cut(item)]
            else:
                parts.append(item)
            ends.append(len(parts))
        rows = encoder.encode_rows(parts, limit, threads)
        rows.join(ends)
        return rows

    def mended(self, text: str) -> str:
        """The codec looks at the ordinary text only: an added token may have characters that it refuses."""
        if self.table.normal_form:  # Added tokens are looked for in the normal form, which needs sound text.
            return self.codec.mended(text)
        parts, start = [], 0
        for item, size in self.markers.cut(text):
            parts.append(self.codec.mended(item, start) if isinstance(item, str) else text[start : start + size])
            start += size
        return "".join(parts)

    def pair_template(self) -> Sequence[tuple[Item, int]]:
        """Markers' ids, "$A" and "$B", each with its type id."""
        sides = (("$A", 0), ("$B", 1))
        each_framed = [(item, type_id) for text, type_id in sides for item in (*self.prefix, text, *self.suffix)]
        return self.framing.pair or each_framed  # type: ignore[return-value]

    def chat_rows(self, runs: Runs) -> tuple[Rows, Rows]:
        """For each conversation a row of ids, and a row that is 1 where they are trained on."""
        rows = self.rows(runs.items)
        masks = rows.filled(runs.trained)
        rows.join(runs.ends)
        masks.join(runs.ends)
        return rows, masks

    def truncate(self, rows: Rows) -> int:
        """Cuts the rows so that they fit once they are framed. Gives the length of the longest, with its frame."""
        frame_length = len(self.prefix) + len(self.suffix)
        if self.truncation:
            rows.truncate(self.truncation.max_length - frame_length, self.truncation.left)
        return rows.longest() + frame_length

    def columns(self, rows: Rows, longest: int, wanted: Collection[str], *, as_arrays: bool) -> dict[str, Column]:
        """Frames and pads truncated rows. Gives `input_ids`, and the other outputs that are `wanted`."""
        prefix, suffix = self.prefix, self.suffix
        width, pad, left = 0, 0, False
        if self.padding:
            width, pad, left = self.padding.width(longest), self.padding.token_id, self.padding.left

        ids: list[list[int]] | np.ndarray
        mask: Column
        if as_arrays and width >= longest:
            ids, mask = rows.matrix(prefix, suffix, width, pad, left)
        else:
            ids = rows.lists(prefix, suffix)
            mask = rows.ones(len(prefix) + len(suffix)) if "attention_mask" in wanted else []
            if width:
                ids, mask = _padded(ids, width, pad, left), _padded(mask, width, 0, left)

        columns: dict[str, Column] = {"input_ids": ids}
        if "token_type_ids" in wanted:
            columns["token_type_ids"] = [[0] * len(row) for row in ids]
        if "attention_mask" in wanted:
            columns["attention_mask"] = mask
        if "special_tokens_mask" in wanted:
            marks = [[1] * len(prefix) + [0] * len(row) + [1] * len(suffix) for row in rows.ones(0)]
            columns["special_tokens_mask"] = _padded(marks, width, 1, left)
        if "length" in wanted:
            columns["length"] = [len(row) for row in ids]
        return columns

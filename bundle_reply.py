# SPDX-License-Identifier: MIT
"""nanochat's chat format in reverse: the ids of a reply as the parts of a message.

Text alone cannot always give a reply's ids back. A model may split a word otherwise than the tokenizer does, stop
within a character or a part, or close a part that it never opened. Such a message also keeps its ids.
"""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from .bundle_parts import Table
from .bundle_table import checked_ids

IDS_KEY = "generated_ids"
_OPENED_BY = {"<|python_start|>": "python", "<|output_start|>": "python_output"}
_CLOSED_BY = {"<|python_end|>": "python", "<|output_end|>": "python_output"}


class Reply(NamedTuple):
    ids: list[int]
    trained: list[int]  # for each id, 1 unless it belongs to the calculator's output
    parts: list[tuple[str, str]]  # the type and text of each. There is at least one.

    def content(self) -> str | list[dict[str, str]]:
        """A message's content: a str for plain text, which every other chat format takes too."""
        (kind, text), *others = self.parts
        if kind == "text" and not others:
            return text
        return [{"type": kind, "text": text} for kind, text in self.parts]


def before_stop(ids: object, table: Table, stops: Collection[int | None]) -> list[int]:
    """One row of generated ids, without the token that ended it and the padding behind that."""
    row = checked_ids(ids, table.data)
    end = next((position for position, i in enumerate(row) if i in stops), len(row))
    if any(i not in stops for i in row[end:]):
        found = f"{table.spellings[row[end]]} at position {end} ends the reply, but more than padding follows"
        raise ValueError(f"{found}; give only the ids that were generated, without the prompt.")
    return row[:end]


def read_reply(ids: object, table: Table) -> Reply:
    """`ids` are those between a turn's markers. Broken UTF-8 becomes U+FFFD."""
    row = checked_ids(ids, table.data)
    parts, trained = [("text", bytearray())], []
    for position, i in enumerate(row):
        kind, data = parts[-1]
        marker = table.added[i].content if i in table.added and table.added[i].special else None
        if marker is None:
            data += table.data[i] or b""
        elif marker in _OPENED_BY:
            kind = _OPENED_BY[marker]
            parts.append((kind, bytearray()))
        elif marker not in _CLOSED_BY:
            raise ValueError(f"{marker} at position {position} has no place in a reply; cut the ids before it.")
        elif _CLOSED_BY[marker] == kind:
            parts.append(("text", bytearray()))
        trained.append(int(kind != "python_output"))
    texts = [(kind, data.decode("utf-8", "replace")) for kind, data in parts if data or kind != "text"]
    return Reply(row, trained, texts or [("text", "")])


def kept_reply(ids: object, parts: Sequence[tuple[str, str]], table: Table) -> Reply | None:
    """The reply in the ids that a message keeps, unless they spell something else: its text may have been edited."""
    try:
        reply = read_reply(ids, table)
    except ValueError:
        return None
    return reply if reply.parts == parts else None

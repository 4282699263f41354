"""Arrow's JSON type, at any depth of a column. `datasets` uses it for values whose shape differs between rows.

`datasets` stores a string there without quotes if it happens to be JSON itself, so that the answer "42" looks like a
number. A message's content can only be a string or a list of parts, which settles nearly all such cases.
"""

import json
import re
from collections.abc import Callable
from typing import Any

from .chats import without_nulls

Decoder = Callable[[Any], Any]
_STRING = re.compile(r'"[^"\\]*(?:\\.[^"\\]*)*"')


def _content_from_datasets(text: str) -> Any:
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        return text
    if text == "[]":
        raise ValueError("a content is [], which `datasets` stores alike for the text and for an empty list of parts")
    if isinstance(value, str):
        return value
    is_parts = (
        isinstance(value, list) and value and all(isinstance(p, dict) and p.keys() & {"text", "type"} for p in value)
    )
    # It writes lists with no space between their items, so one that has any was typed.
    return value if is_parts and not re.search(r"\s", _STRING.sub("", text)) else text


def json_decoder(kind: Any, *, by_datasets: bool, field: str = "") -> Decoder | None:
    """What turns a cell of this Arrow type, as pyarrow gives it, into plain data. None if it is that already."""

    def unless_null(decode: Decoder) -> Decoder:
        return lambda value: None if value is None else decode(value)

    if getattr(kind, "extension_name", None) == "arrow.json":
        return unless_null(_content_from_datasets if by_datasets and field == "content" else json.loads)
    if hasattr(kind, "value_field"):  # any kind of list
        item = json_decoder(kind.value_type, by_datasets=by_datasets)
        return item and unless_null(lambda values: list(map(item, values)))
    if hasattr(kind, "get_field_index"):  # a struct
        found = {each.name: json_decoder(each.type, by_datasets=by_datasets, field=each.name) for each in kind}
        if fields := {name: decode for name, decode in found.items() if decode}:
            return unless_null(
                lambda row: row | {name: decode(row[name]) for name, decode in fields.items() if name in row}
            )
    return None


def record_decoder(schema: Any, *, by_datasets: bool) -> Decoder:
    """What turns a row, as pyarrow gives it, into the record that it was made from."""
    decoders = {each.name: json_decoder(each.type, by_datasets=by_datasets) or (lambda value: value) for each in schema}
    return lambda row: {name: decoders[name](without_nulls(value)) for name, value in row.items()}

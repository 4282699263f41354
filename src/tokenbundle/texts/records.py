"""What is wrong with one record of a corpus, in words for the user."""

import json
from collections.abc import Iterable
from typing import Any


class BadRecord(ValueError):
    """A record is refused, and there is a better remedy than to mend it."""

    def __init__(self, cause: str, remedy: str) -> None:
        super().__init__(cause)
        self.remedy = remedy


def cause_of(error: Exception) -> str:
    if isinstance(error, UnicodeDecodeError):
        return f"not UTF-8 (byte {error.object[error.start]:#04x})"
    if isinstance(error, json.JSONDecodeError):
        return f"not one JSON value on one line ({error.msg.removesuffix(' at')} at column {error.pos + 1})"
    return "JSON that is nested too deeply" if isinstance(error, RecursionError) else str(error).rstrip(".")[:400]


def remedy_for(error: Exception) -> str:
    if isinstance(error, UnicodeDecodeError):
        return "save the file as UTF-8"
    return error.remedy if isinstance(error, BadRecord) else "mend it"


def json_type(value: Any) -> str:
    names = {dict: "an object", list: "a list", str: "a string", bool: "a boolean", type(None): "null"}
    return names.get(type(value), "a number" if isinstance(value, int | float) else f"a {type(value).__name__}")


def some_names(names: Iterable[str]) -> str:
    names = list(names)
    return ", ".join(repr(name[:40]) for name in names[:8]) + " and more" * (len(names) > 8) or "none"


def missing_field(field: str, record: Iterable[str]) -> BadRecord:
    return BadRecord(f"no field {field!r} (it has {some_names(record)})", "set --field")

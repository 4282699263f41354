"""A conversation as a corpus holds it: its messages, and what else its record has for the chat template."""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

FIELDS = ("tools", "documents", "chat_template_kwargs")  # as in TRL's data sets
_OF_THE_CALL = {
    *("conversation", "messages", "chat_template", "add_generation_prompt", "continue_final_message", "tokenize"),
    *("sanitize_control_tokens", "padding", "truncation", "max_length", "return_tensors", "return_dict"),
    *("return_assistant_tokens_mask", "tokenizer_kwargs"),
}


class Conversation(NamedTuple):
    messages: list[Any]
    fields: dict[str, Any]  # those of FIELDS that its record has


def without_nulls(value: Any) -> Any:
    """Parquet gives each object of a column the fields of all the others."""
    if isinstance(value, dict):
        return {key: without_nulls(item) for key, item in value.items() if item is not None}
    return list(map(without_nulls, value)) if isinstance(value, list) else value


def _field(record: Mapping[str, Any], name: str, kind: type) -> Any:
    """Data sets often keep these as JSON text, since their shapes differ from row to row."""
    value = record.get(name)
    try:
        value = json.loads(value) if isinstance(value, str) and value.strip() else value
    except ValueError as error:
        raise ValueError(f"the field {name!r} is text that is not JSON ({error})") from None
    if value and not isinstance(value, kind):
        raise ValueError(f"the field {name!r} is not {'a list' if kind is list else 'an object'}")
    return value or None


def variables_of(record: Mapping[str, Any]) -> dict[str, Any]:
    variables = _field(record, "chat_template_kwargs", dict) or {}
    if taken := [name for name in variables if name in _OF_THE_CALL or name.endswith("_token")]:
        raise ValueError(f"chat_template_kwargs has {taken[0]!r}, which a record may not set")
    return variables | {name: value for name in FIELDS[:2] if (value := _field(record, name, list))}

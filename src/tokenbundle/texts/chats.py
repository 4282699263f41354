"""The forms in which chat data comes, each turned into messages: OpenAI's, ShareGPT, Alpaca and TRL's.

The forms differ in where the answer is, which may be a whole conversation, and in whether the question stands apart.
"""

import json
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from .records import json_type, missing_field

DEFAULT_FIELD = "messages"  # With this one, a record's keys tell its form.
_CHAT_KEYS = ("messages", "conversations", "conversation")
_ANSWER_KEYS = (*_CHAT_KEYS, "completion", "output", "response")
_QUESTION_KEYS = (*_CHAT_KEYS, "prompt", "instruction", "question")
_SYSTEM_KEYS = ("system", "system_prompt", "system_message")
_PREFERENCE_KEYS = ("chosen", "rejected")
_VARIABLE_KEYS = {"tools": list, "documents": list, "chat_template_kwargs": dict}  # as in TRL's data sets
KNOWN_KEYS = {*_ANSWER_KEYS, *_QUESTION_KEYS, *_SYSTEM_KEYS, *_PREFERENCE_KEYS, *_VARIABLE_KEYS, "input"}

LIKE_ASSISTANT = ("assistant", "gpt", "chatgpt", "bing", "bard", "model", "bot", "chatbot", "ai")
_SHAREGPT_ROLES = {
    **dict.fromkeys((*LIKE_ASSISTANT, "function_call"), "assistant"),
    **dict.fromkeys(("human", "user"), "user"),
    **dict.fromkeys(("tool", "observation", "function_response"), "tool"),
    "system": "system",
}
_OF_THE_CALL = {
    *("conversation", "messages", "chat_template", "add_generation_prompt", "continue_final_message", "tokenize"),
    *("sanitize_control_tokens", "padding", "truncation", "max_length", "return_tensors", "return_dict"),
    *("return_assistant_tokens_mask", "tokenizer_kwargs"),
}


class Conversation(NamedTuple):
    messages: list[dict[str, Any]]  # each has a role, and no field that is null
    variables: dict[str, Any]  # for the chat template
    other_columns: dict[str, Any]  # the rest of its record
    ignored: frozenset[str]  # the fields that had a value and were not read


def without_nulls(value: Any) -> Any:
    """Arrow gives each object of a column the fields of all the others."""
    if isinstance(value, dict):
        return {key: without_nulls(item) for key, item in value.items() if item is not None}
    return list(map(without_nulls, value)) if isinstance(value, list) else value


def is_message(value: Any) -> bool:
    return isinstance(value, Mapping) and ("role" in value or ("from" in value and "value" in value))


def opens_chat(item: Any) -> bool:
    """Whether a list that starts with this is one conversation. Records of a text may have a `role` column too."""
    return is_message(item) and "text" not in item


def has_chat(keys: Collection[str]) -> bool:
    """Whether a record with these keys has one of the forms."""
    has_question = any(key in keys for key in (*_QUESTION_KEYS, "input"))
    return has_question and any(key in keys for key in _ANSWER_KEYS)


def _parsed(value: Any, name: str) -> Any:
    """CSV holds lists and objects as JSON text. So do other data sets, where their shapes differ from row to row."""
    try:
        return json.loads(value) if isinstance(value, str) and value.strip() else value
    except ValueError as error:
        raise ValueError(f"the field {name!r} is text that is not JSON ({error})") from None


def _variables(columns: dict[str, Any]) -> dict[str, Any]:
    """Takes them out of the columns."""
    found = {name: value for name in _VARIABLE_KEYS if (value := _parsed(columns.pop(name, None), name))}
    for name, value in found.items():
        if not isinstance(value, kind := _VARIABLE_KEYS[name]):
            raise ValueError(f"the field {name!r} is not {json_type(kind())}")
    settings = found.pop("chat_template_kwargs", {})
    if taken := [name for name in settings if name in _OF_THE_CALL or name.endswith("_token")]:
        raise ValueError(f"chat_template_kwargs has {taken[0]!r}, which a record may not set")
    return settings | found


def _from_sharegpt(turn: dict[str, Any], index: int) -> dict[str, Any]:
    speaker = str(turn.pop("from")).strip().lower()
    if speaker not in _SHAREGPT_ROLES:
        raise ValueError(f"message {index} is from {speaker[:40]!r}, not from 'system', 'human', 'gpt' or a tool")
    turn["role"] = _SHAREGPT_ROLES[speaker]
    if speaker == "function_call":
        calls = _parsed(turn.pop("value", []), "value")
        calls = calls if isinstance(calls, list) else [calls]
        return turn | {"tool_calls": [{"type": "function", "function": call} for call in calls]}
    if "value" in turn and "content" not in turn:
        turn["content"] = turn.pop("value")
    return turn


def _message(value: Any, index: int) -> dict[str, Any]:
    message = {key: item for key, item in value.items() if item is not None} if isinstance(value, dict) else {}
    if "role" not in message and "from" in message:
        return _from_sharegpt(message, index)
    if not isinstance(message.get("role"), str):
        raise ValueError(f"message {index} is not an object with a 'role'")
    return message


def _messages(value: Any, name: str, role: str) -> list[dict[str, Any]]:
    """A column's messages. Plain text is one message of this role."""
    if name in _CHAT_KEYS:
        value = _parsed(value, name)
    elif isinstance(text := value, str):
        value = [{"role": role, "content": text}]
        if text.startswith("[") and text[1:].lstrip().startswith("{"):
            if text[1:].lstrip().startswith(("{'role': ", "{'content': ", "{'from': ")):
                raise ValueError(f"the field {name!r} has messages as Python prints them, and not as JSON")
            with suppress(ValueError, RecursionError):
                value = listed if all(map(is_message, listed := json.loads(text))) else value
    elif is_message(value):
        value = [value]
    if not isinstance(value, list):
        wanted = "a list of messages" if name in _CHAT_KEYS else "text or a list of messages"
        raise ValueError(f"the field {name!r} is {json_type(value)}, not {wanted}")
    return [_message(each, index) for index, each in enumerate(value)]


def _question(columns: dict[str, Any]) -> list[dict[str, Any]]:
    """Takes it out of the columns. As in TRL, a reply within a prompt is not trained on."""
    name = next((key for key in (*_QUESTION_KEYS, "input") if columns.get(key)), None)
    if name is None:
        return []
    messages = _messages(columns.pop(name), name, "user")
    last = messages[-1] if messages else {}
    if last.get("role") == "user" and isinstance(last.get("content"), str) and "input" in columns:
        if not isinstance(more := columns.pop("input"), str):
            raise ValueError(f"the field 'input' is {json_type(more)}, not a string")
        last["content"] += f"\n\n{more}" if more.strip() else ""
    return [{"weight": 0, **each} if each["role"] == "assistant" else each for each in messages]


def _with_question(columns: dict[str, Any], field: str) -> list[dict[str, Any]]:
    messages = _messages(columns.pop(field), field, "assistant")
    first_role = next((each["role"] for each in messages if each["role"] != "system"), None)
    if first_role != "assistant":
        return messages
    question = _question(columns)
    if not question and field not in _CHAT_KEYS:
        raise ValueError(f"the field {field!r} is an answer, and there is no 'prompt' or 'instruction' for it")
    return question + messages


def _with_system(messages: list[dict[str, Any]], columns: dict[str, Any]) -> list[dict[str, Any]]:
    """Where the messages have a system prompt already, the column stays among the others."""
    name = next((key for key in _SYSTEM_KEYS if columns.get(key)), None)
    if name is None or (messages and messages[0]["role"] == "system"):
        return messages
    if not isinstance(text := columns.pop(name), str):
        raise ValueError(f"the field {name!r} is {json_type(text)}, not a string")
    return [{"role": "system", "content": text}, *messages] if text.strip() else messages


def ignored_names(ignore: str | Iterable[str]) -> list[str]:
    return sorted({ignore} if isinstance(ignore, str) else set(ignore))


def _take_ignored(fields: dict[str, Any], ignore: Collection[str]) -> set[str]:
    """Takes them out, and gives the names of those that had a value."""
    return {name for name in ignore if fields.pop(name, None) not in (None, "", [], {})}


def conversation_of(record: Any, field: str = DEFAULT_FIELD, ignore: Collection[str] = ()) -> Conversation:
    """`ignore` names columns, and keys of messages, that are not to be read. `system` is the role too."""
    if type(record) is list:  # as in nanochat's own conversation files
        record, field = {DEFAULT_FIELD: record}, DEFAULT_FIELD
    if type(record) is not dict:
        raise ValueError(f"{json_type(record)}, not an object with the field {field!r}")
    columns = {key: value for key, value in record.items() if value is not None}
    unchosen = set(_PREFERENCE_KEYS) - {field} if field in _PREFERENCE_KEYS else ()
    ignored = _take_ignored(columns, {*ignore, *unchosen})
    if field == DEFAULT_FIELD:
        present = [key for key in _ANSWER_KEYS if key in columns]
        field = next((key for key in present if columns[key] != ""), present[0] if present else field)
    if field not in columns:
        if field in record and record[field] is None:
            raise ValueError(f"the field {field!r} is null, not a list of messages")
        raise missing_field(field, record)
    messages = _with_system(_with_question(columns, field), columns)
    if ignore:
        if "system" in ignore and any(each["role"] == "system" for each in messages):
            messages, ignored = [each for each in messages if each["role"] != "system"], {*ignored, "system"}
        for message in messages:
            ignored |= _take_ignored(message, set(ignore) - {"role", "content"})
    return Conversation(messages, _variables(columns), columns, frozenset(ignored))

"""From the ids that a model has generated to the assistant's message, and whether a message still matches its ids."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from ..formats.chatml import chatml_response, is_chatml
from ..remote.bundle_base import checked_ids
from ..remote.bundle_chat import IDS_KEY
from .chat_format import QUESTION, ChatFormat, Message, shaped, takes_parts

_FIELDS = ("content", "tool_calls", "reasoning_content", "reasoning", "thinking")


def without_padding(ids: Sequence[int], form: ChatFormat) -> list[int]:
    """One reply's ids through the token that ended it. Ids that cannot be one reply are a ValueError."""
    tokenizer, ends = form.tokenizer, form.end_ids
    pads = {i for i in (tokenizer.pad_token_id, tokenizer.eos_token_id) if i in form.added}
    size = len(ids)
    while size and ids[size - 1] in pads:
        size -= 1
    if size < len(ids) and ids[size] in ends and not (size and ids[size - 1] in ends):
        size += 1
    for position, i in enumerate(ids[:size]):
        if tokenizer.convert_ids_to_tokens(i) is None:
            raise ValueError(f"{i} at position {position} is not an id of this vocabulary.")
    end = next((position for position, i in enumerate(ids[:size]) if i in form.final_ids), size)
    if form.text_of([i for i in ids[end:size] if i not in ends]).strip():
        found = f"{form.added[ids[end]].content} at position {end} ends the reply"
        raise ValueError(f"{found}, but more than padding follows; give the generated ids without the prompt.")
    return list(ids[:size])


def without_end(ids: Sequence[int], form: ChatFormat) -> list[int]:
    """Drops the tokens that ended the reply, and any white space between or behind them."""
    size = len(ids)
    for position in reversed(range(len(ids))):
        if ids[position] in form.end_ids:
            size = position
        elif form.text_of(ids[position : position + 1]).strip():
            break
    return list(ids[:size])


def _as_text(ids: Sequence[int], form: ChatFormat) -> dict[str, Any]:
    """All is content, but for what the template itself writes around a reply's text."""
    text, closing = form.text_of(without_end(ids, form)), form.style.closing
    text = text.removeprefix(next((opening for opening in form.style.openings if text.startswith(opening)), ""))
    end = min((closing.index(name) for name in form.style.ends if name in closing), default=len(closing))
    closing = closing[:end] if text.endswith(closing[:end]) else closing[:end].rstrip()
    return {"role": "assistant", "content": text.removesuffix(closing)}


def _response_template(form: ChatFormat) -> Mapping[str, Any] | None:
    if not hasattr(form.tokenizer, "get_response_parser"):  # transformers before 5.13 cannot parse with one.
        return None
    return form.tokenizer.response_template or (
        chatml_response(form.tokenizer.eos_token) if is_chatml(form.source) else None
    )


def _plain_prompt(form: ChatFormat) -> list[int]:
    return [i for i, _ in form.located(*form.runs([shaped(QUESTION, form.style.shape)], True))]


def _is_call(call: object) -> bool:
    function = call.get("function") if isinstance(call, dict) else None
    return isinstance(function, dict) and isinstance(function.get("name"), str)


def _message(ids: Sequence[int], form: ChatFormat, prompt: Sequence[int] | None, tools: object) -> dict[str, Any]:
    """What a model has written amiss, such as a call that is not JSON, stays in the content."""
    if not ids or not (schema := _response_template(form)):
        return _as_text(ids, form)
    prefix = _plain_prompt(form) if prompt is None else list(prompt)
    try:
        parsed = form.tokenizer.parse_response(list(ids), schema, prefix=prefix, **{"tools": tools} if tools else {})
    except (ValueError, TypeError, LookupError, RecursionError):
        from transformers.utils.chat_parsing.response_templates import load_response_template

        load_response_template(schema)  # It raises if the fault is the response template's.
        return _as_text(ids, form)
    if not all(map(_is_call, parsed.get("tool_calls") or ())):
        return _as_text(ids, form)
    content = parsed.get("content") or ""
    if isinstance(content, str) and ids[-1] in form.end_ids:  # The response template may not know this end.
        content = content.removesuffix(form.text_of(ids[-1:]))
    return {**parsed, "role": "assistant", "content": content}


def parse_reply(tokenizer: Any, ids: Any, *, prompt: Any = None, tools: object = None) -> dict[str, Any]:
    """The assistant's message in one row of generated ids, without its prompt. In a chat it gives those ids again.

    The ids of the `prompt` tell whether that has opened a block of reasoning, and `tools` give arguments their types.
    """
    if takes_parts(tokenizer):
        return type(tokenizer).parse_reply(tokenizer, ids)
    form = ChatFormat(tokenizer, {"tools": tools})
    kept = without_padding(checked_ids(ids), form)
    return _message(kept, form, None if prompt is None else checked_ids(prompt), tools) | {IDS_KEY: kept}


def _said(message: Message) -> dict[str, Any]:
    """What the model wrote. A program may have added ids to the calls, or changed the form of arguments or text."""
    said = {field: message[field] for field in _FIELDS if message.get(field)}
    if isinstance(parts := said.get("content"), list | tuple) and all("text" in part for part in parts):
        said["content"] = "".join(part["text"] for part in parts)
    if calls := said.get("tool_calls"):
        functions = [call.get("function") or call for call in calls]
        said["tool_calls"] = [[each.get("name"), _loaded(each.get("arguments") or {})] for each in functions]
    return {field: value for field, value in said.items() if value}


def _loaded(arguments: object) -> object:
    try:
        return json.loads(arguments) if isinstance(arguments, str) else arguments
    except ValueError:
        return arguments


def _texts_in(value: object) -> Iterator[str]:
    if isinstance(value, dict):
        value = list(value.items())
    if isinstance(value, list | tuple):
        for item in value:
            yield from _texts_in(item)
    elif value is not None and not isinstance(value, bool):  # Formats spell these in their own ways.
        yield str(value).strip()


def ids_that_count(message: Message, form: ChatFormat, prompt: Callable[[], Sequence[int]]) -> list[int] | None:
    """A reply's generated ids, unless the message has been edited since, or they are not those of one reply."""
    try:
        ids = without_padding(checked_ids(message[IDS_KEY]), form)
    except ValueError:
        return None

    def readings() -> Iterator[Message]:
        """`parse_reply` may or may not have been given the prompt and the tools."""
        yield _as_text(ids, form)
        if _response_template(form):
            bare = ChatFormat(form.tokenizer, {"tools": form.tools}, form.source)
            for prefix in (lambda: _plain_prompt(bare), prompt):
                yield from (_message(ids, form, prefix(), tools) for tools in (form.tools, None))

    if (said := _said(message)) in map(_said, readings()):
        return ids
    if _response_template(form) or said.keys() <= {"content"}:
        return None
    # Some other parser has made these fields. All that they hold must then be in the text.
    text = form.text_of(ids)
    spellings = (
        (each, json.dumps(each)[1:-1], json.dumps(each, ensure_ascii=False)[1:-1])
        for each in _texts_in([*said.values()])
    )
    return ids if all(any(spelling in text for spelling in each) for each in spellings) else None

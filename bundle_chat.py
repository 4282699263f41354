# SPDX-License-Identifier: MIT
"""nanochat's chat format, with the ids and the mask that training used.

A Jinja template cannot be exact: neighbouring parts would merge, and a marker typed in a message would become a
control token. So ids come from `NanoChatFormat`, which keeps each text apart. The template serves readers without it.
"""

from collections.abc import Mapping, Sequence
from itertools import pairwise

from .bundle_parts import ChatOptions, Item, Runs, Table
from .bundle_reply import IDS_KEY, kept_reply

SPECIAL_TOKENS = [
    "<|bos|>",
    "<|user_start|>",
    "<|user_end|>",
    "<|assistant_start|>",
    "<|assistant_end|>",
    "<|python_start|>",
    "<|python_end|>",
    "<|output_start|>",
    "<|output_end|>",
]
# Until the last step, a marker is its place in SPECIAL_TOKENS and not its id. An id that a reply keeps is `~id`.
BOS, USER_START, USER_END, ASSISTANT_START, ASSISTANT_END, PYTHON_START, PYTHON_END, OUTPUT_START, OUTPUT_END = range(9)

# A saved tokenizer whose template differs from this text is taken to have one of its user's own.
CHAT_TEMPLATE = """\
{%- if tools or documents -%}
    {{- raise_exception('this chat format has no place for tools or documents') -}}
{%- endif -%}
{%- set first = 1 if messages and messages[0]['role'] == 'system' else 0 -%}
{%- if messages | length <= first -%}
    {{- raise_exception('message ' ~ first ~ ' is missing: a conversation needs a user message') -}}
{%- endif -%}
{{- '<|bos|>' -}}
{%- for message in messages -%}
    {%- set name = 'message ' ~ loop.index0 -%}
    {%- set role = 'system' if loop.index0 < first else 'user' if (loop.index0 - first) % 2 == 0 else 'assistant' -%}
    {%- set content = message['content'] -%}
    {%- if message['role'] != role -%}
        {{- raise_exception(name ~ ' must be from the ' ~ role) -}}
    {%- elif content is not defined or content is none or content is mapping or content is not iterable -%}
        {{- raise_exception(name ~ ' must have a string or a list of parts as its content') -}}
    {%- endif -%}
    {%- if role == 'assistant' -%}
        {{- '<|assistant_start|>' -}}
    {%- elif loop.first or loop.index0 > first -%}
        {{- '<|user_start|>' -}}
    {%- endif -%}
    {%- for part in ([{'text': content}] if content is string else content) -%}
        {%- set kind = part['type'] | default('text') -%}
        {%- if part['text'] is not string -%}
            {{- raise_exception(name ~ ' has a part with no text') -}}
        {%- elif kind == 'text' and role != 'assistant' -%}
            {{- part['text'] -}}
        {%- elif kind == 'text' -%}
            {%- generation -%}{{- part['text'] -}}{%- endgeneration -%}
        {%- elif kind == 'python' and role == 'assistant' -%}
            {%- generation -%}{{- '<|python_start|>' + part['text'] + '<|python_end|>' -}}{%- endgeneration -%}
        {%- elif kind == 'python_output' and role == 'assistant' -%}
            {{- '<|output_start|>' + part['text'] + '<|output_end|>' -}}
        {%- else -%}
            {{- raise_exception(name ~ ' has a part of an unknown type') -}}
        {%- endif -%}
    {%- endfor -%}
    {%- if role == 'assistant' -%}
        {%- generation -%}{{- '<|assistant_end|>' -}}{%- endgeneration -%}
    {%- else -%}
        {{- '<|user_end|>' if role == 'user' else '\\n\\n' -}}
    {%- endif -%}
{%- endfor -%}
{%- if add_generation_prompt -%}
    {{- '<|assistant_start|>' -}}
{%- endif -%}
"""


def _parts(content: object, index: int, kinds: Sequence[str]) -> list[tuple[str, str]]:
    """The type and text of each part of a message."""
    if isinstance(content, str):
        return [("text", content)]
    if not isinstance(content, list | tuple):
        found = type(content).__name__
        raise ValueError(f"message {index} has content of type {found}; give a str or a list of parts.")
    parts = []
    for part in content:
        if not isinstance(part, Mapping):
            raise ValueError(f"message {index} has a part of type {type(part).__name__}; give {{'type', 'text'}}.")
        kind = "text" if part.get("type") is None else part["type"]  # `datasets` fills a missing field with None.
        if kind not in kinds:
            raise ValueError(f"message {index} has a part of type {kind!r}; its role allows {', '.join(kinds)}.")
        if not isinstance(part.get("text"), str):
            raise ValueError(f"message {index} has a part whose 'text' is not a str.")
        parts.append((kind, part["text"]))
    return parts


def _texts(content: object, index: int) -> list[str]:
    """The parts of a user or system message: at least one, and only text."""
    return [text for _, text in _parts(content, index, ["text"])] or [""]


def _add_assistant_parts(runs: Runs, message: Mapping[str, object], index: int, table: Table | None) -> None:
    parts = _parts(message.get("content"), index, ["text", "python", "python_output"])
    if table and message.get(IDS_KEY) is not None and (reply := kept_reply(message[IDS_KEY], parts, table)):
        runs.items.extend(~i for i in reply.ids)
        runs.trained.extend(reply.trained)
        return
    for kind, text in parts:
        if kind == "text":
            runs.items.append(text)
            runs.trained.append(1)
        elif kind == "python":
            runs.items.extend((PYTHON_START, text, PYTHON_END))
            runs.trained.extend((1, 1, 1))
        else:
            runs.items.extend((OUTPUT_START, text, OUTPUT_END))
            runs.trained.extend((0, 0, 0))


def _add_conversation(runs: Runs, messages: object, table: Table | None) -> None:
    if not isinstance(messages, list | tuple) or not messages:
        raise ValueError("message 0 is missing: a conversation is a list that starts with a user or system message.")
    items, trained = runs.items, runs.trained
    items.append(BOS)
    trained.append(0)
    due, system = "user", ""
    for index, message in enumerate(messages):
        if type(message) is not dict and not isinstance(message, Mapping):
            raise ValueError(f"message {index} is a {type(message).__name__}; give a dict with 'role' and 'content'.")
        role, content = message.get("role"), message.get("content")
        if role == "system" and index == 0:
            system = "".join(_texts(content, index)) + "\n\n"
        elif role != due:
            raise ValueError(f"message {index} has the role {role!r}, but roles alternate and {due!r} is due.")
        elif role == "user":
            texts = [content] if type(content) is str else _texts(content, index)
            texts[0] = system + texts[0]
            items += (USER_START, *texts, USER_END)
            trained += (0,) * (len(texts) + 2)
            due, system = "assistant", ""
        elif type(content) is str and IDS_KEY not in message:
            items += (ASSISTANT_START, content, ASSISTANT_END)
            trained += (0, 1, 1)
            due = "user"
        else:
            items.append(ASSISTANT_START)
            trained.append(0)
            _add_assistant_parts(runs, message, index, table)
            items.append(ASSISTANT_END)
            trained.append(1)
            due = "user"
    if system:
        raise ValueError("message 0 is a system message, and message 1, the user message that it joins, is missing.")


def _runs_with_places(conversations: Sequence[object], options: ChatOptions, table: Table | None = None) -> Runs:
    """With a table, a reply that keeps its generated ids gives those in place of its text."""
    if options.tools or options.documents:
        raise ValueError("nanochat's chat format has no place for tools or documents; put them in a message.")
    runs = Runs([], [], [])
    for number, messages in enumerate(conversations):
        try:
            _add_conversation(runs, messages, table)
        except ValueError as error:
            raise ValueError(f"conversation {number}: {error}" if options.is_batch else str(error)) from None
        if options.continue_final_message:
            del runs.items[-1], runs.trained[-1]
        if options.add_generation_prompt:
            runs.items.append(ASSISTANT_START)
            runs.trained.append(0)
        runs.ends.append(len(runs.items))
    return runs


class NanoChatFormat:
    def handles(self, template: str) -> bool:
        return template.strip() == CHAT_TEMPLATE.strip()

    def runs(self, conversations: Sequence[object], options: ChatOptions, table: Table) -> Runs:
        runs = _runs_with_places(conversations, options, table)
        marker_ids = {
            place: table.ids[name] for place, name in enumerate(SPECIAL_TOKENS) if table.ids.get(name) in table.added
        }
        try:
            items: list[Item] = [
                (marker_ids[item] if item >= 0 else ~item) if type(item) is int else item for item in runs.items
            ]
        except KeyError as error:
            lacking = SPECIAL_TOKENS[error.args[0]]
            raise ValueError(f"this vocabulary has no {lacking}, which the conversation needs.") from None
        return Runs(items, runs.trained, runs.ends)

    def texts(self, conversations: Sequence[object], options: ChatOptions) -> list[str]:
        runs = _runs_with_places(conversations, options)
        spelled = [SPECIAL_TOKENS[item] if isinstance(item, int) else item for item in runs.items]
        return ["".join(spelled[start:end]) for start, end in pairwise([0, *runs.ends])]

    def before_last_reply(self, messages: object) -> Sequence[object]:
        """All but the last message, which must be the assistant's."""
        runs = _runs_with_places([messages], ChatOptions())
        assert isinstance(messages, list | tuple)
        if runs.items[-1] != ASSISTANT_END:
            raise ValueError(f"message {len(messages) - 1}, the last, must be from the assistant.")
        return messages[:-1]

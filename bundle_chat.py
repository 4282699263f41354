"""nanochat's chat format, with the ids and the mask that training used.

A Jinja template cannot be exact: neighbouring parts would merge, and a marker typed in a message would become a
control token. So ids come from `chat_items`, which keeps each text apart. The template serves readers without it.
"""

import functools
import inspect
from collections.abc import Mapping, Sequence
from itertools import accumulate, pairwise
from typing import Any

from transformers import PreTrainedTokenizerBase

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
# In a list of items, a str is text and an int is a place in SPECIAL_TOKENS.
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


def _parts(message: Mapping[str, Any], index: int, kinds: Sequence[str]) -> list[tuple[str, str]]:
    content = message.get("content")
    if isinstance(content, str):
        return [("text", content)]
    if not isinstance(content, list | tuple):
        raise ValueError(
            f"message {index} has content of type {type(content).__name__}; give a str or a list of parts."
        )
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


def chat_items(messages: Sequence[Any]) -> tuple[list[str | int], list[int]]:
    """The markers and texts of a conversation, and for each whether it is trained on."""
    if not isinstance(messages, list | tuple) or not messages:
        raise ValueError("message 0 is missing: a conversation is a list that starts with a user or system message.")
    items: list[str | int] = [BOS]
    trained = [0]
    due, system = "user", None
    for index, message in enumerate(messages):
        if type(message) is not dict and not isinstance(message, Mapping):
            raise ValueError(f"message {index} is a {type(message).__name__}; give a dict with 'role' and 'content'.")
        role, content = message.get("role"), message.get("content")
        if role == "system" and index == 0:
            system = "".join(text for _, text in _parts(message, index, ["text"])) + "\n\n"
        elif role != due:
            raise ValueError(f"message {index} has the role {role!r}, but roles alternate and {due!r} is due.")
        elif role == "user":
            texts = (
                [content] if type(content) is str else [text for _, text in _parts(message, index, ["text"])] or [""]
            )
            if system:
                texts[0], system = system + texts[0], None
            items += (USER_START, *texts, USER_END)
            trained += (0,) * (len(texts) + 2)
            due = "assistant"
        elif type(content) is str:
            items += (ASSISTANT_START, content, ASSISTANT_END)
            trained += (0, 1, 1)
            due = "user"
        else:
            items.append(ASSISTANT_START)
            trained.append(0)
            for kind, text in _parts(message, index, ["text", "python", "python_output"]):
                around = (PYTHON_START, text, PYTHON_END) if kind == "python" else (OUTPUT_START, text, OUTPUT_END)
                items += [text] if kind == "text" else around
                trained += [int(kind != "python_output")] * (len(items) - len(trained))
            items.append(ASSISTANT_END)
            trained.append(1)
            due = "user"
    if system:
        raise ValueError("message 0 is a system message, and message 1, the user message that it joins, is missing.")
    return items, trained


@functools.cache
def _chat_defaults() -> dict[str, Any]:
    """The installed transformers' own arguments, in order: they differ between its versions."""
    parameters = list(inspect.signature(PreTrainedTokenizerBase.apply_chat_template).parameters.values())[2:]
    return {p.name: p.default for p in parameters if p.kind is p.POSITIONAL_OR_KEYWORD}


def _messages(conversation: Any) -> Any:
    return (
        conversation.get("messages")
        if isinstance(conversation, Mapping)
        else getattr(conversation, "messages", conversation)
    )


class NanoChatFormat(PreTrainedTokenizerBase):
    def _chat_rows(self, chats: Sequence[tuple[list[str | int], list[int]]]) -> tuple[Any, Any, list[Any]]:
        """Rows of ids, rows of masks, and each conversation's items with its markers as ids."""
        items = [item for chat, _ in chats for item in chat]
        trained = [flag for _, flags in chats for flag in flags]
        marker_ids = [i if (i := self._ids.get(name)) in self._added else None for name in SPECIAL_TOKENS]
        if None in marker_ids and (lacking := [i for i in items if type(i) is int and marker_ids[i] is None]):
            raise ValueError(f"this vocabulary has no {SPECIAL_TOKENS[lacking[0]]}, which the conversation needs.")
        resolved: list[Any] = [marker_ids[item] if type(item) is int else item for item in items]
        ends = list(accumulate(len(chat) for chat, _ in chats))
        rows = self._rows(resolved, self._call(False, True).markers)  # Plain tokens that were added later still count.
        masks = rows.filled(trained)
        rows.join(ends)
        masks.join(ends)
        return rows, masks, [resolved[start:end] for start, end in pairwise([0, *ends])]

    def render_conversation(self, conversation: Any, max_tokens: int | None = 2048) -> tuple[list[int], list[int]]:
        """`(ids, mask)`, both cut to `max_tokens`. The mask is 1 where the assistant is trained."""
        rows, masks, _ = self._chat_rows([chat_items(_messages(conversation))])
        return rows.lists([], [])[0][:max_tokens], masks.lists([], [])[0][:max_tokens]

    def render_for_completion(self, conversation: Any) -> list[int]:
        """The ids of all but the last message, which is the assistant's, ending with `<|assistant_start|>`."""
        messages = _messages(conversation)
        if chat_items(messages)[0][-1] != ASSISTANT_END:
            raise ValueError(f"message {len(messages) - 1}, the last, must be from the assistant.")
        return [*self.render_conversation(messages[:-1], None)[0], self._ids[SPECIAL_TOKENS[ASSISTANT_START]]]

    def apply_chat_template(self, conversation: Any, *args: Any, **kwargs: Any) -> Any:
        """As in transformers, but with the training-time ids. Any other template takes transformers' own path."""
        defaults = _chat_defaults()
        given = {**defaults, **dict(zip(defaults, args, strict=False)), **kwargs}
        if self.get_chat_template(given["chat_template"], given["tools"]).strip() != CHAT_TEMPLATE.strip():
            return super().apply_chat_template(conversation, *args, **kwargs)
        with_masks, prompt, unclosed = (
            given[key] for key in ("return_assistant_tokens_mask", "add_generation_prompt", "continue_final_message")
        )
        if given["tools"] or given["documents"]:
            raise ValueError("nanochat's chat format has no place for tools or documents; put them in a message.")
        if unclosed and (prompt or with_masks):
            raise ValueError("continue_final_message goes with neither add_generation_prompt nor an assistant mask.")
        if with_masks and not (given["return_dict"] and given["tokenize"]):
            raise ValueError("return_assistant_tokens_mask=True needs return_dict=True and tokenize=True.")

        first = conversation[0] if isinstance(conversation, list | tuple) and conversation else None
        batched = isinstance(first, list | tuple) or hasattr(first, "messages")
        chats: list[tuple[list[str | int], list[int]]] = []
        for messages in conversation if batched else [conversation]:
            try:
                items, trained = chat_items(messages if type(messages) is list else _messages(messages))
            except ValueError as error:
                raise ValueError(f"conversation {len(chats)}: {error}" if batched else str(error)) from None
            if unclosed:
                del items[-1], trained[-1]
            chats.append(([*items, ASSISTANT_START], [*trained, 0]) if prompt else (items, trained))
        if not given["tokenize"]:
            texts = ["".join(SPECIAL_TOKENS[i] if isinstance(i, int) else i for i in items) for items, _ in chats]
            return texts if batched else texts[0]

        options = {key: given[key] for key in ("padding", "truncation", "max_length", "return_tensors")}
        options |= {**(given["tokenizer_kwargs"] or {}), "add_special_tokens": False, "split_special_tokens": True}
        strategies = self._get_padding_truncation_strategies(**options)
        options |= zip(("padding_strategy", "truncation_strategy", "max_length"), strategies, strict=False)
        call = self._call_with(options)
        if options.get("return_overflowing_tokens"):
            raise ValueError("a conversation cannot overflow into further rows; leave return_overflowing_tokens out.")
        rows, masks, sides = self._chat_rows(chats)
        data = self._shaped(rows, call, options)
        if options.get("return_offsets_mapping"):
            data["offset_mapping"] = [found.offsets for found in self._encodings_of([[side] for side in sides], call)]
        if with_masks:
            zero_padded = call._replace(padding=call.padding and {**call.padding, "pad_id": 0})
            only_ids = {"return_attention_mask": False, "return_tensors": options["return_tensors"], "verbose": False}
            data["assistant_masks"] = self._shaped(masks, zero_padded, only_ids)["input_ids"]
        out = self._result(data, options, not batched, recipe=(self, sides, call))
        return out if given["return_dict"] else out["input_ids"]

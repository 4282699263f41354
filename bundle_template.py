# SPDX-License-Identifier: MIT
"""Chats by any Jinja template: their text, who wrote each part of it, and what is trained on."""

import json
import re
from bisect import bisect_left
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from itertools import accumulate
from typing import NamedTuple

from .bundle_jinja import compiled_template, with_line_numbers
from .bundle_parts import Span
from .bundle_tracing import GIVEN, OWN, UNSURE, LookedInto, Run, Value, as_data, slot, traced, traced_data
from .bundle_turns import Messages, Turns

Stock = Callable[..., Value]  # transformers' own `apply_chat_template`
_ROLE = re.compile(r"\w{1,64}")
_USUAL_ROLES = frozenset(("system", "user", "assistant", "tool"))


class Chat(NamedTuple):
    text: str
    typed: list[Span]  # the caller's text
    trained: list[Span]
    unsure: list[Span]  # where the template's text and the caller's cannot be told apart

    def spans_in(self, start: int, end: int) -> list[Span]:
        """The trained ones that overlap a stretch."""
        before = bisect_left(self.trained, (end,))
        return [
            span for span in self.trained[max(bisect_left(self.trained, (start,)) - 1, 0) : before] if span[1] > start
        ]


def overlaps(spans: Sequence[Span], start: int, end: int) -> bool:
    """`spans` are in order, and none is empty."""
    before = bisect_left(spans, (end,))
    return before > 0 and spans[before - 1][1] > start


class Spellings:
    """Finds the spellings of control tokens that the caller has had a hand in."""

    def __init__(self, names: Collection[str]) -> None:
        self._names = frozenset(names)
        self._lengths = sorted({len(name) for name in names})
        self._head = re.compile("(?=" + ("|".join(sorted({re.escape(name[:2]) for name in names})) or "(?!)") + ")")

    def _found(self, text: str, start: int, end: int) -> Iterator[Span]:
        """Those that overlap this stretch of the text."""
        reach = self._lengths[-1] if self._lengths else 0
        for head in self._head.finditer(text, max(start - reach + 1, 0), end + 1):
            at = head.start()
            for length in self._lengths:
                if at < end and at + length > start and text[at : at + length] in self._names:
                    yield at, at + length

    def disguised(
        self, chat: Chat, stand_ins: dict[str, str] | None = None, used: Collection[str] = ()
    ) -> tuple[str, dict[int, str]]:
        """The text with one of the caller's characters changed in each of them, and a table that changes it back.

        Several chats may share their `stand_ins`, if all of their characters are given as `used`.
        """
        stand_ins, used, chars = {} if stand_ins is None else stand_ins, used or set(chat.text), list(chat.text)
        unused = (char for char in map(chr, range(0x10FFFD, 0xFFFF, -1)) if char not in used)
        for start, end in chat.typed:
            for found, _ in self._found(chat.text, start, end):
                char = chat.text[max(found, start)]
                if char not in stand_ins:
                    stand_ins[char] = next(each for each in unused if each not in stand_ins.values())
                chars[max(found, start)] = stand_ins[char]
        return "".join(chars), {ord(stand_in): char for char, stand_in in stand_ins.items()}

    def check_sure(self, chat: Chat, given: object) -> None:
        """A token in mixed text is the template's only if nothing that the caller gave could have begun it."""
        data = json.dumps(given, ensure_ascii=False, default=str)
        strings = "".join(re.findall(r'"((?:[^"\\]|\\.)*)"', data))
        for span in chat.unsure:
            for start, end in self._found(chat.text, *span):
                if chat.text[start] in strings:
                    raise ValueError(
                        f"the chat template puts its own text and a message's through one filter, so that "
                        f"{chat.text[start:end]!r} may be either's; write the two out one after the other."
                    )


def is_plain(messages: Sequence[Value]) -> bool:
    """Whether each message is just a role and a string."""
    for message in messages:
        if type(message) is not dict or len(message) != 2:
            return False
        if type(message.get("role")) is not str or type(message.get("content")) is not str:
            return False
    return True


def _traced_message(message: object, index: int) -> dict[str, Value]:
    """A role is the template's own text if it is one word, since some templates build their markers from it."""
    message = as_data(message)
    if not isinstance(message, Mapping):
        raise ValueError(f"message {index} is a {type(message).__name__}; give a dict with 'role' and 'content'.")
    fields = {key if key in ("role", "content") else traced_data(key, index): value for key, value in message.items()}
    return {
        key: str.__str__(value)
        if key == "role" and isinstance(value, str) and _ROLE.fullmatch(value)
        else traced_data(value, index)
        for key, value in fields.items()
    }


def _stretches(runs: Sequence[Run]) -> Chat:
    typed: list[Span] = []
    trained: list[Span] = []
    unsure: list[Span] = []
    at = 0
    for text, origin, is_tagged in runs:
        start, at = at, at + len(text)
        if origin != OWN and text:
            (unsure if origin == UNSURE else typed).append((start, at))
        if is_tagged and text:
            trained.append((trained.pop()[0] if trained and trained[-1][1] == start else start, at))
    return Chat("".join([run[0] for run in runs]), typed, trained, unsure)


class Renderer:
    """A template with the arguments of one call."""

    def __init__(
        self,
        stock: Stock,
        source: str,
        arguments: Mapping[str, Value],
        markers: Mapping[str, object],
        added_tokens: Collection[str],
    ) -> None:
        self._stock, self._source, self._arguments = stock, source, arguments
        self._template = compiled_template(source)
        self._with_prompt = arguments.get("add_generation_prompt", False)
        self._added_tokens = added_tokens
        self._turns: Turns | None = None
        variables = {name: value for name, value in arguments.items() if name != "continue_final_message"}
        if any(isinstance(value, list | tuple | Mapping) for value in variables.values()):
            variables |= self._as_stock_has_it([{"role": "user", "content": ""}], variables, list(variables)) or {}
        self._given = variables
        self._variables = dict(markers) | {
            name: value if name.endswith("_token") else traced_data(value, GIVEN) for name, value in variables.items()
        }

    def _as_stock_has_it(self, messages: object, variables: Mapping[str, object], names: Sequence[str]) -> Value:
        """Each version of transformers prepares the data in its own way, so it is asked. None if that is not JSON."""
        listed = ", ".join(f"{name!r}: {name}" for name in names if name.isidentifier())
        try:
            text = self._stock(messages, chat_template=f"{{{{ {{{listed}}} | tojson }}}}", tokenize=False, **variables)
        except TypeError as error:
            if "JSON" in str(error) or "keys must be" in str(error):
                return None
            raise
        return json.loads(text)

    def _runs(self, messages: Messages, with_prompt: bool) -> list[Run]:
        return self._template.runs({**self._variables, "messages": messages, "add_generation_prompt": with_prompt})

    def _traced(self, messages: Value) -> list[dict[str, Value]]:
        if not isinstance(messages, list | tuple) or not messages:
            raise ValueError("message 0 is missing: a conversation is a list of messages.")
        if is_plain(messages):
            return [
                {**message, "content": traced(message["content"], index)}
                if message["role"] in _USUAL_ROLES
                else _traced_message(message, index)
                for index, message in enumerate(messages)
            ]
        if not any(isinstance(message, str | list | int | None) for message in messages):
            messages = (self._as_stock_has_it(list(messages), {}, ["messages"]) or {"messages": messages})["messages"]
        return [_traced_message(message, index) for index, message in enumerate(messages)]

    def _unclosed(self, messages: Value, traced_messages: Messages) -> Chat:
        """transformers adds a word to the last message and cuts the text there. It is asked where that is."""
        with with_line_numbers():
            text = self._stock(list(messages), chat_template=self._source, tokenize=False, **self._arguments)
        field = self._arguments["continue_final_message"]
        holder, key = traced_messages[-1], field if isinstance(field, str) else "content"
        if isinstance(holder[key], list | tuple):
            holder, key = next(part for part in reversed(holder[key]) if "text" in part), "text"
        holder[key] = traced(f"{holder[key]}x", index := len(traced_messages) - 1)
        chat = _stretches(self._runs(traced_messages, False))
        if not chat.text.startswith(text):
            raise ValueError(f"message {index} cannot be continued, since the template rewrites it as it grows.")
        typed, unsure = ([span for span in spans if span[0] < len(text)] for spans in (chat.typed, chat.unsure))
        return Chat(text, typed, [], unsure)

    def _trained(self, messages: Messages, runs: list[Run], tagged: list[Span]) -> list[Span]:
        if self._template.has_tags:
            replies = (index for index, message in enumerate(messages) if message.get("role") == "assistant")
            if not tagged and (index := next(replies, None)) is not None:
                raise ValueError(
                    f"message {index} is the assistant's, but the chat template's {{% generation %}} tags mark "
                    "nothing; put them around what the assistant writes, or take them out."
                )
            return tagged
        if self._turns is None:
            text = self._source + "".join(value for value in self._variables.values() if isinstance(value, str))
            markers = [name for name in self._added_tokens if name in text and name.strip()]
            self._turns = Turns(self._runs, markers, prompt_is_fixed=self._template.prompt_is_fixed)
        return self._turns.spans(messages, runs, with_prompt=self._with_prompt)

    def _chat_of(self, messages: Messages, runs: list[Run], with_mask: bool) -> Chat:
        chat = _stretches(runs)
        return chat._replace(trained=self._trained(messages, runs, chat.trained)) if with_mask else chat

    def with_slots(self, messages: Sequence[Mapping[str, str]], *, with_mask: bool) -> tuple[Chat, dict[int, int]]:
        """A chat with a character for each content, and the message at each such place. It raises if that matters."""
        blanks = [
            {**message, "content": slot(n) if message["content"] else traced("", n)}
            for n, message in enumerate(messages)
        ]
        runs = self._runs(blanks, self._with_prompt)
        chat = self._chat_of(blanks, runs, with_mask)
        has_odd_role = not all(_ROLE.fullmatch(message["role"]) for message in messages)
        if has_odd_role or chat.unsure or (self._turns and self._turns.has_read_replies):
            raise LookedInto
        ends = accumulate(len(text) for text, _, _ in runs)
        return chat, {
            end - 1: origin for (text, origin, _), end in zip(runs, ends, strict=True) if text and origin >= 0
        }

    def chat(self, messages: object, spellings: Spellings | None, *, with_mask: bool) -> Chat:
        """With no `spellings`, all of the text counts as the template's own."""
        traced_messages = self._traced(messages)
        if self._arguments.get("continue_final_message"):
            chat = self._unclosed(messages, traced_messages)
        else:
            chat = self._chat_of(traced_messages, self._runs(traced_messages, self._with_prompt), with_mask)
        if spellings and chat.unsure:
            spellings.check_sure(chat, (traced_messages, self._given))
        return chat if spellings else chat._replace(typed=[])

# SPDX-License-Identifier: MIT
"""Finds what the assistant would generate, in a chat whose template has no `generation` tags.

A rendering knows where the text of each message is, and calls the rest gaps. A reply starts where the gap before it
stops matching the generation prompt, and ends at the marker that closes it in the gap behind. Nothing that a caller
wrote is ever searched for, and it does not matter if the template rewrites earlier turns.

The prompt and the closing marker come from rendering the chat up to that turn. A long chat is cut down to a few
messages for that, and equal gaps are looked into once, so time grows linearly.
"""

import os
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from .bundle_parts import Span
from .bundle_tracing import OWN, UNSURE, Run, Value, traced_data

Messages = Sequence[dict[str, Value]]
_WHOLE_MESSAGES = 16  # Up to here a chat is not cut down.
_MOST_KEPT = 4096
_MARKER = r"<[^<>\s]+>|\[/?[A-Z_]+\]"
_REASONING = re.compile(r"(?i)[<[][^<>[\s]*(think|thought|reason)[^<>\]\s]*[>\]]|<[^<>\s]+>(?=thought|analysis)")
_REMEDY = "put {% generation %} and {% endgeneration %} around what the assistant writes in the chat template"


class _Unknown(Exception):
    """Why a reply's span cannot be known."""


class _Reply(NamedTuple):
    """The gaps before and behind the reply in a chat of one exchange."""

    opening: str
    closing: str


class _Layout:
    """Gap k lies before piece k, and a last one behind them all. Tools and documents are blanked out of gaps."""

    def __init__(self, runs: Sequence[Run]) -> None:
        self.runs = runs
        self.origins: list[int] = []  # of each piece
        self.gaps: list[str] = []
        self.starts = [0]  # of each gap
        at, gap = 0, ""
        for text, origin, _ in runs:
            at += len(text)
            if origin == OWN:
                gap += text
            elif not text and origin in self._with_text:  # An empty piece is kept only to place an empty message.
                continue
            elif origin >= 0:
                self.origins.append(origin)
                self.gaps.append(gap)
                self.starts.append(at)
                gap = ""
            elif origin == UNSURE:
                raise _Unknown("a filter mixes the template's text with the messages'")
            else:
                gap += "\0" * len(text)
        self.gaps.append(gap)

    @cached_property
    def _with_text(self) -> set[int]:
        return {origin for text, origin, _ in self.runs if text}

    @cached_property
    def text(self) -> str:
        return "".join([run[0] for run in self.runs])

    def origin_before(self, gap: int) -> int | None:
        return self.origins[gap - 1] if gap else None

    def piece(self, number: int) -> str:
        return self.text[self.starts[number] + len(self.gaps[number]) : self.starts[number + 1]]


def _shared(one: str, other: str) -> int:
    return len(os.path.commonprefix([one, other]))


def _after_space(text: str, at: int) -> int:
    return len(text) - len(text[at:].lstrip())


def _header_of(prompt: str) -> str:
    """A prompt may go on to open a block of reasoning, which a reply need not have."""
    return prompt[: block.start()] if (block := _REASONING.search(prompt)) else prompt


def _contexts(messages: Messages, index: int) -> Iterator[Messages]:
    """The messages before this one: first only those that lead up to it, and then all."""
    if index > _WHOLE_MESSAGES:
        start = index
        while start and messages[start - 1].get("role") != "assistant":
            start -= 1
        head = [message for message in messages[:1] if message.get("role") in ("system", "developer")]
        if start and messages[start].get("role") != "user":  # Tools have answered, or the assistant goes on.
            asked = next((at for at in range(start, -1, -1) if messages[at].get("role") == "user"), None)
            head += [messages[at] for at in (asked, start - 1) if at is not None]
        if start:
            yield [*head, *messages[start:index]]
    yield messages[:index]


class Turns:
    """`render` takes messages, and whether to add the generation prompt. `markers` are the added tokens in use."""

    def __init__(
        self, render: Callable[[Messages, bool], list[Run]], markers: Collection[str], *, prompt_is_fixed: bool
    ) -> None:
        self._render, self._prompt_is_fixed = render, prompt_is_fixed
        self._marker = re.compile("|".join([*map(re.escape, sorted(markers, key=len, reverse=True)), _MARKER]))
        self.has_read_replies = False  # A span has depended on how a reply's own text starts.
        self._reply_starts: dict[tuple[str, object], int] = {}
        self._reply_ends: dict[tuple[object, ...], tuple[int, int]] = {}

    def _probe(self, messages: Messages, with_prompt: bool = False) -> _Layout:
        try:
            return _Layout(self._render(messages, with_prompt))
        except Exception as error:  # A template can raise anything.
            raise _Unknown(f"the chat cannot be rendered up to there ({error})") from error

    def _plain(self, *roles: str, with_prompt: bool = False) -> list[str]:
        """The gaps of a chat of these roles. Some templates take only lists of parts."""
        for content in ("x", [{"type": "text", "text": "x"}]):
            chat = [{"role": role, "content": traced_data(content, at)} for at, role in enumerate(roles)]
            try:
                if (layout := self._probe(chat, with_prompt)).origins == list(range(len(roles))):
                    return layout.gaps
            except _Unknown:
                continue
        raise _Unknown("the template does not write each message of a plain chat once")

    @cached_property
    def _prompt(self) -> str:
        """What `add_generation_prompt` adds. With nothing, the user's turn must have opened the assistant's."""
        closed, opened = self._plain("user")[-1], self._plain("user", with_prompt=True)[-1]
        if opened == closed and self._plain_reply.opening.removeprefix(opened).strip():
            raise _Unknown("the template has no generation prompt")
        return opened[_shared(closed, opened) :]

    @cached_property
    def _footer(self) -> str:
        """What stands behind a last reply in a template that always opens another one."""
        asked, replied = self._plain("user")[-1], self._plain_reply.closing
        after_user, after_reply = self._marker.findall(asked), list(self._marker.finditer(replied))
        if self._prompt or not after_user or not after_reply or after_user[-1] != after_reply[-1][0]:
            return ""
        closers = [found for found in after_reply if found[0] == after_user[0] and len(after_user) > 1]
        closers = closers or [found for found in after_reply if found[0] not in after_user][-1:]
        if not closers:
            raise _Unknown("the template opens a turn behind every message")
        return replied[closers[0].end() :].lstrip()

    @cached_property
    def _plain_reply(self) -> _Reply:
        return _Reply(*self._plain("user", "assistant")[1:])

    def spans(self, messages: Messages, runs: Sequence[Run], *, with_prompt: bool) -> list[Span]:
        if len(self._reply_starts) + len(self._reply_ends) > _MOST_KEPT:
            self._reply_starts, self._reply_ends = {}, {}
        spans: list[Span] = []
        replies = [index for index, message in enumerate(messages) if message.get("role") == "assistant"]
        index = replies[0] if replies else 0
        try:
            layout = _Layout(runs)
            places: dict[int, list[int]] = {}
            for number, origin in enumerate(layout.origins):
                places.setdefault(origin, []).append(number)
            for index in replies:
                is_last = index == len(messages) - 1 and not with_prompt
                spans.append(self._span(messages, index, layout, places, is_last))
                if len(spans) > 1 and spans[-1][0] < spans[-2][1]:
                    raise _Unknown("the template joins it to the reply before it")
        except _Unknown as cause:
            problem = f"message {index}: what the assistant writes is not known, since {cause}"
            raise ValueError(f"{problem}; {_REMEDY}.") from None
        return spans

    def _span(
        self, messages: Messages, index: int, layout: _Layout, places: dict[int, list[int]], is_last: bool
    ) -> Span:
        if pieces := places.get(index):
            first = last = pieces[0]
            while last < len(layout.origins) and layout.origins[last] == index:
                last += 1
            if pieces[-1] >= last:  # A tool's name may be repeated with its result.
                inside = {layout.piece(number) for number in range(first, last)}
                if any(layout.piece(n).strip() and layout.piece(n) not in inside for n in pieces[last - first :]):
                    raise _Unknown("the template writes other messages into the middle of it")
        else:  # It is empty, and lies in the gap behind the nearest message that is not.
            first = last = next((places[at][-1] + 1 for at in range(index - 1, -1, -1) if at in places), 0)
        start = self._start(messages, index, layout, first)
        gaps = layout.gaps[first + 1 : last + 1] or [layout.gaps[first][start:]]
        key = (is_last and last == len(layout.origins), first == last, *gaps)
        if not (found := self._reply_ends.get(key)):
            closing = (
                gaps[-1] if key[0] else self._closing(messages, index, layout.gaps[first][:start] * (first == last))
            )
            found = self._reply_ends[key] = self._end(gaps, closing)
        gap_start = layout.starts[first + 1 + found[0]] if last > first else layout.starts[first] + start
        span = layout.starts[first] + start, gap_start + found[1]
        if span[0] >= span[1]:
            raise _Unknown("the template writes nothing for it")
        return span

    def _start(self, messages: Messages, index: int, layout: _Layout, gap_number: int) -> int:
        """How far into this gap the reply starts."""
        gap, before = layout.gaps[gap_number], layout.origin_before(gap_number)
        is_usual = before == index - 1
        key = (gap, messages[index - 1].get("role"))
        if is_usual and (known := self._reply_starts.get(key)) is not None:
            return known
        prompt, header = self._prompt, _header_of(self._prompt).rstrip()
        cause = _Unknown("it does not stand behind the template's generation prompt")
        if not index:  # Few templates can render a chat of no messages, so the prompt is looked for in their text.
            if not header or (at := gap.rfind(header)) < 0:
                raise cause
            return at + (self._prompt_length(prompt, gap[at:]) or 0)
        for context in _contexts(messages, index) if is_usual else [messages[:index]]:
            try:
                probe = self._probe(context, with_prompt=True)
            except _Unknown as error:
                cause = error
                continue
            opening = probe.gaps[-1]
            if probe.origin_before(len(probe.origins)) != before:
                continue
            may_go_on = len(opening) > len(gap) and opening.startswith(gap)
            self.has_read_replies |= may_go_on
            if may_go_on and layout.text.startswith(opening, layout.starts[gap_number]):
                return len(opening)  # The reply's own text repeats the end of the prompt, such as "<think>".
            if (length := self._prompt_length(opening, gap)) is not None:
                if header and gap.startswith(header, length):  # The template gave no prompt at this turn.
                    length += self._prompt_length(prompt, gap[length:]) or 0
                if self._prompt_is_fixed and is_usual and not may_go_on:
                    self._reply_starts[key] = length
                return length
        raise cause

    def _prompt_length(self, prompt: str, gap: str) -> int | None:
        """How much of a gap is the prompt. None if the gap starts otherwise."""
        if gap.startswith(prompt):
            # Line ends in a row are one token, which the model is given and never generates.
            return len(gap) - len(gap[len(prompt) :].lstrip("\n")) if prompt.endswith("\n") else len(prompt)
        header = _header_of(prompt)
        if not gap.startswith(header.rstrip()):
            return None
        length = _shared(header, gap)
        if (block := _REASONING.search(prompt)) and block[0] in self._plain_reply.opening:
            end = f"{block[0][0]}/{block[0][1:]}"  # An earlier turn's prompt may have been rewritten to "</think>".
            length += len(end) * gap.startswith(end, length)
        return length

    def _closing(self, messages: Messages, index: int, opening: str) -> str:
        """The gap behind a reply when that is the last message. For an empty reply, that has its `opening` too."""
        for context in _contexts(messages, index):
            try:
                closing = self._probe([*context, messages[index]]).gaps[-1]
            except _Unknown:
                continue
            if closing.startswith(opening):
                return closing[len(opening) :]
        if not opening:
            raise _Unknown("the chat cannot be rendered up to there")
        return self._plain_reply.closing

    def _end(self, gaps: Sequence[str], closing: str) -> tuple[int, int]:
        """In which of the gaps behind a reply's pieces it ends, and where."""
        closing = closing.removesuffix(self._footer)
        number = next((n for n in reversed(range(len(gaps))) if gaps[n].startswith(closing)), len(gaps) - 1)
        gap = gaps[number]
        shared, markers = _shared(closing, gap), list(self._marker.finditer(closing))
        shared = next((found.start() for found in markers if found.start() < shared < found.end()), shared)
        following = self._marker.match(gap, _after_space(gap, shared))
        if not self._plain_reply.closing.strip():  # It is the next turn's first marker that ends this one.
            return number, following.end() if following else len(gap[: _after_space(gap, shared)].rstrip(" "))
        if ends := [found.end() for found in markers if found.end() <= shared]:
            end = ends[-1]
        elif markers and following:  # A last reply has a closing marker of its own.
            end = following.end()
        elif shared >= len(closing.rstrip()):
            end = shared
        else:
            raise _Unknown("no marker ends it")
        return number, len(gap[: _after_space(gap, end)].rstrip(" "))  # A space goes with the next turn's first word.

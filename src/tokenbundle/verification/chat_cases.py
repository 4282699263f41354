"""Chats that may tell two templates apart. They vary one thing at a time, with the templates' own words."""

import itertools
import random
import re
from collections.abc import Iterator, Sequence
from typing import Any

from .. import probes
from .reader import Case
from .template_words import Words

Messages = list[dict[str, Any]]
_CONTENTS = (
    *("", " ", "\n", " a", "a ", "\na", "a\n", "\ta\t", "a  b", "a\n\nb", "a\n\n\n\nb", "a\r\nb", "a\n  b\n", "a\tb"),
    *("Mixed Case.", "<b>&amp; \"q\" 'q' \\n</b>", "{{ x }} {% y %} {0} %s", '{"a": [1, null]}', "# a\n- **b** `c`"),
    *(
        "```python\nx = 1\n```",
        "<think>\nhm\n</think>\n\nso",
        "é e\u0301 中文 🦉\u3000\xa0.",
        "12 3.5",
        "None",
        "word " * 4000,
    ),
    "".join(map(chr, range(33, 127))),
)
_TOOL = {
    "type": "function",
    "function": {
        "name": "weather",
        "description": "Tells <the> 天气.",
        "parameters": {
            "type": "object",
            "properties": {
                "city": {"type": "string", "description": "Where", "enum": ["Köln", "Oslo"]},
                "days": {"type": "array", "description": "When", "items": {"type": "integer"}},
            },
            "required": ["city"],
        },
    },
}
_MOST_TURNS, _MOST_CHARS, _MOST_VARIABLE_CASES = 300, 200_000, 4000


def _said(role: str, content: Any, **more: Any) -> dict[str, Any]:
    return {"role": role, "content": content, **more}


def turns(count: int, *, system: bool = False) -> Messages:
    """Messages that alternate, from the user on. No two have the same text."""
    said = [_said(("user", "assistant")[n % 2], ("hi", "ok")[n] if n < 2 else f"say {n}") for n in range(count)]
    return [_said("system", "Be brief.")] * system + said


def _changed(messages: Messages, at: int, **changes: Any) -> Messages:
    return [message | changes if n == at else message for n, message in enumerate(messages)]


def _contents(words: Words) -> list[str]:
    own = [text for string in words.strings for text in (string, f"a {string} b{string}c")]
    markup = [string for string in words.strings if re.search(r"[<\[]", string)][:8]
    own += [f"{one}\nx\n{other}\ny" for one in markup for other in markup]
    lengths = [number + 1 for number in words.numbers if 1 < number < _MOST_CHARS]
    return [
        *_CONTENTS,
        *own,
        *("a b c\n" * length for length in lengths if length < 5000),
        *(("ab " * n)[:n] + "." for n in lengths),
    ]


def _plain(words: Words, contents: Sequence[str]) -> Iterator[Messages]:
    counts = {
        *range(1, 11),
        16,
        17,
        33,
        64,
        65,
        *(n * times + step for n in words.numbers for times in (1, 2) for step in (0, 1, 2)),
    }
    for count in sorted(count for count in counts if 0 < count <= _MOST_TURNS):
        yield from (turns(count), turns(count, system=True))
    for content in contents:
        yield from (_changed(turns(2), at, content=content) for at in (0, 1))
        yield _changed(turns(2, system=True), 0, content=content)
        yield _changed(_changed(turns(5), 1, content=content), 2, content=content)
    yield [_said(message["role"], "same") for message in turns(4, system=True)]


def _with_prompts(chats: Iterator[Messages]) -> Iterator[Case]:
    for messages in chats:
        yield {"messages": messages}
        if messages and messages[-1]["role"] != "assistant":
            yield {"messages": messages, "add_generation_prompt": True}


def training_chats(words: Words) -> list[Case]:
    """Chats in nanochat's format that a template can get right, because no two texts in them are adjacent."""
    contents = _contents(words)

    def with_parts() -> Iterator[Messages]:
        for content in contents:
            for kind in ("python", "python_output", "text"):
                parts = [{"type": "python", "text": "1"}, {"type": kind, "text": content}]
                yield _changed(turns(2), 1, content=parts)
        for size in (1, 2, 3):
            for kinds in itertools.product(("text", "python", "python_output"), repeat=size):
                if ("text", "text") not in itertools.pairwise(kinds):
                    parts = [{"type": kind, "text": f" {n}+{n} "} for n, kind in enumerate(kinds)]
                    yield from (_changed(turns(count), 1, content=parts) for count in (2, 3))

    return list(_with_prompts(itertools.chain(probes.CHATS, _plain(words, contents), with_parts())))


def _tool_chats(contents: Sequence[str]) -> Iterator[Messages]:
    arguments = {"city": "Köln <&>", "days": [1, 2], "metric": True}
    for given in (arguments, {}, '{"city": "Oslo"}'):
        call = {"id": "call12345", "type": "function", "function": {"name": "weather", "arguments": given}}
        result = _said("tool", "sunny", name="weather", tool_call_id="call12345")
        for count, content in itertools.product((1, 2), ("", "Let me see.", None)):
            chat = [*turns(1), _said("assistant", content, tool_calls=[call] * count), *[result] * count]
            yield from (chat[:2], chat, [*chat, _said("assistant", "ok")], [*chat, *turns(3)[1:]])
        if given is arguments:
            calling = _said("assistant", "", tool_calls=[call])
            yield from ([*turns(1), calling, result | {"content": content}] for content in contents)


def any_chats(words: Words) -> list[Case]:
    """Chats of every kind, including some that many templates refuse."""
    contents, rng = _contents(words), random.Random(0)
    roles = ("system", "user", "assistant", "tool")

    def odd() -> Iterator[Messages]:
        for size in (1, 2, 3, 4):
            yield from (
                [_said(role, f"say {n}") for n, role in enumerate(order)]
                for order in itertools.product(roles, repeat=size)
            )
        for at, key in itertools.product(range(3), dict.fromkeys(["text", "image", "name", *words.keys])):
            chat = turns(2, system=True)
            yield _changed(chat, at, role=key)
            yield _changed(chat, at, content=[{"type": key, "text": " a ", key: " b\n"}, {"type": "text", "text": "c"}])
            if key not in ("role", "content"):
                yield from (_changed(each, at, **{key: " noted\n"}) for each in (chat, turns(3, system=True)))
        for at, (key, value) in itertools.product(range(3), words.compared):
            yield from (_changed(turns(count, system=True), at, **{key: value}) for count in (2, 3))
        for _ in range(100):
            chat = turns(rng.randint(1, 6), system=rng.random() < 0.5)
            yield [message | {"content": rng.choice(contents)[:100]} for message in chat]

    cases = list(_with_prompts(itertools.chain(_plain(words, contents), odd())))
    tool_chats = list(_with_prompts(_tool_chats(contents)))
    short = list(_with_prompts(turns(count, system=system) for count in (1, 2, 3) for system in (False, True)))
    cases += [*tool_chats, {"messages": turns(2), "add_generation_prompt": True}]
    cases += [case | {"tools": [_TOOL]} for case in (*short, *tool_chats)]
    cases += [case | {"tools": tools} for case in short for tools in ([], [_TOOL, _TOOL])]
    cases += [case | {"documents": [{"title": "One", "text": " A <text>.\n"}] * 2} for case in short]
    return cases + list(itertools.islice(_with_variables(words, short[1], short[-1]), _MOST_VARIABLE_CASES))


def _with_variables(words: Words, first_turn: Case, later_turn: Case) -> Iterator[Case]:
    """Each variable with each value that the templates name, alone and with all other variables switched on."""
    numbers = dict.fromkeys(number + step for number in words.numbers for step in (0, 1, -1))
    objects = [{key: value} for key, value in words.compared]
    switched_on = dict.fromkeys(words.variables, True)
    for value in (True, False, "high", None, "", *words.strings, *numbers, *objects):
        for name in words.variables:
            yield first_turn | {name: value}
            yield later_turn | {name: value, "tools": [_TOOL]}
            if len(words.variables) > 1:
                yield later_turn | switched_on | {name: value}

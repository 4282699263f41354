# SPDX-License-Identifier: MIT
"""Strings that remember who wrote each of their characters, through all that a template can do to them.

A plain `str` is the template's own text. A `Traced` has the same characters as it would otherwise, so a template takes
the same turns. Hiding markers in the caller's text would not do: a template can join one from harmless pieces.
"""

import re
from collections.abc import Callable, ItemsView, Iterable, Iterator, KeysView, Mapping, ValuesView
from dataclasses import fields, is_dataclass
from datetime import date
from itertools import chain
from numbers import Number
from types import SimpleNamespace
from typing import Any, NoReturn

# Where a run of text comes from, if not from the message of that index.
OWN = -1
GIVEN = -2  # tools, documents and variables
UNSURE = -3  # a filter has mixed the template's text with the caller's

Value = Any  # whatever a template computes with: it has no types
Run = tuple[str, int, bool]  # a text, its origin, and whether it is in a `generation` block
CONTAINERS = (dict, list, tuple, KeysView, ValuesView, ItemsView)
_HARMLESS = re.compile(r"[\w\s,:]*")  # such as a key or a separator in JSON
_STAND_IN = re.compile("qzjxv([0-9]+)vxjzq")


class Traced(str):
    """The underscores keep a template from these fields. `_kind` is `str`, or `Markup` after the `safe` filter."""

    __slots__ = ("_runs", "_kind")
    _runs: tuple[Run, ...]
    _kind: type[str]

    def __str__(self) -> str:
        return self

    def __getitem__(self, key: Value) -> str:
        text, places = str.__getitem__(self, key), range(len(self))[key]
        if isinstance(places, int):
            return _cut(self, places, places + 1)
        if len(self._runs) == 1:
            return traced(text, self._runs[0][1])
        return _cut(self, places.start, places.stop) if places.step == 1 else joined([self[at] for at in places])

    def __iter__(self) -> Iterator[str]:
        return (_of_runs(((char, origin, tagged),)) for text, origin, tagged in self._runs for char in text)


class LookedInto(Exception):
    """A template has done something that depends on what a `Slot` stands for."""


class Slot:
    """Stands for any text that is not empty. It can be joined to others, and nothing else: it is not even a `str`."""

    __slots__ = ("_runs",)

    def __init__(self, runs: Iterable[Run]) -> None:
        self._runs = tuple(runs)

    def __bool__(self) -> bool:
        return True

    def _refuse(self, *_: object) -> NoReturn:
        raise LookedInto

    __eq__ = __hash__ = __len__ = __iter__ = __getitem__ = __getattr__ = __str__ = __repr__ = __format__ = _refuse
    __int__ = __float__ = _refuse


def slot(origin: int) -> Value:
    return Slot([("x", origin, False)])


def as_output(value: Slot) -> str:
    """Jinja wants a `str` on the way from an expression to `joined`."""
    return _of_runs(value._runs, Slot)  # type: ignore[arg-type]


def traced(text: str, origin: int) -> Traced:
    made = Traced(text)
    made._runs, made._kind = ((text, origin, False),), str
    return made


def _of_runs(runs: Iterable[Run], kind: type[str] = str) -> Traced:
    runs = tuple(runs)
    made = Traced("".join([run[0] for run in runs]))
    made._runs, made._kind = runs, kind
    return made


def runs_of(texts: Iterable[Value]) -> list[Run]:
    runs: list[Run] = []
    for text in texts:
        if type(text) is Traced or type(text) is Slot:
            runs += text._runs
        elif text:
            runs.append((text, OWN, False))
    return runs


def joined(texts: Iterable[Value]) -> Value:
    texts = list(texts)
    kinds = {text._kind if type(text) is Traced and text._kind is Slot else type(text) for text in texts}
    if Slot in kinds:
        return Slot(runs_of(texts))
    return _of_runs(runs_of(texts)) if Traced in kinds else "".join(texts)


def tagged(text: Value) -> Value:
    runs = [(part, origin, True) for part, origin, _ in runs_of([text])]
    return Slot(runs) if type(text) is Slot else _of_runs(runs)


def as_data(value: Value) -> Value:
    """An object with fields, such as a message from OpenAI's client, as a dict."""
    if callable(getattr(value, "model_dump", None)):
        return value.model_dump()
    if is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in fields(value)}
    return vars(value) if isinstance(value, SimpleNamespace) else value


def traced_data(value: Value, origin: int) -> Value:
    """A copy of JSON-like data in which each string, keys included, has this origin. An image becomes its name."""
    if isinstance(value, str):
        return traced(str.__str__(value), origin)
    if value is None or isinstance(value, Number | date):
        return value
    if isinstance(value, list | tuple):
        items = [traced_data(item, origin) for item in value]
        return items if isinstance(value, list) else tuple(items)
    if isinstance(value := as_data(value), Mapping):
        return {traced_data(key, origin): traced_data(item, origin) for key, item in value.items()}
    return value if callable(value) else traced(str(value), origin)


def _cut(whole: str, start: int, end: int) -> str:
    """A run that loses all of its text stays, empty, to show where its message is."""
    if type(whole) is not Traced:
        return whole[start:end]
    runs, at = [], 0
    for text, origin, is_tagged in whole._runs:
        if at <= end and start <= at + len(text) or len(whole._runs) == 1:
            runs.append((text[max(start - at, 0) : max(end - at, 0)], origin, is_tagged))
        at += len(text)
    return _of_runs(runs, whole._kind)


def _bare(value: Value) -> Value:
    return value._kind(str.__str__(value)) if type(value) is Traced else value


def _strings_in(value: Value) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, CONTAINERS):
        for item in chain(value, value.values()) if isinstance(value, dict) else value:
            yield from _strings_in(item)


def _with_stand_ins(value: Value, hidden: list[Run]) -> Value:
    if type(value) is Traced:
        parts = []
        for run in value._runs:
            parts.append(run[0] if run[1] == OWN else f"qzjxv{len(hidden)}vxjzq")
            hidden.append(run)
        return value._kind("".join(parts))
    if isinstance(value, dict):
        return {_with_stand_ins(key, hidden): _with_stand_ins(item, hidden) for key, item in value.items()}
    if isinstance(value, list | tuple):
        items = [_with_stand_ins(item, hidden) for item in value]
        return items if isinstance(value, list) else tuple(items)
    return value


def _runs_by_stand_ins(function: Callable[..., Value], args: tuple[Value, ...], kwargs: dict[str, Value]) -> list[Run]:
    """The runs that the function gives if it only moves the caller's texts about, as `format` does."""
    hidden: list[Run] = []
    try:
        parts = _STAND_IN.split(function(*_with_stand_ins(args, hidden), **_with_stand_ins(kwargs, hidden)))
        return [hidden[int(part)] if at % 2 else (part, OWN, False) for at, part in enumerate(parts)]
    except (TypeError, ValueError, LookupError):
        return []


def derived(function: Callable[..., Value], *args: Value, **kwargs: Value) -> Value:
    """Calls a function that knows nothing of origins, and works out those of the text that it gives."""
    result = function(*map(_bare, args), **{name: _bare(value) for name, value in kwargs.items()})
    if not isinstance(result, str):
        return result
    strings = list(_strings_in((args, tuple(kwargs.values()))))
    if Traced not in map(type, strings):
        return result
    text, runs = str.__str__(result), runs_of(strings)
    kind = str if type(result) is Traced else type(result)
    origins = {(origin, is_tagged) for _, origin, is_tagged in runs if origin != OWN}
    is_harmless = all(_HARMLESS.fullmatch(part) for part, origin, _ in runs if origin == OWN)
    if is_harmless and len(origins) == 1:
        return _of_runs([(text, *origins.pop())], kind)
    if type(args[0]) is Traced and args[0].lower() == text.lower() and len(args[0]) == len(text):  # a change of case
        return _of_runs(_with_text(args[0]._runs, text), kind)
    found = _runs_by_stand_ins(function, args, kwargs)
    if "".join(run[0] for run in found) != text:
        found = [(text, (GIVEN if is_harmless else UNSURE) if origins else OWN, any(run[2] for run in runs))]
    return _of_runs(found, kind)


def _with_text(runs: Iterable[Run], text: str) -> Iterator[Run]:
    at = 0
    for part, origin, is_tagged in runs:
        yield text[at : at + len(part)], origin, is_tagged
        at += len(part)


def _parts_of(whole: str, parts: Iterable[str], separator_length: int) -> list[str]:
    found, at = [], 0
    for part in parts:
        at = whole.index(part, at)
        found.append(_cut(whole, at, at + len(part)))
        at += len(part) + separator_length
    return found


def called(whole: str, method: str, *args: Value, **kwargs: Value) -> Value:
    """`whole.method(...)`, for any method of `str` but `format`."""
    bare = _bare(whole)
    if method == "join" and type(bare) is str:
        items: list[str] = list(*args)
        bare.join(items)  # for its errors
        return joined([text for item in items for text in (whole, item)][1:])
    if method == "replace" and type(bare) is str and len(args) >= 2 and args[0]:
        return called(args[1], "join", called(whole, "split", args[0], *args[2:]))
    if not re.search("strip|split|partition|remove", method):
        return derived(lambda text, *rest, **named: getattr(text, method)(*rest, **named), whole, *args, **kwargs)
    result = getattr(bare, method)(*args, **kwargs)
    if isinstance(result, str):
        start = len(whole) - len(result) if method == "removeprefix" else whole.index(result)
        return _cut(whole, start, start + len(result))
    separator = (args[0] if args else kwargs.get("sep")) if method in ("split", "rsplit") else None
    return type(result)(_parts_of(whole, result, len(separator or "")))


def added(operands: tuple[Value, ...]) -> Value:
    """`a + b + ...`."""
    runs: list[Run] = []
    is_traced = False
    for operand in operands:
        if type(operand) is str:
            runs.append((operand, OWN, False))
        elif type(operand) is Traced and operand._kind is str:
            runs += operand._runs
            is_traced = True
        else:
            break
    else:
        if not is_traced:
            return "".join(operands)
        made = Traced("".join(operands))
        made._runs, made._kind = tuple(runs), str
        return made
    total = operands[0]
    for operand in operands[1:]:
        total = _sum(total, operand)
    return total


def _sum(left: Value, right: Value) -> Value:
    if Slot in (type(left), type(right)) and {type(_bare(left)), type(_bare(right))} <= {str, Slot}:
        return joined([left, right])
    total = _bare(left) + _bare(right)
    if Traced not in (type(left), type(right)) or not isinstance(total, str):
        return total
    runs = []
    for side in (left, right):  # A string that is added to `Markup` is escaped.
        escaped = type(_bare(side)) is not type(total)
        for text, *origin in runs_of([side]):
            runs.append((str(type(total)() + text) if escaped else text, *origin))
    return _of_runs(runs, type(total))  # type: ignore[arg-type]

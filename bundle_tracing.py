# SPDX-License-Identifier: MIT
"""Renders a chat template as transformers does, in Jinja's sandbox, but remembers who wrote each character.

A plain `str` is the template's own text. A `Traced` has the same characters as it would otherwise, so a template takes
the same turns. Hiding markers in the caller's text would not do: a template can join one from harmless pieces.
"""

import functools
import json
import operator
import re
import time
import traceback
from bisect import bisect_left, bisect_right
from collections.abc import Callable, ItemsView, Iterable, Iterator, KeysView, Mapping, ValuesView
from contextlib import contextmanager
from dataclasses import fields, is_dataclass
from datetime import date, datetime
from itertools import accumulate, chain
from numbers import Number
from types import SimpleNamespace
from typing import Any

from jinja2 import TemplateError, Undefined, nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.runtime import Context
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.utils import Namespace
from jinja2.visitor import NodeTransformer

# Where a run of text comes from, if not from the message of that index.
OWN = -1
GIVEN = -2  # tools, documents and variables
UNSURE = -3  # a filter has mixed the template's text with the caller's

Value = Any  # whatever a template computes with: it has no types
Run = tuple[str, int, bool]  # a text, its origin, and whether it is in a `generation` block
CONTAINERS = (dict, list, tuple, KeysView, ValuesView, ItemsView)
_WITHOUT_TEXT = (int, type(None), Undefined, Number, date, range)
_HARMLESS = re.compile(r"[\w\s,:]*")  # such as a key or a separator in JSON
_STAND_IN = re.compile("qzjxv([0-9]+)vxjzq")


class Traced(str):
    """The underscores keep a template from these fields. `_kind` is `str`, or `Markup` after the `safe` filter."""

    __slots__ = ("_runs", "_kind", "_edges")
    _runs: tuple[Run, ...]
    _kind: type[str]
    _edges: list[int]  # where each run starts, and the last one ends; set when the text is first cut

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


class _Encoded(bytes):
    """What `encode` gives. Its `decode` knows where the text came from."""

    decode: Callable[..., str]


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
        if type(text) is Traced:
            runs += text._runs
        elif text:
            runs.append((text, OWN, False))
    return runs


def joined(texts: Iterable[Value]) -> Value:
    texts = list(texts)
    return _of_runs(runs_of(texts)) if Traced in map(type, texts) else "".join(texts)


def tagged(text: Value) -> Value:
    return _of_runs((part, origin, True) for part, origin, _ in runs_of([text]))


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
    if not hasattr(whole, "_edges"):
        whole._edges = list(accumulate((len(run[0]) for run in whole._runs), initial=0))
    first, last = max(bisect_left(whole._edges, start) - 1, 0), bisect_right(whole._edges, end)
    runs = [
        (text[max(start - at, 0) : max(end - at, 0)], origin, is_tagged)
        for (text, origin, is_tagged), at in zip(whole._runs[first:last], whole._edges[first:last], strict=False)
    ]
    return _of_runs(runs, whole._kind)


def _bare(value: Value) -> Value:
    return value._kind(str.__str__(value)) if type(value) is Traced else value


def _strings_in(value: Value) -> Iterator[str]:
    """Any other object, such as bytes or a namespace, may hold anybody's text."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, CONTAINERS):
        for item in chain(value, value.values()) if isinstance(value, dict) else value:
            yield from _strings_in(item)
    elif not isinstance(value, _WITHOUT_TEXT):
        yield traced("", UNSURE)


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
    if not isinstance(value, (str, _WITHOUT_TEXT)):
        raise TypeError("the caller's text cannot be hidden in this")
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
    if method == "encode":
        data = _Encoded(bare.encode(*args, **kwargs))
        data.decode = lambda *a, **k: derived(lambda text: text.encode(*args, **kwargs).decode(*a, **k), whole)
        return data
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
    total = _bare(left) + _bare(right)
    if Traced not in (type(left), type(right)) or not isinstance(total, str):
        return total
    runs = []
    for side in (left, right):  # A string that is added to `Markup` is escaped.
        escaped = type(_bare(side)) is not type(total)
        for text, *origin in runs_of([side]):
            runs.append((str(type(total)() + text) if escaped else text, *origin))
    return _of_runs(runs, type(total))  # type: ignore[arg-type]


# The sandbox sends every way in which a template can make one string of others through the functions above.

MAX_SECONDS = 20  # of this thread's processor time, which other work on the machine does not use up
_DEADLINE = "the deadline"  # a variable that no template can name
# These give what they were given, or a part of it, or no text at all.
_KEEPING = {
    *("attr", "batch", "count", "d", "default", "dictsort", "first", "float", "groupby", "int", "items", "last"),
    *("length", "list", "map", "max", "min", "random", "reject", "rejectattr", "reverse", "select", "selectattr"),
    *("slice", "sort", "unique"),
}
_DICT_NAMES = frozenset(dir(dict))


def _text_of(value: Value) -> Value:
    return value if isinstance(value, (str, _WITHOUT_TEXT)) else derived(str, value)


def _concatenated(operands: tuple[Value, ...]) -> str:
    return joined([str(_text_of(operand)) for operand in operands])


def _traced_filter(function: Callable[..., Value]) -> Callable[..., Value]:
    takes_context = hasattr(function, "jinja_pass_arg")

    @functools.wraps(function)
    def wrapper(*args: Value, **kwargs: Value) -> Value:
        bound = functools.partial(function, args[0]) if takes_context else function
        subject, *rest = args[takes_context:]
        return derived(bound, list(subject) if isinstance(subject, Iterator) else subject, *rest, **kwargs)

    return wrapper


def _to_json(
    value: Value, ensure_ascii: bool = False, indent: Value = None, separators: Value = None, sort_keys: bool = False
) -> str:
    return json.dumps(value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys)


def _raise(message: object) -> None:
    raise TemplateError(message)  # type: ignore[arg-type]


def _namespace(*args: Value, **kwargs: Value) -> Value:
    for name in dict(*args, **kwargs):
        _check_field(name)
    return Namespace(*args, **kwargs)


def _check_field(name: object) -> None:
    """Jinja would take such a field of a namespace for one of Python's own hooks."""
    if str(name).startswith("_"):
        raise TemplateError(f"a namespace cannot have the field {name!r}; give it a name with no leading underscore")


class TemplateTimeout(TemplateError):
    """A template has run past its time."""


class _GenerationTag(Extension):
    tags = {"generation"}

    def parse(self, parser: Parser) -> nodes.Node:
        line = next(parser.stream).lineno
        body = parser.parse_statements(("name:endgeneration",), drop_needle=True)
        return nodes.FilterBlock(body, nodes.Filter(None, " tagged", [], [], None, None)).set_lineno(line)


class _Sandbox(ImmutableSandboxedEnvironment):
    intercepted_binops = frozenset("*%")
    concat = staticmethod(joined)

    def __init__(self) -> None:
        extensions = [_GenerationTag, loopcontrols]
        super().__init__(trim_blocks=True, lstrip_blocks=True, extensions=extensions, finalize=_text_of)
        stock = {**self.filters, "tojson": _to_json}
        self.filters = {name: each if name in _KEEPING else _traced_filter(each) for name, each in stock.items()}
        self.filters |= {" tagged": tagged, " added": added, " concatenated": _concatenated}
        self.filters["trim"] = lambda value, chars=None: called(_as_text(value), "strip", chars)
        self.filters["string"] = _as_text
        self.filters["replace"] = lambda value, old, new, count=None: called(
            *(_concatenated((value,)), "replace", str(old), _concatenated((new,)), -1 if count is None else count)
        )
        self.filters["join"] = self._join
        self.globals |= {"raise_exception": _raise, "strftime_now": lambda form: derived(datetime.now().strftime, form)}
        self.globals |= {"namespace": _namespace, "dict": _Dict()}

    def _join(self, items: Value, d: Value = "", attribute: Value = None) -> str:
        for key in () if attribute is None else str(attribute).split("."):
            items = [self.getitem(item, int(key) if key.isdigit() else key) for item in items]
        return called(_concatenated((d,)), "join", [_concatenated((item,)) for item in items])

    def getattr(self, obj: Value, attribute: str) -> Value:
        if type(obj) is dict and attribute not in _DICT_NAMES:  # Jinja gets here by way of an exception.
            return obj[attribute] if attribute in obj else self.undefined(obj=obj, name=attribute)
        return super().getattr(obj, attribute)

    def call_binop(self, context: Context, symbol: str, left: Value, right: Value) -> Value:
        function = operator.mul if symbol == "*" else operator.mod
        return function(left, right) if type(left) is type(right) is int else derived(function, left, right)

    def call(self, context: Context, function: Value, /, *args: Value, **kwargs: Value) -> Value:
        by_clock, by_processor = context.resolve(_DEADLINE)
        if time.monotonic() > by_clock and time.thread_time() > by_processor:  # The first is far quicker to read.
            raise TemplateTimeout(f"it has computed for {MAX_SECONDS} s; look for a loop that does not end")
        method: Value = getattr(function, "__wrapped__", function)  # The sandbox wraps `format`.
        whole = getattr(method, "__self__", None)
        if not isinstance(whole, str | bytes):
            return super().call(context, function, *args, **kwargs)
        kwargs = {name: value for name, value in kwargs.items() if name not in ("_loop_vars", "_block_vars")}
        if method is function and isinstance(whole, str):
            return called(whole, method.__name__, *args, **kwargs)
        name, find = method.__name__, super().getattr
        return derived(lambda text, *rest, **named: find(text, name)(*rest, **named), whole, *args, **kwargs)


def _as_text(value: Value) -> str:
    return value if isinstance(value, str) else _concatenated((value,))


class _Dict:
    """Jinja's own `dict` is the class, with all its methods."""

    fromkeys = staticmethod(dict.fromkeys)

    def __call__(self, /, *args: Value, **kwargs: Value) -> dict[Value, Value]:
        return dict(*args, **kwargs)


class _Rewriter(NodeTransformer):
    """Sends `+` and `~` through filters that keep origins."""

    def _call(self, name: str, operands: list[nodes.Expr], node: nodes.Node) -> nodes.Node:
        together = nodes.Tuple([self.visit(operand) for operand in operands], "load")
        return nodes.Filter(together, name, [], [], None, None).set_lineno(node.lineno)

    def visit_Add(self, node: nodes.Add) -> nodes.Node:
        operands, left = [node.right], node.left
        while isinstance(left, nodes.Add):
            operands.append(left.right)
            left = left.left
        return self._call(" added", [left, *reversed(operands)], node)

    def visit_Concat(self, node: nodes.Concat) -> nodes.Node:
        return self._call(" concatenated", node.nodes, node)

    def visit_NSRef(self, node: nodes.NSRef) -> nodes.Node:
        _check_field(node.attr)
        return node


@contextmanager
def with_line_numbers() -> Iterator[None]:
    """Puts the template's line into the message of an error in it. The error keeps its type."""
    try:
        yield
    except Exception as error:
        frames = traceback.walk_tb(error.__traceback__)
        lines = [line for frame, line in frames if frame.f_code.co_filename in ("<template>", "<unknown>")]
        line = getattr(error, "lineno", None) or (lines[-1] if lines else None)
        if line and len(error.args) == 1 and not str(error.args[0]).startswith("chat template line "):
            error.args = (f"chat template line {line}: {error.args[0]}",)
        raise


def _prompt_is_fixed(tree: nodes.Template) -> bool:
    """Whether all that `add_generation_prompt` decides is some text at the end that no message can change."""
    changing = {"messages", *(name.name for name in tree.find_all(nodes.Name) if name.ctx != "load")}
    changing |= {macro.name for macro in tree.find_all(nodes.Macro)}
    changing.discard("add_generation_prompt")  # Some templates give it a default.
    for statement in tree.body:
        names = {name.name for name in statement.find_all(nodes.Name)}
        if "add_generation_prompt" in names and names & changing:
            return False
    return True


class Template:
    def __init__(self, source: str) -> None:
        sandbox = _Sandbox()
        with with_line_numbers():
            tree = sandbox.parse(source)
            self.has_tags = any(block.filter.name == " tagged" for block in tree.find_all(nodes.FilterBlock))
            self.prompt_is_fixed = _prompt_is_fixed(tree)
            self._compiled = sandbox.from_string(_Rewriter().visit(tree).set_environment(sandbox))

    def runs(self, variables: Mapping[str, object]) -> list[Run]:
        compiled = self._compiled
        deadline = time.monotonic() + MAX_SECONDS, time.thread_time() + MAX_SECONDS
        everything = {**compiled.environment.globals, **variables, _DEADLINE: deadline}
        try:
            return runs_of(compiled.root_render_func(compiled.new_context(everything, shared=True)))
        except Exception:
            with with_line_numbers():
                compiled.environment.handle_exception()  # It raises, with the template's lines in the traceback.


compiled_template = functools.lru_cache(maxsize=32)(Template)

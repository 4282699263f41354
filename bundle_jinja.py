# SPDX-License-Identifier: MIT
"""Renders a chat template as transformers does, in Jinja's sandbox, but to runs of text that know their origins.

Every way in which a template can make one string of others is sent through bundle_tracing.py.
"""

from __future__ import annotations

import functools
import json
import operator
import time
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime

from .bundle_tracing import CONTAINERS, Run, Slot, Value, added, as_output, called, derived, joined, runs_of, tagged

try:
    from jinja2 import TemplateError, nodes
    from jinja2.ext import Extension, loopcontrols
    from jinja2.parser import Parser
    from jinja2.runtime import Context
    from jinja2.sandbox import ImmutableSandboxedEnvironment
    from jinja2.utils import Namespace
    from jinja2.visitor import NodeTransformer
except ImportError:  # As in transformers, only chat templates need it.
    Extension = ImmutableSandboxedEnvironment = NodeTransformer = object  # type: ignore[misc,assignment]

MAX_SECONDS = 20
_DEADLINE = "the deadline"  # a variable that no template can name
# These give what they were given, or a part of it, or no text at all.
_KEEPING = {
    *("attr", "batch", "count", "d", "default", "dictsort", "first", "float", "groupby", "int", "items", "last"),
    *("length", "list", "map", "max", "min", "random", "reject", "rejectattr", "reverse", "select", "selectattr"),
    *("slice", "sort", "unique"),
}
_DICT_NAMES = frozenset(dir(dict))


def _text_of(value: Value) -> Value:
    if isinstance(value, str):
        return value
    if type(value) is Slot:
        return as_output(value)
    return derived(str, value) if isinstance(value, CONTAINERS) else value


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
        self.tests["string"] = lambda value: isinstance(value, str | Slot)
        self.globals |= {"raise_exception": _raise, "strftime_now": lambda form: datetime.now().strftime(form)}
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
        if time.monotonic() > context.resolve(_DEADLINE):
            raise TemplateError(f"it has run for {MAX_SECONDS} s; look for a loop that does not end")
        method: Value = getattr(function, "__wrapped__", function)  # The sandbox wraps `format`.
        whole = getattr(method, "__self__", None)
        if not isinstance(whole, str):
            return super().call(context, function, *args, **kwargs)
        kwargs = {name: value for name, value in kwargs.items() if name not in ("_loop_vars", "_block_vars")}
        if method is function:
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
        if ImmutableSandboxedEnvironment is object:
            raise ImportError("chat templates need jinja2; install it.")
        sandbox = _Sandbox()
        with with_line_numbers():
            tree = sandbox.parse(source)
            self.has_tags = any(block.filter.name == " tagged" for block in tree.find_all(nodes.FilterBlock))
            self.prompt_is_fixed = _prompt_is_fixed(tree)
            self._compiled = sandbox.from_string(_Rewriter().visit(tree).set_environment(sandbox))

    def runs(self, variables: Mapping[str, object]) -> list[Run]:
        compiled = self._compiled
        everything = {**compiled.environment.globals, **variables, _DEADLINE: time.monotonic() + MAX_SECONDS}
        try:
            return runs_of(compiled.root_render_func(compiled.new_context(everything, shared=True)))
        except Exception:
            with with_line_numbers():
                compiled.environment.handle_exception()  # It raises, with the template's lines in the traceback.


compiled_template = functools.lru_cache(maxsize=32)(Template)

# SPDX-License-Identifier: MIT
"""The calculator that nanochat's chat models are trained to call, and a logits processor that answers those calls.

nanochat screens an expression by its characters, and hands it to `eval`. Here the same screen is followed by a walk
over the syntax tree, which knows only the operations listed below. None of them loops or raises to a power, so a
number has no more digits than its expression has characters, and a limit on those bounds both time and memory.
"""

import ast
import operator
import re
from collections.abc import Callable, Sequence
from typing import Any

from .bundle_chat import PYTHON_START, SPECIAL_TOKENS
from .bundle_parts import Codec, Table

MAX_CHARACTERS = 2000  # in an expression, and in each string on the way to its result
MARKERS = tuple(SPECIAL_TOKENS[PYTHON_START:])

_ARITHMETIC = re.compile(r"[-+*/(). 0-9]*")
_COUNTING = re.compile(r"""[\w'"(). ]*""", re.ASCII)
# nanochat refuses these even within quotes, so it cannot count the letters of "direct".
_REFUSED_WORDS = re.compile("__|(get|set|del|has)attr|compile|dir|eval|exec|file|globals|import|input|locals|open|vars")
_OPERATORS: dict[type, Callable[..., object]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.UAdd: operator.pos,
    ast.USub: operator.neg,
    ast.Not: operator.not_,
    ast.In: lambda item, whole: item in whole,
    ast.NotIn: lambda item, whole: item not in whole,
}
_METHODS = {
    *("count", "find", "rfind", "index", "rindex", "startswith", "endswith"),
    *("lower", "upper", "casefold", "swapcase", "title", "capitalize"),
    *("strip", "lstrip", "rstrip", "removeprefix", "removesuffix", "split", "rsplit", "join"),
}


def _value_of(node: ast.AST, known: dict[ast.AST, Any]) -> object:
    """`known` has each node below this one that has a value, so to need any other is a `KeyError`."""
    match node:
        case ast.Constant(value=value):
            return value
        case ast.Tuple(elts=[]):
            return ()
        case ast.UnaryOp(op=sign, operand=operand):
            return _OPERATORS[type(sign)](known[operand])
        case ast.BinOp(left=left, op=sign, right=right) | ast.Compare(left=left, ops=[sign], comparators=[right]):
            return _OPERATORS[type(sign)](known[left], known[right])
        case ast.BoolOp(op=word, values=[*firsts, last]):
            deciding = (each for each in firsts if bool(known[each]) == isinstance(word, ast.Or))
            return known[next(deciding, last)]
        case ast.IfExp(test=test, body=body, orelse=otherwise):
            return known[body if known[test] else otherwise]
        case ast.Call(func=ast.Attribute(value=owner, attr=name), args=arguments) if name in _METHODS:
            return getattr(known[owner], name)(*(known[argument] for argument in arguments))
    raise KeyError(node)


def _passes_screen(expression: str) -> bool:
    if _ARITHMETIC.fullmatch(expression):
        return "**" not in expression
    is_counting = ".count(" in expression and _COUNTING.fullmatch(expression)
    return bool(is_counting) and not _REFUSED_WORDS.search(expression.lower())


def calculate(expression: str) -> str | None:
    """The result as Python prints it, or None if the expression is refused or fails. Commas are dropped first."""
    expression = expression.replace(",", "")
    if len(expression) > MAX_CHARACTERS or not _passes_screen(expression):
        return None
    try:
        root = ast.parse(expression.lstrip(), mode="eval").body
    except (SyntaxError, RecursionError, MemoryError):  # The parser raises the last two for deep nesting.
        return None
    known: dict[ast.AST, object] = {}
    for node in reversed(list(ast.walk(root))):  # Children come first, with no recursion.
        try:
            value = _value_of(node, known)
        except (ArithmeticError, AttributeError, KeyError, TypeError, ValueError):
            continue
        if not isinstance(value, str | bytes) or len(value) <= MAX_CHARACTERS:
            known[node] = value
    return None if known.get(root) is None else str(known[root])


class Calculator:
    """A logits processor. When a row closes a `python` part, the result is forced in as a `python_output` part.

    It keeps no state and reads each row afresh, so one object serves any batch, beams, and many calls or threads.
    """

    def __init__(self, table: Table, codec: Codec) -> None:
        if lacking := [name for name in MARKERS if table.ids.get(name) not in table.added]:
            raise ValueError(f"this vocabulary has no {lacking[0]}, so its model cannot call the calculator.")
        self._table, self._codec = table, codec
        self._python_start, self._python_end, self._output_start, self._output_end = (table.ids[n] for n in MARKERS)

    def _output(self, expression_ids: Sequence[int]) -> list[int]:
        data = self._table.data
        if any(i >= len(data) for i in expression_ids):  # A model may have more rows than its tokenizer has ids.
            return []
        result = calculate(b"".join(data[i] or b"\0" for i in expression_ids).decode("utf-8", "replace"))
        return [] if result is None else [self._output_start, *self._codec.encoder.encode(result), self._output_end]

    def forced_ids(self, ids: Sequence[int]) -> list[int]:
        """The ids that must come after these: what is left of a result. With none, the model chooses."""
        backwards = list(ids)[::-1]
        try:
            end = backwards.index(self._python_end)
            start = backwards.index(self._python_start, end)
        except ValueError:
            return []
        written = backwards[:end][::-1]
        if written and (written[0] != self._output_start or self._output_end in written):
            return []
        output = self._output(backwards[end + 1 : start][::-1])
        return output[len(written) :] if output[: len(written)] == written else []

    def __call__(self, input_ids: Any, scores: Any) -> Any:
        forced = {row: due[0] for row, ids in enumerate(input_ids.tolist()) if (due := self.forced_ids(ids))}
        if forced:
            scores = scores.clone()  # `generate` may keep the model's own.
            scores[list(forced)] = float("-inf")
            scores[list(forced), list(forced.values())] = 0
        return scores

# SPDX-License-Identifier: MIT
"""nanochat's chat format in both directions, and the calculator that its models are trained to call.

A Jinja template cannot be exact: neighbouring parts would merge, and a marker typed in a message would become a
control token. So the ids come from `pieces_of`, which keeps each text apart. The template is for other readers.
"""

import ast
import operator
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

SPECIAL_TOKENS = [
    "<|bos|>",
    *("<|user_start|>", "<|user_end|>", "<|assistant_start|>", "<|assistant_end|>"),
    *("<|python_start|>", "<|python_end|>", "<|output_start|>", "<|output_end|>"),
]
BOS, USER_START, USER_END, ASSISTANT_START, ASSISTANT_END = TURN_MARKERS = SPECIAL_TOKENS[:5]
PYTHON_START, PYTHON_END, OUTPUT_START, OUTPUT_END = TOOL_MARKERS = SPECIAL_TOKENS[5:]
IDS_KEY = "generated_ids"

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


class Piece(NamedTuple):
    kind: str  # "text", "marker", or "id" for one that a reply keeps
    value: Any
    trained: int = 0


def _parts(content: object, index: int, kinds: Sequence[str]) -> list[tuple[str, str]]:
    """The type and text of each part of a message."""
    if isinstance(content, str):
        return [("text", content)]
    if not isinstance(content, list | tuple) or not all(isinstance(part, Mapping) for part in content):
        raise ValueError(f"message {index} needs a str or a list of parts, each a dict, as its content.")
    parts = [(part.get("type") or "text", part.get("text")) for part in content]
    for kind, text in parts:
        if kind not in kinds:
            raise ValueError(f"message {index} has a part of type {kind!r}; its role allows {', '.join(kinds)}.")
        if not isinstance(text, str):
            raise ValueError(f"message {index} has a part whose 'text' is not a str.")
    return parts


def read_reply(ids: Sequence[int], tokenizer: Any) -> tuple[list[tuple[str, str]], list[Piece]]:
    """The parts of a reply, from the ids between its turn's markers, and those ids as pieces of a chat."""
    data, added = tokenizer.token_data(False), tokenizer.added_tokens_decoder
    parts, pieces = [("text", bytearray())], []
    for position, i in enumerate(ids):
        if type(i) is not int or not 0 <= i < len(data):
            raise ValueError(f"{i!r} at position {position} is not an id of this vocabulary.")
        kind, marker = parts[-1][0], added[i].content if i in added and added[i].special else None
        if marker is None:
            parts[-1][1].extend(data[i])
        elif marker not in TOOL_MARKERS:
            raise ValueError(f"{marker} at position {position} has no place in a reply; cut the ids before it.")
        elif marker in (PYTHON_START, OUTPUT_START):
            kind = "python" if marker == PYTHON_START else "python_output"
            parts.append((kind, bytearray()))
        elif kind == ("python" if marker == PYTHON_END else "python_output"):
            parts.append(("text", bytearray()))
        pieces.append(Piece("id", i, int(kind != "python_output")))
    texts = [(kind, text.decode("utf-8", "replace")) for kind, text in parts if text or kind != "text"]
    return texts or [("text", "")], pieces


def _reply_pieces(message: Mapping[str, Any], index: int, tokenizer: Any) -> list[Piece]:
    """A message's generated ids are used only if they still spell its content, which may have been edited."""
    parts, pieces = _parts(message.get("content"), index, ["text", "python", "python_output"]), []
    if tokenizer is not None and (ids := message.get(IDS_KEY)) is not None:
        with suppress(ValueError, TypeError):
            kept_parts, kept = read_reply(ids.tolist() if hasattr(ids, "tolist") else ids, tokenizer)
            if kept_parts == parts:
                return kept
    for kind, text in parts:
        if kind == "text":
            pieces.append(Piece("text", text, 1))
        else:
            start, end, trained = (PYTHON_START, PYTHON_END, 1) if kind == "python" else (OUTPUT_START, OUTPUT_END, 0)
            pieces += [Piece("marker", start, trained), Piece("text", text, trained), Piece("marker", end, trained)]
    return pieces


def pieces_of(conversation: Any, tokenizer: Any = None) -> list[Piece]:
    """With a tokenizer, a reply that keeps its generated ids gives those in place of its text."""
    messages = messages_of(conversation)
    if not isinstance(messages, list | tuple) or not messages:
        raise ValueError("message 0 is missing: a conversation is a list that starts with a user or system message.")
    pieces, due, system = [Piece("marker", BOS)], "user", ""
    for index, message in enumerate(messages):
        if not isinstance(message, Mapping):
            raise ValueError(f"message {index} is a {type(message).__name__}; give a dict with 'role' and 'content'.")
        role, content, weight = message.get("role"), message.get("content"), message.get("weight")
        if role == "system" and index == 0:
            system = "".join(text for _, text in _parts(content, index, ["text"])) + "\n\n"
        elif role != due:
            raise ValueError(f"message {index} has the role {role!r}, but roles alternate and {due!r} is due.")
        elif role == "user":
            first, *others = [text for _, text in _parts(content, index, ["text"])] or [""]
            texts = [Piece("text", text) for text in (system + first, *others)]
            pieces += [Piece("marker", USER_START), *texts, Piece("marker", USER_END)]
            due, system = "assistant", ""
        elif weight not in (None, 0, 1):
            raise ValueError(f"message {index} has the weight {weight!r}; give 0 or 1.")
        else:
            reply = [*_reply_pieces(message, index, tokenizer), Piece("marker", ASSISTANT_END, 1)]
            pieces += [Piece("marker", ASSISTANT_START), *(p._replace(trained=0) if weight == 0 else p for p in reply)]
            due = "user"
    if system:
        raise ValueError("message 0 is a system message, and message 1, the user message that it joins, is missing.")
    return pieces


def messages_of(conversation: Any) -> Any:
    """A conversation is a list of messages, or has one under the name `messages`."""
    if isinstance(conversation, Mapping):
        return conversation.get("messages")
    return getattr(conversation, "messages", conversation)


# nanochat screens an expression by its characters, and hands it to `eval`. Here the same screen is followed by a walk
# over the syntax tree, which knows only the operations below. None of them loops or raises to a power, so a limit on
# the characters of the expression, and of each string on the way to its result, bounds both time and memory.
MAX_CHARACTERS = 2000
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
    """`known` has the values of the nodes below this one. Needing a node that has no value is a `KeyError`."""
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
        with suppress(ArithmeticError, AttributeError, KeyError, TypeError, ValueError):
            value = _value_of(node, known)
            if not isinstance(value, str | bytes) or len(value) <= MAX_CHARACTERS:
                known[node] = value
    return None if known.get(root) is None else str(known[root])


class Calculator:
    """A logits processor. When a row closes a `python` part, the result is forced in as a `python_output` part.

    It keeps no state and reads each row afresh, so one object serves any batch, beams, and many calls or threads.
    """

    def __init__(self, tokenizer: Any) -> None:
        self.tokenizer = tokenizer
        marker_ids = map(tokenizer.marker_id, TOOL_MARKERS)
        self._python_start, self._python_end, self._output_start, self._output_end = marker_ids

    def _output(self, expression_ids: Sequence[int]) -> list[int]:
        data = self.tokenizer.token_data(False)
        if any(i >= len(data) for i in expression_ids):  # A model may have more rows than its tokenizer has ids.
            return []
        result = calculate(b"".join(data[i] or b"\0" for i in expression_ids).decode("utf-8", "replace"))
        return [] if result is None else [self._output_start, *self.tokenizer.encode_ordinary(result), self._output_end]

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

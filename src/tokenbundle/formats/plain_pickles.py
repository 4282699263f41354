"""Reads a pickle of plain data by following its opcodes. Python's unpickler is not used, so nothing can be run.

Tuples and sets come out as lists. No key can then be a nest of tuples, which a few bytes could make too deep to hash.
"""

import pickletools
import re
from typing import Any

from .basics import FilePath

_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False}
_VALUE = re.compile(r"(SHORT_)?(BIN)?(INT[12]?|LONG[14]?|FLOAT|UNICODE8?|BYTES8?|STRING)")
_SHORT_TUPLES = {"EMPTY_TUPLE": 0, "EMPTY_LIST": 0, "EMPTY_SET": 0, "TUPLE1": 1, "TUPLE2": 2, "TUPLE3": 3}
_OPENS_WITH_A_DICT = re.compile(rb"(?s)(\x80.(\x95.{8})?)?(}|\(d|.{1,2}collections.{1,3}OrderedDict)")
_ORDERED_DICT, _BYTES = ("collections", "OrderedDict"), ("_codecs", "encode")  # Protocol 2 writes bytes as a call.


def opens_with_a_dict(head: bytes) -> bool:
    return bool(_OPENS_WITH_A_DICT.match(head))


def load(data: bytes, path: FilePath) -> object:
    remedy = "save the table as a JSON object of tokens and ids."
    try:
        return _followed(data)
    except PermissionError as error:
        raise ValueError(f"{path}: the pickle names {str(error)[:80]!r}, which was not run; {remedy}") from error
    except (ValueError, TypeError, LookupError, AttributeError, OverflowError) as error:
        raise ValueError(f"{path}: cut off, or not a pickle of plain data ({str(error)[:80]!r}); {remedy}") from error


def _allowed(module: object, name: object) -> tuple[str, str]:
    if not (isinstance(module, str) and isinstance(name, str)):
        raise TypeError("a class has no name")
    if (module, name) not in (_ORDERED_DICT, _BYTES):
        raise PermissionError(f"{module}.{name}")
    return module, name


def _followed(data: bytes) -> object:
    stack: list[Any] = []
    below: list[list[Any]] = []  # the stacks that a mark has put aside
    memo: dict[object, object] = {}
    encoded: dict[str, bytes] = {}  # A pickle cannot fill the memory with copies of one long text.
    for opcode, argument, _ in pickletools.genops(data):
        name = opcode.name
        if pickletools.markobject in opcode.stack_before:
            items, stack = stack, below.pop()
        else:
            items = [stack.pop() for _ in range({"SETITEM": 2, "APPEND": 1, **_SHORT_TUPLES}.get(name, 0))][::-1]
        if name == "MARK":
            below.append(stack)
            stack = []
        elif name in _CONSTANTS or _VALUE.fullmatch(name):
            stack.append(_CONSTANTS.get(name, argument))
        elif name in ("MEMOIZE", "PUT", "BINPUT", "LONG_BINPUT"):
            memo[len(memo) if argument is None else argument] = stack[-1]
        elif name in ("GET", "BINGET", "LONG_BINGET"):
            stack.append(memo[argument])
        elif name in _SHORT_TUPLES or name in ("TUPLE", "LIST", "FROZENSET"):
            stack.append(items)
        elif name in ("APPEND", "APPENDS", "ADDITEMS"):
            stack[-1].extend(items)
        elif name in ("EMPTY_DICT", "DICT"):
            stack.append(dict(zip(items[::2], items[1::2], strict=True)))
        elif name in ("SETITEM", "SETITEMS"):
            stack[-1].update(zip(items[::2], items[1::2], strict=True))
        elif name == "GLOBAL":
            stack.append(_allowed(*str(argument).split(" ", 1)))
        elif name == "STACK_GLOBAL":
            stack.append(_allowed(stack.pop(-2), stack.pop()))
        elif name == "REDUCE" and stack[-2:] == [_ORDERED_DICT, []]:
            stack[-2:] = [{}]
        elif name == "REDUCE" and stack[-2] == _BYTES and stack[-1][1:] == ["latin1"]:
            text = stack[-1][0]
            stack[-2:] = [encoded.get(text) or encoded.setdefault(text, str.encode(text, "latin-1"))]
        elif name not in ("PROTO", "FRAME", "STOP"):
            raise ValueError(f"it has the opcode {name}")
    return stack[-1]

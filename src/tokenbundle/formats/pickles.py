"""Opens a pickled `tiktoken.Encoding` through an allow-list. Nothing that the pickle names is imported or run."""

import functools
import io
import pickle
import pickletools
import re

from .basics import FilePath

_MEMO_WRITES = ("PUT", "BINPUT", "LONG_BINPUT")
_OPENING_OPCODES = 8  # A pickled object names its class within so many.
_DAMAGE = (pickle.UnpicklingError, EOFError, ValueError, TypeError, AttributeError, LookupError, OverflowError)


class _PickledEncoding:
    """Stands in for tiktoken.Encoding, and only keeps the state."""

    state: object = None

    def __setstate__(self, state: object) -> None:
        self.state = state


def _latin_1(text: str, encoding: object) -> bytes:
    return str.encode(text, "latin-1")


class _EncodingUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> object:
        if (module, name) == ("tiktoken.core", "Encoding"):
            return _PickledEncoding
        if (module, name) == ("_codecs", "encode"):  # how protocol 2 writes bytes
            return functools.cache(_latin_1)  # A pickle cannot fill the memory with copies of one long text.
        raise PermissionError(f"{module}.{name}")


def _check_opcodes(data: bytes) -> None:
    """Refuses a pickle that would exhaust memory or time, by a huge memo index or by deeply nested tuples."""
    opens_with_tiktoken = re.match(rb"(?s).{0,20}tiktoken\.core", data)
    after_tuple = False
    for count, (opcode, argument, _) in enumerate(pickletools.genops(data)):
        name = opcode.name
        if name in _MEMO_WRITES and isinstance(argument, int) and argument > count + 1:
            raise pickle.UnpicklingError("a memo index is out of range")
        if name in _MEMO_WRITES or name in ("MEMOIZE", "FRAME"):
            continue  # These leave the stack as it is.
        if after_tuple and name not in ("REDUCE", "NEWOBJ"):  # An Encoding has tuples only as arguments.
            raise pickle.UnpicklingError("it holds a tuple")
        after_tuple = "TUPLE" in name
        if name in ("GLOBAL", "STACK_GLOBAL") and count < _OPENING_OPCODES and not opens_with_tiktoken:
            return  # It opens with another class, and the unpickler will stop there and name it.


def pickled_state(data: bytes, path: FilePath) -> dict[str, object]:
    """The Encoding's `pat_str`, `mergeable_ranks` and `special_tokens`, as the file has them: not yet checked."""
    remedy = "pass the tokenizer.pkl that nanochat saved."
    if not data:
        raise ValueError(f"{path}: the file is empty; {remedy}")
    try:
        _check_opcodes(data)
        found = _EncodingUnpickler(io.BytesIO(data)).load()
    except PermissionError as error:
        raise ValueError(f"{path}: the pickle names {str(error)[:80]!r}, which was not run; {remedy}") from error
    except _DAMAGE as error:
        raise ValueError(f"{path}: cut off, or not a pickled tokenizer ({str(error)[:80]!r}); {remedy}") from error
    state = found.state if isinstance(found, _PickledEncoding) else None
    if isinstance(state, str):
        raise ValueError(
            f"{path}: it holds only the name of tiktoken's registered encoding {state[:80]!r}, and no vocabulary; "
            "pickle a tiktoken.Encoding made under another name from its ranks."
        )
    if not isinstance(state, dict):
        raise ValueError(f"{path}: the pickle holds no tiktoken.Encoding; {remedy}")
    return state

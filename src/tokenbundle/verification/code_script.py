"""Runs in a new process: imports a user's Python file as Python itself would, and answers questions about it.

It shares no code with the bundle's wrapper, and imports nothing that the user's code does not.
"""

import builtins
import importlib.util
import inspect
import operator
import os
import runpy
import sys
import sysconfig
import traceback
from collections.abc import Callable, Mapping
from pathlib import Path
from types import FrameType, ModuleType
from typing import Any

ROLES = ("bos", "eos", "pad", "unk")
SIZES = ("vocab_size", "VOCAB_SIZE", "n_vocab", "n_words", "get_vocab_size", "get_piece_size", "num_tokens", "__len__")
TABLES = ("get_vocab", "vocab", "stoi", "itos", "token_to_id", "id_to_token", "token2idx", "idx2token", "encoder")
SETTINGS = ("chat_template", "padding_side", "truncation_side", "model_max_length", "model_input_names")
PACKAGE = Path(__file__).parents[1]
SYSTEM = (PACKAGE, sysconfig.get_path("stdlib"), "/dev", "/etc", "/proc", "/sys", "/usr/lib", "/usr/share/zoneinfo")
CALLS = runpy.run_path(str(Path(__file__).with_name("call_script.py")))


def is_users(file: str) -> bool:
    """Whether a file is neither the system's nor a part of an installed package."""
    path = Path(file)
    is_installed = {"site-packages", "dist-packages", "__pycache__"} & set(path.parts)
    return path.is_absolute() and not (is_installed or any(path.is_relative_to(str(each)) for each in SYSTEM))


class Trace:
    """Notes what the user's code reads, imports and connects to. What a library does as it is imported is its own."""

    def __init__(self) -> None:
        self.read: dict[str, bool] = {}  # each file, and whether a relative path led to it
        self.written: set[str] = set()
        self.imported: set[str] = set()
        self.hosts: list[str] = []
        self._import = builtins.__import__
        builtins.__import__ = self.note_import
        sys.addaudithook(self.note_event)

    def note_import(
        self, name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
    ) -> Any:
        module = self._import(name, globals, locals, fromlist, level)
        if not level and is_users((globals or {}).get("__file__") or ""):
            self.imported.add(name.partition(".")[0])
        return module

    def note_event(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and isinstance(arguments[0], str | bytes | os.PathLike) and self.is_called_by_user():
            name = os.fsdecode(arguments[0])
            if arguments[2] & (os.O_TRUNC | os.O_EXCL | os.O_WRONLY):
                self.written.add(os.path.abspath(name))
            elif os.path.abspath(name) not in self.written:
                self.read.setdefault(os.path.abspath(name), not os.path.isabs(name))
        elif event == "socket.getaddrinfo" and self.is_called_by_user():
            self.hosts.append(str(arguments[0]))

    @staticmethod
    def is_called_by_user() -> bool:
        frame: FrameType | None = sys._getframe()
        while frame and not frame.f_code.co_filename.startswith("<frozen importlib"):
            if is_users(frame.f_code.co_filename):
                return True
            frame = frame.f_back
        return False


def import_file(file: Path, folders: list[str]) -> ModuleType:
    """As a module of a package whose files are in `folders`, so that relative imports work too."""
    name = "users_code"
    for path in [*([str(parent)] for parent in reversed(Path(folders[0]).parents)), folders]:
        name += ".folder" if name in sys.modules else ""
        sys.modules[name] = ModuleType(name)
        sys.modules[name].__path__ = path
    spec = importlib.util.spec_from_file_location(f"{name}.{file.stem.replace('.', '_')}", file)
    assert spec and spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def or_none(function: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return function(*arguments)
    except (Exception, SystemExit):  # Hand-written code may refuse a text or an id in any way.
        return None


def value_of(tokenizer: object, name: str) -> Any:
    """An attribute, or what a method of that name returns."""
    value = or_none(getattr, tokenizer, name)
    return or_none(value) if inspect.isroutine(value) else value


def as_id(value: object) -> int | None:
    found = None if isinstance(value, bool) else or_none(operator.index, value)
    return found if found is not None and found >= 0 else None


def as_text(value: object) -> str | None:
    value = or_none(value.decode) if isinstance(value, bytes) else value
    return value if isinstance(value, str) and or_none(value.encode) is not None else None


def table_of(tokenizer: object) -> dict[int, str | None]:
    for name in TABLES:
        table = value_of(tokenizer, name)
        pairs = list(table.items() if isinstance(table, Mapping) else enumerate(table) if type(table) is list else ())
        for each in (pairs, [pair[::-1] for pair in pairs]):
            if each and all(as_id(i) is not None for i, _ in each):
                return {int(i): as_text(token) for i, token in each}
    return {}


def markers_of(tokenizer: object, table: Mapping[int, str | None]) -> tuple[dict[str, int], dict[int, str | None]]:
    """The id that has each role, and the name of each marker, if it has one."""
    ids = {name: i for i, name in table.items()}
    listed = value_of(tokenizer, "special_tokens")
    named = {as_id(i): as_text(name) for name, i in listed.items()} if isinstance(listed, Mapping) else {}
    named |= {i: t.content for i, t in (value_of(tokenizer, "added_tokens_decoder") or {}).items() if t.special}
    ids |= {name: i for i, name in named.items() if i is not None}
    roles = {}
    for role in ROLES:
        names = [f"{role}{ending}" for ending in ("_token", "_token_id", "_id", "_idx", "")]
        names += [*map(str.upper, names), *(["eot_token"] if role == "eos" else [])]
        values = [value_of(tokenizer, name) for name in names]
        name = next(filter(None, map(as_text, values)), None)
        if (i := next((i for i in map(as_id, values) if i is not None), ids.get(name) if name else None)) is not None:
            roles[role], named[i] = i, named.get(i) or name or table.get(i)
    return roles, {i: name for i, name in named.items() if i is not None}


class Questions:
    def start_in(self, working_folder: str, first: list[str], last: list[str]) -> None:
        sys.dont_write_bytecode = True
        sys.path[:] = [*first, *sys.path[1:], *last]
        os.chdir(working_folder)

    def run_load(self, file: str, name: str, folders: list[str], is_function: bool) -> Any:
        """`is_function` says that NAME may be `encode` itself. Gives a failure as the error's class, text and line."""
        sys.argv[:] = [file]
        self.trace, self.known = Trace(), set(sys.modules)
        try:
            found = operator.attrgetter(name)(import_file(Path(file), folders))
            is_encode = is_function and callable(found) and not hasattr(found, "encode") and takes_text(found)
            is_called = not is_encode and (inspect.isclass(found) or (callable(found) and not hasattr(found, "encode")))
            self.tokenizer = found() if is_called else found
        except (Exception, SystemExit) as error:
            frames = [frame for frame in traceback.extract_tb(error.__traceback__) if is_users(frame.filename)]
            place = f"{frames[-1].filename} line {frames[-1].lineno}" if frames else None
            return {"failure": [type(error).__name__, str(error)[:300], place]}
        self.function = self.tokenizer if is_encode else getattr(self.tokenizer, "encode", None)
        methods = [name for name in ("encode", "decode") if is_encode or callable(getattr(self.tokenizer, name, None))]
        return {"is_called": is_called, "methods": methods}

    def move_to(self, folder: str) -> None:
        os.chdir(folder)

    def encode(self, texts: list[str]) -> list[list[int] | None]:
        return [CALLS["ids_or_none"](self.encode_or_raise, text) for text in texts]

    def encode_or_raise(self, text: str) -> list[int]:
        return CALLS["own_ids"](self.function, text)

    def decode(self, rows: list[list[int]]) -> list[str | None]:
        return [as_text(or_none(self.tokenizer.decode, ids)) for ids in rows]

    def answers(self, way: str, inputs: list[Any]) -> Any:
        return CALLS["answers"](self.tokenizer, way, inputs)

    def facts(self) -> dict[str, Any]:
        tokenizer, table = self.tokenizer, table_of(self.tokenizer)
        roles, markers = markers_of(tokenizer, table)
        is_pretrained = hasattr(tokenizer, "build_inputs_with_special_tokens") or hasattr(tokenizer, "_encode_plus")
        sizes = [size for name in SIZES if (size := as_id(value_of(tokenizer, name)))]
        ends = [i + 1 for i in (*table, *markers)] if sizes or table else []
        return {
            "size": max([*sizes, *ends], default=0),
            "names": list(table.items()) if is_pretrained else [],
            "roles": roles,
            "markers": list(markers.items()),
            "is_pretrained": is_pretrained,
            "settings": {name: getattr(tokenizer, name, None) for name in SETTINGS} if is_pretrained else {},
            "strings": CALLS["own_strings"](tokenizer),
        }

    def needs(self) -> dict[str, Any]:
        files = {name: vars(module).get("__file__") for name, module in list(sys.modules.items()) if module}
        own = {name: file for name, file in files.items() if name not in self.known and file and is_users(file)}
        return {
            "modules": sorted({file for file in own.values() if os.path.isfile(file)}),
            "data": {file: is_relative for file, is_relative in self.trace.read.items() if is_data(file)},
            "imported": sorted(self.trace.imported - {name.partition(".")[0] for name in own}),
            "hosts": self.trace.hosts,
        }


def is_data(file: str) -> bool:
    return is_users(file) and os.path.isfile(file)


def takes_text(function: Callable[..., Any]) -> bool:
    """False for a class or a function that makes a tokenizer, which needs no argument."""
    signature = or_none(inspect.signature, function)
    return not inspect.isclass(function) and (signature is None or or_none(signature.bind) is None)


if __name__ == "__main__":
    runpy.run_path(str(Path(__file__).with_name("child_script.py")))["answer_questions"](Questions())

"""The files that a plain table comes in. Each is read into entries, which `tables.py` checks against the rule."""

import ast
import codecs
import json
import math
import re
import struct
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, NamedTuple

from ..errors import BundleError
from . import plain_pickles
from .basics import MAX_IDS, MAX_TOKEN_BYTES, read_bytes

Form = Literal["json", "pickle", "lines", "rwkv", "llama2.c"]
_HEAD_BYTES = 1 << 16
_STRING = rb'"(?:[^"\\]|\\.)*"'
_FLAT_JSON = re.compile(rb"\{(\s*%s\s*:\s*\d+\s*(,|\}\s*\Z)){1,8}" % _STRING)
_WRAPPED_JSON = re.compile(rb'"(stoi|itos)"\s*:\s*[{[]')
_VOCAB_KEY = re.compile(rb'"vocab"\s*:\s*\{')
_OTHER_JSON = re.compile(rb'"(model|config|added_tokens)"\s*:\s*[{[]')  # a tokenizer.json, or Tekken
_LITERAL = r"""b?(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")"""
_RWKV_LINE = re.compile(rf"\s*([0-9]{{1,18}})[ \t]+({_LITERAL})[ \t]+([0-9]{{1,18}})\s*")
_FIRST_OF_LLAMA2_C = re.compile(rb"(?s).{8}\x05\0\0\0<unk>")
_BY_TOKEN = ("stoi", "vocab", "token_to_id", "token2id", "char2idx", "word2idx")  # the keys that a table may lie under
_BY_ID = ("itos", "id_to_token", "id2token", "idx2char", "idx2word")
_RECORD = struct.Struct("<fI")  # a token's score and length
_COPY_AGAIN = "copy the file again from its source."


class Entry(NamedTuple):
    token: object  # text, bytes or, in a table of bytes, a number
    id: object
    line: int | None = None


class TableFile(NamedTuple):
    form: Form
    entries: list[Entry]
    scores: list[float] | None = None
    unread_keys: tuple[str, ...] = ()  # those beside `stoi`


def form_of(path: Path) -> Form | None:
    """The form of a file that is plainly a table."""
    if not path.is_file():
        return None
    with path.open("rb") as file:
        head = file.read(_HEAD_BYTES)
    if _FIRST_OF_LLAMA2_C.match(head):
        return "llama2.c"
    if path.suffix.lower() in (".pkl", ".pickle"):
        return "pickle" if plain_pickles.opens_with_a_dict(head) else None
    head = head.removeprefix(codecs.BOM_UTF8).lstrip()
    if head.startswith(b"{"):
        is_wrapped = _WRAPPED_JSON.search(head) or (_VOCAB_KEY.search(head) and not _OTHER_JSON.search(head))
        if is_wrapped or _is_flat(head):
            return "json"
    if any(_RWKV_LINE.fullmatch(line.decode("latin-1")) for line in head.splitlines()[:4]):
        return "rwkv"
    return "lines" if path.suffix.lower() == ".txt" and "vocab" in path.stem.lower() else None


def _is_flat(head: bytes) -> bool:
    """Whether a JSON object begins with eight numbers, or has only numbers."""
    found = _FLAT_JSON.match(head)
    return bool(found and (found.end() == len(head) or len(re.findall(_STRING, found[0])) == 8))


def likely_form(path: Path) -> Form | None:
    """Also for a file that is a table only because the user says so."""
    by_suffix: dict[str, Form] = {".json": "json", ".txt": "lines", ".pkl": "pickle", ".pickle": "pickle"}
    return form_of(path) or (by_suffix.get(path.suffix.lower()) if path.is_file() else None)


def read(path: Path) -> TableFile:
    form, data = likely_form(path), read_bytes(path)
    if form == "llama2.c":
        return _llama2_c(data, path)
    if form == "pickle":
        return _of_data("pickle", plain_pickles.load(data, path), path)
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        place = f"{path} line {len(data[: error.start + 1].splitlines())}"
        raise BundleError("it is not UTF-8", "save the file as UTF-8.", place=place) from error
    if form == "json":
        return _of_data("json", _json(text, path), path)
    if len(lines := re.split("\r\n|\r|\n", text.rstrip("\r\n"), maxsplit=MAX_IDS)) > MAX_IDS:
        raise BundleError(f"it has more than {MAX_IDS:,} lines", "check the path.", place=path)
    return TableFile("rwkv", list(_rwkv(lines, path))) if form == "rwkv" else TableFile("lines", _lines(lines, path))


def _json(text: str, path: Path) -> object:
    def unique(members: list[tuple[str, Any]]) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for key, value in members:
            if key in found:
                raise BundleError(f"the key {key[:60]!r} appears twice", "keep the one that training used.", place=path)
            found[key] = value
        return found

    try:
        return json.loads(text, object_pairs_hook=unique)
    except (ValueError, RecursionError) as error:
        raise BundleError(f"not valid JSON ({error})", _COPY_AGAIN, place=path) from error


def _of_data(form: Form, data: object, path: Path) -> TableFile:
    """A table by itself, or as `stoi` or `itos` among other things. A word table may have the word "stoi"."""
    if not isinstance(data, dict):
        return TableFile(form, _by_id(data, path))
    by_token, by_id = (
        next((key for key in keys if isinstance(data.get(key), kinds)), None)
        for keys, kinds in ((_BY_TOKEN, dict), (_BY_ID, dict | list))
    )
    if not (by_token or by_id):
        values = data.values()  # If all are digits, they may be ids that were written as text.
        is_by_id = all(isinstance(token, str) for token in values) and not all(map(str.isdecimal, values))
        return TableFile(form, _by_id(data, path) if is_by_id else _by_token(data))
    if data.get("merges"):
        raise BundleError("it has merges, so it is no plain table", "give your class as FILE.py:NAME.", place=path)
    entries = _by_token(data[by_token]) if by_token else _by_id(data[by_id], path)
    if by_token and by_id:
        tokens = {entry.id: entry.token for entry in _by_id(data[by_id], path)}
        for token, i, _ in entries:
            if type(i) is int and (i not in tokens or str(token) != _as_key(tokens[i])):
                raise BundleError(
                    f"{by_token} and {by_id} disagree about the id {i}", "keep the one that training used.", place=path
                )
        # `itos` may have more, such as a padding token that no text gives.
        known = {entry.id for entry in entries if type(entry.id) is int}
        entries += [Entry(token, i) for i, token in tokens.items() if i not in known]
    unread = [key for key in data if isinstance(key, str) and key not in (by_token, by_id, "vocab_size")]
    return TableFile(form, entries, unread_keys=tuple(unread))


def _as_key(token: object) -> str | None:
    """JSON makes text of a key that is a number."""
    return str(token) if isinstance(token, str | bytes | int) else None


def _by_token(table: dict[object, object]) -> list[Entry]:
    return [Entry(token, i) for token, i in table.items()]


def _by_id(table: object, path: Path) -> list[Entry]:
    if isinstance(table, list):
        return [Entry(token, i) for i, token in enumerate(table)]
    if not isinstance(table, dict):
        raise BundleError("it holds no table", "give a dict of tokens and their ids.", place=path)
    return [
        Entry(token, int(i) if isinstance(i, str) and re.fullmatch("[0-9]{1,18}", i) else i)
        for i, token in table.items()
    ]


def _lines(lines: list[str], path: Path) -> list[Entry]:
    if "" in lines[:-1]:
        raise BundleError(
            "the line is empty, and the ids behind it depend on whether it counts",
            "delete it or write a token there; a table with a line end as a token must be JSON.",
            place=f"{path} line {lines.index('') + 1}",
        )
    if lines[-1].isspace():
        raise BundleError(
            "the last line has only white space, which may or may not be a token",
            "delete it, or give the table as JSON.",
            place=f"{path} line {len(lines)}",
        )
    # A token may be a space, or begin with one. Only a mark that nearly all lines have is surely no part of them.
    marks = {
        r"\S[ \t]+$": "end in white space",
        r"^[ \t]+\S": "are indented",
        r"\S[ \t,;]+-?[0-9.]+$": "end in a number",
    }
    for mark, what in (marks | {r"^[0-9]+[ \t,;]+\S": "begin with a number", r"^([\"']).+\1,?$": "are quoted"}).items():
        if sum(bool(re.search(mark, line[:200])) for line in lines) > 0.9 * sum(not line.isspace() for line in lines):
            raise BundleError(
                f"its lines {what}", "write only the token on each line, or give the table as JSON.", place=path
            )
    return [Entry(line, i, i + 1) for i, line in enumerate(lines)]


def _rwkv(lines: list[str], path: Path) -> Iterator[Entry]:
    """Each line has an id, a Python literal and its length in bytes."""
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        found = _RWKV_LINE.fullmatch(line) if len(line) < 8 * MAX_TOKEN_BYTES else None
        token = _literal(found[2]) if found else None
        if not found or token is None:
            raise BundleError("not an id, a quoted token and a length", _COPY_AGAIN, place=f"{path} line {number}")
        if len(token) != int(found[3]):
            cause = f"the token has {len(token)} bytes, not {found[3]}"
            raise BundleError(cause, _COPY_AGAIN, place=f"{path} line {number}")
        yield Entry(token, int(found[1]), number)


def _literal(text: str) -> bytes | None:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of an unknown escape, which Python keeps as it is
            value = ast.literal_eval(text) if "\\" in text or text[0] == "b" else text[1:-1]
        return value.encode() if isinstance(value, str) else value
    except (SyntaxError, ValueError):
        return None


def _llama2_c(data: bytes, path: Path) -> TableFile:
    """The longest length, and then each token's score, length and text. The file does not say how many there are."""
    entries, scores, at = list[Entry](), list[float](), 4
    while at < len(data) and len(entries) <= MAX_IDS:
        score, length = _RECORD.unpack_from(data, at) if at + _RECORD.size <= len(data) else (0, len(data))
        start, at = at + _RECORD.size, at + _RECORD.size + length
        if at > len(data) or not -1e10 < score < math.inf:  # llama2.c never merges at a lower score.
            raise BundleError(f"the token {len(entries)} is cut off or damaged", _COPY_AGAIN, place=path)
        entries.append(Entry(data[start:at], len(entries)))
        scores.append(score)
    return TableFile("llama2.c", entries, scores)

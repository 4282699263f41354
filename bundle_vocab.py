# SPDX-License-Identifier: MIT
"""Reads and checks `vocab.json` and its control tokens, in the curriculum format and in GPT-2's.

Loading is timed against a Rust library. So it is checked by whole columns, and row by row only to say what is wrong.
"""

import io
import json
import re
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from .bundle_bpe import MAX_IDS, MAX_TOKEN_BYTES
from .bundle_engine import Tokens
from .bundle_files import parse_json
from .bundle_library import ALPHABET
from .bundle_parts import FilePath

_CONFIG = "tokenizer_config.json"


class Vocab(NamedTuple):
    is_own_format: bool
    spellings: list[str]
    tokens: Tokens  # None for control tokens and retired ids
    control_ids: dict[str, int]


def spell_escaped(data: bytes) -> str:
    """A token in the curriculum format: printable ASCII but for `<`, and `<0xNN>` for every other byte."""
    return re.sub(rb"[^ -;=-~]", lambda byte: b"<0x%02X>" % byte[0][0], data).decode()


def read_escaped(spelling: str) -> bytes:
    return re.sub(rb"<0x([0-9A-Fa-f]{2})>", lambda escape: bytes([int(escape[1], 16)]), spelling.encode())


def read_spelled(spellings: list[str]) -> list[bytes]:
    """Tokens in GPT-2's format, which has one character of the alphabet for each byte. All are converted at once."""
    byte_of_point = np.full(ord(max(ALPHABET)) + 2, -1, np.int16)  # The last -1 stands for all higher code points.
    byte_of_point[list(map(ord, ALPHABET))] = range(256)
    points = np.frombuffer("".join(spellings).encode("utf-32-le", "surrogatepass"), "<u4")
    values = byte_of_point.take(points, mode="clip")
    if (values < 0).any():
        wrong = next(spelling for spelling in spellings if spelling.strip(ALPHABET))
        raise UnicodeEncodeError("GPT-2", wrong, 0, len(wrong), "not in the alphabet")
    joined = io.BytesIO(values.astype(np.uint8).tobytes())
    return list(map(joined.read, map(len, spellings)))


def _is_id(value: object) -> bool:
    return type(value) is int and 0 <= value < MAX_IDS


def _declared_names(config: Mapping[str, object]) -> list[str]:
    names = config.get("special_tokens", ["<|endoftext|>"])
    if not isinstance(names, list | tuple) or not all(isinstance(name, str) and name for name in names):
        raise ValueError(f"{_CONFIG}: special_tokens must be a list of names.")
    if len(set(names)) < len(names):
        raise ValueError(f"{_CONFIG}: special_tokens has the duplicate {max(names, key=names.count)!r}; list it once.")
    return list(names)


def _declared_ids(key: str, ids: object, names: list[str]) -> Mapping[str, int]:
    ids = ids or {}
    if not isinstance(ids, Mapping) or not all(map(_is_id, ids.values())):
        raise ValueError(f"{_CONFIG}: {key} must map names to ids below the limit of {MAX_IDS:,}.")
    if undeclared := ids.keys() - set(names):
        raise ValueError(f"{_CONFIG}: {key} has the undeclared name {min(undeclared)!r}; add it to special_tokens.")
    return ids


class VocabFile:
    """`vocab.json`, in which each spelling has an id of its own."""

    def __init__(self, data: bytes, path: FilePath) -> None:
        self._data, self._path = data, path
        self.ids: dict[str, int] = parse_json(data, path)
        self._spellings = self._by_columns() or self._by_rows()

    def _refusal(self, spelling: str, cause: str) -> ValueError:
        keys = [json.dumps(spelling, ensure_ascii=escaped).encode("utf-8", "replace") for escaped in (True, False)]
        byte_offset = max(map(self._data.find, keys))
        line = f" line {len(self._data[: byte_offset + 1].splitlines())}" if byte_offset >= 0 else ""
        return ValueError(f"{self._path}{line}: {spelling[:40]!r} {cause}.")

    def _by_columns(self) -> dict[int, str] | None:
        numbers = self.ids.values()
        if set(map(type, numbers)) != {int} or min(numbers) < 0 or max(numbers) >= MAX_IDS:
            return None
        spellings = dict(zip(numbers, self.ids, strict=True))
        return spellings if len(spellings) == len(self.ids) else None

    def _by_rows(self) -> dict[int, str]:
        spellings: dict[int, str] = {}
        for spelling, i in self.ids.items():
            if not _is_id(i):
                raise self._refusal(spelling, f"needs an id from 0 to the limit of {MAX_IDS:,}")
            if i in spellings:
                cause = f"has the id {i}, and so has {spellings[i][:40]!r}; give each token its own"
                raise self._refusal(spelling, cause)
            spellings[i] = spelling
        return spellings

    def _control_id(self, name: str, given: int | None, retired: int | None) -> int:
        own = self.ids.get(name)
        if given is None:
            if own is None:
                remedy = "set special_tokens or special_token_ids"
                raise ValueError(f"{self._path}: it lacks the control token {name!r}; {remedy}.")
            return own
        if own not in (None, given, retired):
            raise ValueError(f"{_CONFIG}: {name!r} has the id {given}, but {self._path} gives it {own}; mend one.")
        return given

    def _reserved(self, config: Mapping[str, object]) -> tuple[dict[str, int], dict[int, str]]:
        """The control tokens' ids, and the name of each id that is a control token's or a retired one."""
        names = _declared_names(config)
        listed = config.get("special_token_ids") or config.get("reserved_token_ids")
        given = _declared_ids("special_token_ids", listed, names)
        retired = _declared_ids("compatibility_reserved_ids", config.get("compatibility_reserved_ids"), names)
        control_ids = {name: self._control_id(name, given.get(name), retired.get(name)) for name in names}
        reserved: dict[int, str] = {}
        for name, i in [*control_ids.items(), *retired.items()]:
            subject = f"{_CONFIG}: the id {i} of {name!r}"
            if i in reserved:
                raise ValueError(f"{subject} is a duplicate; give each control token its own.")
            owner = self._spellings.get(i, name)
            if owner not in (name, spell_escaped(name.encode("utf-8", "replace"))):
                raise ValueError(f"{subject} belongs to {owner!r} in {self._path}; give it a free id.")
            reserved[i] = name
        return control_ids, reserved

    def _in_order(self, reserved: Mapping[int, str]) -> list[str]:
        spellings = {**self._spellings, **reserved}
        try:
            return list(map(spellings.__getitem__, range(len(spellings))))
        except KeyError as gap:
            raise ValueError(f"{self._path}: there is a gap at id {gap}; ids must run from 0 without one.") from None

    def _tokens(self, spellings: list[str], reserved: Mapping[int, str], is_own_format: bool) -> Tokens:
        readable = spellings.copy()
        for i in reserved:
            readable[i] = "?"  # A control token's name need not spell bytes.
        try:
            data = list(map(read_escaped, readable)) if is_own_format else read_spelled(readable)
        except UnicodeEncodeError as error:
            cause = "spells no bytes; if it is a control token, list it in special_tokens"
            raise self._refusal(error.object, cause) from error
        if not all(data) or max(map(len, data), default=0) > MAX_TOKEN_BYTES:
            wrong = next(i for i, token in enumerate(data) if not 0 < len(token) <= MAX_TOKEN_BYTES)
            raise self._refusal(spellings[wrong], f"must have 1 to {MAX_TOKEN_BYTES} bytes")
        tokens: Tokens = list(data)
        for i in reserved:
            tokens[i] = None
        return tokens

    def _check_every_byte(self, tokens: Tokens, is_own_format: bool) -> None:
        for byte in range(256):
            i = byte if is_own_format else self.ids.get(ALPHABET[byte])
            if i is None or i >= len(tokens) or tokens[i] != bytes([byte]):
                place = f" at id {byte}" if is_own_format else ""
                remedy = "restore the file, or train with all 256 bytes"
                raise ValueError(f"{self._path}: byte {byte:#04x} is missing{place}, so text could be lost; {remedy}.")

    def read(self, config: Mapping[str, object], *, has_own_header: bool) -> Vocab:
        """`has_own_header` says that `merges.txt` names the curriculum format. Without that, id 0 tells."""
        is_own_format = has_own_header or self._spellings.get(0) in ("<0x00>", "\0")
        control_ids, reserved = self._reserved(config)
        spellings = self._in_order(reserved)
        if config.get("vocab_size") not in (None, len(spellings)):
            raise ValueError(f"{_CONFIG}: vocab_size is {config['vocab_size']!r}, but there are {len(spellings)} ids.")
        tokens = self._tokens(spellings, reserved, is_own_format)
        self._check_every_byte(tokens, is_own_format)
        return Vocab(is_own_format, spellings, tokens, control_ids)

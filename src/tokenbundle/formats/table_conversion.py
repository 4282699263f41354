"""Writes a table's rule as a `tokenizer.json`, where that is exact.

Each rule becomes a regex whose matches are looked up in a WordLevel model. That model raises an error for a piece that
it lacks, where BPE would drop it. Scored merges have no such form: BPE orders pairs, and scores order the results.
"""

import functools
import itertools
import json
import re
import sys
from collections.abc import Sequence
from typing import Any

from .patterns import BYTES_ONLY
from .tables import Table

_ANY = r"[\s\S]"
_NO_UNKNOWN_TOKEN = "<no unknown token>"
# The syntax that Python and Oniguruma, the library's engine, read alike once each class is written out.
_PART = re.compile(
    r"(?P<set>\[\^?\]?(?:\\.|\[(?!:)|[^\\\[\]])*\]|\\[pP]\{\w+\}|\\[dDsSwW]|\.)"
    r"|(?P<escaped>\\[^0-9A-Za-z]|\\[tnrfv]|\\x[0-9A-Fa-f]{2}|\\u[0-9A-Fa-f]{4})"
    r"|(?P<open>\((?:\?:|(?!\?)))|(?P<close>\))|(?P<bar>\|)"
    r"|(?P<repeat>[?*+](?:\?(?!\)))?|\{[0-9]{1,3}(?:,[0-9]{0,3})?\})(?![?*+{])"
    r"|(?P<literal>[^\\\[(){?*+^$])",
    re.DOTALL,
)


def _literal(text: str) -> str:
    return "".join(char if char.isalnum() else f"\\x{{{ord(char):X}}}" for char in text)


@functools.cache
def _code_points() -> str:
    return "".join(map(chr, itertools.chain(range(0xD800), range(0xE000, sys.maxunicode + 1))))


@functools.lru_cache
def _written_out(runs: Any) -> str:
    """The characters of a class, as Python has them. `runs` matches one or more of them."""
    ranges = (f"{_literal(run[0])}-{_literal(run[-1])}" for run in runs.findall(_code_points()))
    return f"[{listed}]" if (listed := "".join(ranges)) else "(?!)"


def _restated(table: Table) -> str | None:
    """The table's pattern for the library, or None if it has anything that the two may read differently."""
    pattern, at = table.pattern or "", 0
    restated, starts, repeats_empty = list[str](), list[int](), False
    while at < len(pattern):
        if not (part := _PART.match(pattern, at)) or (part["repeat"] and repeats_empty):
            return None
        at, repeats_empty = part.end(), False
        if part["set"] or part["escaped"]:
            restated.append(_written_out(table.compiled(f"{part[0]}+")))
        else:
            restated.append("(?:" if part["open"] else _literal(part[0]) if part["literal"] else part[0])
        if part["open"]:
            starts.append(part.start())
        elif part["close"]:
            repeats_empty = bool(table.compiled(pattern[starts.pop() : at]).fullmatch(""))
    return "".join(restated)


def _longest(names: Sequence[str], start: int = 0) -> str:
    """A trie as a regex, which tries the longer token first. `names` are sorted, and are alike up to `start`."""
    branches = []
    for _, group in itertools.groupby((name for name in names if len(name) > start), lambda name: name[start]):
        alike, end = list(group), start + 1
        while end < len(alike[0]) and alike[0][end] == alike[-1][end]:
            end += 1
        rest = f"(?:{_longest(alike, end)}{'|' * (len(alike[0]) == end)})" if len(alike) > 1 else ""
        branches.append(_literal(alike[0][start:end]) + rest)
    return "|".join(branches)


def _regex_of(table: Table) -> str | None:
    """What it does not match is dropped, so it matches all but the white space that the rule passes over."""
    if table.split in ("characters", "bytes"):
        return _ANY
    if table.split == "longest":
        return f"{_longest(sorted(table.tokens))}|{_ANY}"
    visible = _written_out(re.compile(r"\S+"))
    if table.split == "words":
        return f"{visible}+"
    if table.split == "scores" or not (restated := _restated(table)):
        return None
    # A character that the pattern leaves out is unknown, and the model must not find it in the table.
    is_exact = all(table.compiled().match(name) for name in table.ids if len(name) == 1 and not name.isspace())
    return f"{restated}|{visible}" if is_exact else None


def tokenizer_json_of(table: Table) -> bytes | None:
    if not (pattern := _regex_of(table)):
        return None
    names = {i: name for name, i in table.ids.items()}
    vocab = {names.get(i, f"<unused {i}>"): i for i in range(max(names) + 1)}
    if _NO_UNKNOWN_TOKEN in vocab or len(vocab) <= max(names):
        raise ValueError(f"a token is spelled {_NO_UNKNOWN_TOKEN!r}, or like an unused id; rename it.")
    split = {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Removed", "invert": True}
    joining = None if table.joiner else {"type": "Fuse"}  # With no decoder, the library joins tokens by spaces.
    description = {
        "version": "1.0",
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": [BYTES_ONLY, split]} if table.is_byte_level else split,
        "model": {"type": "WordLevel", "vocab": vocab, "unk_token": table.unk or _NO_UNKNOWN_TOKEN},
        "decoder": BYTES_ONLY if table.is_byte_level else joining,
    }
    return json.dumps(description).encode()

"""Tells from a file's first bytes that it is not what its name says. Read by its name, some would pass as text."""

import codecs
import json
import re
from contextlib import suppress

from .places import TEXT_SUFFIXES, CorpusFile

_STARTS = (
    (rb"\xff\xfe|\xfe\xff|([^\0]\0){4}|(\0[^\0]){4}", "UTF-16", "save it as UTF-8"),
    (rb"\x1f\x8b", "gzip", "end its name with .gz"),
    (rb"\x28\xb5\x2f\xfd", "zstd", "end its name with .zst"),
    (rb"PAR1\x15", "Parquet", "end its name with .parquet"),
    (rb"ARROW1\0\0|\xff{4}", "Arrow", "end its name with .arrow"),
    (rb"version https://git-lfs\.github\.com/spec/", "a Git LFS pointer", "run `git lfs pull`"),
)
_INDENTED_JSON = rb"\s*[\[{][ \t\r]*\n[ \t]+[\[{\"]"


def mislabel(file: CorpusFile, start: bytes, *, by_line: bool, text_field: str | None = None) -> tuple[str, str] | None:
    """What the file is, and what to do about it. `text_field` is given when texts are wanted, not conversations."""
    start = start.removeprefix(codecs.BOM_UTF8)
    for pattern, kind, remedy in _STARTS:
        if re.match(pattern, start):
            return kind, remedy
    if by_line and b"\n" not in start and start.count(b"\r") > 1:
        return "one line, since its lines end with CR alone", "save it with LF or CRLF"
    if file.format == "jsonl":
        if file.suffix != ".json" and re.match(_INDENTED_JSON, start):
            return "plain JSON, not JSON Lines", "end its name with .json"
    elif file.format == "text" and file.suffix not in TEXT_SUFFIXES and start.startswith(b"{"):
        with suppress(ValueError, RecursionError):
            if text_field in json.loads(start.partition(b"\n")[0]):
                return "JSON Lines", "end its name with .jsonl (or with .txt, to read it as text)"
    return None

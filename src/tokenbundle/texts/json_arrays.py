"""A `.json` file that is not JSON Lines: an array of records, or records that each take several lines.

It is parsed a record at a time, so memory does not grow with the file. pyarrow reads no array.
"""

import codecs
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from ..errors import BundleError
from .chats import opens_chat
from .places import CorpusFile

_SPACE = re.compile(r"[ \t\r\n]*")
_TOKEN_CHARS = 16  # A fault this near the end of what has been read may be a cut `-Infinity` or `\ud83e\udd89`.


def is_plain_json(file: CorpusFile, start: bytes) -> bool:
    """Whether a file with these first bytes is read here. In JSON Lines, a line may be a list of messages."""
    start = start.removeprefix(codecs.BOM_UTF8).lstrip()
    if file.suffix != ".json" or not re.match(rb"\[|\{[ \t]*[\r\n]", start):
        return False
    with suppress(ValueError, RecursionError, IndexError):
        return not opens_chat(json.loads(start.partition(b"\n")[0])[0])
    return True


class _Parser:
    def __init__(self, file: CorpusFile, texts: Iterator[str], max_chars: int) -> None:
        self._file, self._texts, self._max_chars = file, texts, max_chars
        self._text, self._at = "", 0
        self._lines_before = 0  # the line ends before `_text`
        self._decode = json.JSONDecoder().raw_decode

    def fault(self, cause: str, at: int | None = None) -> BundleError:
        line = self._lines_before + self._text.count("\n", 0, self._at if at is None else at) + 1
        return BundleError(cause, "mend it.", place=f"{self._file} line {line}")

    def _read_more(self) -> bool:
        """It doubles what is left, so that a long record is parsed only a few times."""
        parts, wanted = [], len(self._text) - self._at + 1
        while wanted > 0 and (part := next(self._texts, None)) is not None:
            parts.append(part)
            wanted -= len(part)
        if parts:
            self._lines_before += self._text.count("\n", 0, self._at)
            self._text, self._at = "".join([self._text[self._at :], *parts]), 0
        return bool(parts)

    def peek(self) -> str:
        """The next character that is not white space, or nothing at the end."""
        while True:
            space = _SPACE.match(self._text, self._at)
            self._at = space.end() if space else self._at
            if self._at < len(self._text) or not self._read_more():
                return self._text[self._at : self._at + 1]

    def take(self, char: str) -> bool:
        found = self.peek() == char
        self._at += found
        return found

    def value(self) -> Any:
        self.peek()
        while True:
            fault = None
            try:
                value, end = self._decode(self._text, self._at)
            except json.JSONDecodeError as error:
                # A string that is not closed is reported at its start.
                is_open = self._text.startswith('"', error.pos)
                fault, end = error, len(self._text) if is_open else error.pos
            except (ValueError, RecursionError) as error:
                raise self.fault("JSON that is nested too deeply, or has too long a number") from error
            if end - self._at > self._max_chars:
                raise self.fault(f"a record is not closed within the limit of {self._max_chars / 1e6:g} MB")
            if end + _TOKEN_CHARS > len(self._text) and self._read_more():
                continue
            if fault:
                raise self.fault(f"not JSON ({fault.msg.removesuffix(' at')})", fault.pos) from fault
            self._at = end
            return value

    def items(self) -> Iterator[Any]:
        """Those of the array that has just been opened."""
        if self.take("]"):
            return
        yield self.value()
        while self.take(","):
            yield self.value()
        if not self.take("]"):
            raise self.fault("not JSON (a comma or the array's end is missing)")


def json_records(file: CorpusFile, texts: Iterator[str], max_chars: int, text_field: str | None) -> Iterator[Any]:
    """An array of messages is one record. Broken JSON stops the reading, since the next record cannot be found."""
    parser = _Parser(file, texts, max_chars)
    while parser.peek():
        if not parser.take("["):
            yield parser.value()
            continue
        items = parser.items()
        for number, item in enumerate(items):
            is_chat = not number and opens_chat(item) and text_field not in item
            yield [item, *items] if is_chat else item

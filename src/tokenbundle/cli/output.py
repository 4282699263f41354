"""Writing to a stream that may have a narrow encoding, be on a full disk, or be a closed pipe."""

import os
from collections.abc import Callable, Iterator
from typing import Any, TextIO

from ..markup import printable


def printable_lines(describe: Callable[[Any], Iterator[str]]) -> Callable[[Any], Iterator[str]]:
    """Makes a report's lines safe for a terminal."""
    return lambda report: map(printable, describe(report))


def write(text: str, stream: TextIO) -> bool:
    """Returns False if the reader, such as `head`, has closed the pipe."""
    encoding = stream.encoding or "utf-8"
    try:
        stream.write(text.encode(encoding, "backslashreplace").decode(encoding))
        stream.flush()
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())  # Python flushes it once more as it ends.
        if not isinstance(error, BrokenPipeError):
            raise
        return False
    return True

"""Blocks of documents as the engine's `Documents`: a sequence of str that is held as UTF-8 in one buffer.

The functions need the engine. They give None for a block with anything unusual in it, which is then read in Python.
"""

from typing import Any

import numpy as np

_OFFSET_TYPES = {"string": np.int32, "binary": np.int32, "large_string": np.int64, "large_binary": np.int64}


def packed_json_lines(block: bytes, field: str) -> Any:
    from .._engine import Documents

    return Documents.of_json_lines(block, field.encode(errors="surrogatepass"))


def packed_text(block: bytes) -> Any:
    from .._engine import Documents

    return Documents.of_text(block)


def packed_column(column: Any) -> Any:
    from .._engine import Documents

    if column.null_count or not len(column) or str(column.type) not in _OFFSET_TYPES:
        return None
    _, offsets, data = column.buffers()
    offsets = np.frombuffer(offsets, _OFFSET_TYPES[str(column.type)], column.offset + len(column) + 1)[column.offset :]
    return Documents.of_column(offsets.astype(np.int64), np.frombuffer(data or b"", np.uint8))

"""Megatron's indexed format. A `.bin` is flat ids, and its `.idx`, all little-endian, is:

    "MMIDIDX\\0\\0", version 1 (u64), type code (u8), sequences N (u64), N + 1 (u64),
    N lengths (i32), N byte offsets (i64), the first sequence of each document and then N (i64)

Here each document is one sequence.

In llm.c's layout the ids follow a header of 256 i32: a magic number, a version, the number of ids, and zeros. The index
counts that header in its byte offsets, so it is still a valid one.
"""

import struct
from typing import Any

import numpy as np

from ..errors import BundleError

DTYPES: dict[str, np.dtype[Any]] = {"uint8": np.dtype("u1"), "int32": np.dtype("<i4"), "uint16": np.dtype("<u2")}
_CODES = {"uint8": 1, "int32": 4, "uint16": 8}
_HEADER = struct.Struct("<9sQBQQ")
_MAGIC = b"MMIDIDX\0\0"
HEADER_BYTES = {"megatron": 0, "llm.c": 1024}  # before the ids in a `.bin`, for each layout
_LLM_C_VERSIONS = {"uint16": (20240520, 1), "int32": (20240801, 7)}  # its formats for GPT-2 and for Llama 3


def llm_c_header(tokens: int, dtype: str) -> bytes:
    if tokens >= 1 << 31:
        raise BundleError(
            f"a shard has {tokens:,} ids, more than llm.c's header can count", "lower --shard-mb, or divide the file."
        )
    return struct.pack("<3i", *_LLM_C_VERSIONS[dtype], tokens).ljust(HEADER_BYTES["llm.c"], b"\0")


def index_size_bytes(documents: int) -> int:
    return _HEADER.size + 20 * documents + 8


def index_bytes(lengths: np.ndarray, dtype: str, header_bytes: int) -> bytes:
    count = len(lengths)
    byte_offsets = header_bytes + (np.cumsum(lengths, dtype=np.int64) - lengths) * DTYPES[dtype].itemsize
    arrays = lengths.astype("<i4"), byte_offsets.astype("<i8"), np.arange(count + 1, dtype="<i8")
    return b"".join([_HEADER.pack(_MAGIC, 1, _CODES[dtype], count, count + 1), *(part.tobytes() for part in arrays)])


def parse_index(data: bytes, dtype: str, header_bytes: int, path: object) -> np.ndarray:
    """The offsets, in ids, of each document and of the end."""

    def refusal(cause: str) -> BundleError:
        return BundleError(cause, "delete it and run `encode` again.", place=path)

    if len(data) < _HEADER.size or not data.startswith(_MAGIC):
        raise refusal("not an index in Megatron's format")
    _, version, code, count, _ = _HEADER.unpack_from(data)
    if version != 1 or code != _CODES[dtype]:
        raise refusal(f"not a version 1 index of {dtype} ids")
    if len(data) != index_size_bytes(count):
        raise refusal(f"it has {len(data):,} bytes, and its {count:,} documents need {index_size_bytes(count):,}")
    lengths = np.frombuffer(data, "<i4", count, _HEADER.size)
    if (lengths <= 0).any() or data != index_bytes(lengths, dtype, header_bytes):
        raise refusal("its lengths and offsets disagree")
    return np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])

"""Reads the metadata and the list of tensors of a GGUF file.

The `gguf` package's reader takes 10 s for a vocabulary of 150,000 ids, and follows a damaged length without end.
"""

import math
import struct
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

from gguf import GGML_QUANT_SIZES, GGMLQuantizationType

from ..errors import BundleError

MAX_HEADER_BYTES = 256 << 20
_NUMBERS = dict(zip((0, 1, 2, 3, 4, 5, 6, 7, 10, 11, 12), "BbHhIif?Qqd", strict=True))  # by GGUF's code for the type
_STRING, _ARRAY = 8, 9
_MOST_ITEMS = 4_000_000


@dataclass(frozen=True)
class TensorPlace:
    kind: GGMLQuantizationType
    shape: tuple[int, ...]  # in numpy's order
    start: int  # in the file

    @property
    def row_bytes(self) -> int:
        count, size = GGML_QUANT_SIZES[self.kind]
        return self.shape[-1] // count * size


@dataclass(frozen=True)
class Header:
    path: Path
    metadata: dict[str, Any]
    tensors: dict[str, TensorPlace]

    def get(self, key: str, kind: type, default: Any = None) -> Any:
        value = self.metadata.get(key, default)
        if key in self.metadata and type(value) is not kind:
            raise BundleError(f"its {key} is no {kind.__name__}", "convert the model again.", place=self.path)
        return value

    def list_of(self, key: str, kind: type) -> list[Any]:
        items = self.get(key, list, [])
        if items and type(items[0]) is not kind:
            raise BundleError(f"its {key} is no list of {kind.__name__}", "convert the model again.", place=self.path)
        return items


class _Fields:
    def __init__(self, file: BinaryIO) -> None:
        self._file, self.position = file, 0

    def take(self, size: int) -> bytes:
        if self.position + size > MAX_HEADER_BYTES:
            raise ValueError(f"its header is damaged, or over the limit of {MAX_HEADER_BYTES >> 20} MB")
        if len(data := self._file.read(size)) < size:
            raise ValueError("it is cut off")
        self.position += size
        return data

    def number(self, size: int) -> int:
        return int.from_bytes(self.take(size), "little")

    def count(self) -> int:
        if (count := self.number(8)) > _MOST_ITEMS:
            raise ValueError(f"a list is damaged, or over the limit of {_MOST_ITEMS:,} items")
        return count

    def text(self) -> str:
        return self.take(self.number(8)).decode("utf-8", "replace")

    def values(self, kind: int, count: int) -> list[Any]:
        if kind == _STRING:
            return [self.text() for _ in range(count)]
        if kind not in _NUMBERS:
            raise ValueError(f"a value has the unknown type {kind}")
        layout = struct.Struct(f"<{count}{_NUMBERS[kind]}")
        return list(layout.unpack(self.take(layout.size)))

    def value(self) -> Any:
        kind = self.number(4)
        return self.values(self.number(4), self.count()) if kind == _ARRAY else self.values(kind, 1)[0]

    def tensor(self) -> tuple[tuple[int, ...], GGMLQuantizationType, int]:
        if not 1 <= (rank := self.number(4)) <= 4:
            raise ValueError(f"a tensor has {rank} dimensions")
        shape = tuple(reversed([self.number(8) for _ in range(rank)]))
        return shape, GGMLQuantizationType(self.number(4)), self.number(8)


def _parse(fields: _Fields, path: Path) -> Header:
    if fields.take(4) != b"GGUF":
        raise ValueError("it does not start with GGUF, so it is another kind of file or a Git LFS pointer")
    if (version := fields.number(4)) not in (2, 3):
        raise ValueError(f"it has format {version}, and this release reads 2 and 3")
    tensor_count, value_count = fields.count(), fields.count()
    metadata = {fields.text(): fields.value() for _ in range(value_count)}
    listed = {fields.text(): fields.tensor() for _ in range(tensor_count)}
    alignment = max(Header(path, metadata, {}).get("general.alignment", int, 32), 1)
    start = fields.position + -fields.position % alignment
    tensors = {name: TensorPlace(kind, shape, start + offset) for name, (shape, kind, offset) in listed.items()}
    size = path.stat().st_size
    for name, tensor in tensors.items():
        if tensor.start + math.prod(tensor.shape[:-1]) * tensor.row_bytes > size:
            raise ValueError(f"it is cut off before the end of {name}")
    return Header(path, metadata, tensors)


def read_header(path: Path) -> Header:
    try:
        with path.open("rb") as file:
            fields = _Fields(file)
            return _parse(fields, path)
    except OSError as error:
        raise BundleError(f"{error.strerror}", "check the path.", place=path) from error
    except ValueError as error:
        place = f"{path}, byte {fields.position:,}"
        raise BundleError(str(error), "download it or convert the model again.", place=place) from error

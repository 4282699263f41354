"""Changes some tensors of a safetensors file. The others are copied as bytes, so memory holds one tensor at a time."""

import json
import math
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, BinaryIO

import torch
from safetensors import safe_open

_BLOCK_BYTES = 16 << 20


def read_tensor(path: Path, name: str) -> torch.Tensor:
    with safe_open(path, "pt") as file:
        return file.get_tensor(name)


def _header(file: BinaryIO) -> dict[str, Any]:
    return json.loads(file.read(int.from_bytes(file.read(8), "little")))


def _write(file: BinaryIO, tensor: torch.Tensor) -> None:
    file.write(tensor.contiguous().view(torch.uint8).numpy().data)


def rewrite_tensors(path: Path, shapes: Mapping[str, list[int]], change: Callable[[str], torch.Tensor]) -> int:
    """`change` gives each tensor that `shapes` names, in that shape and its old dtype. Returns the growth in bytes."""
    draft = path.with_name(f"{path.name}.part")
    with path.open("rb") as source, draft.open("wb") as target:
        old = _header(source)
        data_start, end = source.tell(), 0
        header = {"__metadata__": old.pop("__metadata__")} if "__metadata__" in old else {}
        names = sorted(old, key=lambda name: old[name]["data_offsets"])
        sizes = {name: old[name]["data_offsets"][1] - old[name]["data_offsets"][0] for name in names}
        for name in names:
            shape, size = old[name]["shape"], sizes[name]
            if name in shapes:
                shape, size = shapes[name], size // math.prod(shape) * math.prod(shapes[name])
            header[name] = old[name] | {"shape": shape, "data_offsets": [end, end + size]}
            end += size
        text = json.dumps(header, separators=(",", ":")).encode()
        text += b" " * (-len(text) % 8)  # Readers map the tensors, which must then be aligned.
        target.write(len(text).to_bytes(8, "little") + text)
        for name in names:
            if name in shapes:
                _write(target, change(name))
                continue
            source.seek(data_start + old[name]["data_offsets"][0])
            for done in range(0, sizes[name], _BLOCK_BYTES):
                target.write(source.read(min(sizes[name] - done, _BLOCK_BYTES)))
    draft.replace(path)
    return end - sum(sizes.values())

"""What the headers of safetensors files and a config tell of a model. No tensor is read."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..bundle.names import is_loaded_weights, is_weights

MAX_HEADER_BYTES = 1 << 26
Shapes = dict[str, list[int]]
_TOKEN_TABLES = (
    re.compile(r"(^|\.)(wte|embed(_tokens|_in|dings?)?|(word|tok|token)_emb(eddings?)?|shared)\.weight$"),
    re.compile(r"(^|\.)(lm_head|embed_out)\.weight$"),
)


def tensor_shapes(path: Path, *, must_be_whole: bool = False) -> Shapes | None:
    """None if the header cannot be read or, where it `must_be_whole`, if the file ends before its last tensor."""
    try:
        with path.open("rb") as file:
            size = int.from_bytes(file.read(8), "little")
            if size > MAX_HEADER_BYTES:
                return None
            header = json.loads(file.read(size))
        header.pop("__metadata__", None)
        if must_be_whole:
            data_bytes = max((tensor["data_offsets"][1] for tensor in header.values()), default=0)
            if path.stat().st_size < 8 + size + data_bytes:
                return None
        return {name: list(map(int, tensor["shape"])) for name, tensor in header.items()}
    except (OSError, ValueError, AttributeError, LookupError, TypeError, OverflowError, RecursionError):
        return None


def loaded_shapes(headers: Mapping[str, Shapes | None]) -> Shapes:
    """The tensors of the files that transformers would load. Others count only where there are no such files."""
    whole = [name for name in headers if name == "model.safetensors"]
    shards, variants = (list(filter(test, headers)) for test in (is_loaded_weights, is_weights))
    files = whole or shards or variants or headers
    return {name: shape for file in files for name, shape in (headers[file] or {}).items()}


def embedding_rows(shapes: Shapes, config: Mapping[str, Any]) -> dict[str, int]:
    """How many ids the model has room for, by each tensor or setting that tells."""
    rows = {}
    for pattern in _TOKEN_TABLES:
        # A model of several parts may have smaller tables, for sounds or images.
        tables = [(shape[0], name) for name, shape in shapes.items() if pattern.search(name) and len(shape) == 2]
        if tables:
            count, name = max(tables)
            rows[name] = count
    for part in (config, config.get("text_config")):
        if isinstance(part, dict) and type(part.get("vocab_size")) is int:
            rows["vocab_size in config.json"] = part["vocab_size"]
    return rows

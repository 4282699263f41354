"""The tensors that have a row for each id: embeddings, output layers, their biases, and value embeddings."""

import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..errors import BundleError
from ..models.saved import SavedModel
from ..models.tensors import tensor_shapes

_OUTPUT = re.compile(
    r"(^|\.)(lm_head|embed_out|output|output_layer|output_projection|unembed\w*|head|decoder|proj_out|ff_out"
    r"|predictions|vocab_projector|generator_lm_head)(\.(linear|decoder|out_proj))?\.(weight|bias)$|final_logits_bias$"
)
_INPUT = re.compile(r"(?i)emb|(^|\.)(wte|shared)\.weight$")
_NOT_BY_TOKEN = re.compile(r"(?i)pos|wpe|token_type|norm|patch|vision|visual|audio|rotary|proj\w*\.")
_IN_A_LAYER = re.compile(r"\.\d+\.")
_LEAVE_OUT = "or pass --tokenizer-only"


@dataclass(frozen=True)
class Table:
    path: Path
    name: str
    shape: list[int]
    axis: int  # the one that the ids run along
    is_output: bool

    @property
    def rows(self) -> int:
        return self.shape[self.axis]

    def shape_with(self, rows: int) -> list[int]:
        return [*self.shape[: self.axis], rows, *self.shape[self.axis + 1 :]]

    def growth(self, rows: int) -> int:
        return math.prod(self.shape_with(rows)) - math.prod(self.shape)


def all_shapes(model: SavedModel) -> Iterator[tuple[Path, str, list[int]]]:
    for path in (model.folder / name for name in model.files if name.endswith(".safetensors")):
        yield from ((path, name, shape) for name, shape in (tensor_shapes(path) or {}).items())


def parameter_count(model: SavedModel) -> int:
    """The numbers in the model's files."""
    return sum(math.prod(shape) for _, _, shape in all_shapes(model))


def _other_sizes(config: Mapping[str, Any]) -> Iterator[int]:
    for key, value in config.items():
        if isinstance(value, dict):
            yield from _other_sizes(value)
        elif type(value) is int and "vocab" not in key and "token" not in key:
            yield value


def find_tables(model: SavedModel, size: int) -> list[Table]:
    """A table is known by its name and its rows. A tensor that has the rows and an unknown name is not guessed at."""
    if model.adapter is not None:
        raise BundleError("it has a PEFT adapter", "save model.merge_and_unload() and name that.", place=model.folder)
    if "quantization_config" in model.config:
        raise BundleError("it is quantized", f"name the model that it was made from, {_LEAVE_OUT}.", place=model.folder)
    row_counts, other_sizes = {size, *model.rows.values()}, set(_other_sizes(model.config))
    tables = []
    for path, name, shape in all_shapes(model):
        is_in_a_layer = bool(_IN_A_LAYER.search(name))
        is_output = bool(_OUTPUT.search(name)) and not is_in_a_layer
        is_input = len(shape) == 2 and _INPUT.search(name) and not _NOT_BY_TOKEN.search(name)
        axes = [axis for axis, length in enumerate(shape) if length in row_counts]
        if axes and (is_output or is_input):
            tables.append(Table(path, name, shape, axes[0], is_output))
        elif axes and not is_in_a_layer and shape[axes[0]] not in other_sizes:
            raise BundleError(
                f"its tensor {name} has a row for each id, and is neither an embedding nor an output layer by its name",
                f"rename it, {_LEAVE_OUT}.",
                place=model.folder,
            )
    if not tables:
        raise BundleError(f"no tensor has {size:,} rows", f"check the tokenizer, {_LEAVE_OUT}.", place=model.folder)
    return tables


def resized_rows(rows: int, size: int, new_size: int) -> int:
    """A padded table stays padded to the same kind of round number. New ids take its padding rows first."""
    if rows <= size:
        return new_size if rows == size else rows
    if size < new_size <= rows:
        return rows
    multiple = math.gcd(rows, 128 if rows - size >= 64 else 64)
    return -(-new_size // multiple) * multiple

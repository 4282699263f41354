"""A model's tensors as llama.cpp lays them out, read a block of rows at a time: writing them, and comparing them."""

import json
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import repeat
from pathlib import Path

import numpy as np
from gguf import GGML_QUANT_SIZES, GGUFWriter, dequantize, quantize
from gguf import GGMLQuantizationType as Kind
from tqdm import tqdm

from ..bundle.names import is_loaded_weights
from ..errors import BundleError
from ..models.saved import SavedModel
from ..report import Check, Finding
from .header import Header, TensorPlace
from .network import EMBEDDINGS, OUTPUT, Network, Slot, network_of

KINDS = {"float32": Kind.F32, "float16": Kind.F16, "bfloat16": Kind.BF16, "q8_0": Kind.Q8_0}
_BLOCK_VALUES = 1 << 22
# Older saves have these tensors, and nothing reads them.
_BUFFERS = re.compile(r".*\.(attn\.(masked_)?bias|rotary_emb\.inv_freq)")
_AGAIN = "write the file again from this model"


def _rows(path: Path, place: TensorPlace) -> Iterator[np.ndarray]:
    """A tensor's values as float32, in blocks of rows."""
    count, step = math.prod(place.shape[:-1]), max(_BLOCK_VALUES // max(place.shape[-1], 1), 1)
    for first in range(0, count, step):
        size, start = min(step, count - first) * place.row_bytes, place.start + first * place.row_bytes
        yield dequantize(np.fromfile(path, np.uint8, size, offset=start).reshape(-1, place.row_bytes), place.kind)


def _stored_tensors(model: SavedModel) -> dict[str, tuple[Path, TensorPlace]]:
    """`find_saved_model` has checked the headers."""
    found = {}
    for path in (model.folder / name for name in model.files if is_loaded_weights(name) and "index" not in name):
        with path.open("rb") as file:
            header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
            start = file.tell()
        for name, entry in header.items():
            if name == "__metadata__" or _BUFFERS.fullmatch(name):
                continue
            if entry["dtype"] not in ("F32", "F16", "BF16"):
                raise BundleError(
                    f"{name} is of the type {entry['dtype']}", "save it in float32 or 16 bits.", place=path
                )
            place = TensorPlace(Kind[entry["dtype"]], tuple(entry["shape"]), start + entry["data_offsets"][0])
            found[name.removeprefix("model.").removeprefix("transformer.")] = path, place
    return found


@dataclass(frozen=True)
class Weights:
    network: Network
    slots: dict[str, Slot]  # the network's, and an output layer if it is not tied
    stored: dict[str, tuple[Path, TensorPlace]]

    @staticmethod
    def of(model: SavedModel) -> "Weights":
        stored = _stored_tensors(model)
        network = network_of(model, len(stored))
        slots, head = dict(network.slots), Slot("lm_head.weight", network.slots[EMBEDDINGS].shape)
        if not network.is_tied or head.origin in stored:
            slots[OUTPUT] = head
        wanted = {slot.origin: slot.shape[::-1] if slot.is_transposed else slot.shape for slot in slots.values()}
        for name in sorted({*wanted, *stored}):
            shape = stored[name][1].shape if name in stored else None
            if shape != wanted.get(name):
                found = "is missing" if shape is None else f"has the shape {list(shape)}"
                cause = f"{name} {found}, and config.json asks for {list(wanted.get(name, ())) or 'no such tensor'}"
                raise BundleError(cause, "save the model again.", place=model.folder)
        weights = Weights(network, slots, stored)
        if network.is_tied and OUTPUT in slots:
            if not all(map(np.array_equal, weights.rows(EMBEDDINGS), weights.rows(OUTPUT))):
                cause = "config.json ties lm_head to the embeddings, but the two differ"
                raise BundleError(cause, "set tie_word_embeddings as it was in training.", place=model.folder)
            del slots[OUTPUT]
        return weights

    def shapes(self) -> dict[str, tuple[int, ...]]:
        return {name: each.shape for name, each in (self.slots | self.network.computed).items()}

    def rows(self, name: str) -> Iterator[np.ndarray]:
        """The values of one of the GGUF's tensors, in the blocks that `_rows` makes."""
        if name in self.network.computed:
            yield self.network.computed[name][None]
            return
        slot = self.slots[name]
        blocks = _rows(*self.stored[slot.origin])
        if not (slot.is_transposed or slot.rotary_heads):
            yield from blocks
            return
        whole = np.concatenate(list(blocks))
        if slot.is_transposed:
            whole = whole.T
        else:
            whole = whole.reshape(slot.rotary_heads, 2, slot.shape[0] // slot.rotary_heads // 2, -1).swapaxes(1, 2)
        whole, step = whole.reshape(-1, slot.shape[-1]), max(_BLOCK_VALUES // slot.shape[-1], 1)
        yield from (np.ascontiguousarray(whole[at : at + step]) for at in range(0, len(whole), step))

    def kind_of(self, name: str, dtype: str | None) -> Kind:
        """llama.cpp wants float32 for norms, biases and positions. Q8_0 needs rows that are a multiple of 32 long."""
        if len(shape := self.shapes()[name]) == 1 or name.startswith("position_embd"):
            return Kind.F32
        kind = KINDS[dtype] if dtype else self.stored[self.slots[name].origin][1].kind
        return Kind.F16 if shape[-1] % GGML_QUANT_SIZES[kind][0] else kind


def _converted(weights: Weights, name: str, place: TensorPlace) -> np.ndarray:
    data, done = np.empty((math.prod(place.shape[:-1]), place.row_bytes), np.uint8), 0
    for block in weights.rows(name):
        largest = np.finfo(np.float16 if place.kind in (Kind.F16, Kind.Q8_0) else np.float32).max
        if not np.abs(block).max() <= largest:
            cause = f"{name} has values that are no numbers, or are beyond the range of {place.kind.name}"
            raise BundleError(cause, "check the weights, or pass --dtype bfloat16.")
        data[done : done + len(block)] = quantize(block, place.kind).view(np.uint8)
        done += len(block)
    return data


def write_with_tensors(writer: GGUFWriter, weights: Weights | None, dtype: str | None) -> None:
    """Writes the whole file, whose metadata the writer has."""
    shapes = weights.shapes() if weights else {}
    places = {name: TensorPlace(weights.kind_of(name, dtype), shapes[name], 0) for name in shapes} if weights else {}
    for name, place in places.items():
        size = math.prod(place.shape[:-1]) * place.row_bytes
        writer.add_tensor_info(name, place.shape, np.dtype(np.float32), size, place.kind)
    try:
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_ti_data_to_file()
        for name, place in tqdm(places.items(), "Writing the GGUF", unit=" tensors", leave=False, disable=None):
            assert weights
            writer.write_tensor_data(_converted(weights, name, place))
    finally:
        writer.close()


def _tolerance(kind: Kind) -> float:
    """How far rounding to this type may move a row, as a share of its length. A misplaced row is 1.4 away."""
    count, size = GGML_QUANT_SIZES[kind]
    return {Kind.F32: 1e-6, Kind.F16: 1e-3, Kind.BF16: 4e-3}.get(kind) or min(6 * 2 ** (-8 * size / count), 0.45)


@np.errstate(all="ignore")  # Damaged weights may overflow, and then fail the comparison.
def _is_rounded(right: np.ndarray, found: np.ndarray, kind: Kind) -> bool:
    lengths = np.linalg.norm(right, axis=-1)
    allowed = _tolerance(kind) * (lengths + lengths.mean()) + 1e-6
    return bool((np.linalg.norm(found - right, axis=-1) <= allowed).all())


def _tensor_faults(weights: Weights, header: Header) -> Iterator[str]:
    shapes = weights.shapes()
    yield from (f"it lacks {name}" for name in shapes if name not in header.tensors)
    for name, place in tqdm(header.tensors.items(), "Comparing", unit=" tensors", leave=False, disable=None):
        origin = EMBEDDINGS if name == OUTPUT and name not in shapes else name  # Some files repeat a tied table.
        if place.shape != shapes.get(origin):
            right = list(shapes.get(origin, ())) or "lacks it"
            yield f"{name} has the shape {list(place.shape)}, and the source {right}"
        elif not all(map(_is_rounded, weights.rows(origin), _rows(header.path, place), repeat(place.kind))):
            yield f"{name} differs by more than rounding to {place.kind.name} explains"


def _setting_faults(network: Network, header: Header) -> Iterator[str]:
    if (architecture := header.get("general.architecture", str)) != network.architecture:
        yield f"its architecture is {architecture!r}, and the source's {network.architecture!r}"
        return
    right, prefix = network.settings, f"{architecture}."
    found = {key.removeprefix(prefix): value for key, value in header.metadata.items() if key.startswith(prefix)}
    heads = right["attention.head_count"]
    assert isinstance(heads, int) and isinstance(width := right["embedding_length"], int)
    defaults = {"attention.head_count_kv": heads, "rope.freq_base": 10000.0, "rope.scaling.factor": 1.0}
    defaults |= dict.fromkeys(("attention.key_length", "attention.value_length"), width // heads)
    defaults["rope.dimension_count"] = found.get("attention.key_length", width // heads)
    for key in sorted({*right, "rope.scaling.factor"} - {"context_length"}):
        expected, value = right.get(key, defaults.get(key)), found.get(key, defaults.get(key))
        is_close = (
            isinstance(value, float) and isinstance(expected, float) and math.isclose(value, expected, rel_tol=1e-6)
        )
        if value != expected and not is_close:
            yield f"its {key} is {value!r}, and the source's {expected!r}"


def check_network(weights: Weights, header: Header) -> Iterator[Check]:
    def check(name: str, count: int, unit: str, faults: Iterator[str]) -> Check:
        fault = next(faults, None)
        return Check(
            name, count, unit, (Finding(f"the GGUF is not the source's model: {fault}", _AGAIN),) if fault else ()
        )

    network = weights.network
    yield check("settings equal the source's", len(network.settings), "settings", _setting_faults(network, header))
    yield check("weights are the source's", len(header.tensors), "tensors", _tensor_faults(weights, header))

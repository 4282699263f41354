"""A model of any architecture that `save_pretrained` wrote. Its files go into a bundle as they are."""

import codecs
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..bundle.model_classes import ARCHITECTURES
from ..bundle.names import CONFIG, GENERATION_CONFIG, is_inside, is_loaded_weights, is_weights
from ..bundle.released import siblings_of
from ..errors import BundleError
from ..files import file_names, read_bounded, read_json
from .tensors import MAX_HEADER_BYTES, Shapes, embedding_rows, loaded_shapes, tensor_shapes

_WHOLE, _INDEX = "model.safetensors", "model.safetensors.index.json"
_PICKLED = re.compile(r"pytorch_model[^/]*\.bin")
_COMPANIONS = re.compile(
    r"(generation_config|(video_)?preprocessor_config|processor_config|quantiz(e|ation)_config|chat_template)\.json"
    r"|(LICEN[CS]E|NOTICE|USE_POLICY)([.-][^/]*)?"
    # sentence-transformers would pool in another way without these.
    r"|(modules|sentence_bert_config|config_sentence_transformers)\.json|\d+_\w+/(config\.json|model\.safetensors)"
)
_SPARE_ROWS = 1024  # Tables are padded to a round size, but by less than this.
_LEAVE_OUT = "or pass --tokenizer-only"


@dataclass(frozen=True)
class SavedModel:
    folder: Path
    files: tuple[str, ...]
    config: dict[str, Any]
    shapes: Shapes

    @property
    def architecture(self) -> str:
        names = self.config.get("architectures")
        if not (isinstance(names, list) and names):
            return str(self.config.get("model_type", "model"))
        return str(names[-1] if names == ARCHITECTURES else names[0])


def model_files(names: Collection[str], place: object) -> list[str]:
    """Of a folder's or a repo's files, those of its model but for its code. Empty if it has no model."""
    weights = [name for name in names if is_weights(name) and is_inside(name)]
    if not weights:
        if CONFIG in names and (pickled := list(filter(_PICKLED.fullmatch, names))):
            raise BundleError(
                f"{place}: its weights, {pickled[0]}, are a pickle, which can run code; load the model "
                f"and call save_pretrained again, which writes safetensors, {_LEAVE_OUT}."
            )
        if "adapter_config.json" in names:
            raise BundleError(
                f"{place}: it holds an adapter, and no whole model; save the result of merge_and_unload, {_LEAVE_OUT}."
            )
        return []
    if CONFIG not in names:
        raise BundleError(f"{place}: {weights[0]} has no {CONFIG} beside it; restore that file, {_LEAVE_OUT}.")
    if _WHOLE in weights:  # transformers then passes over the shards of an earlier save.
        weights = [name for name in weights if name == _WHOLE or not is_loaded_weights(name)]
    return [CONFIG, *weights, *(name for name in names if _COMPANIONS.fullmatch(name) and is_inside(name))]


def code_files(folder: Path, config: dict[str, Any]) -> list[str]:
    """The files of the folder that a config's `auto_map` needs."""
    auto_map = config.get("auto_map")
    classes = [name for name in auto_map.values() if isinstance(name, str)] if isinstance(auto_map, dict) else []
    queue = list(dict.fromkeys(f"{found[1]}.py" for name in classes if (found := re.fullmatch(r"(\w+)\.\w+", name))))
    for name in queue:
        if not (folder / name).is_file():
            raise BundleError(f"{folder}: its model needs {name}, which is not there; restore that file, {_LEAVE_OUT}.")
        queue += [each for each in dict.fromkeys(siblings_of(read_bounded(folder / name))) if each not in queue]
    return queue


def _whole_shapes(path: Path) -> Shapes:
    if (shapes := tensor_shapes(path, must_be_whole=True)) is not None:
        return shapes
    if path.is_file() and path.stat().st_size < 1024 and path.read_bytes().startswith(b"version https://git-lfs"):
        raise BundleError(f"{path}: this is a Git LFS pointer, not the file itself; run `git lfs pull`, {_LEAVE_OUT}.")
    limit = f"{MAX_HEADER_BYTES >> 20} MB"
    raise BundleError(
        f"{path}: missing, cut off, or with a header that is damaged or over {limit}; save the model again."
    )


def find_saved_model(folder: Path) -> SavedModel | None:
    if not (files := model_files(file_names(folder), folder)):
        return None
    for name in (CONFIG, GENERATION_CONFIG, _INDEX):
        if name in files and read_bounded(folder / name).startswith(codecs.BOM_UTF8):
            raise BundleError(
                f"{folder / name}: it starts with a BOM, which transformers refuses; save it without one."
            )
    shards = {name for name in files if is_loaded_weights(name)} - {_WHOLE, _INDEX}
    if _INDEX in files:
        listed = read_json(folder / _INDEX).get("weight_map")
        if not isinstance(listed, dict) or not all(isinstance(n, str) and is_inside(n) for n in listed.values()):
            raise BundleError(f"{folder / _INDEX}: its weight_map must name files of the folder; save the model again.")
        files = [*(name for name in files if name not in shards), *sorted(set(listed.values()))]
    elif shards:
        raise BundleError(f"{folder}: {min(shards)} has no {_INDEX} beside it; save the model again.")
    config = read_json(folder / CONFIG)
    headers = {name: _whole_shapes(folder / name) for name in files if name.endswith(".safetensors")}
    return SavedModel(folder, (*dict.fromkeys(files), *code_files(folder, config)), config, loaded_shapes(headers))


def _stated_ids(model: SavedModel, role: str) -> Iterator[tuple[str, int]]:
    """Each file that gives a marker's id, with that id. A negative one stands for none."""
    for name in (CONFIG, GENERATION_CONFIG):
        stated = read_json(model.folder / name).get(f"{role}_token_id") if name in model.files else None
        yield from ((name, i) for i in (stated if isinstance(stated, list) else [stated]) if type(i) is int and i >= 0)


def _marker_faults(model: SavedModel, tokenizer: Any, role: str) -> Iterator[str]:
    own, stated = getattr(tokenizer, f"{role}_token_id"), list(_stated_ids(model, role))
    added, names = tokenizer.added_tokens_decoder, {i: name for name, i in tokenizer.get_vocab().items()}
    # A model may stop at several ids. A tokenizer with no PAD of its own often pads with EOS.
    is_met = own is None or own in (i for _, i in stated) or (role == "pad" and own == tokenizer.eos_token_id)
    for file, i in stated:
        is_marker = i in added or i == own
        if not (is_met and (is_marker or (role == "eos" and i in names and own is not None))):
            found = f"{i}, the token {names[i]!r}" if i in names else f"{i}, which is no id of the tokenizer"
            theirs = "has none" if own is None else f"has {own}, {names[own]!r}"
            other_way = f", or pass --{role} {names[i]!r}" if is_marker and i != own else ""
            yield (
                f"{model.folder / file}: its {role}_token_id is {found}, and the tokenizer {theirs}; set it to "
                f"{'null' if own is None else own} in {' and '.join(dict(stated))}{other_way}."
            )
            return


def misfits(model: SavedModel, tokenizer: Any) -> list[str]:
    """Why the tokenizer is not this model's, each as a message with a remedy."""
    size, rows = max(tokenizer.get_vocab().values()) + 1, embedding_rows(model.shapes, model.config)
    faults = [
        f"{model.folder}: the tokenizer has {size:,} ids, more than the model's {count:,} embedding rows ({name}); "
        f"give the one that it was trained with, or call resize_token_embeddings({size}) and train the new rows."
        for name, count in sorted(rows.items(), key=lambda item: item[1])[:1]
        if count < size
    ]
    return faults + [fault for role in ("bos", "eos", "pad") for fault in _marker_faults(model, tokenizer, role)]


def remarks(model: SavedModel, tokenizer: Any) -> Iterator[str]:
    rows = embedding_rows(model.shapes, model.config)
    if not rows:
        yield "Warning: the model's embedding rows were not checked, since no tensor or setting tells them."
    elif (fewest := min(rows.values())) > len(tokenizer) + _SPARE_ROWS:
        yield (
            f"Warning: the model has {fewest:,} embedding rows, and the tokenizer only {len(tokenizer):,} ids. "
            "Check that it is the model's, with all its control tokens."
        )

"""A model that transformers, PEFT or sentence-transformers has saved. Its files go into a bundle as they are."""

import codecs
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..bundle.names import (
    ADAPTER_CONFIG,
    ADAPTER_WEIGHTS,
    CONFIG,
    GENERATION_CONFIG,
    MODULES,
    PROCESSOR_CONFIGS,
    TOKENIZER_CONFIG,
    is_inside,
    is_loaded_weights,
    is_model_setting,
    is_weights,
)
from ..errors import BundleError
from ..files import file_names, read_bounded, read_json
from . import adapters, named_files
from .named_files import RESTORE
from .tensors import MAX_HEADER_BYTES, Shapes, embedding_rows, loaded_shapes, tensor_shapes

_WHOLE, _INDEX = "model.safetensors", "model.safetensors.index.json"
_PICKLED = re.compile(r"(pytorch|adapter)_model[^/]*\.bin")
LICENCES = re.compile(r"(LICEN[CS]E|NOTICE|USE_POLICY)([.-][^/]*)?")
_IMAGES_OR_SOUNDS = ("vision_config", "audio_config", "num_mel_bins")  # keys of a model's config
_SPARE_ROWS = 1024  # Tables are padded to a round size, but by less than this.
_LEAVE_OUT = "or pass --tokenizer-only"


@dataclass(frozen=True)
class SavedModel:
    folder: Path
    files: tuple[str, ...]
    config: dict[str, Any]  # empty if the folder has only an adapter, or only modules
    adapter: dict[str, Any] | None  # the adapter's config
    rows: dict[str, int]  # how many ids the model has room for, by each tensor or setting that tells


def _refuse_pickled(name: str, place: object) -> BundleError:
    return BundleError(
        f"its weights, {name}, are a pickle, which can run code",
        f"load the model and call save_pretrained again, which writes safetensors, {_LEAVE_OUT}.",
        place=place,
    )


def _adapter_weights(names: Collection[str], place: object) -> list[str]:
    if ADAPTER_CONFIG in names and ADAPTER_WEIGHTS not in names:
        if "adapter_model.bin" in names:
            raise _refuse_pickled("adapter_model.bin", place)
        raise BundleError(f"{ADAPTER_CONFIG} has no {ADAPTER_WEIGHTS} beside it", f"{RESTORE}.", place=place)
    if ADAPTER_WEIGHTS in names and ADAPTER_CONFIG not in names:
        raise BundleError(f"{ADAPTER_WEIGHTS} has no {ADAPTER_CONFIG} beside it", f"{RESTORE}.", place=place)
    return [ADAPTER_WEIGHTS] if ADAPTER_WEIGHTS in names else []


def model_files(names: Collection[str], place: object) -> list[str]:
    """Of a folder's or a repo's files, those of its model that loaders find by name. Empty if it has no model."""
    weights = [name for name in names if is_weights(name) and is_inside(name)]
    # transformers prefers the whole file to the shards of an earlier save, and takes a variant only if asked to.
    weights = [_WHOLE] if _WHOLE in weights else list(filter(is_loaded_weights, weights)) or weights
    if weights and CONFIG not in names and MODULES not in names:
        raise BundleError(f"{weights[0]} has no {CONFIG} beside it", f"{RESTORE}.", place=place)
    adapter = _adapter_weights(names, place)
    if not weights and CONFIG in names and (pickled := list(filter(_PICKLED.fullmatch, names))):
        raise _refuse_pickled(pickled[0], place)
    if not (weights or adapter or MODULES in names):
        return []
    others = [name for name in names if (is_model_setting(name) or LICENCES.fullmatch(name)) and is_inside(name)]
    return sorted([*weights, *adapter, *others], key=lambda name: (name != CONFIG, not is_weights(name)))


def _whole_shapes(path: Path) -> Shapes:
    if (shapes := tensor_shapes(path, must_be_whole=True)) is not None:
        return shapes
    if path.is_file() and path.stat().st_size < 1024 and path.read_bytes().startswith(b"version https://git-lfs"):
        raise BundleError(
            "this is a Git LFS pointer, not the file itself", f"run `git lfs pull`, {_LEAVE_OUT}.", place=path
        )
    limit = f"{MAX_HEADER_BYTES >> 20} MB"
    raise BundleError(
        f"missing, cut off, or with a header that is damaged or over {limit}", "save the model again.", place=path
    )


def _with_listed_shards(folder: Path, files: list[str]) -> list[str]:
    """The index decides which shards belong to the model."""
    shards = {name for name in files if is_loaded_weights(name)} - {_WHOLE, _INDEX}
    if _INDEX not in files:
        if shards:
            raise BundleError(f"{min(shards)} has no {_INDEX} beside it", "save the model again.", place=folder)
        return files
    listed = read_json(folder / _INDEX).get("weight_map")
    if not isinstance(listed, dict) or not all(isinstance(name, str) and is_inside(name) for name in listed.values()):
        raise BundleError(
            "its weight_map must name files of the folder", "save the model again.", place=folder / _INDEX
        )
    return [*(name for name in files if name not in shards), *sorted(set(listed.values()))]


def refuse_missing_weights(folder: Path) -> None:
    """Only a model's `save_pretrained` writes `architectures`, so a config that has them had weights beside it."""
    if (folder / CONFIG).is_file() and read_json(folder / CONFIG).get("architectures"):
        raise BundleError(f"its {CONFIG} describes a model, but {_WHOLE} is missing", f"{RESTORE}.", place=folder)


def _refuse_missing_processor(folder: Path, files: Collection[str], config: dict[str, Any]) -> None:
    """A processor writes its class into the tokenizer's config. A model that takes only text does not need it."""
    if not any(key in config for key in _IMAGES_OR_SOUNDS) or any(name in files for name in PROCESSOR_CONFIGS):
        return
    if (folder / TOKENIZER_CONFIG).is_file() and read_json(folder / TOKENIZER_CONFIG).get("processor_class"):
        raise BundleError(
            f"its {TOKENIZER_CONFIG} names a processor, but {' and '.join(PROCESSOR_CONFIGS[:2])} are both missing",
            f"call the processor's save_pretrained on this folder, {_LEAVE_OUT}.",
            place=folder,
        )


def find_saved_model(folder: Path) -> SavedModel | None:
    names = file_names(folder)
    if not (files := model_files(names, folder)):
        return None
    for name in (CONFIG, GENERATION_CONFIG, _INDEX):
        if name in files and read_bounded(folder / name).startswith(codecs.BOM_UTF8):
            raise BundleError(
                "it starts with a BOM, which transformers refuses", "save it without one.", place=folder / name
            )
    if not any(map(is_weights, files)):
        refuse_missing_weights(folder)
    files = [*_with_listed_shards(folder, files), *named_files.module_files(folder, names)]
    files += named_files.code_files(folder, files)
    headers = {name: _whole_shapes(folder / name) for name in files if name.endswith(".safetensors")}
    config = read_json(folder / CONFIG) if CONFIG in files else {}
    _refuse_missing_processor(folder, files, config)
    adapter = read_json(folder / ADAPTER_CONFIG) if ADAPTER_CONFIG in files else None
    return SavedModel(folder, tuple(dict.fromkeys(files)), config, adapter, _rows(headers, config, adapter))


def _rows(headers: dict[str, Shapes], config: dict[str, Any], adapter: dict[str, Any] | None) -> dict[str, int]:
    """An adapter's own embeddings take the place of its base's."""
    if adapter is not None and (rows := adapters.own_rows(headers[ADAPTER_WEIGHTS])):
        return rows
    if adapter is not None and not config:
        return adapters.base_rows(adapter)
    return embedding_rows(loaded_shapes(headers), config)


def stated_ids(model: SavedModel, role: str) -> Iterator[tuple[str, int]]:
    """Each file that gives a marker's id, with that id. A negative one stands for none."""
    for name in (CONFIG, GENERATION_CONFIG):
        stated = read_json(model.folder / name).get(f"{role}_token_id") if name in model.files else None
        yield from ((name, i) for i in (stated if isinstance(stated, list) else [stated]) if type(i) is int and i >= 0)


def _marker_faults(model: SavedModel, tokenizer: Any, role: str) -> Iterator[str]:
    own, stated = getattr(tokenizer, f"{role}_token_id"), list(stated_ids(model, role))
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
    size, rows = max(tokenizer.get_vocab().values()) + 1, model.rows
    faults = [
        f"{model.folder}: the tokenizer has {size:,} ids, more than the model's {count:,} embedding rows ({name}); "
        f"give the one that it was trained with, or call resize_token_embeddings({size}) and train the new rows."
        for name, count in sorted(rows.items(), key=lambda item: item[1])[:1]
        if count < size
    ]
    return faults + [fault for role in ("bos", "eos", "pad") for fault in _marker_faults(model, tokenizer, role)]


def remarks(model: SavedModel, tokenizer: Any) -> Iterator[str]:
    if not (rows := model.rows) and model.adapter is not None and not model.config:
        base = adapters.base_name(model.adapter) or "its base"
        yield f"Warning: the ids were not checked against the embedding rows, since {base} could not be read."
    elif not rows:
        yield "Warning: the model's embedding rows were not checked, since no tensor or setting tells them."
    elif (fewest := min(rows.values())) > len(tokenizer) + _SPARE_ROWS:
        yield (
            f"Warning: the model has {fewest:,} embedding rows, and the tokenizer only {len(tokenizer):,} ids. "
            "Check that it is the model's, with all its control tokens."
        )

"""A bundle's weights on disk: safetensors files, with an index when there are several."""

from collections.abc import Mapping
from pathlib import Path

import torch
from huggingface_hub import split_state_dict_into_shards_factory
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from tqdm import tqdm

from ..errors import BundleError
from ..files import read_json, write_json

SINGLE_FILE = "model.safetensors"
INDEX_FILE = "model.safetensors.index.json"
# One shard at a time is copied in memory, so this bounds what packing needs beyond the mapped checkpoint.
MAX_SHARD_BYTES = 400_000_000


def write_shards(tensors: Mapping[str, torch.Tensor], folder: Path, dtype: str | None) -> None:
    """Writes each tensor as it is, or rounded to `dtype`."""

    def size(tensor: torch.Tensor) -> int:
        return tensor.numel() * stored_dtype(tensor, dtype).itemsize

    split = split_state_dict_into_shards_factory(
        dict(tensors),
        get_storage_size=size,
        filename_pattern="model{suffix}.safetensors",
        max_shard_size=MAX_SHARD_BYTES,
    )
    with tqdm(
        desc="Writing weights", total=split.metadata["total_size"], unit="B", unit_scale=True, disable=None
    ) as bar:
        for file, names in split.filename_to_tensors.items():
            try:
                save_file(
                    {name: _stored(name, tensors[name], dtype) for name in names}, folder / file, {"format": "pt"}
                )
            except SafetensorError as error:
                raise BundleError(
                    f"not written ({error})", "check the free space and run it again.", place=file
                ) from error
            # safetensors makes its files private, whatever the umask says.
            (folder / file).chmod(folder.stat().st_mode & 0o666)
            bar.update(sum(size(tensors[name]) for name in names))
    if split.is_sharded:
        write_json(folder / INDEX_FILE, {"metadata": split.metadata, "weight_map": split.tensor_to_filename})


def shard_files(folder: Path) -> list[Path]:
    """The files that transformers would load; none when the folder has no safetensors weights."""
    if (folder / SINGLE_FILE).exists():
        return [folder / SINGLE_FILE]
    if not (folder / INDEX_FILE).exists():
        return []
    places = read_json(folder / INDEX_FILE).get("weight_map")
    if not isinstance(places, dict) or not all(map(_is_file_name, places.values())):
        raise BundleError(
            "weight_map must name files in the same folder", "restore the file.", place=folder / INDEX_FILE
        )
    return [folder / name for name in sorted(set(places.values()))]


def _is_file_name(name: object) -> bool:
    return isinstance(name, str) and name.isprintable() and Path(name).name == name


def read_shards(folder: Path) -> dict[str, torch.Tensor]:
    """The tensors under their names in the bundle, mapped from the files."""
    return {name: tensor for path in shard_files(folder) for name, tensor in read_safetensors(path).items()}


def read_safetensors(path: Path) -> dict[str, torch.Tensor]:
    try:
        return load_file(path)
    except (OSError, SafetensorError) as error:
        raise BundleError(f"missing, cut off or damaged ({error})", "copy or download it again.", place=path) from error


def stored_dtype(tensor: torch.Tensor, dtype: str | None) -> torch.dtype:
    """`--dtype` leaves masks and counters as they are."""
    return getattr(torch, dtype) if dtype and tensor.is_floating_point() else tensor.dtype


def _stored(name: str, tensor: torch.Tensor, dtype: str | None) -> torch.Tensor:
    # Always a copy, because safetensors refuses tensors that share memory or have gaps.
    copy = tensor.to(stored_dtype(tensor, dtype), memory_format=torch.contiguous_format, copy=True)
    if dtype == "float16" and (copy.isinf() & tensor.isfinite()).any():
        raise BundleError(f"--dtype float16: {name} has values beyond its range", "use bfloat16 or leave --dtype out.")
    return copy

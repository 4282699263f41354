"""A PEFT adapter: its base model, and the embedding rows that it brings along."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..bundle.names import ADAPTER_CONFIG, CONFIG
from ..files import read_json
from .tensors import Shapes, embedding_rows

BASE_KEY = "base_model_name_or_path"
_WRAPPERS = re.compile(r"\.(base_layer|token_adapter|modules_to_save|original_module)(?=\.)")
_REPO_ID = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")


def base_name(adapter: Mapping[str, Any]) -> str:
    name = adapter.get(BASE_KEY)
    return name if isinstance(name, str) else ""


def base_repo(adapter: Mapping[str, Any]) -> str | None:
    """The base's id on the Hub. None if the adapter names a folder, or nothing."""
    name = base_name(adapter)
    return name if _REPO_ID.fullmatch(name) and not os.path.isdir(name) else None


def base_revision(adapter: Mapping[str, Any]) -> str | None:
    revision = adapter.get("revision")
    return revision if isinstance(revision, str) else None


def base_folder(adapter: Mapping[str, Any]) -> Path | None:
    """Where the base is on this machine: the folder that the adapter names, or one in the Hub client's cache."""
    if not (repo_id := base_repo(adapter)):
        name = base_name(adapter)
        return Path(name) if name and os.path.isfile(os.path.join(name, CONFIG)) else None
    from huggingface_hub import try_to_load_from_cache

    try:
        config = try_to_load_from_cache(repo_id, CONFIG, revision=base_revision(adapter))
    except ValueError:  # The Hub allows no such name.
        return None
    return Path(config).parent if isinstance(config, str) else None


def adapter_alone(folder: Path) -> dict[str, Any] | None:
    """The config of a folder's adapter, if the base model is not in the folder too."""
    is_alone = (folder / ADAPTER_CONFIG).is_file() and not (folder / CONFIG).is_file()
    return read_json(folder / ADAPTER_CONFIG) if is_alone else None


def own_rows(shapes: Shapes) -> dict[str, int]:
    """The rows of the embeddings in an adapter's file. PEFT saves them there if they were resized or trained."""
    return embedding_rows({_WRAPPERS.sub("", name): shape for name, shape in shapes.items()}, {})


def base_rows(adapter: Mapping[str, Any]) -> dict[str, int]:
    folder = base_folder(adapter)
    rows = embedding_rows({}, read_json(folder / CONFIG)) if folder else {}
    return {f"{place} of its base, {base_name(adapter)}": count for place, count in rows.items()}

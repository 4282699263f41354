"""Adds a user's own network to the bundle, and describes it for the card."""

import json
import os
from collections.abc import Mapping
from typing import Any

from ..bundle.destination import Destination
from ..bundle.links import refuse_links_out
from ..bundle.names import CONFIG, GENERATION_CONFIG, is_weights
from ..errors import BundleError
from ..families import Source
from ..files import file_names, read_json
from ..formats.python_code import is_pickle
from ..markup import code_span
from ..models import OwnNetwork, require_torch
from ..models.discovery import checkpoint_at
from ..models.wrapped.naming import CODE_FOLDER, REMOTE_FILES
from . import remaining_files
from .card_models import ModelSection, language_task
from .draft import Draft
from .options import PackOptions

_PICKLES = (".pkl", ".pickle", ".dill", ".joblib", ".pt", ".pth", ".ckpt")


def add_network(draft: Draft, network: OwnNetwork, options: PackOptions, destination: Destination) -> None:
    require_torch(f"{network.checkpoint}: packing a model")
    from ..models.wrapped.writing import write_network

    files, staging = _code_and_data(network, options), draft.staging
    earlier = (destination.manifest and destination.manifest.model) or {}
    is_same_code = earlier.get("code") == f"{network.modules[0]}:{network.code.name}"
    carried = earlier.get("settings") if is_same_code and not network.settings else None
    draft.record = record = write_network(
        network,
        files,
        staging,
        dtype=options.model.checkpoint.dtype,
        vocab_size=max(draft.source.tokenizer.get_vocab().values()) + 1,
        token_ids=_token_ids(draft),
        earlier_settings=carried if isinstance(carried, dict) else {},
    )
    copies = {CODE_FOLDER + name: network.root / name for name in files}
    for name, path in copies.items():
        draft.copies.add(name, path, is_users=True)
    draft.model_files = [*filter(is_weights, file_names(staging)), CONFIG, GENERATION_CONFIG, *REMOTE_FILES, *copies]
    if draft.folder:
        fork = checkpoint_at(network.checkpoint)
        used = (network.checkpoint, *copies.values(), *([fork.meta] if fork else ()))
        draft.converted = [os.fspath(draft.folder / os.path.relpath(path, draft.folder)) for path in used]
    draft.notes.append(f"Your network's files go into {CODE_FOLDER}, unchanged: {', '.join(files)}.")
    draft.notes.append(f"Built {network.code.name} with {_spelled(record['arguments']) or 'no arguments'}.")
    if record["settings"] and not network.settings:
        draft.notes.append(f"Kept --set {_spelled(record['settings'])} from the earlier bundle.")


def _code_and_data(network: OwnNetwork, options: PackOptions) -> list[str]:
    """Imports show which modules the code needs. A data file goes with them only if `--include` asks for it."""
    others = [name for name in file_names(network.root) if name not in network.modules] if options.model.include else []
    data = remaining_files.included(others, options.model)
    for name in data:
        if name.endswith(_PICKLES) or is_pickle(network.root / name):
            raise BundleError(
                "a pickle can run code, so it is not published",
                "save its content as JSON, and read that in the code.",
                place=network.root / name,
            )
    refuse_links_out(network.root, [*network.modules[1:], *data])
    return [*network.modules, *data]


def _token_ids(draft: Draft) -> dict[str, Any]:
    """A family that writes a config of its own knows at which ids its models stop."""
    ids = {key: getattr(draft.source.tokenizer, key) for key in ("bos_token_id", "eos_token_id", "pad_token_id")}
    stated = read_json(draft.staging / CONFIG) if (draft.staging / CONFIG).is_file() else {}
    return {key: stated.get(key, own) for key, own in ids.items()}


def _spelled(settings: Mapping[str, Any]) -> str:
    return ", ".join(f"{key}={json.dumps(value, ensure_ascii=False)}" for key, value in settings.items())


def network_section(source: Source, record: Mapping[str, Any]) -> ModelSection:
    weights, limit, packages = record.get("weights"), record.get("limit"), record.get("packages")
    size = f", with {weights:,} weights" if isinstance(weights, int) else ""
    needs = " and ".join(code_span(str(name)) for name in packages) if isinstance(packages, list) else "`torch`"
    text = (
        f"The author's own network, {code_span(CODE_FOLDER + str(record['code']))}{size}. It needs {needs}. "
        "`modeling_wrapped.py` builds it with the `arguments` in `config.json`.\n\n"
        "It has no key-value cache: `generate` runs the whole text again for each new token."
    )
    if isinstance(limit, int):
        text += f" It takes at most {limit:,} tokens. Beyond that, `generate` gives it the latest {limit:,}."
    if source.tokenizer.pad_token is None:
        text += ' For batches, call `tokenizer.add_special_tokens({"pad_token": "<pad>"})`; padding needs no row.'
    task = language_task(source, may_chat=record.get("stage") != "base")
    return ModelSection(task, "with a network of its author's own", text, has_code=True)

"""Packing a tokenizer alone never removes a model. This finds the destination's model, and checks that they fit."""

import json
import re
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from ..bundle.destination import Destination
from ..bundle.manifest import Manifest
from ..bundle.names import ADAPTER_CONFIG, CONFIG, MODULES, is_model_part, is_model_setting, marks_model
from ..bundle.ownership import code_of_config
from ..bundle.released import is_released_name
from ..errors import BundleError
from ..families import Source
from ..models.saved import LICENCES
from ..models.tensors import embedding_rows
from .vocabularies import has_tokenizer, has_vocabulary_of

_CHECKPOINT = re.compile(r"model_\d+\.pt")


@dataclass(frozen=True)
class KeptModel:
    files: frozenset[str]  # They all stay as they are.
    code: frozenset[str]  # the remote code of ours that the model needs
    listed: dict[str, str] = field(default_factory=dict)  # the hashes of the files that stay in the manifest
    record: dict[str, Any] | None = None  # the manifest's record of a nanochat model, if it still holds
    notes: tuple[str, ...] = ()


def kept_model(place: Destination, source: Source, *, replace: bool) -> KeptModel | None:
    weights = sorted(filter(marks_model, place.names), key=lambda name: (name == MODULES, name))
    checkpoints = sorted(filter(_CHECKPOINT.fullmatch, place.names))
    if not (weights or checkpoints):
        return None
    config = json_in(place, CONFIG) or {}
    name = place.place_of([*weights, *checkpoints][0])
    if (misfit := _misfit(place, source, config if weights else {})) and not replace:
        raise BundleError(
            f"{misfit}",
            "give the model's own tokenizer, choose another place, or pass --replace to put this tokenizer beside the "
            "model all the same.",
            place=name,
        )
    notes = (f"Warning: {name} was kept, but {misfit}.",) if misfit else ()
    if not weights:
        return KeptModel(frozenset(), frozenset(), notes=notes)

    earlier = place.manifest
    listed = _listed_model(earlier) if earlier else {}
    files = frozenset([*weights, *filter(is_model_setting, place.names), *listed])
    code = frozenset(filter(is_released_name, code_of_config(place)))
    is_as_packed = set(weights) <= listed.keys() and all(place.sha256(name) == listed[name] for name in listed)
    if misfit or not (earlier and is_as_packed):
        return KeptModel(files, code, notes=notes)
    return KeptModel(files, code, listed, earlier.model)


def json_in(place: Destination, name: str) -> dict[str, Any] | None:
    with suppress(ValueError, RecursionError):
        if place.sha256(name) and isinstance(content := json.loads(place.read(name)), dict):
            return content
    return None


def _misfit(place: Destination, source: Source, config: dict[str, Any]) -> str | None:
    """Why the tokenizer does not fit the model, or None if it does."""
    if has_tokenizer(place) and not has_vocabulary_of(source.reference, place):
        return "this model has another vocabulary than the tokenizer that is being packed"
    size, rows = max(source.tokenizer.get_vocab().values()) + 1, embedding_rows({}, config).values()
    if rows and min(rows) < size and ADAPTER_CONFIG not in place.names:  # An adapter may bring further rows.
        return f"this model has {min(rows):,} embedding rows, and the tokenizer {size:,} ids"
    return None


def _listed_model(manifest: Manifest) -> dict[str, str]:
    """The model's files among those that a manifest lists."""
    included = (manifest.options or {}).get("include", ())

    def is_of_model(name: str) -> bool:
        is_own_code = name.endswith(".py") and not is_released_name(name)
        return is_model_part(name) or is_own_code or name in included or bool(LICENCES.fullmatch(name))

    return {name: digest for name, digest in manifest.files.items() if is_of_model(name)}

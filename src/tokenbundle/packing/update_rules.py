"""What a pack may do to the weights and the vocabulary that a folder or a repo already has.

Neither can be made again, even if we wrote the file. In a folder they go only if the source still has what they were
made from, or with `--replace`. A repo keeps its history, so new weights may take the place of an earlier upload's.
"""

import os
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path

from .. import models
from ..bundle.destination import Destination, Folder
from ..bundle.manifest import Manifest
from ..bundle.names import (
    ADAPTER_CONFIG,
    ADAPTER_WEIGHTS,
    CONFIG,
    MODULES,
    has_model,
    is_any_weights,
    is_loaded_weights,
    is_model_part,
    is_vocabulary,
    is_weights,
)
from ..bundle.ownership import Owners, Plan, Rules
from ..errors import BundleError
from ..families import Options, Source, read_source
from ..files import file_names, sha256
from .vocabularies import has_vocabulary_of, is_built_in

_ADAPTER = (ADAPTER_CONFIG, ADAPTER_WEIGHTS)


def _is_adapter_alone(offer: Manifest) -> bool:
    return ADAPTER_CONFIG in offer.files and CONFIG not in offer.files


def _rivals(owners: Owners, offer: Manifest) -> list[str]:
    """Files outside the bundle that readers would load in place of its model, or on top of it."""
    names = [name for name in owners.place.names if name not in offer.files]
    rivals = [name for name in names if is_loaded_weights(name) or name in (*_ADAPTER, MODULES)]
    # transformers takes a config.json beside an adapter to mean that the base is there too.
    return rivals + ([CONFIG] if _is_adapter_alone(offer) and owners.is_theirs(CONFIG) else [])


def _earlier_model(place: Destination, offer: Manifest) -> list[str]:
    """The unchanged files of the earlier bundle's model that the new bundle lacks."""
    if not (earlier := place.manifest):
        return []
    included = (earlier.options or {}).get("include", ())
    parts = [name for name in earlier.files if is_model_part(name) and name not in (*offer.files, *included)]
    return [name for name in parts if place.sha256(name) == earlier.files[name] and not place.is_linked(name)]


def _rivals_error(place: Destination, rivals: Sequence[str]) -> BundleError:
    return BundleError(
        "these weights are not the bundle's, and readers might load them in place of its own",
        f"move {', '.join(rivals)} away, choose another place, or pass --replace to delete them.",
        place=place.place_of(rivals[0]),
    )


def repo_rules(owners: Owners, offer: Manifest, *, replace: bool, is_own_base: bool) -> Rules:
    """For a bundle with a model. `is_own_base` says that it is an adapter whose base is this very repo."""
    place = owners.place
    rivals, removed = _rivals(owners, offer), _earlier_model(place, offer)
    if is_own_base:
        return Rules(offer.files, kept=[*rivals, *removed])
    if _is_adapter_alone(offer) and any(map(is_weights, removed)) and not replace:
        removed = []  # An adapter does not replace a whole model.
    if (others := [name for name in rivals if name not in removed]) and not replace:
        raise _rivals_error(place, others)
    return Rules(offer.files, [*removed, *others])


def folder_rules(
    owners: Owners, offer: Manifest, sources: Sequence[Path], *, replace: bool, has_checkpoint: bool
) -> Rules:
    """For a bundle with a model. `sources` are the folders that are being packed, the checkpoint's first."""
    folder = owners.place
    assert isinstance(folder, Folder) and has_model(offer.files)
    rivals = _rivals(owners, offer)
    changed = [name for name in offer.files if folder.sha256(name) not in (None, offer.files[name])]
    if replace:
        for obstacle in filter(None, map(folder.obstacle, rivals)):
            raise BundleError(f"{obstacle}", "move it, or choose another place.")
        own_code = [name for name in changed if name.endswith(".py") and name not in (offer.generated or ())]
        removed = dict.fromkeys([*rivals, *_earlier_model(folder, offer)])
        return Rules([*filter(is_model_part, changed), *own_code], list(removed))

    touched = [*filter(is_model_part, changed), *rivals]
    at_risk = [name for name in touched if is_any_weights(name) or name in rivals]
    record = folder.manifest.model if folder.manifest else None
    converted = [name for name in at_risk if is_weights(name) and owners.is_ours(name)]
    if not (converted and record and has_checkpoint and models.holds_checkpoint_of(sources[0], folder.path, record)):
        converted = []
    others = [name for name in touched if name not in converted and (name in at_risk or owners.is_theirs(name))]
    copies = _with_copies_in(sources, folder, others)
    lost = [name for name in at_risk if name not in (*converted, *copies)]
    if lost and (lost[0] in changed or owners.is_ours(lost[0])):
        raise BundleError(
            "these weights would be lost, since the source does not hold what they were made from",
            "name another folder, or pass --replace.",
            place=folder.place_of(lost[0]),
        )
    if lost:
        raise _rivals_error(folder, lost)
    return Rules(copies, [name for name in copies if name in rivals])


def _with_copies_in(sources: Sequence[Path], folder: Folder, names: Collection[str]) -> list[str]:
    """The folder's files of which a source has a copy under any name, for instance in an earlier checkpoint."""
    files = [source / name for source in sources for name in file_names(source)] if names else []
    files = list(filter(os.path.isfile, files))

    def has_copy(name: str) -> bool:
        own = folder.path / name
        alike = (path for path in files if path.stat().st_size == own.stat().st_size and not path.samefile(own))
        return any(sha256(path) == folder.sha256(name) for path in alike)

    return [name for name in names if folder.sha256(name) and not folder.is_linked(name) and has_copy(name)]


def refuse_lost_vocabulary(folder: Folder, plan: Plan, origin: str | os.PathLike[str], source: Source) -> None:
    lost, earlier = list(filter(is_vocabulary, (*plan.replaced, *plan.removed))), folder.manifest
    if not (lost and earlier) or has_vocabulary_of(source.reference, folder):
        return
    if is_built_in(earlier):
        return
    with suppress(BundleError):  # The same source may give another vocabulary with other options, such as --pattern.
        if has_vocabulary_of(read_source(origin, Options.of_manifest(earlier)).reference, folder):
            return
    raise BundleError(
        "this vocabulary would be lost, since the source has another",
        "name another folder, or pass --replace.",
        place=folder.place_of(lost[0]),
    )

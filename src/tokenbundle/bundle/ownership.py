"""Tells the files that we wrote from the user's, and plans the changes to a folder or a repo.

A file is ours if we generated it and it is unchanged. All else is the user's, also after it has been listed in a
manifest. A plan is made before anything is written, and a clash with a file of the user's refuses the whole command.

Weights and vocabularies cannot be made again, even if we wrote the file. `packing/update_rules.py` has their rules.
"""

import dataclasses
import json
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass

from ..errors import BundleError
from .destination import Destination, Folder
from .first_format import Defaults, is_provably_ours
from .manifest import Manifest
from .names import CONFIG, MANIFEST, README, has_model
from .released import is_released, is_released_name, siblings_of


@dataclass(frozen=True)
class Plan:
    written: Mapping[str, str]  # the hashes of new files, and of those that replace one
    replaced: tuple[str, ...]
    removed: tuple[str, ...] = ()


@dataclass(frozen=True)
class BundlePlan:
    """`spared` are the files that stay although the bundle has another version, or no longer lists them."""

    manifest: Manifest
    files: Plan
    spared: tuple[str, ...]


@dataclass(frozen=True)
class Rules:
    """Exceptions to the rule that our files may be replaced or removed, and the user's may not."""

    replaceable: Collection[str] = ()  # the user's files that may be overwritten
    removed: Collection[str] = ()  # files outside the bundle that must go
    kept: Collection[str] = ()  # files that stay as they are, even if they are ours or the bundle has another version


class Owners:
    """Who owns each file of a destination. `defaults` lets a manifest of format 1 prove that a config is ours."""

    def __init__(self, place: Destination, defaults: Defaults = lambda name: ()) -> None:
        self.place, self._defaults = place, defaults

    def is_ours(self, name: str) -> bool:
        place, manifest = self.place, self.place.manifest
        if place.is_linked(name):
            return False
        if is_released_name(name):
            return is_released(name, place.sha256(name))
        if not manifest:
            return False
        if name == README:
            return manifest.card is not None and place.sha256(name) == manifest.card
        if name not in manifest.files or (manifest.generated is not None and name not in manifest.generated):
            return False
        if place.sha256(name) != manifest.files[name]:
            return False
        return manifest.generated is not None or is_provably_ours(name, manifest, place, self._defaults)

    def is_theirs(self, name: str) -> bool:
        return name in self.place.names and not self.is_ours(name)


def plan_files(owners: Owners, hashes: Mapping[str, str], *, replaceable: Collection[str] = ()) -> Plan:
    """Puts files with these hashes in place. A user's file is replaced only if it is in `replaceable`."""
    place, written, replaced = owners.place, {}, []
    for name, digest in hashes.items():
        if (found := place.sha256(name)) == digest:
            continue
        if obstacle := place.obstacle(name):
            raise BundleError(f"{obstacle}", "move it, or choose another place.")
        if found and name not in replaceable and not owners.is_ours(name):
            raise _clash(place, name)
        written[name] = digest
        replaced += [name] if found else []
    return Plan(written, tuple(replaced))


def _clash(place: Destination, name: str) -> BundleError:
    manifest, cause = place.manifest, "pack did not write this file"
    if manifest and name in manifest.files:
        if place.sha256(name) != manifest.files[name]:
            cause = "this file has changed since it was packed"
        elif manifest.generated is None:
            cause = f"this older {MANIFEST} does not say whether the file is yours"
        else:
            cause = "this file is yours"
    remedy = "name another folder, or move the file."
    return BundleError(f"{cause}, and it would be replaced", remedy, place=place.place_of(name))


def plan_bundle(owners: Owners, offer: Manifest, card: str, rules: Rules) -> BundlePlan:
    """Puts a bundle in the place of any earlier one. `card` is the hash of the bundle's README."""
    place, earlier = owners.place, owners.place.manifest
    hashes = {**offer.files, README: card}
    # Our card, and our config.json for a bundle with no model, are not written if the user has a file of that name.
    giving_way = [] if README in rules.replaceable else [README]
    giving_way += [CONFIG] if CONFIG in (offer.generated or ()) and not has_model(hashes) else []
    kept = {*rules.kept, *(name for name in giving_way if owners.is_theirs(name) or place.obstacle(name))}
    spared = [name for name in hashes if name in kept and place.sha256(name) != hashes[name]]
    hashes = {name: digest for name, digest in hashes.items() if name not in spared}
    plan = plan_files(owners, hashes, replaceable=rules.replaceable)

    listed = earlier.files if earlier else {}
    stale = [name for name in listed if name not in hashes and name not in spared and name in place.names]
    removable = [name for name in stale if name not in kept and owners.is_ours(name)]
    removable += [name for name in rules.removed if name not in removable]
    if CONFIG in place.names and CONFIG not in (*removable, *plan.replaced):
        needed = code_of_config(place)
        removable = [name for name in removable if name not in needed]
    spared += [name for name in stale if name not in removable]

    files = {name: digest for name, digest in hashes.items() if name != README}
    # A file of the user's that happens to equal ours is left as it is, and stays the user's.
    generated = [
        name for name in offer.generated or () if name in files and (name in plan.written or owners.is_ours(name))
    ]
    manifest = dataclasses.replace(offer, files=files, generated=generated)
    if README in spared:
        card_hash, card_parts = (earlier.card, earlier.card_parts) if earlier else (None, None)
        manifest = dataclasses.replace(manifest, card=card_hash, card_parts=card_parts)
    return BundlePlan(manifest, dataclasses.replace(plan, removed=tuple(removable)), tuple(spared))


def with_manifest(plan: BundlePlan, place: Destination, digest: str) -> BundlePlan:
    """Adds the manifest's own file, as the last to be written. A valid manifest that is there counts as ours."""
    own = plan_files(Owners(place), {MANIFEST: digest}, replaceable=[MANIFEST] if place.manifest else ())
    files = plan.files
    both = Plan({**files.written, **own.written}, files.replaced + own.replaced, files.removed)
    return dataclasses.replace(plan, files=both)


def plan_new_folder(folder: Folder, hashes: Mapping[str, str]) -> Plan:
    """For `train` and `export`, which replace nothing. The folder may hold their result from an interrupted run."""
    if any(folder.sha256(name) != hashes.get(name, "") for name in folder.names):
        raise BundleError("the folder is not empty", "name a new one.", place=folder.path)
    return plan_files(Owners(folder), hashes)


def code_of_config(place: Destination) -> set[str]:
    """The remote code without which the destination's `config.json` would no longer load."""
    queue: list[str] = []
    if place.sha256(CONFIG):
        with suppress(ValueError, AttributeError, LookupError, TypeError, RecursionError):
            queue = [f"{name.split('.')[0]}.py" for name in json.loads(place.read(CONFIG))["auto_map"].values()]
    for name in queue:
        if name in place.names and place.sha256(name):
            queue += [sibling for sibling in siblings_of(place.read(name)) if sibling not in queue]
    return set(queue)

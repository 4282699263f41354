"""A file is ours or theirs. This module alone decides what a command may replace or remove, in a folder or a repo.

Ours is what we generated, for as long as it is unchanged. All else is the user's, also after it has been listed in a
manifest. A plan is made before anything is written, and a clash with a file of theirs refuses the whole command.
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
from .names import CONFIG, GENERATION_CONFIG, MANIFEST, README, is_any_weights, is_weights, rival_weights
from .released import is_released, is_released_name, siblings_of


@dataclass(frozen=True)
class Plan:
    written: Mapping[str, str]  # the hashes of new files, and of those that replace one
    replaced: tuple[str, ...]
    removed: tuple[str, ...] = ()


@dataclass(frozen=True)
class BundlePlan:
    """`spared` would have been replaced or removed if ours."""

    manifest: Manifest
    files: Plan
    spared: tuple[str, ...]


class Owners:
    """Whose each file of a destination is. `defaults` lets a manifest of format 1 prove that a config is ours."""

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
    """Puts files with these hashes in place. Of the user's files, only those in `replaceable` may give way."""
    place, written, replaced = owners.place, {}, []
    for name, digest in hashes.items():
        if (found := place.sha256(name)) == digest:
            continue
        if obstacle := place.obstacle(name):
            raise BundleError(f"{obstacle}; move it, or choose another place.")
        if found and name not in replaceable and not owners.is_ours(name):
            raise BundleError(_clash(place, name))
        written[name] = digest
        replaced += [name] if found else []
    return Plan(written, tuple(replaced))


def _clash(place: Destination, name: str) -> str:
    manifest, cause = place.manifest, "pack did not write this file"
    if manifest and name in manifest.files:
        if place.sha256(name) != manifest.files[name]:
            cause = "this file has changed since it was packed"
        elif manifest.generated is None:
            cause = f"this older {MANIFEST} does not say whether the file is yours"
        else:
            cause = "this file is yours"
    return f"{place.place_of(name)}: {cause}, and it would be replaced; name another folder, or move the file."


def plan_bundle(owners: Owners, offer: Manifest, card: str, *, replaceable: Collection[str] = ()) -> BundlePlan:
    """Puts a bundle in the place of any earlier one. `card` is the hash of the bundle's README."""
    place, earlier = owners.place, owners.place.manifest
    hashes = {**offer.files, README: card}
    has_model = any(map(is_weights, hashes))
    held = set() if has_model else _their_model(owners)
    spared = []
    # Our card and a tokenizer's own config.json are only defaults, so they yield to whatever the user has there.
    is_default = {README: card == offer.card, CONFIG: not has_model and CONFIG in (offer.generated or ())}
    for name in (README, CONFIG):
        yields = name in hashes and (is_default[name] or (name == README and name not in replaceable))
        is_taken = name in held or owners.is_theirs(name) or (yields and place.obstacle(name))
        if yields and is_taken and place.sha256(name) != hashes[name]:
            spared.append(name)
            del hashes[name]
    plan = plan_files(owners, hashes, replaceable=replaceable)

    listed = earlier.files if earlier else {}
    stale = [name for name in listed if name not in hashes and name not in spared and name in place.names]
    removable = [name for name in stale if name not in held and owners.is_ours(name)]
    if CONFIG in place.names and CONFIG not in (*removable, *plan.replaced):
        needed = _code_of_config(place)
        removable = [name for name in removable if name not in needed]
    spared += [name for name in stale if name not in removable]
    if rivals := rival_weights(hashes, (name for name in place.names if name not in removable)):
        raise BundleError(
            f"{place.place_of(rivals[0])}: these weights are not the bundle's, and readers might load them in place of "
            f"its own; move or delete {', '.join(rivals)}, or choose another place."
        )

    files = {name: digest for name, digest in hashes.items() if name != README}
    # A file of theirs that happens to equal ours is left as it is, and stays theirs.
    generated = [
        name for name in offer.generated or () if name in files and (name in plan.written or owners.is_ours(name))
    ]
    kept_card = earlier.card if earlier else None
    manifest = dataclasses.replace(
        offer, files=files, generated=generated, card=kept_card if README in spared else offer.card
    )
    return BundlePlan(manifest, dataclasses.replace(plan, removed=tuple(removable)), tuple(spared))


def with_manifest(plan: BundlePlan, place: Destination, digest: str) -> BundlePlan:
    """Adds the manifest's own file, as the last to be written. One that can be read as a manifest is ours."""
    own = plan_files(Owners(place), {MANIFEST: digest}, replaceable=[MANIFEST] if place.manifest else ())
    files = plan.files
    both = Plan({**files.written, **own.written}, files.replaced + own.replaced, files.removed)
    return dataclasses.replace(plan, files=both)


def plan_new_folder(folder: Folder, hashes: Mapping[str, str]) -> Plan:
    """For `train` and `export`, which replace nothing. The folder may hold their result from an interrupted run."""
    if any(folder.sha256(name) != hashes.get(name, "") for name in folder.names):
        raise BundleError(f"{folder.path}: the folder is not empty; name a new one.")
    return plan_files(Owners(folder), hashes)


def _their_model(owners: Owners) -> set[str]:
    """The files of a model that the user has had a hand in. They stay together, even those that we wrote."""
    names = owners.place.names
    if not (weights := set(filter(is_any_weights, names))):
        return set()
    model = weights | {name for name in (CONFIG, GENERATION_CONFIG) if name in names}
    return model if any(map(owners.is_theirs, sorted(model, key=is_any_weights))) else set()


def _code_of_config(place: Destination) -> set[str]:
    """The remote code without which the destination's `config.json` would no longer load."""
    queue: list[str] = []
    if place.sha256(CONFIG):
        with suppress(ValueError, AttributeError, LookupError, TypeError, RecursionError):
            queue = [f"{name.split('.')[0]}.py" for name in json.loads(place.read(CONFIG))["auto_map"].values()]
    for name in queue:
        if name in place.names and place.sha256(name):
            queue += [sibling for sibling in siblings_of(place.read(name)) if sibling not in queue]
    return set(queue)

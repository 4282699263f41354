"""A folder of shards while it is being written, on any fsspec file system.

Until the run is over, `.unfinished/` holds its recipe, a receipt for each shard, and the files being written. A file
gets its real name only when it is whole, and a shard is finished when it has a receipt and files of the sizes in it.
So a run may be killed at any moment, and a task may run twice, even at once: both write the same bytes.
"""

import dataclasses
import glob
import hashlib
import os
import re
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, suppress
from itertools import zip_longest
from pathlib import Path
from typing import Any

from ..bundle.links import link_out
from ..errors import BundleError
from ..texts.places import Location, explained
from .manifest import MASKS, NAME, Recipe, Shard, json_bytes, manifest_bytes, parse_manifest, parse_shard

UNFINISHED = ".unfinished"
_RECIPE = f"{UNFINISHED}/recipe.json"
_OWN_FILE = re.compile(rf"{_RECIPE}|{UNFINISHED}/[0-9a-f]{{16}}/(begun|shard-[0-9]+\.json|[0-9a-f]{{32}}\.part)")
_OPTIONS = {"field": "--field", "chat": "--chat", "lines": "--lines", "shard_bytes": "--shard-mb", "layout": "--layout"}
_OPTIONS |= {"ignore": "--ignore"}
_WRITE_BEHIND_BYTES = 4 << 20


@dataclasses.dataclass(frozen=True)
class Earlier:
    """What an earlier run left in a folder."""

    recipe: Recipe | None
    shards: list[Shard]  # all that it recorded
    whole: set[str]  # the names of those whose files are there


def changed_input(old_path: str, new_path: str) -> str:
    return f"were made before {new_path} changed" if old_path == new_path else f"have {old_path}, not {new_path}"


def _difference(old: Recipe, new: Recipe) -> str | None:
    """Why the shards of one recipe are not those of another. Files may have moved, and are not yet hashed."""
    if old.fingerprint != new.fingerprint:
        return f"were made with another bundle ({old.bundle}, fingerprint {old.fingerprint[:12]})"
    for key, option in _OPTIONS.items():
        if (was := getattr(old, key)) != getattr(new, key):
            return f"were made with another setting of {option} ({was / 1e6 if key == 'shard_bytes' else was})"
    for before, now in zip_longest(old.inputs, new.inputs):
        if not (before and now):
            return f"were made {'with' if before else 'without'} the input {(before or now).path}"
        is_cut_alike = old.is_first_format or (before.cuts, before.footer_sha256) == (now.cuts, now.footer_sha256)
        if (before.format, before.size_bytes) != (now.format, now.size_bytes) or not is_cut_alike:
            return changed_input(before.path, now.path)
    return None


class ShardFolder:
    def __init__(self, location: Location, recipe: Recipe) -> None:
        self.location, self._fs = location, location.fs
        self.recipe = dataclasses.replace(recipe, inputs=[])  # Workers get this object, and need no list of inputs.
        # A task left over from a run with another recipe finds no such folder, and so can finish nothing.
        inputs = [[each.format, each.size_bytes, each.cuts, each.footer_sha256] for each in recipe.inputs]
        keys = [recipe.fingerprint, [getattr(recipe, key) for key in _OPTIONS], inputs]
        self._work = f"{UNFINISHED}/{hashlib.sha256(json_bytes(keys)).hexdigest()[:16]}"

    def _path(self, name: str) -> str:
        return (self.location / name).path

    def explained(self) -> AbstractContextManager[None]:
        return explained(self.location, "mend that and run it again. Finished shards are kept.")

    def _sizes(self) -> dict[str, int]:
        self._fs.invalidate_cache()
        if self._fs.isfile(self.location.path):
            raise BundleError("a file is in the way", "name a folder.", place=self.location)
        for name in (MASKS, self._work) if self.location.is_local else ():
            if link := link_out(Path(self.location.path), name):
                raise BundleError(
                    "this link leads out of the folder, and nothing is written through it", "move it.", place=link
                )
        found = self._fs.find(self.location.path, maxdepth=3, detail=True)
        return {path[len(self._path("")) :]: info["size"] for path, info in found.items()}

    def _earlier(self, sizes: dict[str, int]) -> tuple[Recipe | None, list[Shard]]:
        """The recipe and the shards of an earlier run, if it left any."""
        names = [name for name in sizes if not name.startswith(".")]
        if record := next((name for name in (NAME, _RECIPE) if name in sizes and names), None):
            return parse_manifest(self._fs.cat_file(self._path(record)), self.location / record)
        if names:
            raise BundleError(
                f"the folder holds other files, such as {names[0]}", "name a new one.", place=self.location
            )
        return None, []

    def refusal(self, difference: str) -> BundleError:
        return BundleError(f"its shards {difference}", "name a new folder, or delete this one.", place=self.location)

    def check(self, recipe: Recipe, *, inputs: bool) -> Earlier:
        """Refuses a folder that holds anything but shards of this recipe."""
        with self.explained():
            sizes = self._sizes()
            old, shards = self._earlier(sizes)
            if old and (cause := _difference(old if inputs else dataclasses.replace(old, inputs=[]), recipe)):
                raise self.refusal(cause)
            receipts = [name for name in sizes if name.startswith(f"{self._work}/shard-") and inputs]
            for name in receipts:
                with suppress(ValueError):  # A receipt that a crash damaged only costs its shard.
                    shards.append(parse_shard(self._fs.cat_file(self._path(name))))
        shards = list({shard.name: shard for shard in shards}.values())
        whole = {s.name for s in shards if all(sizes.get(name) == size for name, size in s.file_sizes(recipe).items())}
        return Earlier(old, shards, whole)

    def begin(self, recipe: Recipe, finished: list[Shard]) -> None:
        with self.explained():
            # Clearing up comes first, since the disk may be full.
            # A receipt that was not checked against the input must go too, or a task would take its word.
            kept = {_RECIPE, *(f"{self._work}/{shard.name}.json" for shard in finished)}
            self._remove([name for name in self._sizes() if _OWN_FILE.fullmatch(name) and name not in kept])
            for name in (self._work, *([MASKS] if recipe.chat else [])):
                self._fs.makedirs(self._path(name), exist_ok=True)
            self.write(_RECIPE, manifest_bytes(recipe, finished))
            self.write(f"{self._work}/begun", b"")
            self._remove([NAME])

    def check_begun(self) -> None:
        if not self._fs.exists(self._path(f"{self._work}/begun")):
            raise BundleError(
                "a worker does not see this folder", "name one that all machines share.", place=self.location
            )

    def end(self, recipe: Recipe, shards: list[Shard]) -> None:
        with self.explained():
            sizes = self._sizes()
            for shard in shards:
                if any(sizes.get(name) != size for name, size in shard.file_sizes(recipe).items()):
                    raise BundleError(
                        f"{shard.name} was written, but is not there", "run it again.", place=self.location
                    )
            self.write(NAME, manifest_bytes(recipe, shards))
        self.tidy()

    def tidy(self) -> None:
        """File by file, since fsspec's `rm` takes a path for a pattern, and only our own are to go."""
        with self.explained():
            names = list(filter(_OWN_FILE.fullmatch, self._sizes()))
            self._remove(names)
            for folder in (*{name.rpartition("/")[0] for name in names} - {UNFINISHED}, self._work, UNFINISHED):
                with suppress(OSError, NotImplementedError):  # An object store has no folders.
                    self._fs.rmdir(self._path(folder))

    def _remove(self, names: list[str]) -> None:
        for name in names:
            if self._fs.exists(self._path(name)):
                self._fs.rm_file(self._path(name))

    @contextmanager
    def draft(self, header_bytes: int = 0) -> Iterator["Draft"]:
        """A file under a name of its own. Unless it is published within the block, it is removed."""
        name = f"{self._work}/{uuid.uuid4().hex}.part"
        draft = Draft(self.location, name, header_bytes)
        try:
            yield draft
        finally:
            with suppress(Exception):  # A store that has failed fails again, with a class of its own.
                draft.close()
            with suppress(Exception):
                self._remove([name])

    def write(self, name: str, data: bytes) -> None:
        with self.draft() as draft:
            draft.file.write(data)
            draft.publish(name)

    def write_receipt(self, shard: Shard) -> None:
        self.write(f"{self._work}/{shard.name}.json", json_bytes(shard))

    def finished(self, name: str) -> Shard | None:
        """The shard, if another worker has finished it since this run began."""
        try:
            shard = parse_shard(self._fs.cat_file(self._path(f"{self._work}/{name}.json")))
            sizes = shard.file_sizes(self.recipe)
            return shard if all(self._fs.size(self._path(file)) == size for file, size in sizes.items()) else None
        except (FileNotFoundError, ValueError):
            return None


class Draft:
    """`header_bytes` are kept free at the start, for a header that is known only at the end."""

    def __init__(self, folder: Location, name: str, header_bytes: int) -> None:
        self._folder, self._path = folder, (folder / name).path
        self._is_spooled = header_bytes > 0 and not folder.is_local  # A store cannot go back to a file's start.
        self.file: Any = tempfile.TemporaryFile() if self._is_spooled else folder.fs.open(self._path, "wb")  # noqa: SIM115
        if header_bytes:
            self.file.write(bytes(header_bytes))
        self._syncer = ThreadPoolExecutor(1)
        self._syncing: Future[None] | None = None
        self._held_bytes = 0

    def append(self, data: memoryview) -> None:
        """The disk works while more is encoded, so that `publish` has little to wait for."""
        self.file.write(data)
        self._held_bytes += data.nbytes
        if self._held_bytes >= _WRITE_BEHIND_BYTES and self._folder.is_local:
            self._wait_for_disk()
            self._syncing, self._held_bytes = self._syncer.submit(os.fsync, self.file.fileno()), 0

    def _wait_for_disk(self) -> None:
        if self._syncing:
            self._syncing.result()  # The system tells of a failed write only once.

    def close(self) -> None:
        self._syncer.shutdown()
        self.file.close()

    def publish(self, name: str, header: bytes = b"") -> None:
        if header:
            self.file.seek(0)
            self.file.write(header)
        if self._is_spooled:
            self.file.seek(0)
            with self._folder.fs.open(self._path, "wb") as stored:
                shutil.copyfileobj(self.file, stored)
        if self._folder.is_local:  # Otherwise a power cut could leave the name without the data.
            self.file.flush()
            self._wait_for_disk()
            os.fsync(self.file.fileno())
        self.close()
        target = (self._folder / name).path
        if self._folder.is_local:
            os.replace(self._path, target)
        elif glob.has_magic(self._path):  # `mv` would take it for a pattern.
            self._folder.fs.cp_file(self._path, target)
            self._folder.fs.rm_file(self._path)
        else:
            self._folder.fs.mv(self._path, target)

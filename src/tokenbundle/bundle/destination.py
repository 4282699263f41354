"""A place that files are about to go to: a folder, or a commit of a repo."""

import os
from collections.abc import Collection
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Protocol

from ..errors import BundleError
from ..files import file_names, read_bounded, sha256
from .links import link_out, links_to
from .manifest import Manifest, read_manifest, unknown_keys
from .names import MANIFEST


class Destination(Protocol):
    @property
    def names(self) -> Collection[str]: ...

    @property
    def manifest(self) -> Manifest | None: ...

    def place_of(self, name: str) -> str:
        """A file's name for a message."""

    def sha256(self, name: str) -> str | None:
        """None if there is no such file."""

    def read(self, name: str) -> bytes: ...

    def tokenizer_folder(self) -> Path:
        """A folder on this machine that has the tokenizer's files."""

    def is_linked(self, name: str) -> bool:
        """Whether the path has a link in it. We never make links, so such a file is the user's."""

    def obstacle(self, name: str) -> str | None:
        """What prevents writing a file of this name, such as a folder in its place. None if nothing does."""


class Folder:
    """A snapshot of a folder. Each file is hashed only once, so later changes are not seen."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._hashes: dict[str, str] = {}

    @cached_property
    def names(self) -> Collection[str]:
        return file_names(self.path)

    @cached_property
    def manifest(self) -> Manifest | None:
        return read_manifest(self.path)

    def place_of(self, name: str) -> str:
        return str(self.path / name)

    def sha256(self, name: str) -> str | None:
        if name not in self._hashes and os.path.isfile(self.path / name):
            self._hashes[name] = sha256(self.path / name)
        return self._hashes.get(name)

    def read(self, name: str) -> bytes:
        return read_bounded(self.path / name)

    def tokenizer_folder(self) -> Path:
        return self.path

    def is_linked(self, name: str) -> bool:
        return any(links_to(self.path, name))

    def obstacle(self, name: str) -> str | None:
        if link := link_out(self.path, name):
            return f"{link}: this link leads out of the folder, and nothing is written through it"
        path = self.path / name
        if path.is_symlink() or (path.exists() and not path.is_file()):
            return f"{path}: {'a link' if path.is_symlink() else 'a folder or a device'} is in the way"
        for parent in PurePosixPath(name).parents:
            if os.path.lexists(self.path / parent) and not (self.path / parent).is_dir():
                return f"{self.path / parent}: a file is in the way of {name}"
        return None

    def refuse_edited_manifest(self) -> None:
        if self.manifest and (keys := unknown_keys(self.path)):
            raise BundleError(
                f"its key {keys[0]!r} is not ours, and would be lost",
                "move it to another file.",
                place=self.path / MANIFEST,
            )

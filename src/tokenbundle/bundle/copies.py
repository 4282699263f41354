"""Files that go into a bundle as they are."""

import shutil
from collections.abc import Iterable
from pathlib import Path

from ..files import link_or_copy, sha256


class Copies:
    """Weights are large, so a file is copied only once it is known that the destination needs it."""

    def __init__(self) -> None:
        self.paths: dict[str, Path] = {}  # by their names in the bundle
        self.users: set[str] = set()  # the user's files in the new bundle, those in the staging folder included

    def add(self, name: str, path: Path, *, is_users: bool) -> None:
        self.paths[name] = path
        if is_users:
            self.users.add(name)

    def drop(self, name: str) -> None:
        self.paths.pop(name, None)

    def hashes(self) -> dict[str, str]:
        return {name: sha256(path) for name, path in self.paths.items()}

    def stage(self, names: Iterable[str], staging: Path, *, links_weights: bool) -> None:
        for name in filter(self.paths.__contains__, names):
            (staging / name).parent.mkdir(parents=True, exist_ok=True)
            (staging / name).unlink(missing_ok=True)
            put = link_or_copy if links_weights and name.endswith(".safetensors") else shutil.copyfile
            put(self.paths[name], staging / name)

"""Nothing is written, removed or uploaded through a link that leads out of its folder."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from ..errors import BundleError


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))  # `Path.resolve` raises on a loop of links.


def links_to(folder: Path, name: str) -> Iterator[Path]:
    """The links on the way from a folder to one of its files, that file included."""
    path = folder
    for part in name.split("/"):
        path /= part
        if path.is_symlink():
            yield path


def link_out(folder: Path, name: str) -> Path | None:
    """The first link on the way to a file that leads out of the folder."""
    return next((link for link in links_to(folder, name) if not _real(link).is_relative_to(_real(folder))), None)


def _blob_stores(folder: Path) -> list[Path]:
    """Where the links of a snapshot in the Hub's cache lead: to its repo's blobs, or on to those that repos share."""
    for snapshots in _real(folder).parents:
        repo = snapshots.parent
        if snapshots.name == "snapshots" and re.match("(model|dataset|space)s--", repo.name):
            return [repo / "blobs", repo.parent / "blobs"]
    return []


def refuse_links_out(folder: Path, names: Iterable[str], remedy: str = "put a copy in its place") -> None:
    """Refuses a link that leads out of the folder. Call it before files are copied or uploaded."""
    for name in names:
        link = link_out(folder, name)
        if link and not any(map(_real(link).is_relative_to, _blob_stores(folder))):
            raise BundleError(
                "this link leads out of the folder, and is not followed",
                f"if you mean to publish what it leads to, {remedy}.",
                place=link,
            )

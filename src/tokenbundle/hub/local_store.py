"""What the local Hub holds: repos, their commits, and the files' content."""

import hashlib
import io
import os
import secrets
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO

from ..bundle.links import refuse_links_out
from ..bundle.workspace import WORK
from ..errors import BundleError
from ..files import sha256
from .rules import DEFAULT_ATTRIBUTES, is_tracked_by_lfs

LFS_BYTES = 1 << 20  # Larger files go through LFS, so that a rehearsal tries both ways of uploading.
Tree = dict[str, str]  # each file's SHA-256
_NOT_IN_A_REPO = (".git", ".cache", WORK)


class Refusal(Exception):
    def __init__(self, status: int, code: str, headers: dict[str, str] | None = None, **body: Any) -> None:
        self.status, self.body = status, {"error": code, **body}
        self.headers = {"X-Error-Code": code, **(headers or {})}


@dataclass
class StoredRepo:
    private: bool
    refs: dict[str, str] = field(default_factory=dict)
    commits: dict[str, Tree] = field(default_factory=dict)

    def commit(self, ref: str, tree: Tree) -> str:
        sha = self.refs[ref] = secrets.token_hex(20)
        self.commits[sha] = tree
        return sha

    def resolve(self, revision: str | None) -> str:
        if (sha := self.refs.get(revision or "main", revision)) not in self.commits:
            raise Refusal(404, "RevisionNotFound")
        return str(sha)


class Blobs:
    """Files by their SHA-256. Those of a user's folder are read where they are."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._elsewhere: dict[str, Path] = {}
        self._offered: dict[str, Path] = {}

    def offer(self, path: Path) -> None:
        """Once this file's content has been received in full, it is served from there and not stored again."""
        self._offered[sha256(path)] = path.resolve()

    def receive(self, stream: BinaryIO | io.BufferedIOBase, size: int, blob: str) -> bool:
        """Whether the stream had the content that it was said to have."""
        if blob not in self._offered:
            return self.add_stream(stream, size) == blob
        digest = hashlib.sha256()
        while size and (block := stream.read(min(size, 1 << 20))):
            digest.update(block)
            size -= len(block)
        if digest.hexdigest() == blob:
            self._elsewhere[blob] = self._offered[blob]
        return digest.hexdigest() == blob

    def path(self, blob: str) -> Path:
        return self._elsewhere.get(blob) or self.folder / blob

    def size(self, blob: str) -> int | None:
        return self.path(blob).stat().st_size if self.path(blob).exists() else None

    def add_stream(self, stream: BinaryIO | io.BufferedIOBase, size: int) -> str:
        digest = hashlib.sha256()
        with tempfile.NamedTemporaryFile(dir=self.folder, delete=False) as file:
            while block := stream.read(min(size - file.tell(), 1 << 20)):
                digest.update(block)
                file.write(block)
        return Path(file.name).replace(self.folder / digest.hexdigest()).name

    def add(self, data: bytes) -> str:
        return self.add_stream(io.BytesIO(data), len(data))

    def new_tree(self) -> Tree:
        return {".gitattributes": self.add(DEFAULT_ATTRIBUTES)}

    def tree_of(self, folder: Path) -> Tree:
        """A folder as a repo's content, hidden files included."""
        tree = {}
        for name in _repo_names(folder):
            if not (path := folder / name).is_file():
                raise BundleError("a repo holds only files, and this is none", "move it.", place=path)
            if path.stat().st_size < 1024 and path.read_bytes().startswith(b"version https://git-lfs"):
                raise BundleError("this is a Git LFS pointer, not the file itself", "run `git lfs pull`.", place=path)
            tree[name] = sha256(path)
            self._elsewhere[tree[name]] = path.absolute()
        return self.new_tree() | tree

    def read(self, tree: Tree, name: str) -> bytes:
        return self.path(tree[name]).read_bytes() if name in tree else b""

    def is_lfs(self, tree: Tree, name: str, size: int) -> bool:
        return size > LFS_BYTES or (size > 0 and is_tracked_by_lfs(self.read(tree, ".gitattributes"), name))

    def describe(self, tree: Tree, name: str) -> dict[str, Any]:
        blob = tree[name]
        size = self.path(blob).stat().st_size
        if self.is_lfs(tree, name, size):
            lfs = {"oid": blob, "sha256": blob, "size": size, "pointerSize": 134}
            return {"type": "file", "path": name, "size": size, "oid": blob[:40], "lfs": lfs}
        git_hash = hashlib.sha1(b"blob %d\0" % size + self.read(tree, name)).hexdigest()
        return {"type": "file", "path": name, "size": size, "oid": git_hash}

    def etag(self, tree: Tree, name: str) -> str:
        entry = self.describe(tree, name)
        return entry.get("lfs", entry)["oid"]


def _repo_names(folder: Path) -> list[str]:
    names = []
    for parent, folders, files in os.walk(folder):
        folders[:] = [name for name in folders if name not in _NOT_IN_A_REPO]
        linked = [name for name in folders if Path(parent, name).is_symlink()]
        found = [Path(parent, name).relative_to(folder).as_posix() for name in (*files, *linked) if name != ".git"]
        refuse_links_out(folder, found)
        names += found
    return sorted(names)

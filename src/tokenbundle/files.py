"""Reading and writing files so that equal inputs give equal bytes."""

import functools
import hashlib
import json
import os
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from . import remote
from .errors import BundleError

MAX_JSON_BYTES = 256 << 20
_LARGE_BYTES = 64 << 20


def read_bounded(path: Path, max_bytes: int = MAX_JSON_BYTES) -> bytes:
    """The bytes of a tokenizer's file or a config. A larger file, or a Git LFS pointer, is refused."""
    try:
        with path.open("rb") as file:
            data = file.read(max_bytes + 1)
    except OSError as error:
        raise BundleError(f"{error.strerror}", "check the path.", place=path) from error
    if len(data) > max_bytes:
        raise BundleError(f"over the limit of {max_bytes >> 20} MB for such a file", "check the path.", place=path)
    if data.startswith(b"version https://git-lfs"):
        raise BundleError("this is a Git LFS pointer, not the file itself", "run `git lfs pull`.", place=path)
    return data


def decoded(data: bytes, place: object) -> str:
    """A file's text, with any BOM still in it."""
    try:
        return data.decode()
    except UnicodeDecodeError as error:
        raise BundleError(f"byte {error.start} is not UTF-8", "save the file as UTF-8.", place=place) from error


def parse_json(data: bytes, path: object) -> dict[str, Any]:
    remedy = "restore the file, or copy it again from its source."
    try:
        found = json.loads(data)
    except (ValueError, RecursionError) as error:
        place = f"{path} line {error.lineno}" if isinstance(error, json.JSONDecodeError) else path
        raise BundleError(f"not valid JSON ({error})", remedy, place=place) from error
    if not isinstance(found, dict):
        raise BundleError("not a JSON object", remedy, place=path)
    return found


def read_json(path: Path) -> dict[str, Any]:
    return parse_json(read_bounded(path), path)


def json_bytes(data: object) -> bytes:
    text = json.dumps(data, indent=2, sort_keys=True, ensure_ascii=False) + "\n"
    return text.encode("utf-8", "backslashreplace")  # A lone surrogate becomes its JSON escape.


def write_json(path: Path, data: object) -> None:
    path.write_bytes(json_bytes(data))


def sha256(path: Path) -> str:
    """The hash of a large file is remembered until the file changes, so weights are read only once."""
    found = path.stat()
    if found.st_size < _LARGE_BYTES or not found.st_ino:
        return _digest(path)
    return _known_digest(path.resolve(), found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns)


@functools.lru_cache(1024)
def _known_digest(path: Path, *stamp: int) -> str:
    return _digest(path)


def _digest(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()


def file_names(folder: Path) -> list[str]:
    """The files below a folder as a repo names them, without hidden folders."""
    names = []
    for parent, folders, files in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith(".")]
        names += [Path(parent, name).relative_to(folder).as_posix() for name in files]
    return sorted(names)


def write_files(folder: Path, files: Mapping[str, bytes]) -> list[Path]:
    """Writes files into a folder that we made, with no regard for what is there. Returns their paths."""
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)
    return [folder / name for name in files]


def link_or_copy(origin: Path, target: Path) -> None:
    try:
        target.symlink_to(origin.resolve())
    except OSError:  # Windows makes links only in developer mode.
        shutil.copyfile(origin, target)


def copy_remote_code(name: str, folder: Path) -> None:
    """Copies one remote-code file, such as `modeling_nanochat.py`, into a bundle."""
    shutil.copyfile(remote.path_of(name), folder / name)

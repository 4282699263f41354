"""Reading and writing files so that equal inputs give equal bytes and a failure leaves nothing behind."""

import hashlib
import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from . import remote
from .errors import BundleError

MAX_JSON_BYTES = 256 << 20


def read_bounded(path: Path) -> bytes:
    """The bytes of a JSON file, if they are within the limit."""
    try:
        if path.stat().st_size > MAX_JSON_BYTES:
            raise BundleError(f"{path}: over the limit of {MAX_JSON_BYTES >> 20} MB for JSON; check the path.")
        return path.read_bytes()
    except OSError as error:
        raise BundleError(f"{path}: {error.strerror}; check the path.") from error


def read_json(path: Path) -> dict[str, Any]:
    """The JSON object in a file."""
    try:
        data = json.loads(read_bounded(path))
    except (ValueError, RecursionError) as error:
        raise BundleError(f"{path}: not valid JSON ({error}); restore the file.") from error
    if not isinstance(data, dict):
        raise BundleError(f"{path}: not a JSON object; restore the file.")
    return data


def write_json(path: Path, data: Any) -> None:
    text = json.dumps(data, indent=2, sort_keys=True, ensure_ascii=False) + "\n"
    path.write_bytes(text.encode("utf-8", "backslashreplace"))  # A lone surrogate becomes its JSON escape.


def sha256(path: Path) -> str:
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


def copy_remote_code(name: str, folder: Path) -> None:
    """Copies one remote-code file, such as `modeling_nanochat.py`, into a bundle."""
    shutil.copyfile(remote.FOLDER / name, folder / name)


@contextmanager
def staging_folder(out: Path) -> Iterator[Path]:
    """An empty folder on OUT's file system, so that its files can be renamed into OUT. It is removed afterwards."""
    if os.path.lexists(out) and not out.is_dir():
        raise BundleError(f"{out}: a file is in the way; name a folder.")
    nearest = next(folder for folder in (out.absolute(), *out.absolute().parents) if folder.exists())
    try:
        with tempfile.TemporaryDirectory(prefix=".tokenbundle-", dir=nearest) as parent:
            staging = Path(parent, "new")
            staging.mkdir()
            yield staging
    except OSError as error:
        raise BundleError(f"{out}: not written ({error.strerror or error}); mend that and run it again.") from error


def move_files(staging: Path, out: Path, remove: tuple[str, ...] = ()) -> None:
    """Moves a staging folder's files into OUT and takes away those in `remove`: all of it, or on failure none."""
    if not out.exists():
        out.parent.mkdir(parents=True, exist_ok=True)
        staging.rename(out)
        return
    names = file_names(staging)
    moves = [(out / name, staging.parent / "old" / name) for name in (*names, *remove) if os.path.lexists(out / name)]
    moves += [(staging / name, out / name) for name in names]
    done = []
    try:
        for origin, target in moves:
            target.parent.mkdir(parents=True, exist_ok=True)
            origin.rename(target)
            done.append((origin, target))
    except BaseException:
        for origin, target in reversed(done):
            target.rename(origin)
        raise
    for folder in {(out / name).parent for name in remove} - {out}:
        with suppress(OSError):  # It goes only if it is empty.
            folder.rmdir()


@contextmanager
def new_folder(out: str | os.PathLike[str]) -> Iterator[Path]:
    """A staging folder that becomes OUT if the block succeeds. OUT must be absent or empty."""
    out = Path(out)
    if out.is_dir() and any(out.iterdir()):
        raise BundleError(f"{out}: the folder is not empty; name a new one.")
    with staging_folder(out) as staging:
        yield staging
        move_files(staging, out)

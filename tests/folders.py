"""Folders as users have them, and what is in them."""

import hashlib
import json
import shutil
from pathlib import Path

FROZEN = Path(__file__).parent / "frozen"


def contents(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def write_files(folder, files):
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)
    return folder


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_bytes()) | changes, indent=1))


def first_release(name, folder):
    """A bundle as the first release wrote it."""
    shutil.unpack_archive(FROZEN / "bundles-v1" / f"{name}.zip", folder)
    return folder


def adopt_as_the_first_release_did(folder, *names):
    """It listed whatever it found, with nothing to tell it from its own files."""
    path = folder / "tokenbundle.json"
    hashes = {name: hashlib.sha256((folder / name).read_bytes()).hexdigest() for name in names}
    edit_json(path, files=json.loads(path.read_bytes())["files"] | hashes)

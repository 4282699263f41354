# SPDX-License-Identifier: MIT
"""Reading and writing a bundle's files."""

import json
import re
import uuid
from collections.abc import Mapping
from itertools import count
from pathlib import Path
from typing import Any

from .bundle_parts import FilePath

MAX_FILE_BYTES = 64 << 20


def read_bytes(path: FilePath) -> bytes:
    with open(path, "rb") as file:
        data = file.read(MAX_FILE_BYTES + 1)
    if len(data) > MAX_FILE_BYTES:
        raise ValueError(f"{path}: over the limit of {MAX_FILE_BYTES >> 20} MB for a tokenizer file; check the path.")
    if data.startswith(b"version https://git-lfs"):
        raise ValueError(f"{path}: this is a Git LFS pointer, not the file itself; run `git lfs pull`.")
    return data


def parse_json(data: bytes, path: FilePath) -> dict[str, Any]:
    try:
        found = json.loads(data)
    except (ValueError, RecursionError) as error:
        place = f" line {error.lineno}" if isinstance(error, json.JSONDecodeError) else ""
        raise ValueError(f"{path}{place}: not valid JSON ({error}); copy the file again from its source.") from error
    if not isinstance(found, dict):
        raise ValueError(f"{path}: not a JSON object; copy the file again from its source.")
    return found


def json_bytes(data: object) -> bytes:
    return (json.dumps(data, indent=2, sort_keys=True, ensure_ascii=False) + "\n").encode()


def code_files(entry: Path) -> dict[str, bytes]:
    """A `tokenization_*.py` file, and the files that it names, which lie beside this one."""
    code = entry.read_bytes()
    siblings = [f"{name}.py" for name in re.findall(r"^ *from \.(\w+) import", code.decode(), re.MULTILINE)]
    return {entry.name: code} | {name: Path(__file__).with_name(name).read_bytes() for name in siblings}


def write_files(folder: FilePath, files: Mapping[str, bytes]) -> list[Path]:
    """Writes them all under temporary names before any takes its place, so that a full disk spoils nothing."""
    temporaries: dict[Path, Path] = {}
    try:
        for name, data in files.items():
            path = Path(folder, name)
            path.parent.mkdir(parents=True, exist_ok=True)
            temporaries[path] = path.with_name(f".{path.name}.{uuid.uuid4().hex}")
            temporaries[path].write_bytes(data)
        for path, temporary in temporaries.items():
            temporary.replace(path)
    finally:
        for temporary in temporaries.values():
            temporary.unlink(missing_ok=True)
    return list(temporaries)


def set_aside(path: Path) -> None:
    """Renames a file, if it is there, to the first free one of NAME.old1, NAME.old2 and so on."""
    if path.is_file():
        names = (path.with_name(f"{path.name}.old{number}") for number in count(1))
        path.rename(next(name for name in names if not name.exists()))

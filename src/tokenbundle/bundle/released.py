"""Tells remote code that we have released from any other."""

import functools
import re
from pathlib import Path

from .. import remote
from ..files import read_json, sha256

# The SHA-256 of each remote-code file that was ever released, by name. `make bundle` writes it.
RELEASED = Path(__file__).with_name("released_code.json")
_REMOTE_CODE = re.compile(r"(bundle|configuration|modeling|tokenization)_\w+\.py")
_SIBLING = re.compile(rb"(?m)^[ \t]*from[ \t]+\.(\w+)[ \t]+import")


@functools.cache
def _hashes() -> dict[str, list[str]]:
    return read_json(RELEASED)


def is_released_name(name: str) -> bool:
    return name in _hashes() or is_installed(name)


def is_installed(name: str) -> bool:
    """Whether this release still has a remote-code file of that name."""
    return bool(_REMOTE_CODE.fullmatch(name)) and remote.path_of(name).is_file()


def is_released(name: str, digest: str | None) -> bool:
    if not is_released_name(name):
        return False
    installed = remote.path_of(name)
    return digest in _hashes().get(name, ()) or (installed.is_file() and digest == sha256(installed))


def siblings_of(code: bytes) -> list[str]:
    """The files that transformers fetches along with a remote-code file."""
    return [f"{module.decode()}.py" for module in _SIBLING.findall(code)]

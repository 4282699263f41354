"""The names of repos and branches."""

import os
import re

from ..errors import BundleError

SCHEME = "hf://"
_REPO_ID = r"\w[\w.-]{0,95}/\w[\w.-]{0,95}"


def is_repo_id(name: str) -> bool:
    return bool(re.fullmatch(_REPO_ID, name, re.ASCII)) and not re.search(r"--|\.\.|[.-](/|$)|\.git$", name)


def check_repo_id(repo_id: str) -> None:
    if not is_repo_id(repo_id):
        raise BundleError(
            f"{repo_id!r} is not a repo id", "write it as owner/name, in letters, digits, '-', '_' and '.'."
        )


def is_branch_name(name: str) -> bool:
    return name.isprintable() and not re.search(r"^@?$|[ ~^:?*[\\]|\.\.|@\{|//|^[/-]|(^|/)\.|\.lock(/|$)|[/.]$", name)


def check_branch(name: str | None) -> None:
    if name is not None and not is_branch_name(name):
        raise BundleError(
            f"--revision {name!r}: git takes no such branch name", "use letters, digits, '-', '_' and '/'."
        )


def remote_name(place: str | os.PathLike[str], *, bare: bool) -> tuple[str, str | None] | None:
    """The repo and revision in `hf://owner/name@revision`. With `bare`, `owner/name` will do if it is no local path."""
    if not isinstance(place, str):
        return None
    is_bare_name = bare and re.fullmatch(f"{_REPO_ID}(@.+)?", place) and not os.path.exists(place)
    if not (place.startswith(SCHEME) or is_bare_name):
        return None
    repo_id, _, revision = place.removeprefix(SCHEME).rstrip("/").partition("@")
    check_repo_id(repo_id)
    return repo_id, revision or None

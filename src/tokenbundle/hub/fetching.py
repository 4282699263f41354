"""A folder for a name, which may be that of a repo on the Hub."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ..bundle.workspace import unchanging
from ..errors import BundleError
from ..models import ModelOptions
from ..scratch import scratch_folder
from ..verification import Repo
from .addresses import SCHEME, remote_name
from .client import client
from .commit import Commit
from .failures import explained

Place = str | os.PathLike[str]


def refuse_empty(place: Place) -> None:
    """An unset shell variable must not stand for the current folder."""
    if place == "":
        raise BundleError("a path is empty; write . for the current folder.")


@contextmanager
def called(folder: Path, name: str) -> Iterator[None]:
    """Errors name a download as the user knows it, and not by its temporary folder."""
    try:
        yield
    except BundleError as error:
        raise BundleError(str(error).replace(str(folder), name)) from error.__cause__


@contextmanager
def local_copy(place: Place, options: ModelOptions | None, token: str | None) -> Iterator[Place]:
    """A local place as it is, or a download of `hf://owner/name`, without weights if `options` is None."""
    refuse_empty(place)
    if not (name := remote_name(place, bare=False)):
        yield place
        return
    with scratch_folder() as scratch, called(scratch / "source", str(place)):
        with explained(name[0], token=token):
            folder = Commit.at(client(token), *name).as_source(scratch / "source", options)
        yield folder


@contextmanager
def repo_at(target: Place, revision: str | None, token: str | None) -> Iterator[Repo]:
    refuse_empty(target)
    if name := remote_name(target, bare=True):
        repo_id, in_name = name
        hint = "" if str(target).startswith(SCHEME) else "If you meant a folder, there is none of that name."
        with scratch_folder() as scratch, called(scratch / "repo", repo_id):
            with explained(repo_id, hint, token=token):
                repo = Commit.at(client(token), repo_id, revision or in_name).as_repo(scratch / "repo")
            yield repo
    elif not Path(target).expanduser().is_dir():
        raise BundleError(f"{target}: not a folder; name a bundle, or a repo as owner/name.")
    elif revision:
        raise BundleError(f"{target}: a folder has no revisions; leave --revision out.")
    else:
        with unchanging(folder := Path(target).expanduser()):
            yield Repo.local(folder)

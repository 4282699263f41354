"""Brings the root bundle and the list of released hashes up to date, after a change to remote code.

    python tools/refresh_bundle.py [--released COMMIT]

The list is made afresh each time, from the releases in `tools/releases.json` and the present code, so a development
build leaves it with the next run. Every main that has landed is a release. The one that this checkout started from is
recorded by itself; `--released` records another, such as one that you have rebased onto.
"""

import argparse
import fnmatch
import hashlib
import subprocess
from collections.abc import Iterable
from pathlib import Path

import tokenbundle
from tokenbundle.files import read_json, sha256, write_json

ROOT = Path(__file__).resolve().parents[1]
RELEASES = "tools/releases.json"  # for each commit, the hashes of its remote code that no earlier entry has
RELEASED_CODE = "src/tokenbundle/bundle/released_code.json"
REMOTE_CODE = ("bundle_*.py", "configuration_*.py", "modeling_*.py", "tokenization_*.py")
FOLDERS = ("./", "src/tokenbundle/remote/")

Hashes = dict[str, str]  # by file name


def _git(root: Path, *arguments: str) -> bytes:
    return subprocess.run(["git", "-C", root, *arguments], check=True, capture_output=True).stdout


def _remote_code(names: Iterable[str]) -> list[str]:
    return [name for name in names if any(fnmatch.fnmatchcase(Path(name).name, pattern) for pattern in REMOTE_CODE)]


def landed_main(root: Path) -> str | None:
    """The upstream main. With no upstream, where this checkout's main began. None if git knows neither."""
    questions = (
        ("rev-parse", "--verify", "main@{upstream}"),
        ("rev-parse", "--verify", "origin/main"),
        ("log", "--walk-reflogs", "--format=%H", "main", "--"),  # newest first
    )
    for question in questions:
        try:
            commits = _git(root, *question).decode().split()
        except (subprocess.CalledProcessError, FileNotFoundError):
            continue
        if commits:
            return commits[-1]
    return None


def code_at(root: Path, commit: str) -> Hashes:
    names = _remote_code(_git(root, "ls-tree", "--name-only", commit, *FOLDERS).decode().splitlines())
    return {Path(name).name: hashlib.sha256(_git(root, "show", f"{commit}:{name}")).hexdigest() for name in names}


def present_code(root: Path) -> Hashes:
    paths = _remote_code(str(path) for folder in FOLDERS for path in (root / folder).glob("*.py"))
    return {path.name: sha256(path) for path in map(Path, paths)}


def listed(builds: Iterable[Hashes]) -> dict[str, list[str]]:
    digests: dict[str, set[str]] = {}
    for build in builds:
        for name, digest in build.items():
            digests.setdefault(name, set()).add(digest)
    return {name: sorted(found) for name, found in digests.items()}


def refresh_hashes(root: Path, released: Iterable[str] = ()) -> None:
    releases: dict[str, Hashes] = read_json(root / RELEASES)
    for revision in filter(None, [landed_main(root), *released]):
        commit = _git(root, "rev-parse", "--verify", f"{revision}^{{commit}}").decode().strip()
        known = listed(releases.values())
        if new := {name: digest for name, digest in code_at(root, commit).items() if digest not in known.get(name, ())}:
            releases[commit] = new
    write_json(root / RELEASES, releases)
    write_json(root / RELEASED_CODE, listed([*releases.values(), present_code(root)]))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--released", action="append", default=[], metavar="COMMIT", help="a main that has landed")
    refresh_hashes(ROOT, parser.parse_args().released)
    tokenbundle.pack(ROOT, ROOT)

"""The list of code that `verify` runs with no trust flag holds the releases and the present code, and nothing else."""

import hashlib
import importlib.util
import json
import subprocess
import zipfile
from pathlib import Path

import pytest

pytestmark = pytest.mark.one_line
ROOT = Path(__file__).parents[2]
_spec = importlib.util.spec_from_file_location("refresh_bundle", ROOT / "tools/refresh_bundle.py")
tool = importlib.util.module_from_spec(_spec)
_spec.loader.exec_module(tool)


def pairs(*builds):
    return {pair for build in builds for pair in build.items()}


def listed_in(root):
    released = json.loads((root / tool.RELEASED_CODE).read_bytes())
    return {(name, digest) for name, digests in released.items() for digest in digests}


def test_the_list_is_the_releases_and_the_present_code():
    """`make bundle` mends it."""
    releases = json.loads((ROOT / tool.RELEASES).read_bytes())
    assert listed_in(ROOT) == pairs(*releases.values(), tool.present_code(ROOT))


def test_the_frozen_bundles_and_the_landed_main_are_listed():
    released = set()
    for path in (ROOT / "tests/frozen").glob("bundles-*/*.zip"):
        with zipfile.ZipFile(path) as archive:
            names = [name for name in archive.namelist() if name.endswith(".py")]
            released |= {(Path(name).name, hashlib.sha256(archive.read(name)).hexdigest()) for name in names}
    if commit := tool.landed_main(ROOT):  # A copy of the files alone has no history.
        released |= pairs(tool.code_at(ROOT, commit))
    assert len(released) >= 16 and released <= listed_in(ROOT)


def git(root, *arguments):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
    subprocess.run(["git", "-C", root, *identity, *arguments], check=True, capture_output=True)


def build(root, name, code):
    """Commits a build whose only remote code is this file. Gives its entry in the list."""
    for old in root.glob("bundle_*.py"):
        old.unlink()
    (root / name).write_bytes(code)
    tool.refresh_hashes(root)
    git(root, "add", "--all")
    git(root, "commit", "-m", "build")
    return name, hashlib.sha256(code).hexdigest()


@pytest.mark.parametrize("has_upstream", [True, False])
def test_development_builds_go_and_landed_ones_stay(tmp_path, has_upstream):
    def checkout_of(origin, name):
        git(tmp_path, "clone", origin, name)
        if not has_upstream:
            git(tmp_path / name, "remote", "remove", "origin")
        return tmp_path / name

    origin = tmp_path / "origin"
    for name in (tool.RELEASES, tool.RELEASED_CODE):
        (origin / name).parent.mkdir(parents=True)
        (origin / name).write_text("{}")
    git(origin, "init", "--initial-branch=main")
    first = build(origin, "bundle_old.py", b"1")

    work = checkout_of(origin, "work")
    build(work, "bundle_new.py", b"2")
    second = build(work, "bundle_new.py", b"3")
    assert listed_in(work) == {first, second}

    later = checkout_of(work, "later")  # `work` has landed.
    draft = build(later, "bundle_new.py", b"4")
    third = build(later, "bundle_new.py", b"5")
    assert listed_in(later) == {first, second, third}
    tool.refresh_hashes(later, ["HEAD~1"])
    assert listed_in(later) == {first, second, draft, third}

"""Changes a folder under a lock, in such a way that an interruption at any moment can be undone.

While a command runs, `OUT/.tokenbundle/` holds its lock, the `new/` files, the replaced `old/` ones, and a
journal. The journal is written before the first file moves and deleted after the last. Whoever next holds the lock and
finds one puts everything back. A file of the user's never moves: one that is rewritten is replaced in a single step.
"""

import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import filelock
import msgspec

from ..errors import BundleError
from ..files import file_names, sha256
from .destination import Folder
from .links import link_out
from .names import MANIFEST, may_be_in_a_repo
from .ownership import Plan, plan_new_folder

WORK = ".tokenbundle"
_LOCK, _NEW, _OLD, _JOURNAL, _DRAFT = "lock", "new", "old", "journal.json", "journal.part"


@dataclass(frozen=True)
class _Journal:
    written: dict[str, str]  # the hash of each file that is to be put in place
    removed: list[str]
    made: list[str]  # folders, the deepest first


class Workspace:
    def __init__(self, out: Path) -> None:
        self.out, self._work = out, out / WORK
        self.staging = self._work / _NEW

    def swap(self, plan: Plan, *, rewritten: tuple[str, ...] = ()) -> None:
        """Moves staged files into the folder, in the plan's order. `rewritten` are replaced files of the user's."""
        out, old = self.out, self._work / _OLD
        for name in rewritten:
            (old / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(out / name, old / name)
            shutil.copymode(out / name, self.staging / name)
            _flush(self.staging / name)
        made = [folder for folder in _folders_of(plan.written) if not (out / folder).exists()]
        journal = _Journal(dict(plan.written), list(plan.removed), made)
        (self._work / _DRAFT).write_bytes(msgspec.json.encode(journal))
        _flush(self._work / _DRAFT)
        _move(self._work / _DRAFT, self._work / _JOURNAL)
        for name in plan.written:
            if name in plan.replaced and name not in rewritten:
                _move(out / name, old / name)
            _move(self.staging / name, out / name)
        for name in plan.removed:
            _move(out / name, old / name)
        _remove_if_empty([out / folder for folder in _folders_of(plan.removed)])
        (self._work / _JOURNAL).unlink()

    def fill(self, names: list[str] | None = None) -> list[str]:
        """Moves the staged files, by default all, into a folder that was to be empty, and gives their names."""
        names = file_names(self.staging) if names is None else names
        self.swap(plan_new_folder(Folder(self.out), {name: sha256(self.staging / name) for name in names}))
        return names

    def restore(self) -> None:
        """Undoes an unfinished swap, and clears its files away. What the user has changed since then stays."""
        if (path := self._work / _JOURNAL).exists():
            journal = self._read_journal(path)
            for name in (*journal.written, *journal.removed):
                target, backup = self.out / name, self._work / _OLD / name
                is_placed = target.is_file() and sha256(target) == journal.written.get(name)
                if backup.is_file() and (is_placed or not os.path.lexists(target)):
                    _move(backup, target)
                elif is_placed:
                    target.unlink()
            _remove_if_empty([self.out / folder for folder in journal.made])
            path.unlink()
        (self._work / _DRAFT).unlink(missing_ok=True)
        for name in (_OLD, _NEW):
            if (self._work / name).exists():
                shutil.rmtree(self._work / name)

    def _read_journal(self, path: Path) -> _Journal:
        with suppress(msgspec.DecodeError):
            journal = msgspec.json.decode(path.read_bytes(), type=_Journal)
            names = [*journal.written, *journal.removed, *journal.made]
            paths = [*names, *(f"{WORK}/{_OLD}/{name}" for name in names)]
            if all(map(may_be_in_a_repo, names)) and not any(link_out(self.out, name) for name in paths):
                return journal
        raise BundleError(
            "an interrupted command cannot be undone with it", "take what you need, and delete it.", place=path
        )


def _folders_of(names: Iterable[str]) -> list[str]:
    folders = {str(parent) for name in names for parent in PurePosixPath(name).parents} - {"."}
    return sorted(folders, reverse=True)


def _move(origin: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    origin.replace(target)


def _flush(path: Path) -> None:
    with path.open("ab") as file:
        os.fsync(file.fileno())


def _remove_if_empty(folders: list[Path]) -> None:
    for folder in folders:
        with suppress(OSError):
            folder.rmdir()


@contextmanager
def locked(out: Path) -> Iterator[None]:
    """Keeps other commands out of a folder. It makes the folder if need be, and removes it if it stays empty."""
    work = out / WORK
    if os.path.lexists(out) and not out.is_dir():
        raise BundleError("a file is in the way", "name a folder.", place=out)
    if work.is_symlink() or (work / _LOCK).is_symlink():
        raise BundleError("a link is in the way of tokenbundle's own files", "move it.", place=work)
    made = [folder for folder in (out.absolute(), *out.absolute().parents) if not folder.exists()]
    lock = filelock.FileLock(work / _LOCK, timeout=0)
    try:
        try:
            work.mkdir(parents=True, exist_ok=True)
            lock.acquire()
        except (filelock.Timeout, FileNotFoundError) as error:  # The other command may be cleaning up.
            raise BundleError(
                "another tokenbundle command is writing here", "wait for it to end.", place=out
            ) from error
        except OSError as error:
            raise _not_written(out, error) from error
        try:
            yield
        finally:
            # The file goes while it is still locked. filelock refuses a lock on a file that has gone.
            with suppress(OSError):
                (work / _LOCK).unlink()
            lock.release()
    finally:
        _remove_if_empty([work, *made])


def _not_written(out: Path, error: OSError) -> BundleError:
    place = f"{error.filename}: " if error.filename and WORK not in str(error.filename) else ""
    return BundleError(f"not written ({place}{error.strerror or error})", "mend that and run it again.", place=out)


@contextmanager
def explained_writing(out: Path) -> Iterator[None]:
    """Turns a failure of the disk into a message."""
    try:
        yield
    except OSError as error:
        raise _not_written(out, error) from error


@contextmanager
def workspace(out: Path, *, must_be_empty: bool = False) -> Iterator[Workspace]:
    """Gives an empty staging folder for OUT. OUT changes only if `swap` runs to its end."""
    work = out / WORK
    # A command that was killed while it cleared up has done its work, and running it again must not be an error.
    was_clearing_up = os.path.isdir(work) and not (work / _JOURNAL).exists()
    with locked(out), explained_writing(out):
        space = Workspace(out)
        try:
            space.restore()
            if must_be_empty and not was_clearing_up and set(os.listdir(out)) - {WORK}:
                raise BundleError("the folder is not empty", "name a new one.", place=out)
            space.staging.mkdir()
            yield space
        finally:
            space.restore()


@contextmanager
def unchanging(folder: Path) -> Iterator[None]:
    """Guards the reading of a folder, which takes no lock. Raises if another command changed it meanwhile."""

    def state() -> tuple[int, int] | None:
        if os.path.exists(folder / WORK / _JOURNAL):
            raise BundleError(
                "a command that writes here is running, or was interrupted",
                "wait for it, or run it again.",
                place=folder,
            )
        with suppress(OSError):
            found = (folder / MANIFEST).stat()
            return found.st_ino, found.st_mtime_ns
        return None

    def check() -> None:
        if state() != before:
            raise BundleError("another command changed it while it was being read", "run this one again.", place=folder)

    before = state()
    try:
        yield
    except BundleError:
        check()
        raise
    check()

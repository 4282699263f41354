"""Temporary folders that are deleted however the command ends. The processes that work in them are killed."""

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from . import temp_cleanup


@dataclass(frozen=True)
class Scratch:
    folder: Path
    _lifeline: IO[bytes]

    def adopt(self, pid: int) -> None:
        """Arranges that a process group is killed if this process dies."""
        with suppress(OSError):
            self._lifeline.write(b"%d\n" % pid)


@contextmanager
def kept_scratch() -> Iterator[Scratch]:
    folder = tempfile.TemporaryDirectory(prefix="tokenbundle-", ignore_cleanup_errors=True)
    command = [sys.executable, "-I", "-S", temp_cleanup.__file__, folder.name]
    quiet = subprocess.DEVNULL
    # In a session of its own, it survives a signal to the command's whole group.
    with subprocess.Popen(
        command, 0, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet, start_new_session=True
    ) as guard:
        assert guard.stdin
        try:
            yield Scratch(Path(folder.name), guard.stdin)
        finally:
            folder.cleanup()
            guard.kill()


@contextmanager
def scratch_folder() -> Iterator[Path]:
    with kept_scratch() as scratch:
        yield scratch.folder

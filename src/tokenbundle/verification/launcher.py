"""Starts readers. Importing transformers takes longer than most checks, so on Linux they are copies of one process."""

import socket
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from ..child import Child, Fork, started
from ..errors import BundleError
from .reader import Mode, Reader

_SCRIPT = Path(__file__).with_name("child_script.py")
# Readers work side by side, so threads of their own would only compete.
_VARIABLES = {"TOKENIZERS_PARALLELISM": "false", "OPENBLAS_NUM_THREADS": "1"}
CAN_FORK = sys.platform == "linux"


class Launcher(ExitStack):
    """All readers end when the launcher is closed. The process that is copied never loads a repo, and has no torch."""

    def __init__(self, python: str) -> None:
        super().__init__()
        self.python = python
        self._parent: tuple[Child, socket.socket] | None = None
        self._running: set[Child | Fork] = set()
        self._is_stopped = False
        self._lock = threading.RLock()

    def warm_up(self) -> None:
        with self._lock:
            if CAN_FORK and not self._parent:
                ours, theirs = socket.socketpair()
                with theirs:
                    self.enter_context(ours)
                    child = started(_SCRIPT, "fork", python=self.python, env=_VARIABLES, stdin=theirs.fileno())
                    self._parent = self.enter_context(child), ours

    def stop(self) -> None:
        """Kills all readers, so that the threads which wait for them end."""
        with self._lock:
            self._is_stopped = True
            for child in (*self._running, *(self._parent or ())[:1]):
                child.kill()

    @contextmanager
    def reader(self, mode: Mode) -> Iterator[Reader]:
        with ExitStack() as stack:
            with self._lock:
                if self._is_stopped:
                    raise BundleError("the verification was stopped", "run it again.")
                child: Child | Fork
                if CAN_FORK and "torch" in mode.hidden:
                    self.warm_up()
                    assert self._parent
                    child = stack.enter_context(closing(Fork(*self._parent)))
                else:
                    child = stack.enter_context(started(_SCRIPT, python=self.python, env=_VARIABLES))
                self._running.add(child)
            try:
                yield Reader(child, mode)
            finally:
                with self._lock:
                    self._running.remove(child)

"""Starts a script in a new Python process that sees what a first-time reader sees: empty caches and no login."""

import json
import os
import signal
import socket
import subprocess
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from .errors import BundleError
from .redaction import is_secret_variable, reason
from .scratch import kept_scratch, scratch_folder
from .temp_cleanup import kill_group

_CACHES = ("HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "TRANSFORMERS_CACHE", "TIKTOKEN_CACHE_DIR", "DATA_GYM_CACHE_DIR")
_WITHHELD = (*_CACHES, "TOKENBUNDLE_ENGINE", "RUST_BACKTRACE")
_SECONDS_TO_END = 30
_RUN = "import runpy, sys; del sys.argv[0]; runpy.run_path(sys.argv[0], run_name='__main__')"


class Child:
    """A running script. Its error output goes to a file in `scratch`, a folder that it may also use."""

    def __init__(
        self, script: Path, python: str, env: Mapping[str, str], scratch: Path, *arguments: str, stdin: int
    ) -> None:
        self.scratch, self.python = scratch, python
        variables = {
            name: value
            for name, value in os.environ.items()
            if name not in _WITHHELD and not is_secret_variable(name, value)
        }
        variables |= {"HF_HOME": str(scratch / "home"), "HF_MODULES_CACHE": str(scratch / "modules")}
        variables |= {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_PROGRESS_BARS": "1", "TMPDIR": str(scratch), **env}
        try:
            with (scratch / "log").open("wb") as log:
                # Scripts run in the empty scratch folder, so nothing of a repo's can shadow a library.
                self.process = subprocess.Popen(
                    [os.path.abspath(python) if os.sep in python else python, "-c", _RUN, str(script), *arguments],
                    stdin=stdin,
                    stdout=subprocess.PIPE,
                    stderr=log,
                    cwd=scratch,
                    env=variables,
                    start_new_session=True,  # so that it can be killed with all that it starts
                )
        except OSError as error:
            raise BundleError(
                f"cannot be started ({error.strerror})", "name a Python program.", place=python
            ) from error

    @property
    def pipes(self) -> tuple[IO[bytes], IO[bytes]]:
        """The pipe to the script, and the pipe from it."""
        assert self.process.stdin and self.process.stdout
        return self.process.stdin, self.process.stdout

    def kill(self) -> None:
        kill_group(self.process.pid)

    def failure(self) -> BundleError:
        """The error to raise once the process has closed its output."""
        try:
            status = self.process.wait(_SECONDS_TO_END)
        except subprocess.TimeoutExpired:
            return _failure(self.python, None, b"")
        return _failure(self.python, status, (self.scratch / "log").read_bytes())


class Fork:
    """A copy of a child that waits to be copied. It starts with all that the child has imported.

    The child gets four descriptors over the socket that is its input: the copy's input, output and error output, and a
    socket. The child reports the copy's exit status on that socket, and kills the copy when the socket is shut down.
    """

    def __init__(self, parent: Child, line: socket.socket) -> None:
        self._parent = parent
        self._log = tempfile.TemporaryFile(dir=parent.scratch)  # noqa: SIM115
        self._control, their_control = socket.socketpair()
        (their_input, to_it), (from_it, their_output) = os.pipe(), os.pipe()
        self.pipes: tuple[IO[bytes], IO[bytes]] = os.fdopen(to_it, "wb"), os.fdopen(from_it, "rb")
        with their_control, suppress(OSError):  # If the child has died, `failure` tells why.
            socket.send_fds(line, [b"f"], [their_input, their_output, self._log.fileno(), their_control.fileno()])
        os.close(their_input)
        os.close(their_output)

    def kill(self) -> None:
        with suppress(OSError):
            self._control.shutdown(socket.SHUT_WR)

    def close(self) -> None:
        for each in (self._control, *self.pipes, self._log):
            with suppress(OSError):
                each.close()

    def failure(self) -> BundleError:
        self._control.settimeout(_SECONDS_TO_END)
        try:
            status = self._control.recv(16)
        except TimeoutError:
            return _failure(self._parent.python, None, b"")
        if not status:
            return self._parent.failure()
        self._log.seek(0)
        return _failure(self._parent.python, int(status), self._log.read())


def _failure(python: str, status: int | None, log: bytes) -> BundleError:
    start = f"the checking process ({python})"
    if status is None:
        return BundleError(f"{start} has stopped answering", "run it again.")
    lines = [line for line in log.decode("utf-8", "replace").splitlines() if line.strip()]
    lines = [line for line in lines if "RUST_BACKTRACE" not in line]
    if status >= 0:
        said = reason(lines[-1]) if lines else "no message"
        return BundleError(f"{start} ended with status {status}: {said}", "mend that and run it again.")
    if status == -signal.SIGKILL:
        return BundleError(f"{start} was killed, as happens when memory runs out", "free some and run it again.")
    last_words = f", after: {reason(lines[-1])}" if lines else ""
    return BundleError(
        f"{start} died of signal {-status} ({signal.strsignal(-status)}){last_words}",
        "if it does so again, check the packages in that environment.",
    )


@contextmanager
def started(
    script: Path, *arguments: str, python: str, env: Mapping[str, str] | None = None, stdin: int = subprocess.PIPE
) -> Iterator[Child]:
    with kept_scratch() as scratch:
        child = Child(script, python, env or {}, scratch.folder, *arguments, stdin=stdin)
        try:
            scratch.adopt(child.process.pid)
            yield child
        finally:
            child.kill()
            # This closes the pipes, and waits. A pipe to a dead process gives EPIPE, or on Windows EINVAL.
            with suppress(OSError), child.process:
                pass


def run_child(script: Path, request: Mapping[str, Any], *, python: str, env: Mapping[str, str] | None = None) -> Any:
    """Runs `script REQUEST.json RESPONSE.json` to its end and gives the response. Paths must be absolute."""
    with scratch_folder() as folder:
        asked, answered = folder / "request.json", folder / "response.json"
        asked.write_text(json.dumps(request), "utf-8")
        with started(script, str(asked), str(answered), python=python, env=env) as child:
            child.process.communicate()
            if child.process.returncode or not answered.exists():
                raise child.failure()
        return json.loads(answered.read_bytes())

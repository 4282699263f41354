"""Starts a script in a new Python process that sees what a first-time reader sees: empty caches and no login."""

import json
import os
import signal
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from .errors import BundleError
from .keeper import kill_group
from .redaction import is_secret_variable, reason
from .scratch import kept_scratch, scratch_folder

_CACHES = ("HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "TRANSFORMERS_CACHE", "TIKTOKEN_CACHE_DIR", "DATA_GYM_CACHE_DIR")
_WITHHELD = (*_CACHES, "TOKENBUNDLE_ENGINE", "RUST_BACKTRACE")
_SECONDS_TO_END = 30
_RUN = "import runpy, sys; del sys.argv[0]; runpy.run_path(sys.argv[0], run_name='__main__')"


class Child:
    """A running script. Its error output goes to a file in `scratch`, a folder that it may also use."""

    def __init__(self, script: Path, python: str, env: Mapping[str, str], scratch: Path, *arguments: str) -> None:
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
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=log,
                    cwd=scratch,
                    env=variables,
                    start_new_session=True,  # so that it can be killed with all that it starts
                )
        except OSError as error:
            raise BundleError(f"{python}: cannot be started ({error.strerror}); name a Python program.") from error

    def failure(self) -> BundleError:
        """For a process that has closed its output."""
        start = f"the checking process ({self.python})"
        try:
            status = self.process.wait(_SECONDS_TO_END)
        except subprocess.TimeoutExpired:
            return BundleError(f"{start} has stopped answering; run it again.")
        log = (self.scratch / "log").read_text("utf-8", "replace").splitlines()
        lines = [line for line in log if line.strip() and "RUST_BACKTRACE" not in line]
        if status >= 0:
            return BundleError(f"{start} ended with status {status}: {reason(lines[-1]) if lines else 'no message'}.")
        if status == -signal.SIGKILL:
            return BundleError(f"{start} was killed, as happens when memory runs out; free some and run it again.")
        last_words = f", after: {reason(lines[-1])}" if lines else ""
        return BundleError(
            f"{start} died of signal {-status} ({signal.strsignal(-status)}){last_words}; "
            "if it does so again, check the packages in that environment."
        )


@contextmanager
def started(script: Path, *arguments: str, python: str, env: Mapping[str, str] | None = None) -> Iterator[Child]:
    with kept_scratch() as scratch:
        child = Child(script, python, env or {}, scratch.folder, *arguments)
        try:
            scratch.adopt(child.process.pid)
            yield child
        finally:
            kill_group(child.process.pid)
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

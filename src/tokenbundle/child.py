"""Starts a script in a new Python process that sees what a first-time reader sees: empty caches and no login."""

import json
import os
import subprocess
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from .errors import BundleError

_LOGINS = ("HF_TOKEN", "HF_TOKEN_PATH", "HUGGING_FACE_HUB_TOKEN")
_CACHES = ("HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "TRANSFORMERS_CACHE", "TIKTOKEN_CACHE_DIR", "DATA_GYM_CACHE_DIR")
_WITHHELD = (*_LOGINS, *_CACHES, "TOKENBUNDLE_ENGINE", "RUST_BACKTRACE")
_RUN = "import runpy, sys; del sys.argv[0]; runpy.run_path(sys.argv[0], run_name='__main__')"


class Child:
    """A running script. Its error output goes to a file in `scratch`, a folder that it may also use."""

    def __init__(self, script: Path, python: str, env: Mapping[str, str], scratch: Path, *arguments: str) -> None:
        self.scratch, self.python = scratch, python
        variables = {name: value for name, value in os.environ.items() if name not in _WITHHELD}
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
                )
        except OSError as error:
            raise BundleError(f"{python}: cannot be started ({error.strerror}); name a Python program.") from error

    def failure(self) -> BundleError:
        status = self.process.wait()
        log = (self.scratch / "log").read_text("utf-8", "replace").strip().splitlines()
        lines = [line for line in log if "RUST_BACKTRACE" not in line] or ["no message"]
        return BundleError(f"the checking process ({self.python}) ended with status {status}: {lines[-1]}")


@contextmanager
def started(script: Path, *arguments: str, python: str, env: Mapping[str, str] | None = None) -> Iterator[Child]:
    with tempfile.TemporaryDirectory(prefix="tokenbundle-") as scratch:
        child = Child(script, python, env or {}, Path(scratch), *arguments)
        try:
            yield child
        finally:
            child.process.kill()
            with suppress(BrokenPipeError), child.process:  # This closes the pipes, and waits.
                pass


def run_child(script: Path, request: Mapping[str, Any], *, python: str, env: Mapping[str, str] | None = None) -> Any:
    """Runs `script REQUEST.json RESPONSE.json` to its end and gives the response. Paths must be absolute."""
    with tempfile.TemporaryDirectory(prefix="tokenbundle-") as folder:
        asked, answered = Path(folder, "request.json"), Path(folder, "response.json")
        asked.write_text(json.dumps(request), "utf-8")
        with started(script, str(asked), str(answered), python=python, env=env) as child:
            child.process.communicate()
            if child.process.returncode or not answered.exists():
                raise child.failure()
        return json.loads(answered.read_bytes())

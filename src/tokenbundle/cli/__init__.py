"""The command line. Each command calls the function of its name; only this package parses arguments and prints.

Exit status 0: done; 1: a check failed; 2: the command could not run; 128 and more: a signal stopped it.
"""

import argparse
import dataclasses
import gc
import importlib.metadata
import json
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import tokenbundle

from ..errors import BundleError, CheckFailed, causes
from ..markup import printable
from ..redaction import reason
from . import chat, corpus, publishing, resizing, verifying
from .output import write

COMMAND_GROUPS = (publishing, verifying, corpus, resizing, chat)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="tokenbundle", description=(tokenbundle.__doc__ or "").split("\n")[0])
    parser.add_argument(
        "--version", action="version", version=f"tokenbundle {importlib.metadata.version('tokenbundle')}"
    )
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for group in COMMAND_GROUPS:
        group.add_commands(commands)
    for command in commands.choices.values():
        command.allow_abbrev = False
        command.add_argument("--json", action="store_true", help="print the report as JSON")
    return parser


def _function(command: str) -> Callable[..., Any]:
    """Collecting garbage takes a third of the time to import transformers and torch, and finds next to none."""
    gc.disable()
    try:
        return getattr(tokenbundle, command)
    finally:
        gc.freeze()
        gc.enable()


class _Stopped(KeyboardInterrupt):
    """A signal asks the command to end. It clears up on the way out, as after Ctrl-C."""


@contextmanager
def _stoppable() -> Iterator[None]:
    stops: list[KeyboardInterrupt] = []

    def stop(number: int, _: object) -> None:
        stops.append(_Stopped(number))
        raise stops[-1]

    is_main = threading.current_thread() is threading.main_thread()
    numbers = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if is_main and hasattr(signal, name)]
    numbers = [number for number in numbers if signal.getsignal(number) == signal.SIG_DFL]  # `nohup` ignores one.
    for number in numbers:
        signal.signal(number, stop)
    try:
        yield
    except BaseException as error:  # A library that is interrupted may raise an error of its own instead.
        stops += [cause for cause in causes(error) if isinstance(cause, KeyboardInterrupt)]
        if stops and stops[0] is not error:
            raise stops[0] from None
        raise
    finally:
        for number in numbers:
            signal.signal(number, signal.SIG_DFL)


def _print(lines: Iterable[str]) -> None:
    try:
        write("".join(f"{line}\n" for line in lines), sys.stdout)
    except OSError as error:
        raise BundleError(f"it has finished, but its report could not be printed ({error.strerror}).") from error


def main(argv: Sequence[str] | None = None) -> int:
    """A command's parser sets `describe`, which turns its report into lines that are safe for a terminal.

    One that prints as it goes also sets `call`, which calls the command's function in place of this one.
    """
    arguments = vars(_parser().parse_args(argv))
    command, as_json, describe = (arguments.pop(key) for key in ("command", "json", "describe"))
    call = arguments.pop("call", None)
    if command == "train" and argv is None:  # With arguments given, the process is a caller's and may need torch later.
        # No model is run, and transformers would import torch if it found it, which takes over a second.
        sys.modules.setdefault("torch", None)  # type: ignore[arg-type]
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    if not sys.stderr.isatty():  # Only somebody who is watching wants to hear of progress, and of the client's retries.
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
        os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    try:
        with _stoppable():
            function = _function(command)
            report = call(function, as_json, **arguments) if call else function(**arguments)
            _print([json.dumps(dataclasses.asdict(report), indent=2)] if as_json else describe(report))
    except (BundleError, OSError) as error:
        message = str(error) if isinstance(error, BundleError) else reason(error)
        print(f"tokenbundle {command}: {printable(message)}", file=sys.stderr)
        return 1 if isinstance(error, CheckFailed) else 2
    except KeyboardInterrupt as stop:
        print(f"tokenbundle {command}: interrupted; run it again to finish.", file=sys.stderr)
        return 128 + (stop.args[0] if isinstance(stop, _Stopped) else signal.SIGINT)
    return 0 if getattr(report, "ok", True) else 1

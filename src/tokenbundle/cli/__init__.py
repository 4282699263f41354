"""The command line. Each command calls the function of its name; only this package parses arguments and prints.

Exit status 0: done; 1: a check failed; 2: the command could not run.
"""

import argparse
import dataclasses
import gc
import importlib.metadata
import json
import os
import sys
from collections.abc import Callable, Sequence
from typing import Any

import tokenbundle

from ..errors import BundleError
from ..markup import printable
from . import corpus, publishing

COMMAND_GROUPS = (publishing, corpus)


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


def main(argv: Sequence[str] | None = None) -> int:
    """A command's parser sets `describe`, which turns its report into lines that are safe for a terminal."""
    arguments = vars(_parser().parse_args(argv))
    command, as_json, describe = (arguments.pop(key) for key in ("command", "json", "describe"))
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    if not sys.stderr.isatty():
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    try:
        report = _function(command)(**arguments)
    except (BundleError, OSError) as error:
        print(f"tokenbundle {command}: {printable(str(error))}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print(f"tokenbundle {command}: interrupted; run it again to finish.", file=sys.stderr)
        return 130
    text = json.dumps(dataclasses.asdict(report), indent=2) if as_json else "\n".join(describe(report))
    encoding = sys.stdout.encoding or "utf-8"
    print(text.encode(encoding, "backslashreplace").decode(encoding))
    return 0 if getattr(report, "ok", True) else 1

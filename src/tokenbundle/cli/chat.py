"""The arguments of `chat`, and its terminal."""

import argparse
import io
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, TextIO

from ..markup import inert, printable
from .output import write

_YOU = "> "


def add_commands(commands: Any) -> None:
    summary = "talk to a bundle's model, with the calculator if it has one"
    chat = commands.add_parser("chat", help=summary, description=summary)
    chat.set_defaults(describe=lambda report: (), call=_converse)
    chat.add_argument("target", metavar="BUNDLE_OR_REPO", help="a folder, or owner/name on the Hub")
    chat.add_argument("--prompt", metavar="TEXT", help="answer this and end; otherwise each line of input is a message")
    chat.add_argument("--system", metavar="TEXT", help="a system message")
    chat.add_argument(
        "--max-new-tokens", type=int, default=argparse.SUPPRESS, metavar="N", help="for each reply (default: 512)"
    )
    chat.add_argument("--temperature", type=float, metavar="T", help="0 is greedy (default: the model's own settings)")
    chat.add_argument("--seed", type=int, metavar="N", help="for sampling")
    chat.add_argument("--revision", help="the repo's branch, tag or commit")
    chat.add_argument("--trust-remote-code", action="store_true", help="run the repo's code even if it is not ours")


def _typed_lines(screen: TextIO) -> Iterator[str]:
    with suppress(ImportError):
        import readline  # noqa: F401 (It gives `input` editing and history.)
    if isinstance(sys.stdin, io.TextIOWrapper):
        sys.stdin.reconfigure(errors="surrogateescape")
    write("Ctrl-C stops a reply, and Ctrl-D ends the chat.\n", sys.stderr)
    is_on_stdout = screen is sys.stdout and screen.isatty()
    while True:
        try:
            write("\n" if is_on_stdout else f"\n{_YOU}", sys.stderr)
            yield input(_YOU if is_on_stdout else "")
        except EOFError:
            write("\n", sys.stderr)
            return
        except KeyboardInterrupt as interrupt:
            if type(interrupt) is not KeyboardInterrupt:  # That is SIGTERM or SIGHUP.
                raise
            write("\nCtrl-D ends the chat.\n", sys.stderr)


def _piped_lines() -> Iterator[str]:
    for line in sys.stdin.buffer if sys.stdin else ():
        yield line.decode("utf-8-sig", "surrogateescape").rstrip("\r\n")  # `chat` refuses a line that was not UTF-8.


class _Unread(BrokenPipeError):
    """The program that reads the replies, such as `head`, has closed the pipe."""


def _converse(chat: Callable[..., Any], as_json: bool, *, prompt: str | None, **arguments: Any) -> Any:
    """With --json, stdout has only the report, and somebody who types gets the replies on stderr."""
    is_typed = prompt is None and bool(sys.stdin) and sys.stdin.isatty()
    screen = sys.stderr if as_json else sys.stdout

    def show(text: str) -> None:
        if (is_typed or not as_json) and not write(inert(text), screen):
            raise _Unread

    def finish(reply: Any) -> None:
        show("\n")
        for note in reply.notes:
            write(f"{printable(note)}\n", sys.stderr)

    lines = filter(str.strip, _typed_lines(screen) if is_typed else _piped_lines())
    with suppress(_Unread):
        return chat(prompt=lines if prompt is None else prompt, on_text=show, on_reply=finish, **arguments)
    return None

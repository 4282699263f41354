"""Keeps users' text as text, in Markdown and in a terminal."""

import re

# Control characters but for the tab and the newline, and those that change the direction of the text behind them.
_ACTIVE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    """The text on one line, with each character that a terminal would act on spelled as an escape."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def inert(text: str) -> str:
    """Like `printable`, but it keeps line ends, tabs, and the joiners and spaces that scripts and emoji need."""
    return _ACTIVE.sub(lambda found: ascii(found[0])[1:-1], text)


def plain_markdown(text: str) -> str:
    """The text as one paragraph of Markdown, in which nothing is markup."""
    escaped = re.sub(r"[\\`*_[\]<>#|~&$]", r"\\\g<0>", printable(" ".join(text.split())))
    return re.sub(r"^([0-9]*)([-+=.)])", r"\1\\\2", escaped)


def code_span(text: str) -> str:
    """The text as Markdown inline code. In a table cell, the caller must also escape `|`."""
    text = printable(text)
    fence = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    margin = " " if len(fence) > 1 or not text else ""
    return f"{fence}{margin}{text}{margin}{fence}"

"""Finds the manual's examples, for the tests that run them."""

import re
from pathlib import Path

DOCS = Path(__file__).parents[1] / "docs"


def examples(page, languages, section=None):
    """The code blocks of a page, or of one section with its subsections."""
    text = (DOCS / page).read_text("utf-8")
    if section:
        text = text.split(f"\n## {section}\n")[1].split("\n## ")[0]
    return [code for language, code in re.findall(r"(?s)```(\w+)\n(.*?)```", text) if language in languages.split()]

"""Reads the chat template that `--chat-template` names."""

import os
import re
from pathlib import Path

from ..errors import BundleError
from ..files import decoded, read_bounded

MAX_TEMPLATE_BYTES = 1 << 20
_BUILT_IN = {"chatml": Path(__file__).with_name("chatml.jinja")}


def template_text(data: bytes, place: object) -> str:
    """A template as transformers reads it, with universal newlines, but without a BOM."""
    return re.sub("\r\n?", "\n", decoded(data, place).removeprefix("\ufeff"))


def read_template(name: str | os.PathLike[str]) -> str:
    from ..remote.bundle_tracing import compiled_template  # Most commands have no use for Jinja, which loads slowly.

    path = (_BUILT_IN.get(name) if isinstance(name, str) else None) or Path(name).expanduser()
    if re.search("{[{%]", str(name)) or not os.path.isfile(path):
        shown = str(name).partition("\n")[0][:200]
        raise BundleError("no such file", "give --chat-template a Jinja file, or the word chatml.", place=shown)
    if len(data := read_bounded(path)) > MAX_TEMPLATE_BYTES:
        raise BundleError(
            f"over the limit of {MAX_TEMPLATE_BYTES >> 20} MB for a template", "check the path.", place=path
        )
    text = template_text(data, path)
    if "\0" in text:
        raise BundleError("it has a NUL byte, as UTF-16 does", "save the file as UTF-8.", place=path)
    if re.match(r'\s*{\s*"', text):
        raise BundleError("this is JSON", "save the text of its chat_template in a file of its own.", place=path)
    try:
        compiled_template(text)
    except Exception as error:  # Jinja's own, or Python's for a template that nests too deeply
        raise BundleError(f"{str(error).rstrip('.')}", "mend the template.", place=path) from error
    return text

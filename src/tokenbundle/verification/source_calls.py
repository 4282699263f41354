"""Calls the tokenizer that the user runs, and refuses a source whose files give other ids."""

import os
from collections.abc import Sequence
from dataclasses import dataclass

from ..families import Options

Place = str | os.PathLike[str]


@dataclass(frozen=True)
class SourceOptions:
    """How to read a source, and what to call it on."""

    tokenizer: Options = Options()
    trust_remote_code: bool = False
    corpus: Sequence[Place] = ()
    field: str = "text"
    is_verified_later: bool = False  # A verification follows, which compares a source's files on the corpus.

"""Checks a repo against its source, and as transformers loads it.

`run` lists the stages, and each `*_checks` module holds one kind of check. A *reader* is a new process that has loaded
the repo in one way. The *right* tokenizer of a comparison is the one whose ids count as correct.
"""

from .launcher import Launcher
from .options import VerifyOptions
from .repo import Repo
from .run import verify_repo
from .source_calls import SourceOptions

__all__ = ["Launcher", "Repo", "SourceOptions", "VerifyOptions", "verify_repo"]

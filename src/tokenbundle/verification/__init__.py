"""Checks a repo as its readers will load it. `run` says in what order; each `*_checks` module holds one kind."""

from .launcher import Launcher
from .options import VerifyOptions
from .repo import Repo
from .run import verify_repo
from .source_calls import SourceOptions

__all__ = ["Launcher", "Repo", "SourceOptions", "VerifyOptions", "verify_repo"]

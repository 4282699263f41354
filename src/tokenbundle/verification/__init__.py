"""Checks a repo as its readers will load it. `run` says in what order; each `*_checks` module holds one kind."""

from .file_checks import shadowing
from .run import Repo, VerifyOptions, verify_repo

__all__ = ["Repo", "VerifyOptions", "shadowing", "verify_repo"]

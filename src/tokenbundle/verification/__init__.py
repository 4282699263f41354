"""Checks a repo as its readers will load it. `run` says in what order; each `*_checks` module holds one kind."""

from .launcher import Launcher
from .repo import Repo
from .run import VerifyOptions, verify_repo

__all__ = ["Launcher", "Repo", "VerifyOptions", "verify_repo"]

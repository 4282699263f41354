"""Talking to a Hub: names, clients, downloads, uploads, failures in plain words, and the local Hub of rehearsals."""

from .addresses import SCHEME, remote_name

__all__ = ["SCHEME", "remote_name"]

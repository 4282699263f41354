"""Reading corpora: finding their files on any file system, and streaming their documents."""

from .reading import read_texts

__all__ = ["read_texts"]

"""From a corpus to training data. Only the corpus reader is imported here, since `verify` uses it too."""

from .reading import read_texts

__all__ = ["read_texts"]

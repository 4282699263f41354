"""A tokenizer that is the user's own code, as a source: it is run, described, and copied into a folder."""

from .beside_a_model import left_to_the_model, tokenizers_globs
from .objects import is_own_object, recipes_for_folder, recipes_for_object
from .staging import Staged, stage

__all__ = [
    "Staged",
    "is_own_object",
    "left_to_the_model",
    "recipes_for_folder",
    "recipes_for_object",
    "stage",
    "tokenizers_globs",
]

"""The families' classes and functions, for import from the installed package. They are the code that bundles hold.

Each is imported on first use, so Dendro's class needs no transformers.
"""

import importlib
from typing import Any

_NAMES = {
    "tokenization_nanochat": ("NanoChatTokenizer", "SPECIAL_TOKENS"),
    "configuration_nanochat": ("NanoChatConfig", "NanoChatGPTConfig"),
    "tokenization_bpe": ("BytePairTokenizer",),
    "tokenization_dendro_omni": ("DendroByteTokenizer", "PAD_TOKEN", "BOS_TOKEN", "EOS_TOKEN", "BYTE_OFFSET"),
    "tokenization_spiece": (
        *("SPieceHFTokenizer", "SPieceTokenizer", "AbstractTokenizer", "ExtraTokens", "encode_pieces"),
        *("instantiate_extra_tokens", "get_tokenizer_and_extra_tokens"),
    ),
    "tokenization_curriculum": ("CurriculumTokenizer",),
    "tokenization_character": ("CharacterTokenizer", "VERSION", "TOKENS", "PAD_ID", "BOS_ID", "EOS_ID"),
}
_MODULES = {name: module for module, names in _NAMES.items() for name in names}
__all__ = sorted(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f".remote.{_MODULES[name]}", __package__), name)

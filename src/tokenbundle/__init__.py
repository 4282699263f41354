"""Publish a custom tokenizer as a Hugging Face repo that gives every reader the training-time ids.

The names in `__all__` are the public interface. They are imported on first use, so this loads no other package.
"""

import importlib
from typing import TYPE_CHECKING, Any

from .errors import BundleError

if TYPE_CHECKING:
    from .commands import export, pack, upload, verify
    from .corpus.encoding import encode
    from .corpus.shards import Shards
    from .corpus.showing import show
    from .corpus.training import train

__all__ = ["BundleError", "Shards", "encode", "export", "pack", "show", "train", "upload", "verify"]

# No submodule may have one of these names: importing it would put the module in the function's place.
_MODULES = {
    **dict.fromkeys(("export", "pack", "upload", "verify"), "commands"),
    "Shards": "corpus.shards",
    "encode": "corpus.encoding",
    "show": "corpus.showing",
    "train": "corpus.training",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f".{_MODULES[name]}", __name__), name)

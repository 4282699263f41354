"""Publish a custom tokenizer as a Hugging Face repo that gives every reader the training-time ids.

The names in `__all__` are the public interface. They are imported on first use, so this loads no other package.
"""

import importlib
from typing import TYPE_CHECKING, Any

from .errors import BundleError

if TYPE_CHECKING:
    from .api import load, pack, upload, verify
    from .exporting import export
    from .hook import HookV1 as HookV1
    from .resizing.run import extend, trim
    from .serving.run import chat
    from .shards.loading import Shards
    from .shards.run import encode
    from .showing.run import show
    from .training.run import train

__all__ = [
    "BundleError",
    "Shards",
    "chat",
    "encode",
    "export",
    "extend",
    "load",
    "pack",
    "show",
    "train",
    "trim",
    "upload",
    "verify",
]

# No submodule may have one of these names: importing it would put the module in the function's place.
_MODULES = {
    **dict.fromkeys(("load", "pack", "upload", "verify"), "api"),
    **dict.fromkeys(("extend", "trim"), "resizing.run"),
    "HookV1": "hook",  # for published bundles
    "Shards": "shards.loading",
    "chat": "serving.run",
    "encode": "shards.run",
    "export": "exporting",
    "show": "showing.run",
    "train": "training.run",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f".{_MODULES[name]}", __name__), name)

"""Publish a custom tokenizer as a Hugging Face repo that gives every reader the training-time ids.

The names in `__all__` are the public interface. They are imported on first use, so this loads no other package.
"""

import importlib
from typing import TYPE_CHECKING, Any

from .errors import BundleError

if TYPE_CHECKING:
    from .commands import export, pack, upload, verify

__all__ = ["BundleError", "export", "pack", "upload", "verify"]

_MODULES = dict.fromkeys(("export", "pack", "upload", "verify"), "commands")


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f".{_MODULES[name]}", __name__), name)

"""Packages that only some commands need."""

import importlib
from typing import Any

from .errors import BundleError


def optional_package(name: str, extra: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError as error:
        package = name.removesuffix(".parquet")
        raise BundleError(f"this needs {package}", f"install tokenbundle with its `{extra}` extra.") from error

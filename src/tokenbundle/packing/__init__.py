"""A source to a bundle, with its model card."""

from .card import Address
from .run import PackOptions, PackReport, pack_local

__all__ = ["Address", "PackOptions", "PackReport", "pack_local"]

"""A source to a bundle, with its model card."""

from .card import Address, CardOptions
from .options import ModelChoice, PackOptions
from .run import PackedForRepo, PackReport, pack_for_repo, pack_local

__all__ = [
    "Address",
    "CardOptions",
    "ModelChoice",
    "PackOptions",
    "PackReport",
    "PackedForRepo",
    "pack_for_repo",
    "pack_local",
]

"""A source to a bundle, with its model card."""

from .card import Address, CardOptions
from .model_step import ModelChoice
from .run import PackOptions, PackReport, pack_local

__all__ = ["Address", "CardOptions", "ModelChoice", "PackOptions", "PackReport", "pack_local"]

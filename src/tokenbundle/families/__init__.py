"""The families: one record each, and finding the one that a source belongs to."""

from typing import TYPE_CHECKING, Any

from ..formats.reference import Reference, frame_of
from .family import Family, Source, Stage, TrainingJob
from .options import Keywords, Options

if TYPE_CHECKING:
    from .finding import (
        FAMILIES,
        TRAINED_BY_DEFAULT,
        better_witness,
        bundle_family,
        family_to_train,
        local_folder,
        read_reference,
        read_source,
        read_witness,
    )

__all__ = [
    "FAMILIES",
    "TRAINED_BY_DEFAULT",
    "Family",
    "Keywords",
    "TrainingJob",
    "Options",
    "Reference",
    "Source",
    "Stage",
    "better_witness",
    "bundle_family",
    "family_to_train",
    "frame_of",
    "local_folder",
    "read_reference",
    "read_source",
    "read_witness",
]


def __getattr__(name: str) -> Any:
    """The families' classes import transformers, which takes seconds. `unchanged_bundle` does without them."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from . import finding

    return getattr(finding, name)

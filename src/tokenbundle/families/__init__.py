"""The families: one record each, and finding the one that a source belongs to."""

from .family import Family, Lesson, Source, Stage
from .finding import (
    ENGINE_VARIABLE,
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
from .options import Keywords, Options
from .reference import Reference, frame_of

__all__ = [
    "ENGINE_VARIABLE",
    "FAMILIES",
    "TRAINED_BY_DEFAULT",
    "Family",
    "Keywords",
    "Lesson",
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

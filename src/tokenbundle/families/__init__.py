"""The families: one record each, and finding the one that a source belongs to."""

from .family import Family, Lesson, Source, Stage
from .finding import (
    ENGINE_VARIABLE,
    FAMILIES,
    better_witness,
    bundle_family,
    local_folder,
    read_reference,
    read_source,
    read_witness,
    trained_by_default,
)
from .options import Keywords, Options
from .reference import Reference, frame_of

__all__ = [
    "ENGINE_VARIABLE",
    "FAMILIES",
    "Family",
    "Keywords",
    "Lesson",
    "Options",
    "Reference",
    "Source",
    "Stage",
    "better_witness",
    "bundle_family",
    "frame_of",
    "local_folder",
    "read_reference",
    "read_source",
    "read_witness",
    "trained_by_default",
]

"""The families: one record each, and finding the one that a source belongs to."""

from ..formats.reference import Reference, frame_of
from .family import Family, Source, Stage, TrainingJob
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
from .options import Keywords, Options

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

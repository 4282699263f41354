"""A bundle while it is being put together."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..bundle.copies import Copies
from ..bundle.destination import Folder
from ..families import Source
from ..models import ExportReport, PackedModel
from ..models.saved import SavedModel
from .kept_model import KeptModel


@dataclass
class Draft:
    """Its files are those in `staging` and those in `copies`. It has no card and no manifest yet."""

    source: Source
    staging: Path
    folder: Path | None  # the source's, if the source is a folder
    bundle: Folder | None = None  # the same, if the source is a bundle
    copies: Copies = field(default_factory=Copies)
    notes: list[str] = field(default_factory=list)
    rewritten: list[str] = field(default_factory=list)  # the user's configs in which we change our own keys

    packed: PackedModel | None = None  # a nanochat checkpoint that was converted
    saved: SavedModel | None = None  # a model whose files are copied
    kept: KeptModel | None = None  # the destination's model, if the bundle has none
    record: dict[str, Any] | None = None  # the manifest's record of a nanochat model
    model_folder: Path | None = None  # where the model's files are copied from
    gguf: ExportReport | None = None
    model_files: list[str] = field(default_factory=list)

    converted: list[str] = field(default_factory=list)  # the paths of files that are in the bundle under other names
    included: list[str] = field(default_factory=list)
    left_behind: list[str] = field(default_factory=list)

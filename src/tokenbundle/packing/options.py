"""What a user may choose about a pack."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..bundle.manifest import TrainingRecord
from ..families import Options, Source
from ..models import ExportReport, ModelOptions, OwnNetwork
from ..models.saved import SavedModel
from .card import Address, CardOptions

GgufWriter = Callable[[Source, SavedModel | None, Path], ExportReport]


@dataclass(frozen=True)
class ModelChoice:
    checkpoint: ModelOptions = field(default_factory=ModelOptions)
    folder: Path | None = None  # --model
    tokenizer_only: bool = False
    include: Sequence[str] = ()  # globs for files of the source that no config names
    exclude: Sequence[str] = ()
    network: OwnNetwork | None = None  # --model with --model-code


@dataclass(frozen=True)
class PackOptions:
    source: Options = Options()
    model: ModelChoice = ModelChoice()
    card: CardOptions = CardOptions()
    address: Address | None = None  # where the bundle is about to be uploaded
    training: Mapping[str, Any] | None = None  # how the vocabulary was made, for the manifest
    reference: TrainingRecord | None = None  # the function that the source is held to
    unfetched: Sequence[str] = ()  # of a source on the Hub, the files that were not downloaded
    replace: bool = False  # The user gives up the weights or the vocabulary that the destination has.
    gguf: GgufWriter | None = None  # if the bundle is to have a GGUF file too

    @property
    def is_upload(self) -> bool:
        return self.address is not None

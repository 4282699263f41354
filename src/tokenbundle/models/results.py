"""What packing and exporting a model give back, as plain data."""

from dataclasses import dataclass
from typing import Any

from ..report import VerifyReport


@dataclass(frozen=True)
class PackedModel:
    """`record` goes into the manifest, `notes` to the user, and `card` into the model card."""

    record: dict[str, Any]
    notes: list[str]
    card: str


@dataclass(frozen=True)
class ExportReport:
    """`files` are relative to `out`. `generation` is that of a nanochat model, and `verified` is for a GGUF file."""

    out: str
    files: list[str]
    vocab_size: int
    generation: str | None
    notes: list[str]
    verified: VerifyReport | None = None

"""The report of `extend` and of `trim`."""

from dataclasses import dataclass

from ..report import VerifyReport


@dataclass(frozen=True)
class TextFigures:
    """Bits per byte are None where the model was not run. It runs on `measured_bytes` of the text."""

    text_bytes: int
    tokens_before: int
    tokens_after: int
    measured_bytes: int = 0
    bits_per_byte_before: float | None = None
    bits_per_byte_after: float | None = None

    @property
    def loss_growth(self) -> float | None:
        """0.1 if the model needs a tenth more bits than it did."""
        before, after = self.bits_per_byte_before, self.bits_per_byte_after
        return after / before - 1 if before and after is not None else None


@dataclass(frozen=True)
class Tuning:
    seconds: float
    steps: int
    tokens: int
    passes: float  # over the corpus
    device: str


@dataclass(frozen=True)
class ResizeReport:
    """If `ok` is false, `verified` says why, and nothing was written."""

    out: str
    ok: bool
    family: str
    base: str
    vocab_size_before: int
    vocab_size: int
    parameters_before: int | None  # None without a model
    parameters: int | None
    held_out: TextFigures | None  # of CORPUS; None if that is too small to spare any
    unchanged: TextFigures | None  # the text of --corpus
    needs_training: bool | None  # None without a model, and where only running it could tell
    tuning: Tuning | None
    seconds: float
    skipped_count: int
    skipped: tuple[str, ...]
    notes: tuple[str, ...]
    verified: VerifyReport

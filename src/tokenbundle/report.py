"""What a verification compared and what it found, as plain data."""

from dataclasses import dataclass, field
from typing import Literal

Part = Literal[
    "table",
    "merges",
    "scores",
    "model settings",
    "normaliser",
    "split pattern",
    "added tokens",
    "framing",
    "decoder",
    "template",
    "markers",
]
TYPED_MARKERS = "typed markers"  # the name of a check


@dataclass(frozen=True)
class Finding:
    """One fault, or a warning. Where a text shows it, `text` is the smallest that was found."""

    problem: str
    remedy: str
    text: str | None = None
    expected: list[int] | None = None
    found: list[int] | None = None
    warning: bool = False
    part: Part | None = None  # the part of the tokenizer that is at fault, where it is one


@dataclass(frozen=True)
class Check:
    """One comparison over `count` things of `unit`. `reader` says how the repo was loaded for it, if it was."""

    name: str
    count: int
    unit: str
    findings: tuple[Finding, ...] = ()
    reader: str | None = None
    part: Part | None = None  # if it compares one part of two tokenizers
    proved: bool = False  # that part is the same in both, so no text can tell them apart by it
    ok: bool = field(init=False)  # a field, so that it is in the JSON

    def __post_init__(self) -> None:
        object.__setattr__(self, "ok", all(finding.warning for finding in self.findings))


@dataclass(frozen=True)
class LeftOut:
    """Something that was not checked."""

    line: str  # what it is and why it was left out, as a sentence
    topic: str | None = None  # a few words for the verdict's "Not covered"; None if the other checks make up for it


@dataclass(frozen=True)
class Extension:
    """The repo has every token of the source at the same id, and `new_tokens` more."""

    new_tokens: int
    corpus_texts: int | None = None  # None without a corpus
    changed_texts: int | None = None  # the texts of the corpus whose ids the new tokens change


@dataclass(frozen=True)
class VerifyReport:
    """`ok` is false when any check has a finding that is not a warning, or with `strict` any finding."""

    target: str
    ok: bool
    reference: str | None
    engine: str | None
    transformers: str | None
    checks: tuple[Check, ...]
    left_out: tuple[str, ...]
    notes: tuple[str, ...]
    basis: Literal["source", "manifest"] | None = None  # what stood for training, if anything did
    proved: tuple[str, ...] = ()  # what holds for every text, in words
    sampled: tuple[str, ...] = ()  # what was only tried, and on how much
    not_covered: tuple[str, ...] = ()  # what the verdict does not vouch for, in a few words each
    extension: Extension | None = None

    @property
    def findings(self) -> list[Finding]:
        return [finding for check in self.checks for finding in check.findings]


def named(reference: str) -> str:
    """What gives the right ids, for a sentence. One word is the name of a library."""
    return f"the {reference} library" if reference.isidentifier() else reference

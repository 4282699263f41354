"""A family is one record. Nothing outside this package knows a family by its name."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from .reference import Reference

Marker = Literal["bos", "eos"]


@dataclass(frozen=True)
class Source:
    """What a family's reader gives: our tokenizer, and an independent reference to hold it to."""

    family: "Family"
    title: str  # for the model card
    tokenizer: Any
    reference: Reference
    notes: tuple[str, ...] = ()
    config: dict[str, Any] | None = None  # the config.json of a bundle with no weights, if the family has one
    fingerprint: str | None = None  # whatever decides ids and is not in the reference's digest, for shards
    without_dummy_prefix: Callable[[], "Source"] | None = None


@dataclass(frozen=True)
class Stage:
    """A stage of a curriculum, and the ids that it learned: `first_id` to `last_id`, both included."""

    name: str
    share: float
    first_id: int
    last_id: int


@dataclass(frozen=True)
class Lesson:
    """What a trainer is to learn. One that takes no stages gets a single one."""

    vocab_size: int
    stages: Sequence[tuple[Stage, Iterable[str]]]  # each with its texts, which can be read once
    unigram: bool = False

    @property
    def texts(self) -> Iterable[str]:
        ((_, texts),) = self.stages
        return texts


@dataclass(frozen=True)
class Trainer:
    library: str  # the package that does the learning
    fixed_ids: int  # those that are not learned: the bytes, and the control tokens
    learn: Callable[[Lesson, Path], Path]  # writes the family's own files into a folder, and gives the source to pack
    takes_stages: bool = False
    takes_unigram: bool = False
    mends_surrogates: bool = False


@dataclass(frozen=True)
class Family:
    name: str
    auto_name: str  # its remote code, as "module.Class"
    read: Callable[[Path], Source]  # a file that it claims, or a folder that has one of its `files`
    files: tuple[str, ...]  # the names that mark a folder as one of its own. A bundle has the first.
    document: tuple[Marker, ...]  # what goes around each text in shards: BOS before it, EOS behind it

    claims: Callable[[Path], bool] | None = None  # whether a file is its own; by default those that `files` names
    built_in: Callable[[], Source] | None = None  # for a family with nothing to read, whose name is then a source
    further_files: tuple[str, ...] = ()  # those of the vocabulary that do not mark a folder
    reads_neighbours: bool = False  # A file of its own stands for the folder that it is in.
    vocabulary_keys: tuple[str, ...] = ()  # the keys of tokenizer_config.json that are a part of the vocabulary
    witness: Callable[[Path, bool], Path | None] | None = None  # see `better_witness`; told if the folder is a bundle
    trainer: Trainer | None = None

    noun: str = ""  # for messages, where the name will not do
    packages: tuple[str, ...] = ()  # what its readers need besides transformers
    has_engine: bool = False
    takes_checkpoints: bool = False  # nanochat's
    finds_control_tokens: bool = True  # in the text of a plain call

    def owns(self, file: Path) -> bool:
        return self.claims(file) if self.claims else file.name in self.files

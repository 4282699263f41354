"""A family is one record. Nothing outside this package knows a family by its name."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, Protocol

from ..engine.learning import Splitting
from ..errors import BundleError
from ..files import write_files
from ..formats.reference import Reference
from .options import Options

Marker = Literal["bos", "eos"]
ENGINE_LIBRARY = "tokenbundle"  # the library of a trainer that runs on the engine


@dataclass(frozen=True)
class Source:
    """What a family's reader gives: our tokenizer, and an independent reference to compare it with."""

    family: "Family"
    title: str  # for the model card
    tokenizer: Any
    reference: Reference
    notes: tuple[str, ...] = ()  # facts about the tokenizer, which also go into the card
    config: Callable[[], dict[str, Any]] | None = None  # the config.json of a bundle with no weights, if it has one
    fingerprint: str | None = None  # whatever decides ids and is not in the reference's digest, for shards
    without_dummy_prefix: Callable[["Source"], "Source"] | None = None
    remarks: tuple[str, ...] = ()  # messages about how the source was read
    files: Mapping[str, bytes] = field(default_factory=dict)  # the bundle's files, if it has no code

    def save(self, folder: Path) -> None:
        if self.files:
            write_files(folder, self.files)
        else:
            self.tokenizer.save_pretrained(folder)


@dataclass(frozen=True)
class Stage:
    """A stage of a curriculum, and the ids that it learned: `first_id` to `last_id`, both included."""

    name: str
    share: float
    first_id: int
    last_id: int


class Corpus(Protocol):
    """A stage's text. It can be read once, in either way."""

    def texts(self) -> Iterator[str]: ...

    def counted(self, splitting: Splitting) -> Any:
        """The engine's counter, with all pieces in it."""


@dataclass(frozen=True)
class TrainingJob:
    """One vocabulary that a trainer is to learn. A trainer that takes no stages gets a single one."""

    vocab_size: int  # without the `new_tokens`
    stages: Sequence[tuple[Stage, Corpus]]
    folder: Path  # an empty one, for the family's own files
    unigram: bool = False
    options: Options = field(default_factory=Options)
    new_tokens: Sequence[str] = ()  # the control tokens that the options add to the family's own

    @property
    def corpus(self) -> Corpus:
        ((_, corpus),) = self.stages
        return corpus

    def too_few(self, lacking: int) -> BundleError:
        most = self.vocab_size + len(self.new_tokens) - lacking
        return BundleError(f"the corpus has pairs for only {most:,} ids", "lower --vocab-size, or add text.")


@dataclass(frozen=True)
class Trainer:
    library: Callable[[Options], str]  # the package that does the learning
    # The jobs share their corpora and options, and rise in size. For each it gives the source to pack.
    learn: Callable[[Sequence[TrainingJob]], list[Path]]
    control_tokens: Sequence[str]  # those that it always has
    takes_stages: bool = False
    takes_pattern: bool = False
    takes_nfc: bool = False
    takes_unigram: bool = False
    mends_surrogates: bool = False
    pattern: Callable[[Options], str | None] = lambda options: None  # what cuts text for a byte-level vocabulary

    @property
    def fixed_ids(self) -> int:
        """Those that are not learned: the bytes, and the control tokens."""
        return 256 + len(self.control_tokens)


@dataclass(frozen=True)
class Family:
    name: str
    auto_name: str | None  # its remote code, as "module.Class"
    read: Callable[[Path, Options], Source]  # a file or folder that it claims; `with_options` does what it leaves
    files: tuple[str, ...]  # the names that mark a folder as one of its own. A bundle has the first.
    document: tuple[Marker, ...] | None  # what goes around each text in shards; None if the source says

    claims: Callable[[Path], bool] | None = None  # whether it reads a file; by default, if `files` names it
    claims_folder: Callable[[Path], bool] | None = None  # by default one that has any of its `files`
    built_in: Callable[[], Source] | None = None  # for a family with nothing to read, whose name is then a source
    further_files: tuple[str, ...] = ()  # those of the vocabulary that do not mark a folder, or globs for them
    reads_neighbours: bool = False  # Naming one of its files means naming that file's folder.
    vocabulary_keys: tuple[str, ...] = ()  # the keys of tokenizer_config.json that are a part of the vocabulary
    witness: Callable[[Path, bool], Path | None] | None = None  # see `better_witness`; told if the folder is a bundle
    trainer: Trainer | None = None

    noun: str = ""  # for messages, where the name will not do
    packages: tuple[str, ...] = ()  # what its readers need besides transformers
    has_engine: bool = False
    takes_checkpoints: bool = False  # nanochat's model checkpoints
    finds_control_tokens: bool = True  # in the text of a plain call
    has_fixed_frame: bool = False

    def owns(self, file: Path) -> bool:
        return self.claims(file) if self.claims else file.name in self.files

    def owns_folder(self, folder: Path) -> bool:
        if self.claims_folder:
            return self.claims_folder(folder)
        return any((folder / name).is_file() for name in self.files)

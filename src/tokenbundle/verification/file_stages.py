"""The stages of a verification that only read files. No process is started, and no code of the repo's is run."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from .. import models
from ..bundle.manifest import Manifest
from ..bundle.names import CONFIG, GENERATION_CONFIG, MANIFEST, README, SPECIAL_TOKENS_MAP, STOCK_FILE, TOKENIZER_CONFIG
from ..errors import BundleError
from ..families import Family, bundle_family, read_source, wrapped
from ..formats import settings, tokenizer_json
from ..formats.failures import Failure, attempt
from ..formats.python_code import is_pickle
from ..report import Check, Finding, LeftOut
from . import file_checks
from .comparing import LibraryTokenizer
from .differences import REBUILD
from .expectations import Expectations
from .id_checks import framed_texts
from .json_file_checks import JsonFile
from .remote_code import RepoCode, inspect_code
from .repo import Repo
from .source_checks import compare_parts
from .stated_settings import templates_in


@dataclass(frozen=True)
class Contents:
    """What a repo's files hold."""

    code: RepoCode
    family: Family | None = None  # for a bundle whose tokenizer is our remote code
    json_file: JsonFile | None = None
    vocabulary: LibraryTokenizer | None = None  # a bundle's own vocabulary, as its library reads it
    size: int = 0  # the number of ids in that vocabulary
    notes: Sequence[str] = ()
    declared: Sequence[tuple[str, str, int]] = ()  # each file that gives a token an id, with the token and the id
    templates: Mapping[str, str] = field(default_factory=dict)


def check_files(repo: Repo, manifest: Manifest | None) -> Iterator[Check | LeftOut]:
    if manifest:
        yield file_checks.check_hashes(repo, manifest)
    else:
        yield LeftOut(f"File hashes and recorded ids: there is no {MANIFEST}.")
    yield file_checks.check_pickles(repo.names)
    if wrapped.has_own_code(repo.folder):
        with suppress(BundleError):  # A file that cannot be read becomes a finding later.
            yield _check_own_code(repo, wrapped.read_state(repo.folder))
    if repo.headers:
        yield file_checks.check_headers(repo)


def _check_own_code(repo: Repo, state: wrapped.State) -> Check:
    """A reader must learn from the card what to install, and must not be made to load a pickle."""
    card = (repo.folder / README).read_text("utf-8", "replace") if README in repo.names else ""
    findings = [
        Finding(f"the tokenizer's code imports {name}, which the card does not name", "name it there", warning=True)
        for name in state.packages
        if name not in card
    ]
    findings += [
        Finding(f"the tokenizer's code reads {name}, which is a pickle", "save its content as JSON, and read that")
        for name in state.files
        if (repo.folder / name).is_file() and is_pickle(repo.folder / name)
    ]
    return Check("needs of the tokenizer's code", len(state.files), "files", tuple(findings))


def read_code(repo: Repo) -> Contents:
    """Enough for a copy of a verified bundle. Raises BundleError if a file cannot be read."""
    for name in (GENERATION_CONFIG, SPECIAL_TOKENS_MAP):
        repo.config(name)
    code, family = inspect_code(repo), bundle_family(repo.folder)
    return Contents(code, family if family and family.auto_name else None)


def read_tokenizer_json(repo: Repo) -> JsonFile | None:
    return JsonFile(tokenizer_json.load(repo.folder / STOCK_FILE)) if STOCK_FILE in repo.names else None


def read_contents(repo: Repo, manifest: Manifest | None, code: RepoCode, json_file: JsonFile | None) -> Contents:
    """Raises BundleError if a file cannot be read."""
    declared, templates = file_checks.declared_ids(repo), templates_in(repo.folder)
    file_checks.refuse_huge_ids(repo, declared)
    if manifest and manifest.model is not None:
        models.check_sizes(repo.config(CONFIG), repo.shapes, repo.folder / CONFIG)
    # A stranger's class may have the name of one of ours.
    if not (bundle_family(repo.folder) and (manifest or not code.foreign)):
        return Contents(code, json_file=json_file, declared=declared, templates=templates)
    own = read_source(repo.folder)
    family, vocabulary = (
        own.family if own.family.auto_name else None,
        LibraryTokenizer(own.reference, "the bundle's vocabulary"),
    )
    return Contents(code, family, json_file, vocabulary, len(own.tokenizer), own.notes, declared, templates)


def report_unreadable(
    repo: Repo, error: BundleError, source: LibraryTokenizer | None, json_file: JsonFile | None
) -> Iterator[Check | LeftOut]:
    problem = str(error).replace(os.path.join(repo.folder, ""), "")
    yield Check("files can be read", 1, "repos", (Finding(problem, REBUILD),))
    yield LeftOut("Everything that loads the repo, until its files can be read.")
    if source and json_file:  # This may show which part the unreadable file has wrong.
        yield from compare_parts(source, json_file, json_file.parts)


def compare_vocabulary(contents: Contents, source: LibraryTokenizer | None) -> list[Check]:
    """Compares the vocabulary that a bundle's remote code reads with the source."""
    own = contents.vocabulary
    return compare_parts(source, own, own.parts) if source and own and contents.family else []


def check_recorded_vocabulary(contents: Contents, manifest: Manifest | None) -> Iterator[Check]:
    if manifest and contents.vocabulary:
        changed = Finding("the vocabulary, its merges or its split pattern are not what was packed", REBUILD)
        is_same = manifest.vocabulary == contents.vocabulary.reference.digest()
        yield Check("recorded vocabulary", contents.size, "ids", () if is_same else (changed,))


def note_unknowns(wanted: Expectations, *, has_reference: bool) -> Iterator[LeftOut]:
    """Says what cannot be checked, because no source tells how it was in training."""
    if not wanted.source:
        yield LeftOut(
            "The vocabulary, merges, split pattern, control ids, BOS and chat format as they were in training: "
            "pass --against SOURCE."
        )
        return
    if wanted.is_its_own_source and not has_reference:
        yield LeftOut(
            "That the saved tokenizer is the one used in training: pass --against SOURCE.",
            "the tokenizer of training (--against)",
        )
    if not (wanted.source.reference.frame or wanted.manifest or wanted.source_settings.folder):
        yield LeftOut("BOS and EOS as they were in training: the source does not record them.", "BOS and EOS")
    if wanted.templates and not (wanted.source_settings.templates or wanted.training):
        cause = "pass --against SOURCE" if wanted.is_its_own_source else "the source has none"
        topic = None if wanted.is_its_own_source else "the chat template"
        yield LeftOut(f"The chat template as it was in training: {cause}.", topic)


def check_tokenizer_json(wanted: Expectations) -> Iterator[Check]:
    """Compares `tokenizer.json` with the repo's other files."""
    if not (json_file := wanted.json_file):
        return
    stated = attempt(settings.added_in, wanted.repo.config(TOKENIZER_CONFIG))
    yield json_file.check_configs(wanted.stated, {} if isinstance(stated, Failure) else stated)
    if not wanted.family and {"vocab.json", "merges.txt"} <= set(wanted.repo.names):
        yield json_file.check_older_files(wanted.repo.folder)
    right = wanted.source.name if wanted.source else "itself"
    yield json_file.check_frame(framed_texts(wanted.reference), wanted.frame_of_the_file, right)

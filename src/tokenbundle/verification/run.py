"""Checks a repo as its readers will load it: each way in a new process, against the source's own library."""

import functools
import os
import re
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

from .. import models
from ..bundle.manifest import Manifest, read_manifest
from ..bundle.names import CONFIG, MANIFEST, README
from ..errors import BundleError
from ..families import (
    ENGINE_VARIABLE,
    Family,
    Options,
    Reference,
    bundle_family,
    read_reference,
    read_source,
    tokenizer_json,
)
from ..files import sha256
from ..packing import card
from ..report import Check, Finding, VerifyReport
from . import file_checks, id_checks, reader_checks, texts
from .corpus_checks import check_corpus, refuse_empty_corpus
from .differences import REBUILD
from .id_checks import Sample
from .merge_texts import suspect_texts
from .reader import Mode, Reader, open_reader
from .reader_checks import PROBES, Expectations
from .remote_code import RepoCode, inspect_code
from .repo import Repo
from .stock_checks import StockFile

HIDDEN, ENGINE, TRUSTED, UNTRUSTED = "with the package hidden", "with the engine", "with trust", "without trust"
_TOKENIZER_FILE = re.compile(r"token|vocab|s(entence)?piece")


@dataclass(frozen=True)
class VerifyOptions:
    against: str | os.PathLike[str] | None = None
    corpus: Sequence[str | os.PathLike[str]] = ()
    field: str = "text"
    trust_remote_code: bool = False
    python: str = sys.executable
    nanochat_code: Path | None = None
    is_copy: bool = False  # of a bundle that has just passed, so that matching hashes stand for the slowest checks
    source: Options = Options()  # for reading `against`


def verify_repo(repo: Repo, options: VerifyOptions) -> VerifyReport:
    manifest = read_manifest(repo.folder)
    if not manifest and not any(map(_TOKENIZER_FILE.match, repo.names)):
        raise BundleError(f"{repo.label}: there is no tokenizer here; name a bundle or a model repo.")
    if options.nanochat_code and not (manifest and manifest.model):
        raise BundleError(f"{repo.label}: it has no packed nanochat model; leave --nanochat-code out.")
    run = Verification(repo, manifest, options)
    if code := run.check_files():
        run.check_loaded(code)
    return run.report()


def _has_our_class(repo: Repo) -> bool:
    with suppress(BundleError):  # That is reported as a finding.
        return bundle_family(repo.folder) is not None
    return False


class Verification:
    """What one verification has learned so far."""

    def __init__(self, repo: Repo, manifest: Manifest | None, options: VerifyOptions) -> None:
        self.repo, self.manifest, self.options = repo, manifest, options
        self.model = manifest.model if manifest else None
        self.checks: list[Check] = []
        self.left_out: list[str] = []
        self.notes: list[str] = []
        self.family: Family | None = None  # for a bundle with our remote code
        self.stock: StockFile | None = None
        self.readers: list[Reader] = []  # those that loaded the repo
        self.reference: Reference | None = None
        if options.against is not None:
            is_ours = manifest or _has_our_class(repo)
            recorded = Options.of_manifest(manifest) if is_ours else None
            self.reference = read_reference(options.against, options.source, recorded=recorded)
        elif options.source != Options():
            raise BundleError("the options for a tokenizer describe its source; name that with --against.")

    @property
    def ok(self) -> bool:
        return all(check.ok for check in self.checks)

    def report(self) -> VerifyReport:
        engines = {reader.facts["engine"] for reader in self.readers if self.family}
        return VerifyReport(
            target=self.repo.label,
            ok=self.ok,
            reference=self.reference.library if self.reference else None,
            engine=next((engine for engine in ("native", "portable") if engine in engines), None),
            transformers=self.readers[0].facts["transformers"] if self.readers else None,
            checks=tuple(self.checks),
            left_out=tuple(self.left_out),
            notes=tuple(self.notes),
        )

    def check_files(self) -> RepoCode | None:
        """Gives the repo's code, or None if its files cannot be read."""
        if self.manifest:
            self.checks.append(file_checks.check_hashes(self.repo, self.manifest))
        else:
            self.left_out.append(f"File hashes and recorded ids: there is no {MANIFEST}.")
        self.checks.append(file_checks.check_pickles(self.repo.names))
        if self.repo.headers:
            self.checks.append(file_checks.check_headers(self.repo))
        try:
            self.repo.config("generation_config.json")
            code = inspect_code(self.repo)
            if code.check.count or code.check.findings:
                self.checks.append(code.check)
            if "tokenizer.json" in self.repo.names:
                self.stock = StockFile(self.repo.folder / "tokenizer.json")
                self.checks.append(self.stock.check_settings())
            file_checks.refuse_huge_ids(self.repo)
            if self.model is not None:
                models.check_sizes(self.repo.config(CONFIG), self.repo.shapes, self.repo.folder / CONFIG)
            # A stranger's class may have the name of one of ours.
            if bundle_family(self.repo.folder) and (self.manifest or not code.foreign):
                self.check_state()
        except BundleError as error:
            if str(error).startswith(ENGINE_VARIABLE):  # That is no fault of the repo's.
                raise
            problem = str(error).replace(os.path.join(self.repo.folder, ""), "")
            self.checks.append(Check("files can be read", 1, "repos", (Finding(problem, REBUILD),)))
            self.left_out.append("Everything that loads the repo, until its files can be read.")
            return None
        self.say_what_the_source_lacks()
        return code

    def check_state(self) -> None:
        """A bundle's own state is a source too, and its manifest ties that to the original."""
        source = read_source(self.repo.folder)
        self.family = source.family if source.family.auto_name else None
        self.notes += source.notes
        if self.manifest:
            changed = Finding("the vocabulary, its merges or its split pattern are not what was packed", REBUILD)
            findings = () if self.manifest.vocabulary == source.reference.digest() else (changed,)
            self.checks.append(Check("recorded vocabulary", len(source.tokenizer), "ids", findings))
        elif not self.reference:
            self.left_out.append("That the saved tokenizer is the one used in training: pass --against SOURCE.")
        self.reference = self.reference or source.reference

    def say_what_the_source_lacks(self) -> None:
        if not self.reference:
            if self.options.corpus:
                raise BundleError(f"{self.repo.label}: --corpus needs ids to compare with; pass --against SOURCE.")
            self.left_out.append(
                "The vocabulary, merges, split pattern, control ids, BOS and chat format as they were in training: "
                "pass --against SOURCE."
            )
        elif not self.reference.frame and not self.manifest:
            self.left_out.append("BOS and EOS as they were in training: the source does not record them.")

    def check_loaded(self, code: RepoCode) -> None:
        refuse_empty_corpus(self.options.corpus, self.options.field)
        runs_code = code.has_tokenizer_code or self.model is not None
        may_run = self.options.trust_remote_code or not (runs_code and code.foreign)
        with ExitStack() as stack:
            pool = stack.enter_context(ThreadPoolExecutor(3))  # Entered first, so readers end before it waits for them.
            readers = [stack.enter_context(open_reader(m, self.options.python)) for m in self.modes(code, may_run)]
            loads = pool.map(lambda reader: reader_checks.load(reader, self.repo), readers)
            wanted = self.expectations()
            if self.stock:
                self.checks.append(self.stock.check_markers(self.reference, wanted.frame))
            if self.stock and not self.family and {"vocab.json", "merges.txt"} <= set(self.repo.names):
                self.checks.append(self.stock.check_older_files(self.repo.folder, wanted.texts))
            if self.stock and self.reference:
                self.checks.append(self.stock.check_ids(self.reference, wanted.samples[PROBES]))
            for reader, check in zip(readers, loads, strict=True):
                self.admit(reader, check, code)
            if self.readers:
                self.question_readers(wanted, code, pool)
            if may_run:
                self.check_weights(readers)
        if may_run:
            return
        if self.ok:
            raise BundleError(
                f"{self.repo.label}: it has code that is not ours ({', '.join(code.foreign[:5])}), which was not run; "
                "read that code, then pass --trust-remote-code."
            )
        self.left_out.append("Everything that runs the repo's code, which is not ours: pass --trust-remote-code.")

    def modes(self, code: RepoCode, may_run: bool) -> Iterator[Mode]:
        """The first one runs the model, if there is one. Only it needs torch, which doubles the time to start."""
        if may_run and (code.has_tokenizer_code or self.model):
            no_torch = () if code.foreign else ("torch",)
            if not self.family:
                yield Mode(TRUSTED, True)
            else:
                yield Mode(HIDDEN, True, ("tokenbundle",) if self.model else ("tokenbundle", *no_torch))
            has_engine = self.family is not None and self.family.has_engine
            if has_engine and os.environ.get(ENGINE_VARIABLE) == "portable":
                self.left_out.append(
                    f"The native engine, which {ENGINE_VARIABLE} turns off: the portable path is in use."
                )
            elif has_engine:
                yield Mode(ENGINE, True, no_torch)
        if self.stock or not code.has_tokenizer_code:
            yield Mode(UNTRUSTED, False, ("tokenbundle", "torch"))
        else:
            self.left_out.append("Loading without trust: there is no tokenizer.json.")

    def expectations(self) -> Expectations:
        reference, manifest = self.reference, self.manifest
        probes, samples = texts.probe_texts(self.tokens()), {}
        if brief := self.options.is_copy and self.ok:
            self.left_out.append("Each token, and a save: every byte is that of the bundle, which passed them.")
        elif reference:
            samples["each token's text"] = Sample.of(texts.token_texts(reference.tokens), reference)
            probes += suspect_texts(self.stock.library, reference.tokens) if self.stock else []
        if reference:
            samples[PROBES] = Sample.of(probes, reference)
            probes = list(samples[PROBES].texts)
        frame: Sequence[list[int]] | None = reference.frame if reference else None
        if manifest and (frame is None or self.options.against is None):
            frame = manifest.frame
        declared = file_checks.declared_ids(self.repo)
        declared += [(MANIFEST, name, i) for name, i in ((manifest and manifest.added_tokens) or {}).items()]
        if reference and (manifest or self.family):
            declared += [("the source", token.content, i) for i, token in reference.added.items()]
        return Expectations(self.repo, self.family, manifest, reference, frame, probes, samples, declared, brief)

    def tokens(self) -> dict[int, bytes]:
        """The table that texts are built from."""
        if self.reference:
            return dict(self.reference.tokens)
        return tokenizer_json.token_table(self.stock.library) if self.stock else {}

    def admit(self, reader: Reader, loading: Check, code: RepoCode) -> None:
        refuses = any("trust_remote_code" in finding.problem for finding in loading.findings)
        if reader.mode.label == ENGINE and reader.facts.get("engine") == "portable":
            cause = "this tokenizer does not run on" if reader.facts["has_engine"] else "is not installed"
            self.left_out.append(f"The native engine, which {cause}: the portable path is in use.")
        elif reader.mode.label == UNTRUSTED and code.has_tokenizer_code and refuses:
            self.left_out.append("Loading without trust, which the repo refuses.")
        else:
            self.checks.append(loading)
            if reader.facts:
                self.readers.append(reader)

    def question_readers(self, wanted: Expectations, code: RepoCode, pool: ThreadPoolExecutor) -> None:
        first, last = self.readers[0], self.readers[-1]
        # The examples load with trust, which a bundle with no code of its own must not give to a model's code.
        is_safe = first.mode.trust if self.family else self.manifest and not code.foreign
        examples = self.card_examples() if is_safe else []
        # The repo's own tokenizer.json is no witness to training. Where transformers splits text in another way than
        # that file, the difference is a warning, as it is with no source.
        own_file = bool(self.reference and self.reference.rules == self.stock_hash())
        resplit = own_file and not last.mode.trust and not last.ask("splits_as_its_file")

        def question(reader: Reader) -> list[Check | None]:
            checks = reader_checks.compare(reader, wanted, any_split=resplit and reader is last)
            return [*checks, *(reader_checks.check_once(reader, wanted, examples) if reader is first else ())]

        for answers in pool.map(question, self.readers):
            self.checks += filter(None, answers)
        if self.stock and not last.mode.trust and (resplit or not self.reference):
            self.checks.append(self.stock.check_followed(last, wanted.texts))
        if first.mode.trust and not last.mode.trust:
            each_token = [] if self.reference else texts.token_texts(self.tokens())
            self.checks.append(id_checks.check_trust_changes_nothing(last, first, [*wanted.texts, *each_token]))
        if self.options.corpus and self.reference:
            corpus, field = self.options.corpus, self.options.field
            checks, failed = check_corpus(corpus, field, self.readers, self.reference, pool, any_split=resplit)
            self.checks += checks
            if failed:
                self.left_out.append(f"Texts of the corpus that {self.reference.library} itself fails on: {failed:,}.")

    def stock_hash(self) -> str:
        return sha256(self.repo.folder / "tokenizer.json") if self.stock else ""

    def card_examples(self) -> list[str]:
        """The examples in the card that `pack` wrote. No other code in it is run."""
        path = self.repo.folder / README
        readme = path.read_text("utf-8", "replace") if path.is_file() else ""
        if not (examples := card.examples_in(readme, with_model=self.model is not None)):
            self.left_out.append("The model card: it has none of the examples that `pack` writes.")
        return examples

    def check_weights(self, readers: Sequence[Reader]) -> None:
        if self.model is None:
            if (self.family or self.manifest) and self.repo.shapes:
                self.left_out.append("Running the model: its weights were not packed from a nanochat checkpoint.")
            return
        source = None if self.options.against is None else Path(self.options.against).expanduser()
        if not (source and source.is_dir() and models.find_checkpoint(source, models.ModelOptions())):
            source = None
            self.left_out.append("Each tensor against the checkpoint: pass --against its nanochat directory.")
        run = functools.partial(readers[0].ask, "run_script")
        checkout, python = self.options.nanochat_code, self.options.python
        self.checks += models.check_model(
            self.repo.folder, self.model, run, source=source, nanochat_code=checkout, python=python
        )

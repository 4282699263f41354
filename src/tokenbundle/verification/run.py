"""Checks a repo: first its files against the source and each other, and then each way of loading it."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress

from .. import models
from ..bundle.manifest import Manifest, read_manifest
from ..bundle.names import (
    CONFIG,
    GENERATION_CONFIG,
    MANIFEST,
    README,
    SPECIAL_TOKENS_MAP,
    STOCK_FILE,
    TOKENIZER_CONFIG,
    is_any_weights,
)
from ..errors import BundleError
from ..families import (
    ENGINE_VARIABLE,
    Family,
    Options,
    bundle_family,
    read_reference,
    read_source,
    settings,
    tokenizer_json,
)
from ..families.reference import attempt
from ..packing import card
from ..report import Check, Finding, LeftOut, VerifyReport
from . import file_checks, model_checks, summary
from .corpus_checks import refuse_empty_corpus
from .differences import REBUILD
from .expectations import Expectations
from .id_checks import Sample
from .launcher import Launcher
from .options import VerifyOptions
from .origin import read_origin, templates_in
from .reader import Mode, Reader
from .readers import ENGINE, HIDDEN, TRUSTED, UNTRUSTED, Readers
from .remote_code import RepoCode, inspect_code
from .repo import Repo
from .sides import ReferenceSide
from .source_checks import compare_parts, compare_stock_file
from .stock_checks import StockFile

_TOKENIZER_FILE = re.compile(r"token|vocab|s(entence)?piece")


def verify_repo(repo: Repo, options: VerifyOptions) -> VerifyReport:
    manifest = read_manifest(repo.folder)
    if not manifest and not any(map(_TOKENIZER_FILE.match, repo.names)):
        raise BundleError(f"{repo.label}: there is no tokenizer here; name a bundle or a model repo.")
    if options.nanochat_code and not (manifest and manifest.model):
        raise BundleError(f"{repo.label}: it has no packed nanochat model; leave --nanochat-code out.")
    with ExitStack() as stack:
        launcher = options.launcher or stack.enter_context(Launcher(options.python))
        launcher.warm_up()
        run = Verification(repo, manifest, options)
        if code := run.check_files():
            run.check_loaded(code, launcher)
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
        self.not_covered: list[str] = []
        self.notes: list[str] = []
        self.family: Family | None = None  # for a bundle with our remote code
        self.stock: StockFile | None = None
        self.readers: Sequence[Reader] = ()  # those that loaded the repo
        self.source: ReferenceSide | None = None
        self.declared: list[tuple[str, str, int]] = []
        self.templates: dict[str, str] = {}
        self.is_state_sound, self.is_copy = True, False
        if options.against is not None:
            options.progress("reading the source")
            recorded = Options.of_manifest(manifest) if manifest or _has_our_class(repo) else None
            self.source = ReferenceSide(
                read_reference(options.against, options.source, recorded=recorded), "the source"
            )
        elif options.source != Options():
            raise BundleError("the options for a tokenizer describe its source; name that with --against.")
        if options.source_calls:
            self.checks.append(options.source_calls)
            self.not_covered.append("the source's own code, on texts other than those tried")
        self.origin = read_origin(options.against, options.source, manifest)

    @property
    def ok(self) -> bool:
        return all(check.ok for check in self.checks)

    def report(self) -> VerifyReport:
        engines = {reader.facts["engine"] for reader in self.readers if self.family}
        recorded = self.manifest.library if self.manifest and (self.source or self.is_copy) else None
        return VerifyReport(
            target=self.repo.label,
            ok=self.ok and not (self.options.strict and any(check.findings for check in self.checks)),
            reference=self.source.reference.library if self.source else recorded,
            engine=next((engine for engine in ("native", "portable") if engine in engines), None),
            transformers=self.readers[0].facts["transformers"] if self.readers else None,
            checks=tuple(self.checks),
            left_out=tuple(dict.fromkeys(self.left_out)),
            notes=tuple(self.notes),
            basis="source" if self.options.against is not None else "manifest" if recorded else None,
            proved=summary.proved(self.checks),
            sampled=summary.sampled(self.checks),
            not_covered=tuple(dict.fromkeys(self.not_covered)),
        )

    def check_files(self) -> RepoCode | None:
        """Gives the repo's code, or None if its files cannot be read."""
        self.options.progress("reading the repo")
        if self.manifest:
            self.checks.append(file_checks.check_hashes(self.repo, self.manifest))
        else:
            self.left_out.append(f"File hashes and recorded ids: there is no {MANIFEST}.")
        self.checks.append(file_checks.check_pickles(self.repo.names))
        if self.repo.headers:
            self.checks.append(file_checks.check_headers(self.repo))
        try:
            for name in (GENERATION_CONFIG, SPECIAL_TOKENS_MAP):
                self.repo.config(name)
            code = inspect_code(self.repo)
            if code.check.count or code.check.findings:
                self.checks.append(code.check)
            if self.options.is_copy and self.ok:
                self.is_copy, family = True, bundle_family(self.repo.folder)
                self.family = family if family and family.auto_name else None
                self.left_out.append("All but loading and some probes: every byte is that of the bundle, which passed.")
                return code
            if STOCK_FILE in self.repo.names:
                self.stock = StockFile(tokenizer_json.load(self.repo.folder / STOCK_FILE))
                self.checks.append(self.stock.check_settings())
            self.declared, self.templates = file_checks.declared_ids(self.repo), templates_in(self.repo.folder)
            file_checks.refuse_huge_ids(self.repo, self.declared)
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
            if self.source and self.stock:  # This may show which part the unreadable file has wrong.
                self.checks += compare_parts(self.source, self.stock, self.stock.parts)
            return None
        self.say_what_the_source_lacks()
        return code

    def check_state(self) -> None:
        """A bundle's own vocabulary is compared with the source. It is a source too, which its manifest vouches for."""
        source = read_source(self.repo.folder)
        self.family = source.family if source.family.auto_name else None
        self.notes += source.notes
        size, state = len(source.tokenizer), ReferenceSide(source.reference, "the bundle's vocabulary")
        del source
        if self.source and self.family:
            checks = compare_parts(self.source, state, state.parts)
            self.is_state_sound = all(check.ok for check in checks)
            self.checks += checks
        if self.manifest:
            changed = Finding("the vocabulary, its merges or its split pattern are not what was packed", REBUILD)
            findings = () if self.manifest.vocabulary == state.reference.digest() else (changed,)
            self.checks.append(Check("recorded vocabulary", size, "ids", findings))
        elif not self.source:
            self.left_out.append("That the saved tokenizer is the one used in training: pass --against SOURCE.")
        self.source = self.source or state

    def say_what_the_source_lacks(self) -> None:
        if not self.source:
            if self.options.corpus:
                raise BundleError(f"{self.repo.label}: --corpus needs ids to compare with; pass --against SOURCE.")
            self.left_out.append(
                "The vocabulary, merges, split pattern, control ids, BOS and chat format as they were in training: "
                "pass --against SOURCE."
            )
            return
        if not self.source.reference.frame and not self.manifest and not self.origin.folder:
            self.left_out.append("BOS and EOS as they were in training: the source does not record them.")

    def check_loaded(self, code: RepoCode, launcher: Launcher) -> None:
        refuse_empty_corpus(self.options.corpus, self.options.field)
        runs_code = code.has_tokenizer_code or self.model is not None
        may_run = self.options.trust_remote_code or not (runs_code and code.foreign)
        wanted = Expectations(
            repo=self.repo,
            family=self.family,
            manifest=self.manifest,
            stock=self.stock,
            source=self.source,
            is_its_own_source=self.options.against is None,
            origin=self.origin,
            templates=self.templates,
            stated=self.declared,
        )
        if self.source and self.templates and not (self.origin.templates or wanted.training):
            cause = "pass --against SOURCE" if wanted.is_its_own_source else "the source has none"
            self.left_out.append(f"The chat template as it was in training: {cause}.")
        with Readers(launcher, wanted, code, list(self.modes(code, may_run))) as readers:
            if self.manifest and self.is_copy:
                readers.start_on_a_copy(self.manifest, self.options.samples)
            else:
                # The examples load with trust, which a bundle with no code of its own must not give to a model's code.
                is_safe = may_run if self.family else self.manifest and not code.foreign
                examples = self.card_examples() if is_safe else []
                readers.start(examples, is_state_sound=self.is_state_sound, has_corpus=bool(self.options.corpus))
                self.options.samples[:] = [Sample(wanted.texts[::8], wanted.probes.ids[::8])]
            self.checks += self.check_stock_file(self.stock, wanted) if self.stock else ()
            self.checks += (compared := list(compare_stock_file(wanted)))
            self.options.progress("questioning the readers")
            readers.finish(compared)
            if self.options.corpus:
                readers.check_corpus(self.options.corpus, self.options.field)
            self.checks += readers.checks
            self.left_out += readers.left_out
            self.readers = readers.loaded
            if self.model is not None or any(map(is_any_weights, self.repo.names)):
                for result in model_checks.check_model(
                    self.repo, self.manifest, self.options, readers.with_torch, may_run=may_run
                ):
                    if isinstance(result, LeftOut):
                        self.left_out.append(result.line)
                        self.not_covered += [result.topic] if result.topic else []
                    else:
                        self.checks.append(result)
        if may_run:
            return
        if self.ok:
            raise code.refusal(self.repo)
        self.left_out.append("Everything that runs the repo's code, which is not ours: pass --trust-remote-code.")

    def check_stock_file(self, stock: StockFile, wanted: Expectations) -> Iterator[Check]:
        self.options.progress(f"comparing {STOCK_FILE}")
        stated = attempt(settings.added_in, self.repo.config(TOKENIZER_CONFIG))
        yield stock.check_configs(self.declared, {} if isinstance(stated, str) else stated)
        if not self.family and {"vocab.json", "merges.txt"} <= set(self.repo.names):
            yield stock.check_older_files(self.repo.folder)
        yield stock.check_frame(wanted.frame_of_the_file, self.source.name if self.source else "itself")

    def modes(self, code: RepoCode, may_run: bool) -> Iterator[Mode]:
        """The first one runs the model, if there is one. Only it needs torch, which doubles the time to start."""
        if may_run and (code.has_tokenizer_code or self.model):
            no_torch = () if code.foreign else ("torch",)
            has_engine = self.family is not None and self.family.has_engine
            if has_engine and os.environ.get(ENGINE_VARIABLE) == "portable":
                has_engine = False
                self.left_out.append(
                    f"The native engine, which {ENGINE_VARIABLE} turns off: the portable path is in use."
                )
            if not self.family:
                yield Mode(TRUSTED, True)
            elif self.model or not (self.is_copy and has_engine):
                yield Mode(HIDDEN, True, ("tokenbundle",) if self.model else ("tokenbundle", *no_torch))
            if has_engine:
                yield Mode(ENGINE, True, no_torch)
        if self.stock and self.stock.dropout:
            self.left_out.append("Loading without trust, while dropout makes its ids random.")
        elif STOCK_FILE in self.repo.names or not code.has_tokenizer_code:
            yield Mode(UNTRUSTED, False, ("tokenbundle", "torch"))
        else:
            self.left_out.append("Loading without trust: there is no tokenizer.json.")

    def card_examples(self) -> list[str]:
        """The examples in the card that `pack` wrote. No other code in it is run."""
        path = self.repo.folder / README
        readme = path.read_text("utf-8", "replace") if path.is_file() else ""
        if not (examples := card.examples_in(readme, with_model=self.model is not None)):
            self.left_out.append("The model card: it has none of the examples that `pack` writes.")
        return examples

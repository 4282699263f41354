"""Checks a repo as its readers will load it: each way in a new process, against the source's own library."""

import dataclasses
import importlib.util
import os
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tqdm import tqdm

from .. import card, model
from ..errors import BundleError
from ..files import file_names
from ..manifest import NAME, Manifest, read_manifest
from ..report import Check, Finding, VerifyReport
from ..sources import Reference, bundle_family, read_reference, read_source
from . import file_checks, id_checks, reader_checks
from .id_checks import Sample
from .reader import Mode, Reader, open_reader
from .reader_checks import Expectations
from .remote_code import RepoCode, inspect_code

HIDDEN, ENGINE, TRUSTED, UNTRUSTED = "package hidden", "with the engine", "with trust", "without trust"
CORPUS_BATCH_CHARS = 1 << 21


@dataclass(frozen=True)
class VerifyOptions:
    against: str | os.PathLike[str] | None = None
    corpus: Sequence[str | os.PathLike[str]] = ()
    field: str = "text"
    trust_remote_code: bool = False
    python: str = sys.executable
    nanochat_code: Path | None = None


@dataclass(frozen=True)
class Repo:
    """A folder, which for a download may lack large files: `names` and `shapes` (of tensors) tell of them all."""

    label: str
    folder: Path
    names: Sequence[str]
    shapes: Mapping[str, Any]

    @staticmethod
    def local(folder: Path) -> "Repo":
        weights = sorted(folder.glob("*.safetensors"))
        shapes = {name: shape for path in weights for name, shape in file_checks.safetensors_shapes(path)}
        manifest = read_manifest(folder)
        # A bundle may be the root of a project, whose other folders are not published with it.
        names = [
            n for n in file_names(folder) if not manifest or "/" not in n or n.startswith(("tokenizer/", "additional_"))
        ]
        return Repo(str(folder), folder, names, shapes)


class _Run:
    def __init__(self, repo: Repo, options: VerifyOptions) -> None:
        self.repo, self.folder, self.options = repo, repo.folder, options
        self.manifest: Manifest | None = read_manifest(repo.folder)
        self.reference: Reference | None = None if options.against is None else read_reference(options.against)
        self.family: str | None = None
        self.checks: list[Check] = []
        self.left_out: list[str] = []
        self.notes: list[str] = []
        self.readers: list[Reader] = []

    def report(self) -> VerifyReport:
        if not self.manifest and not any(name.startswith(("token", "vocab", "spiece")) for name in self.repo.names):
            raise BundleError(f"{self.repo.label}: there is no tokenizer here; name a bundle or a model repo.")
        if self.options.nanochat_code and not (self.manifest and self.manifest.model):
            raise BundleError(f"{self.repo.label}: it has no packed nanochat model; leave --nanochat-code out.")
        if code := self.check_files():
            may_run = self.options.trust_remote_code or not code.foreign
            self.check_readers(code, may_run)
            if not may_run and all(check.ok for check in self.checks):
                raise BundleError(
                    f"{self.repo.label}: it has code that is not ours ({', '.join(code.foreign[:5])}), which was not run; "
                    "read that code, then pass --trust-remote-code."
                )
            if may_run:
                self.check_weights()
            else:
                self.left_out.append(
                    "Everything that runs the repo's code, which is not ours: pass --trust-remote-code."
                )
        engines = {reader.facts["engine"] for reader in self.readers} if self.family else set()
        return VerifyReport(
            target=self.repo.label,
            ok=all(check.ok for check in self.checks),
            reference=self.reference.library if self.reference else None,
            engine="native" if "native" in engines else "portable" if "portable" in engines else None,
            transformers=self.readers[0].facts["transformers"] if self.readers else None,
            checks=tuple(self.checks),
            left_out=tuple(self.left_out),
            notes=tuple(self.notes),
        )

    def check_files(self) -> RepoCode | None:
        """Gives the repo's code, or None if its configs cannot be read."""
        if self.manifest:
            self.checks.append(file_checks.check_hashes(self.folder, self.repo.names, self.manifest))
        else:
            self.left_out.append(f"File hashes and recorded ids: there is no {NAME}.")
        self.checks.append(file_checks.check_pickles(self.repo.names))
        try:
            code = inspect_code(self.folder)
            if "tokenizer.json" in self.repo.names:
                self.checks.append(file_checks.check_stock_settings(self.folder))
            if bundle_family(self.folder) and not (code.foreign and self.reference):
                self.check_state()
        except BundleError as error:
            self.checks.append(Check("files can be read", 1, "repos", (Finding(str(error), id_checks.REBUILD),)))
            return None
        if code.check.count:
            self.checks.append(code.check)
        if not self.reference:
            self.left_out.append(
                "The vocabulary, merges, split pattern, control ids, BOS, chat format and corpora as they were in "
                "training: pass --against SOURCE."
            )
        return code

    def check_state(self) -> None:
        """A bundle's own state is a source too, and its manifest ties that to the original."""
        source = read_source(self.folder)
        self.family = source.family
        self.notes += source.notes
        if self.manifest:
            same = self.manifest.vocabulary == source.reference.digest()
            finding = Finding("the vocabulary is not the one that was packed", id_checks.REBUILD)
            self.checks.append(Check("recorded vocabulary", len(source.tokenizer), "ids", () if same else (finding,)))
        elif not self.reference:
            self.left_out.append("That the saved vocabulary is the one used in training: pass --against SOURCE.")
        self.reference = self.reference or source.reference

    def modes(self, code: RepoCode, may_run: bool) -> Iterator[Mode]:
        has_stock = "tokenizer.json" in self.repo.names
        # Our code needs torch only for a model, and a process starts several times sooner without it.
        no_torch = ("torch",) if self.family and not code.foreign else ()
        if code.has_tokenizer_code and may_run and self.family:
            yield Mode(HIDDEN, True, ("tokenbundle", *(() if self.manifest and self.manifest.model else no_torch)))
            if self.family in ("nanochat", "curriculum"):
                yield Mode(ENGINE, True, no_torch)
        elif code.has_tokenizer_code and may_run:
            yield Mode(TRUSTED, True)
        if has_stock or not code.has_tokenizer_code:
            yield Mode(UNTRUSTED, False, ("tokenbundle", "torch"))
        else:
            self.left_out.append("Loading without trust: there is no tokenizer.json.")

    def check_readers(self, code: RepoCode, may_run: bool) -> None:
        with ExitStack() as stack:
            pool = stack.enter_context(ThreadPoolExecutor(3))
            readers = [
                stack.enter_context(open_reader(mode, self.options.python)) for mode in self.modes(code, may_run)
            ]
            loads = pool.map(lambda reader: reader_checks.load(reader, self.folder), readers)
            wanted = self.expectations()
            for reader, check in zip(readers, loads, strict=True):
                if reader.mode.label == ENGINE and reader.facts.get("engine") == "portable":
                    cause = "does not know this split pattern" if reader.facts["has_engine"] else "is not installed"
                    self.left_out.append(f"The native engine, which {cause}: the portable path is in use.")
                elif (
                    not reader.mode.trust
                    and code.has_tokenizer_code
                    and not check.ok
                    and "trust_remote_code" in str(check)
                ):
                    self.left_out.append("Loading without trust, which the repo refuses.")
                else:
                    self.checks.append(check)
                    self.readers += [reader] if check.ok else []
            if not self.readers:
                return
            main = self.readers[0]
            for checks in pool.map(lambda r: list(reader_checks.compare(r, wanted, is_main=r is main)), self.readers):
                self.checks += checks
            if main.mode.trust and not self.readers[-1].mode.trust:
                self.checks.append(id_checks.check_trust_changes_nothing(self.readers[-1], main, wanted.texts))
            if self.options.corpus:
                self.check_corpus(pool)
            if rows := file_checks.check_embedding_rows(self.folder, self.repo.shapes, main.facts["size"]):
                self.checks.append(rows)
            if self.family and main.mode.trust:
                self.check_card(main)
            self.checks.append(reader_checks.check_save(main, wanted.texts))

    def expectations(self) -> Expectations:
        reference, manifest = self.reference, self.manifest
        texts, samples = id_checks.probe_texts(reference), {}
        if reference:
            samples["each token's text"] = Sample.of(id_checks.token_texts(reference), reference)
            samples["probe texts"] = Sample.of(texts, reference)
            texts = list(samples["probe texts"].texts)
        given = reference.frame if reference and self.options.against is not None else None
        frame = given or (manifest.frame if manifest else reference.frame if reference else None)
        return Expectations(self.folder, self.family, manifest, reference, frame, texts, samples)

    def check_corpus(self, pool: ThreadPoolExecutor) -> None:
        from ..corpus import read_texts

        if not (reference := self.reference):
            raise BundleError(f"{self.repo.label}: --corpus needs ids to compare with; pass --against SOURCE.")
        totals = [reader.check("corpus", 0, "texts", []) for reader in self.readers]
        texts = tqdm(read_texts(self.options.corpus, field=self.options.field), "corpus", unit=" texts", disable=None)
        for batch in _batches(texts):
            sample = Sample.of(batch, reference)
            found = pool.map(lambda r, s=sample: id_checks.check_texts("corpus", r, reference, s), self.readers)  # type: ignore[misc]
            totals = [
                dataclasses.replace(total, count=total.count + new.count, findings=total.findings or new.findings)
                for total, new in zip(totals, found, strict=True)
            ]
        self.checks += totals

    def check_card(self, reader: Reader) -> None:
        known = [card.LOAD_EXAMPLE, card.CHAT_EXAMPLE]
        if self.manifest and self.manifest.model and importlib.util.find_spec("torch"):
            from types import SimpleNamespace

            from ..model.card import card_example

            known += [
                card_example(SimpleNamespace(stage=s), model.ModelOptions(stock=b))
                for s in ("base", "sft")
                for b in (False, True)
            ]  # type: ignore[arg-type]
        if check := reader_checks.check_examples(reader, self.folder, known):
            self.checks.append(check)
        else:
            self.left_out.append("The model card: it has none of the examples that `pack` writes.")

    def check_weights(self) -> None:
        if self.manifest and self.manifest.model:
            against = None if self.options.against is None else Path(self.options.against).expanduser()
            source = (
                against
                if against and against.is_dir() and model.find_checkpoint(against, model.ModelOptions())
                else None
            )
            code, python = self.options.nanochat_code, self.options.python
            self.checks += model.check_model(
                self.folder, self.manifest.model, source=source, nanochat_code=code, python=python
            )
            if source is None:
                self.left_out.append("Each tensor against the checkpoint: pass --against its nanochat directory.")
        elif self.family and self.repo.shapes:
            self.left_out.append("The weights' values: they were not packed from a checkpoint.")


def _batches(texts: Iterable[str]) -> Iterator[list[str]]:
    batch, size = [], 0
    for text in texts:
        batch.append(text)
        if (size := size + len(text) + 1) > CORPUS_BATCH_CHARS:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def verify_repo(repo: Repo, options: VerifyOptions) -> VerifyReport:
    return _Run(repo, options).report()

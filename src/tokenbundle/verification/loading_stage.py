"""The stage that loads a repo. It runs a reader for each way of loading, and chooses the checks for each reader."""

import dataclasses
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field

from ..bundle.manifest import Manifest
from ..bundle.names import CONFIG, TOKENIZER_CONFIG
from ..formats import settings
from ..report import Check, LeftOut
from . import class_checks, corpus_checks, tokenizer_checks
from .comparing import Comparison
from .differences import TABLE_REMEDY, mismatch
from .expectations import Expectations
from .id_checks import FRAMED_TEXTS, Sample, check_decoding
from .json_file_checks import JsonFile
from .launcher import Launcher
from .part_checks import PartChecks, search_by_texts
from .parts import Parts
from .reader import Mode, Reader, ReaderError, TooSlow, vocabulary_bytes
from .remote_code import RepoCode
from .table_checks import check_table
from .texts import words_of

HIDDEN, ENGINE, TRUSTED, UNTRUSTED = "with the package hidden", "with the engine", "with trust", "without trust"
_SOURCE = Mode("the source", False, ("tokenbundle", "torch"), "the source's")
_MOST_BYTES_AT_ONCE = 24 << 20  # With a larger vocabulary, readers take turns, to save memory.


@dataclass
class _Session:
    """One reader, and the results of its checks."""

    mode: Mode
    stack: ExitStack
    reader: Reader | None = None  # None once the process has ended
    loaded_reader: Reader | None = None  # The same reader, kept after its end if it loaded the repo.
    is_held_to_the_source: bool = True
    checks: list[Check] = field(default_factory=list)
    left_out: list[LeftOut] = field(default_factory=list)


class LoadingStage(ExitStack):
    """`start` starts the readers, and `finish` waits for them. In between, the caller compares `tokenizer.json`."""

    def __init__(self, launcher: Launcher, wanted: Expectations, code: RepoCode, modes: Sequence[Mode]) -> None:
        super().__init__()
        self.launcher, self.wanted, self.code, self.json_file = launcher, wanted, code, wanted.json_file
        self._sessions = [_Session(mode, self.enter_context(ExitStack())) for mode in modes]
        self._takes_turns = vocabulary_bytes(wanted.repo.folder) > _MOST_BYTES_AT_ONCE
        self._pool = self.enter_context(ThreadPoolExecutor(3))
        self.push(lambda error, *_: launcher.stop() if error else None)  # Else the pool would wait for the readers.
        self._jobs: list[Future[None]] = []
        self._file_checks: Future[Sequence[Check]] = Future()
        self.callback(self._file_checks.cancel)
        self._keeps_readers = False
        self._ask: Callable[[_Session, Reader], Iterable[Check | LeftOut | None]] = self._questions

    @property
    def results(self) -> list[Check | LeftOut]:
        checks: list[Check | LeftOut] = [check for session in self._sessions for check in session.checks]
        return checks + [line for session in self._sessions for line in session.left_out]

    @property
    def running(self) -> list[Reader]:
        """The readers that have loaded the repo and can still be asked."""
        return [session.reader for session in self._sessions if session.reader and session.loaded_reader]

    @property
    def loaded(self) -> list[Reader]:
        return [session.loaded_reader for session in self._sessions if session.loaded_reader]

    @property
    def with_torch(self) -> Reader | None:
        return self._sessions[0].reader if self._sessions else None

    def start(self, examples: Sequence[str], *, has_corpus: bool) -> None:
        self._examples, self._keeps_readers = examples, has_corpus
        if not self._takes_turns:
            self._jobs = [self._pool.submit(self._run, session) for session in self._sessions]

    def start_on_a_copy(self, manifest: Manifest, samples: Sequence[Sample]) -> None:
        self._ask = lambda _, reader: tokenizer_checks.check_copy(reader, manifest, samples)
        self.start((), has_corpus=False)

    def finish(self, file_checks: Sequence[Check]) -> None:
        """`file_checks` compared `tokenizer.json` with the source."""
        self._file_checks.set_result(file_checks)
        for job in self._jobs:
            job.result()
        for session in self._sessions if self._takes_turns else ():
            self._run(session)
            has_model = session is self._sessions[0] and self.wanted.manifest and self.wanted.manifest.model
            if not (self._keeps_readers or has_model):
                session.stack.close()
                session.reader = None

    def _run(self, session: _Session) -> None:
        session.reader = reader = session.stack.enter_context(self.launcher.reader(session.mode))
        try:
            if self._admit(session, reader):
                session.loaded_reader = reader
                self._note(session, self._ask(session, reader))
        except TooSlow as late:
            session.reader = None
            session.checks.append(reader.check("time limit", 1, "limits", [late.finding]))
            session.left_out.append(LeftOut(f"The other checks {reader.label}, since that reader was stopped."))

    @staticmethod
    def _note(session: _Session, results: Iterable[Check | LeftOut | None]) -> None:
        for result in filter(None, results):
            if isinstance(result, LeftOut):
                session.left_out.append(result)
            else:
                session.checks.append(result)

    def _admit(self, session: _Session, reader: Reader) -> bool:
        loading = tokenizer_checks.load(reader, self.wanted.repo)
        refuses = any("trust_remote_code" in finding.problem for finding in loading.findings)
        if reader.label == ENGINE and reader.facts.get("engine") == "portable":
            cause = "this tokenizer does not run on" if reader.facts["has_engine"] else "is not installed"
            topic = None if reader.facts["has_engine"] else "the native engine"
            session.left_out.append(LeftOut(f"The native engine, which {cause}: the portable path is in use.", topic))
            if session is not self._sessions[0]:
                return False
        if reader.label == UNTRUSTED and self.code.has_tokenizer_code and refuses:
            session.left_out.append(LeftOut("Loading without trust, which the repo refuses."))
            return False
        session.checks.append(loading)
        return bool(reader.facts)

    def _questions(self, session: _Session, reader: Reader) -> Iterator[Check | LeftOut | None]:
        wanted = self.wanted
        is_first = session is self._sessions[0]
        # These checks come first, because most do not need the source's ids, which are still being worked out.
        once = list(tokenizer_checks.check_once(reader, wanted, self._examples)) if is_first else []
        if is_code := reader.mode.trust and self.code.has_tokenizer_code:
            yield from self._of_code(reader)
        else:
            yield from self._of_a_class(session, reader)
            tables = [check for check in (*self._file_checks.result(), *session.checks) if check.part == "table"]
            if not (wanted.source and tables and all(check.proved for check in tables)):
                yield check_table(reader, wanted.reference)
        # Wrong ids would show in every chat too, and the template would get the blame.
        earlier = [*session.checks, *(() if is_code else self._file_checks.result())]
        parts = {finding.part for check in earlier for finding in check.findings if not finding.warning}
        has_right_ids = parts <= {"framing", "decoder"} and (wanted.is_vocabulary_sound or not is_code)
        if wanted.training and not has_right_ids:
            yield LeftOut("The ids of chats, until those of plain text are right.")
        yield from tokenizer_checks.check_each(reader, wanted, with_chats=has_right_ids)
        yield from once

    def _of_code(self, reader: Reader) -> Iterator[Check | LeftOut]:
        """Remote code has no parts to compare, so it is tried on texts. Code that is not ours gets more of them."""
        wanted, json_file = self.wanted, self.json_file
        yield (table := check_table(reader, wanted.reference))
        if not wanted.is_vocabulary_sound:
            yield LeftOut("The ids that the remote code gives, until its vocabulary is mended.")
        elif wanted.source and not table.ok:
            comparison, words = Comparison(wanted.source, reader), words_of(wanted.source.reference.tokens)
            problem = f"{comparison.differs('table')}: the ids stand for other text"
            yield comparison.sampling("table", *comparison.search(words, "table", problem, TABLE_REMEDY))
        elif wanted.source:
            checks = list(tokenizer_checks.compare_ids(reader, wanted, is_proved=False))
            if not wanted.family and all(check.ok for check in checks):
                checks.append(
                    search_by_texts(
                        Comparison(wanted.source, reader), wanted.source.parts, wanted.source.reference.tokens
                    )
                )
            yield from checks
            yield from tokenizer_checks.compare_added(reader, wanted) if all(check.ok for check in checks) else ()
        if json_file and not wanted.family and not (wanted.source and wanted.frame):
            self._file_checks.result()
            yield self._same_with_trust(reader, json_file)

    def _same_with_trust(self, reader: Reader, json_file: JsonFile) -> Check:
        problem = "ids without trust_remote_code differ from those with it"
        remedy = "make tokenizer.json agree with the remote code, or remove it so that loading without trust fails"
        text, count, findings = FRAMED_TEXTS[0], 1, []
        if not self.wanted.source:
            names = json_file.parts.model.names
            tokens = {i: json_file.parts.data_of(name) for i, name in sorted(names.items()) if i not in json_file.added}
            search = search_by_texts(Comparison(reader, json_file), json_file.parts, tokens)
            count = search.count
            findings = [dataclasses.replace(each, problem=problem, remedy=remedy) for each in search.findings]
        if not findings and (right := reader.called([text])[0]) != (found := json_file.called([text])[0]):
            findings = [mismatch(problem, remedy, text, right, found, "framing")]
        return reader.check("same ids as without trust", count, "texts", findings)

    def _of_a_class(self, session: _Session, reader: Reader) -> Iterator[Check | LeftOut]:
        """Compares a transformers class with tokenizer.json, and with the source, as that class loads it if it can."""
        wanted, json_file = self.wanted, self.json_file
        with ExitStack() as stack:
            source_reader = None if wanted.manifest else self._class_on_the_source(reader, stack)
            file_checks = self._file_checks.result()
            if not all(check.ok for check in file_checks):
                session.is_held_to_the_source = False
                yield LeftOut(f"The ids that {reader.name} gives, until tokenizer.json is mended.")
                return
            known = [tokenizer.parts for tokenizer in (json_file, wanted.source) if tokenizer]
            parts = class_checks.parts_of(reader, known)
            checks: list[Check] = []
            if source_reader:
                session.is_held_to_the_source = False
                source_reader_parts = class_checks.parts_of(source_reader, [parts, *known])
                checks += class_checks.against_the_sources_class(
                    source_reader, source_reader_parts, reader, parts, wanted.texts
                )
        if json_file and all(check.ok for check in checks):
            config, is_strict = wanted.repo.config(TOKENIZER_CONFIG), bool(wanted.source and not source_reader)
            checks += class_checks.against_its_file(json_file, reader, parts, wanted.texts, config, is_strict=is_strict)
        elif not (json_file or source_reader):
            checks += self._against_the_source(reader, parts)
        yield from checks
        if session.is_held_to_the_source and all(check.ok for check in checks):
            is_proved = parts is not None and all(
                check.proved for check in (*file_checks, *checks) if check.part == "merges"
            )
            sampled = list(tokenizer_checks.compare_ids(reader, wanted, is_proved=is_proved))
            yield from (sampled := [self._decoding_as_the_source(reader, check) for check in sampled])
            yield from tokenizer_checks.compare_added(reader, wanted) if all(check.ok for check in sampled) else ()

    def _decoding_as_the_source(self, reader: Reader, check: Check) -> Check:
        """A class may decode by code of its own, so a bundle that keeps its source's class is held to that class."""
        if check.name != "decoding" or check.ok or not self.wanted.manifest or self.wanted.family:
            return check
        if self.wanted.is_its_own_source:
            warnings = tuple(dataclasses.replace(finding, warning=True) for finding in check.findings)
            return dataclasses.replace(check, findings=warnings)
        with ExitStack() as stack:
            if source_reader := self._class_on_the_source(reader, stack):
                return check_decoding(Comparison(source_reader, reader), self.wanted.probes, exact=True)
        return check

    def _against_the_source(self, reader: Reader, parts: Parts | None) -> Iterator[Check]:
        if source := self.wanted.source:
            comparison = Comparison(source, reader)
            if source.parts and parts:
                yield from PartChecks(comparison, source.parts, parts)
            else:
                yield search_by_texts(comparison, source.parts, source.reference.tokens)

    def _class_on_the_source(self, reader: Reader, stack: ExitStack) -> Reader | None:
        """A reader of the source's folder. None unless transformers loads that folder with the repo's class."""
        wanted, folder = self.wanted, self.wanted.source_settings.folder
        if not (folder and wanted.reference) or wanted.family or settings.own_code(folder):
            return None
        if wanted.reference.library != "tokenizers" or not any(
            (folder / name).is_file() for name in (TOKENIZER_CONFIG, CONFIG)
        ):
            return None
        source_reader = stack.enter_context(self.launcher.reader(_SOURCE))
        with suppress(ReaderError, TooSlow):
            source_reader.load(folder)
        source_reader.new_ids = wanted.source.new_ids if wanted.source else frozenset()
        return source_reader if source_reader.facts.get("class") == reader.facts["class"] else None

    def check_corpus(self, files: Sequence[str | os.PathLike[str]], field: str) -> None:
        """If the repo's class was compared with the same class on the source, tokenizer.json takes its place here."""
        source = self.wanted.source
        sessions = [each for each in self._sessions if each.reader and each.loaded_reader]
        if not (source and sessions):
            return
        tokenizers = [
            each.reader if each.is_held_to_the_source or not self.json_file else self.json_file for each in sessions
        ]
        comparisons = [Comparison(source, tokenizer) for tokenizer in tokenizers if tokenizer]
        try:
            checks, failed = corpus_checks.check_corpus(files, field, comparisons, source.reference, self._pool)
        except TooSlow as late:
            checks, failed = [Check("time limit", 1, "limits", (late.finding,))], 0
        sessions[-1].checks += checks
        if failed:
            line = f"Texts of the corpus that {source.reference.library} itself fails on: {failed:,}."
            sessions[-1].left_out.append(LeftOut(line, f"{failed:,} of the corpus's texts"))

"""Checks a repo in stages: first its files against the source and each other, and then each way of loading it.

Each stage is a function that gives its checks, and says what it has left out.
"""

import dataclasses
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from typing import Literal

from ..bundle.manifest import Manifest, read_manifest
from ..bundle.names import ADAPTER_CONFIG, CONFIG, STOCK_FILE, TOKENIZER_CODE, is_any_weights
from ..engine.vocabularies import ENGINE_VARIABLE, EngineChoiceError
from ..errors import BundleError
from ..families import Options, bundle_family, read_reference, wrapped
from ..models.wrapped.naming import CODE_FOLDER
from ..report import LeftOut, VerifyReport
from . import extensions, file_stages, model_checks, summary
from .comparing import LibraryTokenizer
from .corpus_checks import corpus_batches, refuse_empty_corpus
from .expectations import Expectations
from .file_stages import Contents
from .id_checks import Sample
from .launcher import Launcher
from .loading_stage import ENGINE, HIDDEN, TRUSTED, UNTRUSTED, LoadingStage
from .options import VerifyOptions
from .reader import Mode, Reader
from .reference_checks import TrainingFunction, check_reader
from .repo import Repo
from .source_checks import compare_tokenizer_json
from .stated_settings import read_source_settings
from .summary import Result, passed

_TOKENIZER_FILE = re.compile(r"token|vocab|s(entence)?piece")


def verify_repo(repo: Repo, options: VerifyOptions) -> VerifyReport:
    manifest = read_manifest(repo.folder)
    if not manifest and not any(map(_TOKENIZER_FILE.match, repo.names)):
        raise BundleError("there is no tokenizer here", "name a bundle or a model repo.", place=repo.label)
    model_checks.refuse_idle_options(repo, manifest, options)
    with ExitStack() as stack:
        launcher = options.launcher or stack.enter_context(Launcher(options.python))
        launcher.warm_up()
        if options.trust_remote_code and wrapped.has_own_code(repo.folder):
            with suppress(BundleError):  # A file that cannot be read becomes a finding later.
                stack.enter_context(wrapped.consented(repo.folder))
        source = _read_source(repo, manifest, options)
        source_settings = read_source_settings(options.against, options.source, manifest)
        results: list[Result] = list(_note_source_calls(options))
        options.progress("reading the repo")
        results += file_stages.check_files(repo, manifest)
        contents, is_copy = _read_repo(repo, manifest, source, options, results)
        if contents is None:
            return _report(repo, options, results, source.reference.library if source else None)

        if source:
            source.new_ids = extensions.new_ids(source, contents.vocabulary if contents.family else contents.json_file)
        results += (vocabulary_checks := file_stages.compare_vocabulary(contents, source))
        results += file_stages.check_recorded_vocabulary(contents, manifest)
        wanted = Expectations(
            repo=repo,
            family=contents.family,
            manifest=manifest,
            json_file=contents.json_file,
            source=source or contents.vocabulary,  # A manifest vouches for a bundle's own vocabulary.
            is_its_own_source=source is None,
            is_vocabulary_sound=passed(vocabulary_checks),
            is_copy=is_copy,
            source_settings=source_settings,
            templates=contents.templates,
            stated=contents.declared,
        )
        results += () if is_copy else file_stages.note_unknowns(wanted, has_reference=options.reference is not None)
        loaded, readers = check_loading(wanted, contents, options, launcher)
        results += loaded
        may_run = _may_run(repo, contents, manifest, options)
    if not may_run:
        if passed(results):
            raise contents.code.refusal(repo)
        results.append(LeftOut("Everything that runs the repo's code, which is not ours: pass --trust-remote-code."))

    recorded = manifest.library if manifest and (wanted.source or is_copy) else None
    engines = {reader.facts["engine"] for reader in readers if contents.family}
    library = wanted.reference.library if wanted.reference else recorded
    if options.reference:
        library = f"{library} and {options.reference.name}" if source and library else options.reference.name
    return dataclasses.replace(
        _report(repo, options, results, library or None),
        engine=next((engine for engine in ("native", "portable") if engine in engines), None),
        transformers=readers[0].facts["transformers"] if readers else None,
        notes=(*contents.notes, *_recorded_reference(manifest, options)),
        basis="source" if source or options.reference else "manifest" if recorded else None,
    )


def _recorded_reference(manifest: Manifest | None, options: VerifyOptions) -> list[str]:
    if not (manifest and manifest.reference) or options.reference or options.is_copy:
        return []
    return [f"Its manifest says that it was held to {manifest.reference['name']} when it was packed."]


def _read_source(repo: Repo, manifest: Manifest | None, options: VerifyOptions) -> LibraryTokenizer | None:
    if options.against is None:
        if options.source != Options():
            raise BundleError("the options for a tokenizer describe its source", "name that with --against.")
        return None
    options.progress("reading the source")
    is_bundle = manifest is not None
    with suppress(BundleError):  # A config that cannot be read becomes a finding later.
        is_bundle = is_bundle or bundle_family(repo.folder) is not None
    recorded = Options.of_manifest(manifest) if is_bundle else None
    return LibraryTokenizer(read_reference(options.against, options.source, recorded=recorded), "the source")


def _note_source_calls(options: VerifyOptions) -> Iterator[Result]:
    if options.source_calls:
        yield options.source_calls
        yield LeftOut(
            "What the source's own code does with texts other than those tried: pass your texts as --corpus.",
            "the source's own code on other texts",
        )


def _read_repo(
    repo: Repo,
    manifest: Manifest | None,
    source: LibraryTokenizer | None,
    options: VerifyOptions,
    results: list[Result],
) -> tuple[Contents | None, bool]:
    """Adds to `results`. Gives None if a file cannot be read, and tells whether the repo passes as a copy."""
    json_file = None
    try:
        contents = file_stages.read_code(repo)
        results += [check] if (check := contents.code.check).count or check.findings else []
        if options.is_copy and passed(results):
            results.append(LeftOut("All but loading and some probes: every byte is that of the bundle, which passed."))
            return contents, True
        if json_file := file_stages.read_tokenizer_json(repo):
            results.append(json_file.check_settings())
        return file_stages.read_contents(repo, manifest, contents.code, json_file), False
    except EngineChoiceError:  # That is no fault of the repo's.
        raise
    except BundleError as error:
        results += file_stages.report_unreadable(repo, error, source, json_file)
        return None, False


def _may_run(repo: Repo, contents: Contents, manifest: Manifest | None, options: VerifyOptions) -> bool:
    """Whether all the code that loading the repo would run is ours, or is trusted."""
    code, runs_model = contents.code, manifest is not None and manifest.model is not None
    # An adapter's config names a base model, whose code only the loading of a model would run.
    foreign = [name for name in code.foreign if runs_model or name != ADAPTER_CONFIG]
    if options.network and options.network.is_code_of(repo.config(CONFIG), repo.folder):
        foreign = [name for name in foreign if name != CODE_FOLDER]
    if TOKENIZER_CODE in foreign and contents.family and wrapped.is_consented(repo.folder):
        foreign.remove(TOKENIZER_CODE)
    return options.trust_remote_code or not (foreign and (code.has_tokenizer_code or runs_model))


def check_loading(
    wanted: Expectations, contents: Contents, options: VerifyOptions, launcher: Launcher
) -> tuple[list[Result], Sequence[Reader]]:
    """The stages that need the repo to be loaded. Also gives the readers that loaded it."""
    repo, manifest, may_run = wanted.repo, wanted.manifest, _may_run(wanted.repo, contents, wanted.manifest, options)
    if options.corpus and not (wanted.source or wanted.is_copy or options.reference):
        raise BundleError("--corpus needs ids to compare with", "pass --against SOURCE.", place=repo.label)
    refuse_empty_corpus(options.corpus, options.field)
    ways = list(_ways_to_load(wanted, contents, may_run))
    results: list[Result] = [way for way in ways if isinstance(way, LeftOut)]
    with LoadingStage(launcher, wanted, contents.code, [way for way in ways if isinstance(way, Mode)]) as readers:
        if manifest and wanted.is_copy:
            readers.start_on_a_copy(manifest, options.samples)
        else:
            # The examples load with trust, which a bundle with no code of its own must not give to a model's code.
            runs_examples = may_run if wanted.family else manifest is not None and not contents.code.foreign
            of_tokenizer, of_model = model_checks.card_examples(repo) if runs_examples else ([], [])
            # A saved model's example is run where that model is compared with its source.
            examples = of_tokenizer + (of_model if manifest and manifest.model is not None else [])
            if runs_examples and not (of_tokenizer or of_model):
                results.append(LeftOut("The model card: it has none of the examples that `pack` writes."))
            readers.start(examples, has_corpus=bool(options.corpus or options.reference))
            options.samples[:] = [Sample(wanted.texts[::8], wanted.probes.ids[::8])]
        options.progress(f"comparing {STOCK_FILE}")  # Meanwhile the readers load the repo.
        results += file_stages.check_tokenizer_json(wanted)
        results += (compared := list(compare_tokenizer_json(wanted)))
        options.progress("questioning the readers")
        readers.finish(compared)
        if options.corpus and wanted.source:
            readers.check_corpus(options.corpus, options.field)
        results += readers.results
        if options.reference:
            results += _check_reference(options.reference, readers.running, wanted, options)
        if wanted.source and not wanted.is_its_own_source and passed(results):
            results += extensions.check_extension(wanted.source, readers.running, readers.loaded, options)
        if (manifest and manifest.model is not None) or any(map(is_any_weights, repo.names)):
            results += model_checks.check_model(repo, manifest, options, readers.with_torch, may_run=may_run)
        return results, readers.loaded


def _check_reference(
    function: TrainingFunction, readers: Sequence[Reader], wanted: Expectations, options: VerifyOptions
) -> Iterator[Result]:
    for reader in readers:
        corpus = corpus_batches(options.corpus, options.field) if options.corpus else ()
        yield (check := check_reader(function, reader, wanted.tokens, corpus))
        if not check.ok:
            break
    yield LeftOut(
        f"What {function.name} does with other texts: pass yours as --corpus.", f"{function.name} on other texts"
    )


def _ways_to_load(wanted: Expectations, contents: Contents, may_run: bool) -> Iterator[Mode | LeftOut]:
    """The first mode runs the model, if there is one. Only that one gets torch, which doubles the time to start."""
    code, family, has_model = contents.code, wanted.family, bool(wanted.manifest and wanted.manifest.model)
    if may_run and (code.has_tokenizer_code or has_model):
        no_torch = () if code.foreign else ("torch",)
        has_engine = family is not None and family.has_engine
        if has_engine and os.environ.get(ENGINE_VARIABLE) == "portable":
            has_engine = False
            line = f"The native engine, which {ENGINE_VARIABLE} turns off: the portable path is in use."
            yield LeftOut(line, "the native engine")
        if not family:
            yield Mode(TRUSTED, True)
        elif has_model or not (wanted.is_copy and has_engine):
            yield Mode(HIDDEN, True, ("tokenbundle",) if has_model else ("tokenbundle", *no_torch))
        if has_engine:
            yield Mode(ENGINE, True, no_torch)
    if wanted.json_file and wanted.json_file.dropout:
        yield LeftOut("Loading without trust, while dropout makes its ids random.")
    elif STOCK_FILE in wanted.repo.names or not code.has_tokenizer_code:
        yield Mode(UNTRUSTED, False, ("tokenbundle", "torch"))
    else:
        yield LeftOut(f"Loading without trust: there is no {STOCK_FILE}.")


def _report(repo: Repo, options: VerifyOptions, results: Sequence[Result], reference: str | None) -> VerifyReport:
    basis: Literal["source"] | None = None if options.against is None else "source"
    return summary.report_of(repo.label, results, reference, basis=basis, strict=options.strict)

"""The checks of a tokenizer that a reader has loaded."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from .. import probes
from ..bundle.manifest import Manifest
from ..formats.failures import Failure
from ..models.tensors import embedding_rows
from ..remote.bundle_chat import CHAT_TEMPLATE
from ..report import Check, Finding, LeftOut
from . import chat_checks, id_checks, table_checks, template_checks
from .added_checks import check_added
from .chat_cases import training_chats
from .class_checks import pair_of
from .comparing import Comparison
from .differences import REBUILD, shrunk_difference
from .expectations import Expectations
from .id_checks import Sample
from .marker_checks import MarkerChecks
from .parts import PIECES
from .reader import Case, Ids, Reader, ReaderError, any_of
from .repo import Repo
from .stated_settings import DEFAULT
from .template_words import words_in


def load(reader: Reader, repo: Repo) -> Check:
    remedy = "put every file that the tokenizer needs in the repo, and open it from there"
    try:
        reader.load(repo.folder)
    except ReaderError as error:
        if error.failure.kind in ("ImportError", "ModuleNotFoundError"):
            remedy = "put a module of your own in the repo; install a package, and name it in the model card"
        elif "tokenizer_config.json" not in repo.names:
            remedy = "add a tokenizer_config.json; if this folder is a source, pack it and verify the bundle"
        cause = str(error).replace(str(repo.folder.resolve()), repo.label)
        findings = [Finding(f"AutoTokenizer.from_pretrained fails: {cause}", remedy)]
    else:
        findings = [Finding(f"the code needs {path}, which the repo lacks", remedy) for path in reader.facts["outside"]]
    return reader.check("loading", 1, "loads", findings)


def compare_ids(reader: Reader, wanted: Expectations, *, is_proved: bool) -> Iterator[Check]:
    """Compares a reader with the source on samples. If its parts are proved to be the source's, the probes suffice."""
    if not (wanted.source and (reference := wanted.reference)):
        return
    comparison, checks = Comparison(wanted.source, reader), list[Check]()
    if not is_proved:
        checks.append(id_checks.check_texts("each token's text", comparison, reference, wanted.each_token))
    if all(check.ok for check in checks):
        checks.append(id_checks.check_texts("probe texts", comparison, reference, wanted.probes))
    yield from checks
    if not all(check.ok for check in checks):
        return
    word_end = wanted.source.parts.model.settings.get("end_of_word_suffix", "") if wanted.source.parts else ""
    yield id_checks.check_decoding(comparison, wanted.probes, exact=wanted.family is not None, word_end=word_end)
    if wanted.pair:
        yield reader.check("pairs", 1, "pairs", [id_checks.pair_fault(comparison, wanted.pair, pair_of(reader))])


def compare_added(reader: Reader, wanted: Expectations) -> Iterator[Check]:
    if not (wanted.source and (reference := wanted.reference)):
        return
    is_ours, tokens = bool(wanted.family and reader.mode.trust), wanted.source.added
    if wanted.family and not wanted.family.finds_control_tokens:
        tokens = dict(reference.added)
    elif not (wanted.family or wanted.manifest):
        # If the source lists no added tokens, a repo need not find its control tokens in text.
        tokens = {i: token for i, token in tokens.items() if i in reference.added or i in reader.added}
    parts = wanted.source.parts
    is_alike = is_ours or not (parts and parts.model.kind == PIECES)
    check = check_added(Comparison(wanted.source, reader), tokens, reference.tokens, is_read=False, is_alike=is_alike)
    if check.count:
        yield reader.check("added tokens", check.count, check.unit, check.findings)


def check_each(reader: Reader, wanted: Expectations, *, with_chats: bool) -> Iterator[Check]:
    """The checks that every reader gets."""
    reference, family = wanted.reference, wanted.family
    if reference:
        yield table_checks.check_control_ids(reader, reference, found_in_text=not family or family.finds_control_tokens)
    else:
        yield id_checks.check_round_trip(reader, wanted.texts)
    if wanted.manifest and wanted.source:
        yield _check_recorded(reader, wanted.manifest, Comparison(wanted.source, reader).is_usable)
    if wanted.declared:
        yield table_checks.check_declared_ids(reader, wanted.declared)
    promises_bos = wanted.repo.config("tokenizer_config.json").get("add_bos_token") is True
    yield id_checks.check_frame(reader, id_checks.framed_texts(reference), wanted.frame, promises_bos=promises_bos)
    if reference and (
        refusals := id_checks.check_refusals(reader, reference, (*probes.TEXTS, *probes.CHARACTER_TEXTS))
    ):
        yield refusals
    if decoding := id_checks.check_added_decoding(reader):
        yield decoding
    if not with_chats:
        return
    template = wanted.templates.get(DEFAULT)
    if wanted.training:
        # With nanochat's own template, our code must also get right the chats that no template can.
        is_exact = bool(family and reader.mode.trust) and (template or "").strip() == CHAT_TEMPLATE.strip()
        cases = _chats(reader, wanted, is_exact)
        required = bool(family or wanted.manifest or wanted.source_settings.templates)
        yield chat_checks.check_chats(reader, wanted.training, cases, required=required, is_exact=is_exact)
        return
    followed, has_code = template or wanted.source_settings.templates.get(DEFAULT), reader.mode.trust
    if followed and has_code and (not family or family.finds_control_tokens) and chat_checks.has_chats(reader):
        yield template_checks.check_followed(reader, followed, is_foreign=not family)


def _check_recorded(reader: Reader, manifest: Manifest, is_usable: Callable[[str], bool]) -> Check:
    recorded = Sample([probe["text"] for probe in manifest.probes], [probe["ids"] for probe in manifest.probes])
    problem = f"ids differ from those that {manifest.library} gave at packing"
    return id_checks.check_known("recorded ids", reader, recorded.only(is_usable), problem)


def check_copy(reader: Reader, manifest: Manifest, samples: Sequence[Sample]) -> Iterator[Check]:
    """The few checks for the download of a verified bundle. `samples` have the source's ids."""
    added = any_of(reader.facts["plain_added"])
    yield _check_recorded(reader, manifest, lambda text: not added.search(text))
    for sample in samples:
        usable = sample.only(lambda text: not added.search(text))
        yield id_checks.check_known("probe texts", reader, usable, "ids differ from those of the source")
    recorded = [probe["text"] for probe in manifest.probes if probe["text"]]  # A table may refuse any other text.
    yield id_checks.check_frame(reader, recorded[-3:], manifest.frame, promises_bos=False)


def _chats(reader: Reader, wanted: Expectations, is_exact: bool) -> list[Case]:
    template = wanted.templates.get(DEFAULT, "")
    markers = list(wanted.reference.control_ids if wanted.reference else ())
    is_known = template == CHAT_TEMPLATE and wanted.family is not None
    cases = training_chats(words_in([] if is_known else [template]))
    cases = cases[:: 4 if is_known else 1]
    unfair = any_of([*markers, *table_checks.added_later(reader, wanted.reference)])
    cases = [case for case in cases if not any(map(unfair.search, probes.texts_of(case["messages"])))]
    if wanted.source and (new_ids := wanted.source.new_ids):
        rows = zip(cases, reader.chats(cases), strict=True)
        cases = [case for case, ids in rows if isinstance(ids, Failure) or new_ids.isdisjoint(ids)]
    if is_exact:
        cases += [{"messages": chat} for chat in (probes.ADJACENT_PARTS, *map(probes.typed_marker_chat, markers[:64]))]
    return cases


def check_once(reader: Reader, wanted: Expectations, examples: Sequence[str]) -> Iterator[Check | LeftOut | None]:
    """The checks that only the first reader gets. None stands for one that does not apply."""
    template, right = wanted.templates.get(DEFAULT), wanted.source_settings.templates
    if (
        right
        and not wanted.training
        and (wanted.templates or not reader.mode.trust or not chat_checks.has_chats(reader))
    ):
        yield template_checks.check_against(reader, right, wanted.templates)
    if template and not wanted.training:
        yield chat_checks.check_template(reader, template)
    yield template_checks.check_copies(reader, wanted.repo.folder)
    if reader.facts["template"] or not wanted.family:
        yield chat_checks.check_typed_markers(reader)
    end = wanted.training(probes.CHATS[0])[0][-1] if wanted.training else chat_checks.end_of_turn(reader)
    if template and end is None:
        yield LeftOut("That generation stops at the end of a turn: no control token ends one.", "the end of a turn")
    markers = MarkerChecks(reader, wanted.repo, wanted.source_settings, end, wanted.listed)
    yield from (
        markers.check_roles(is_ours=wanted.family is not None),
        markers.check_stated_ids(),
        markers.check_stop_ids(may_be_a_base_model=_may_be_a_base_model(wanted)),
    )
    if rows := embedding_rows(wanted.repo.shapes, wanted.repo.config("config.json")):
        yield _check_rows(reader, rows)
    if examples:
        yield _check_examples(reader, examples)
    yield _check_save(reader, wanted.texts)


def _may_be_a_base_model(wanted: Expectations) -> bool:
    """A saved model goes into a bundle with its own stop ids, and a tokenizer's template does not say that it chats."""
    return wanted.manifest is not None and wanted.manifest.model is None and bool(wanted.repo.headers)


def _check_rows(reader: Reader, rows: Mapping[str, int]) -> Check:
    size, fewest = reader.facts["size"], min(rows, key=rows.__getitem__)
    findings = []
    if size > rows[fewest]:
        problem = f"the tokenizer has {size:,} ids, more than the {rows[fewest]:,} embedding rows ({fewest})"
        remedy = "call resize_token_embeddings and train the new rows, or remove the added tokens"
        findings.append(Finding(problem, remedy, str(reader.decode([[size - 1]])[0]), None, [size - 1], part="markers"))
    return reader.check("embedding rows", len(rows), "sizes", findings)


def _check_examples(reader: Reader, examples: Sequence[str]) -> Check:
    findings = []
    for code in examples:
        try:
            reader.ask("run_example", code)
        except ReaderError as error:
            findings.append(Finding(f"an example in the model card fails: {error}", REBUILD, code))
    return reader.check("model card", len(examples), "examples", findings)


def _check_save(reader: Reader, texts: Sequence[str]) -> Check:
    remedy = "make save_pretrained write every file that loading needs, the code included"
    try:
        unsaved = reader.ask("save_and_reload")
    except ReaderError as error:
        if "Tokenizer" not in reader.facts["class"] and error.failure.kind == "ValueError":
            remedy = 'put "Tokenizer" in the name of the class, or transformers saves an auto_map that it cannot read'
        return reader.check("save and reload", 1, "saves", [Finding(f"a save does not reload: {error}", remedy)])

    def of_the_copy(ask: Any, argument: Any) -> Any:
        reader.ask("swap")
        found = ask(argument)
        reader.ask("swap")
        return found

    def reloaded(some: Sequence[str]) -> list[Ids]:
        return of_the_copy(reader.called, some)

    findings = [shrunk_difference(texts, reader.called, reloaded, "a save reloads with other ids", remedy)]
    findings += [Finding(f"a save does not reload elsewhere: it needs {path}", remedy) for path in unsaved[:1]]
    chat = reader.chat(probes.CHATS[0])
    if isinstance(chat, list) and of_the_copy(reader.chat, probes.CHATS[0]) != chat:
        findings.append(Finding("a save reloads with another chat format", remedy))
    return reader.check("save and reload", len(texts), "texts", findings)

"""Everything that one reader is asked, in order."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from .. import probes
from ..bundle.manifest import Manifest
from ..families import Family, Reference
from ..models.tensors import embedding_rows
from ..report import Check, Finding
from . import chat_checks, id_checks, table_checks
from .differences import REBUILD, smallest_difference
from .id_checks import Sample
from .reader import Ids, Reader, ReaderError, any_of
from .repo import Repo

PROBES = "probe texts"


@dataclass(frozen=True)
class Expectations:
    repo: Repo
    family: Family | None  # None for a repo that we did not write
    manifest: Manifest | None
    reference: Reference | None
    frame: Sequence[list[int]] | None
    texts: Sequence[str]  # probes
    samples: Mapping[str, Sample]  # by the name of their check; empty without a reference
    declared: Sequence[tuple[str, str, int]]  # the added tokens that the configs list
    brief: bool  # whether to leave out the whole table and the save


def load(reader: Reader, repo: Repo) -> Check:
    remedy = "put every file that the tokenizer needs in the repo, and open it from there"
    try:
        reader.load(repo.folder)
    except ReaderError as error:
        if str(error).startswith(("ImportError", "ModuleNotFoundError")):
            remedy = "put a module of your own in the repo; install a package, and name it in the model card"
        elif "tokenizer_config.json" not in repo.names:
            remedy = "add a tokenizer_config.json; if this folder is a source, pack it and verify the bundle"
        cause = str(error).replace(str(repo.folder.resolve()), repo.label)
        findings = [Finding(f"AutoTokenizer.from_pretrained fails: {cause}", remedy)]
    else:
        findings = [Finding(f"the code needs {path}, which the repo lacks", remedy) for path in reader.facts["outside"]]
    return reader.check("loading", 1, "loads", findings)


def compare(reader: Reader, wanted: Expectations, *, any_split: bool) -> Iterator[Check]:
    """The checks that every reader gets."""
    reference, manifest = wanted.reference, wanted.manifest
    if not wanted.brief:
        yield table_checks.check_table(reader, reference)
    if reference:
        for name, sample in wanted.samples.items():
            yield id_checks.check_texts(name, reader, reference, sample, any_split=any_split)
        found_in_text = wanted.family is None or wanted.family.finds_control_tokens
        yield table_checks.check_control_ids(reader, reference, found_in_text=found_in_text)
        yield id_checks.check_decoding(reader, reference, wanted.samples[PROBES], exact=wanted.family is not None)
        if reference.added and (wanted.family or manifest):
            yield id_checks.check_marked(reader, reference, with_control_tokens=found_in_text)
    else:
        yield id_checks.check_round_trip(reader, wanted.texts)
    if wanted.declared:
        yield table_checks.check_declared_ids(reader, wanted.declared)
    if manifest:
        yield id_checks.check_recorded(reader, manifest, reference)
    promises_bos = wanted.repo.config("tokenizer_config.json").get("add_bos_token") is True
    yield id_checks.check_frame(reader, wanted.frame, promises_bos=promises_bos)
    if chats := _training_chats(reader, wanted):
        yield chat_checks.check_chats(reader, chats, required=bool(wanted.family or manifest))
    elif reader.facts["template"]:
        yield chat_checks.check_template(reader)


def _training_chats(reader: Reader, wanted: Expectations) -> list[dict[str, Any]]:
    """Only our own code is held to the chats that no template can get right."""
    reference = wanted.reference
    chats: list[Any] = list(wanted.manifest.chats) if wanted.manifest else []
    if reference and reference.chat:
        conversations = list(probes.CHATS)
        if wanted.family and reader.mode.trust:
            conversations += [probes.ADJACENT_PARTS, *map(probes.typed_marker_chat, list(reference.control_ids)[:64])]
        chats += [chat for chat in reference.chat_records(conversations) if chat not in chats]
    later = any_of(table_checks.added_later(reader, reference))
    return [chat for chat in chats if not any(map(later.search, probes.texts_of(chat["messages"])))]


def check_once(reader: Reader, wanted: Expectations, examples: Sequence[str]) -> Iterator[Check | None]:
    """The checks that only the first reader gets. None stands for one that does not apply."""
    if reader.facts["template"] or not wanted.family:
        yield chat_checks.check_typed_markers(reader)
    chats = _training_chats(reader, wanted)
    end = chats[0]["ids"][-1] if chats else chat_checks.end_of_turn(reader)
    yield chat_checks.check_stop_ids(reader, wanted.repo, end)
    if rows := embedding_rows(wanted.repo.shapes, wanted.repo.config("config.json")):
        yield _check_rows(reader, rows)
    if examples:
        yield _check_examples(reader, examples)
    if not wanted.brief:
        yield _check_save(reader, wanted.texts)


def _check_rows(reader: Reader, rows: Mapping[str, int]) -> Check:
    size, fewest = reader.facts["size"], min(rows, key=rows.__getitem__)
    findings = []
    if size > rows[fewest]:
        problem = f"the tokenizer has {size:,} ids, more than the {rows[fewest]:,} embedding rows ({fewest})"
        remedy = "call resize_token_embeddings and train the new rows, or remove the added tokens"
        findings.append(Finding(problem, remedy, reader.ask("decode", [[size - 1]])[0], None, [size - 1]))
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
        if "Tokenizer" not in reader.facts["class"] and "values to unpack" in str(error):
            remedy = 'put "Tokenizer" in the name of the class, or transformers saves an auto_map that it cannot read'
        return reader.check("save and reload", 1, "saves", [Finding(f"a save does not reload: {error}", remedy)])

    def of_the_copy(ask: Any, argument: Any) -> Any:
        reader.ask("swap")
        found = ask(argument)
        reader.ask("swap")
        return found

    def reloaded(some: Sequence[str]) -> list[Ids]:
        return of_the_copy(reader.called, some)

    findings = [smallest_difference(texts, reader.called, reloaded, "a save reloads with other ids", remedy)]
    findings += [Finding(f"a save does not reload elsewhere: it needs {path}", remedy) for path in unsaved[:1]]
    chat = reader.chat(probes.CHATS[0])
    if isinstance(chat, list) and of_the_copy(reader.chat, probes.CHATS[0]) != chat:
        findings.append(Finding("a save reloads with another chat format", remedy))
    return reader.check("save and reload", len(texts), "texts", findings)

"""Everything that one reader is asked, in order."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from .. import card, probes
from ..manifest import Manifest
from ..report import Check, Finding
from ..sources import Reference
from . import chat_checks, id_checks
from .differences import smallest_difference
from .id_checks import Sample
from .reader import Reader, ReaderError


@dataclass(frozen=True)
class Expectations:
    folder: Path
    family: str | None  # None for a repo that we did not write
    manifest: Manifest | None
    reference: Reference | None
    frame: Sequence[list[int]] | None
    texts: Sequence[str]  # probes
    samples: dict[str, Sample]  # by the name of their check; empty without a reference


def load(reader: Reader, folder: Path) -> Check:
    try:
        reader.load(folder)
    except ReaderError as error:
        problem = f"AutoTokenizer.from_pretrained fails: {error}"
        return reader.check(
            "loading", 1, "loads", [Finding(problem, "put every file that the tokenizer needs in the repo")]
        )
    return reader.check("loading", 1, "loads", [])


def compare(reader: Reader, wanted: Expectations, *, is_main: bool) -> Iterator[Check]:
    """`is_main` is false for a reader without trust, beside one with it: a template is not held to what needs code."""
    reference, manifest = wanted.reference, wanted.manifest
    yield id_checks.check_table(reader, reference)
    if reference:
        for name, sample in wanted.samples.items():
            yield id_checks.check_texts(name, reader, reference, sample)
        yield id_checks.check_control_ids(reader, reference, found_in_text=wanted.family != "character")
    if manifest:
        yield id_checks.check_recorded(reader, manifest)
    yield id_checks.check_frame(reader, wanted.frame)
    yield id_checks.check_decoding(reader, reference, wanted.texts)

    exact = wanted.family is not None and reader.mode.trust
    chats = list(manifest.chats) if manifest else []
    if reference and reference.chat:
        chats += [chat for chat in chat_checks.expected_chats(reference, exact=exact) if chat not in chats]
    if later := reader.facts["plain_added"]:
        chats = [chat for chat in chats if not any(token in str(chat["messages"]) for token in later)]
    if chats:
        yield chat_checks.check_chats(reader, chats)
    elif reader.facts["template"]:
        yield chat_checks.check_template(reader)
    if is_main and (reader.facts["template"] or not wanted.family):
        yield chat_checks.check_typed_markers(reader)
    if is_main and (stop_ids := chat_checks.check_stop_ids(reader, wanted.folder, chats)):
        yield stop_ids


def check_examples(reader: Reader, folder: Path, known: Sequence[str]) -> Check | None:
    """Runs the card's examples that we generate, and no others. None if it has none."""
    readme = (folder / "README.md").read_text("utf-8", "replace") if (folder / "README.md").is_file() else ""
    examples, findings = [code for code in card.examples_in(readme) if code in known], []
    for code in examples:
        try:
            reader.ask("run_example", code)
        except ReaderError as error:
            findings.append(Finding(f"an example in the model card fails: {error}", id_checks.REBUILD, code))
    return reader.check("model card", len(examples), "examples", findings) if examples else None


def check_save(reader: Reader, texts: Sequence[str]) -> Check:
    """This leaves the reader with the saved copy, so it comes last."""
    remedy = "make save_pretrained write every file that loading needs, the code included"
    before, chat = reader.ask("encode", texts, {}), reader.chat(probes.CHATS[0])
    try:
        pointing_back = reader.ask("save_and_reload")
    except ReaderError as error:
        return reader.check("save and reload", 1, "saves", [Finding(f"a save does not reload: {error}", remedy)])
    findings = [
        Finding(f"a saved {name} names the original folder, so it reloads only here", remedy) for name in pointing_back
    ]
    old = dict(zip(texts, before, strict=True))

    def after(some: Sequence[str]) -> list[list[int] | str]:
        return [ids if text in old else "" for text, ids in zip(some, reader.ask("encode", some, {}), strict=True)]

    changed = smallest_difference(
        texts, before, lambda some: [old.get(text, "") for text in some], after, "a save reloads with other ids", remedy
    )
    if isinstance(chat, dict) and reader.chat(probes.CHATS[0]) != chat:
        findings.append(Finding("a save reloads with another chat format", remedy))
    return reader.check("save and reload", len(texts), "texts", [*findings, changed])

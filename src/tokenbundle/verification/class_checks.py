"""Checks of the transformers class that loads a repo without trust. It may build other parts than its files hold."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from tokenizers import Tokenizer

from ..formats.failures import Failure, attempt
from ..report import Check, Finding
from . import texts
from .added_checks import PromotedTokenFinding, check_added
from .comparing import Comparison
from .differences import mismatch
from .id_checks import FRAMED_TEXTS, PAIR, PairFinding, decoding_faults, frame_fault, pair_fault
from .json_file_checks import JsonFile
from .part_checks import PartChecks, search_by_texts
from .parts import Parts, of_library, of_stages
from .reader import Reader, ReaderError

FOLLOW_THE_FILE = 'if the file is right, set "tokenizer_class" to "PreTrainedTokenizerFast", which follows it'
_RARE_IN_TEXTS, _RARE_IN_TOKENS, _MOST_TOKENS = 0.25, 0.01, 5000
# If tokenizer_config.json has one of these keys, the repo's author has set that part, and not the class's default.
_KEYS = {
    "framing": ("add_bos_token", "add_eos_token"),
    "normaliser": ("do_lower_case", "strip_accents", "tokenize_chinese_chars"),
}


def parts_of(reader: Reader, known: Sequence[Parts | None]) -> Parts | None:
    """None if the class is not built on `tokenizers`. A model that is among the `known` is not read again."""
    with suppress(ReaderError):
        stages = reader.ask("stages")
        for parts in filter(None, known):
            if parts.model.digest == stages["model"]:
                # Two tokenizers with one model may have different added tokens.
                names = {**parts.model.own_names, **{i: token.content for i, token in reader.added.items()}}
                is_same = names == parts.model.names
                return of_stages(parts.model if is_same else dataclasses.replace(parts.model, names=names), stages)
        if not isinstance(library := attempt(Tokenizer.from_str, reader.ask("description")), Failure):
            return of_library(library)
    return None


def pair_of(reader: Reader) -> list[list[int]] | Failure:
    try:
        return reader.ask("pair", *PAIR)
    except ReaderError as error:
        return error.failure


def _compare(
    right: Reader | JsonFile, known: Parts | None, reader: Reader, parts: Parts | None, probes: Sequence[str]
) -> Iterator[Check]:
    """Compares the parts, the framing, and the text that each tokenizer's `decode` gives."""
    comparison, names = Comparison(right, reader), known.model.names if known else {}
    tokens = (
        {i: known.data_of(name) for i, name in names.items() if i not in right.added} if known and not parts else {}
    )
    checks = (
        list(PartChecks(comparison, known, parts)) if known and parts else [search_by_texts(comparison, known, tokens)]
    )
    yield from checks
    if not all(check.ok or check.part == "split pattern" for check in checks):
        return
    is_read = parts is not None and not reader.facts["splits_markers"]
    if (added := check_added(comparison, right.added, names, is_read=is_read)).ok or all(check.ok for check in checks):
        yield added
    text, remedy = FRAMED_TEXTS[0], "make the post-processor, add_bos_token and add_eos_token add what training did"
    (expected,), (found,) = right.called([text]), reader.called([text])
    if expected != found and right.marked([text]) == reader.marked([text]):
        cause = (
            frame_fault(expected, found) if isinstance(expected, list) and isinstance(found, list) else "a call fails"
        )
        yield comparison.sampling(
            "framing",
            1,
            mismatch(f"{comparison.differs('framing')}: {cause}", remedy, text, expected, found, "framing"),
        )
    elif expected == found:
        fault = pair_fault(comparison, right.pair() if isinstance(right, JsonFile) else pair_of(right), pair_of(reader))
        yield (
            comparison.sampling("framing", 2, fault) if fault or not parts else comparison.proof("framing", 2, "frames")
        )
    if isinstance(right, Reader) and all(check.ok for check in checks):
        count, fault = comparison.search(
            probes, None, comparison.differs("ids"), "give it the tokenizer_config.json of training"
        )
        yield reader.check("probe texts", count, "texts", [fault])
        count, fault = decoding_faults(comparison, zip(probes, right.ordinary(probes), strict=True), exact=True)
        yield reader.check("decoding", count, "texts", [fault])


def against_the_sources_class(
    source: Reader, known: Parts | None, reader: Reader, parts: Parts | None, probes: Sequence[str]
) -> Iterator[Check]:
    """Both folders name one class, so all that their configs change shows here."""
    yield from _compare(source, known, reader, parts, probes)
    findings = [
        Finding(
            f"{name} is {own!r}, and in the source it is {right!r}",
            "set it as in training, unless you meant it",
            warning=True,
        )
        for name, right in source.facts["settings"].items()
        if (own := reader.facts["settings"][name]) != right
    ]
    yield reader.check("settings", len(source.facts["settings"]), "settings", findings)


def against_its_file(
    json_file: JsonFile,
    reader: Reader,
    parts: Parts | None,
    probes: Sequence[str],
    config: Mapping[str, Any],
    *,
    is_strict: bool,
) -> Iterator[Check]:
    """Without `is_strict`, no source says whether the class or the file is right, so a rare difference is a warning."""
    for check in _compare(json_file, json_file.parts, reader, parts, probes):
        findings = []
        for finding in check.findings:
            problem, is_grave = finding.problem, is_strict or finding.part in ("table", "merges", "scores")
            is_stated = any(key in config for key in _KEYS.get(finding.part or "", ()))
            is_grave |= is_stated and not isinstance(finding, PairFinding)
            if finding.part not in ("added tokens", "framing", "decoder"):
                extent, is_common = _extent(json_file, reader, probes)
                problem, is_grave = f"{problem}; {extent}", is_grave or is_common
            elif finding.part == "added tokens":
                looks_like_a_marker = (finding.text or "").startswith(("<", "["))
                is_grave |= reader.facts["splits_markers"]
                is_grave |= isinstance(finding, PromotedTokenFinding) and not looks_like_a_marker
            elif finding.part == "decoder":
                is_grave |= json_file.parts.is_byte_level
            findings.append(dataclasses.replace(finding, problem=problem, remedy=FOLLOW_THE_FILE, warning=not is_grave))
        yield dataclasses.replace(check, findings=tuple(findings))


def _extent(json_file: JsonFile, reader: Reader, probes: Sequence[str]) -> tuple[str, bool]:
    """How often the ids differ, in words, and whether that is grave: text is lost, or it happens all the time."""
    names = list(json_file.parts.model.names.values())
    words = texts.words_of(dict(enumerate(map(json_file.parts.data_of, names[:: len(names) // _MOST_TOKENS + 1]))))
    pairs, tokens = (
        [pair for pair in zip(json_file.ordinary(some), reader.ordinary(some), strict=True) if pair[0] != pair[1]]
        for some in (probes, words)
    )
    rows = [[ids if isinstance(ids, list) else [] for ids in pair] for pair in pairs]
    loses = json_file.parts.is_byte_level and any(len(set(json_file.decode(pair))) > 1 for pair in rows)
    extent = f"ids differ on {len(pairs):,} of {len(probes):,} probe texts" + ", and text is lost or changed" * loses
    return extent, loses or len(pairs) > _RARE_IN_TEXTS * len(probes) or len(tokens) > _RARE_IN_TOKENS * len(words)

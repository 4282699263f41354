"""Checks of ordinary text, and of the markers around it."""

import itertools
import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ..bundle.manifest import Manifest
from ..families import Reference
from ..families.reference import attempt, marked_texts
from ..report import Check, Finding
from .differences import REBUILD, mismatch, shrink, smallest_difference, spelled, with_cause
from .reader import Ids, Reader, any_of
from .table_checks import added_later, beyond_the_table

FRAMED_TEXTS = ("a", "Hello world", "Hello world " * 1500)


@dataclass(frozen=True)
class Sample:
    """Texts with the source's ids for them."""

    texts: Sequence[str]
    ids: Sequence[list[int]]

    @staticmethod
    def of(texts: Sequence[str], reference: Reference) -> "Sample":
        """It lacks the texts that the source's library fails on."""
        accepted = list(map(reference.accepted, texts))
        found = zip(accepted, reference.encode_all(accepted), strict=True)
        pairs = [(text, ids) for text, ids in found if not isinstance(ids, str)]
        return Sample([text for text, _ in pairs], [ids for _, ids in pairs])

    def without(self, tokens: Sequence[str]) -> "Sample":
        if not tokens:
            return self
        pattern = any_of(tokens)
        kept = [not pattern.search(text) for text in self.texts]
        return Sample(list(itertools.compress(self.texts, kept)), list(itertools.compress(self.ids, kept)))


def check_texts(name: str, reader: Reader, reference: Reference, sample: Sample, *, any_split: bool = False) -> Check:
    """With `any_split`, other ids will do if they spell the same bytes."""

    def differ(expected: Ids, found: Ids) -> bool:
        if expected == found or not any_split or isinstance(expected, str) or isinstance(found, str):
            return expected != found
        return spelled(expected, reference.tokens) != spelled(found, reference.tokens)

    sample = sample.without(beyond_the_table(reader, reference))
    problem = "ids differ from the source's"
    finding = smallest_difference(
        sample.texts, reference.encode_all, reader.ordinary, problem, REBUILD, expected=sample.ids, differ=differ
    )
    return reader.check(name, len(sample.texts), "texts", [with_cause(finding, reference.tokens)])


def check_marked(reader: Reader, reference: Reference, *, with_control_tokens: bool) -> Check:
    """The source's added tokens, in texts."""
    tokens = reference.all_added() if with_control_tokens else reference.added
    later = any_of(added_later(reader, reference))
    texts = [text for text in marked_texts(tokens) if text == reference.accepted(text) and not later.search(text)]
    encode = reference.marked_encoder(tokens)
    finding = smallest_difference(
        texts,
        lambda some: [attempt(encode, text) for text in some],
        lambda some: reader.ask("encode", some, {"add_special_tokens": False}),
        "a text with an added token has other ids than in the source",
        REBUILD,
    )
    return reader.check("added tokens", len(texts), "texts", [finding])


def check_recorded(reader: Reader, manifest: Manifest, reference: Reference | None) -> Check:
    probes = sorted(manifest.probes, key=lambda probe: len(probe["text"]))
    sample = Sample([probe["text"] for probe in probes], [probe["ids"] for probe in probes])
    sample = sample.without(beyond_the_table(reader, reference))
    problem = f"ids differ from those that {manifest.library} gave at packing"
    findings = [
        mismatch(problem, REBUILD, text, ids, found)
        for text, ids, found in zip(sample.texts, sample.ids, reader.ordinary(sample.texts), strict=True)
        if found != ids
    ]
    return reader.check("recorded ids", len(sample.texts), "texts", findings[:1])


def check_decoding(reader: Reader, reference: Reference, sample: Sample, *, exact: bool) -> Check:
    """Unless it must be `exact`, a difference in spaces alone is a warning: many repos "clean them up" on purpose."""
    controls = {*reference.control_ids.values(), *(() if exact else reference.added)}  # Whisper's class drops some.
    cases = [(text, ids) for text, ids in zip(sample.texts, sample.ids, strict=True) if controls.isdisjoint(ids)]
    remedy = "set clean_up_tokenization_spaces to false, and check the id table and the decoder"
    findings = []
    for (text, ids), found in zip(cases, reader.ask("decode", [ids for _, ids in cases]), strict=True):
        if found != (expected := reference.decode(ids)):
            is_mild = not exact and found.replace(" ", "") == expected.replace(" ", "")
            problem = f"the source decodes these ids as {expected!r}, and the repo as {found!r}"
            findings.append(Finding(problem, remedy, text, ids, warning=is_mild))
    findings.sort(key=lambda finding: (finding.warning, len(finding.problem)))
    return reader.check("decoding", len(cases), "texts", findings[:1])


def check_round_trip(reader: Reader, texts: Sequence[str]) -> Check:
    """For a repo with no source. It gives only a warning, since some tokenizers normalise by design."""

    def round_trip(some: Sequence[str]) -> list[str]:
        """What comes back of each text, or the error that it raised."""
        rows = reader.ordinary(some)
        decoded = iter(reader.ask("decode", [ids for ids in rows if isinstance(ids, list)]))
        return [next(decoded) if isinstance(ids, list) else ids for ids in rows]

    def is_lost(some: Sequence[str]) -> list[bool]:
        return list(map(operator.ne, some, round_trip(some)))

    findings = []
    if lost := list(itertools.compress(texts, is_lost(texts))):
        text = shrink(min(lost, key=len), is_lost)
        problem = (
            f"texts do not come back from their ids ({len(lost):,} of them); this one gives {round_trip([text])[0]!r}"
        )
        remedy = "unless training did the same, remove the normaliser or prefix space, and check the decoder"
        ids = reader.ordinary([text])[0]
        findings.append(Finding(problem, remedy, text, None, ids if isinstance(ids, list) else None, warning=True))
    return reader.check("round trip", len(texts), "texts", findings)


def check_frame(reader: Reader, frame: Sequence[list[int]] | None, *, promises_bos: bool) -> Check:
    """What a plain call puts around a text, in a batch and alone. `promises_bos` is the repo's `add_bos_token`."""
    bare = reader.ask("encode_each", FRAMED_TEXTS, {"add_special_tokens": False})
    bos = reader.facts["bos"] if promises_bos else None
    calls = (reader.called(FRAMED_TEXTS), reader.ask("encode_each", FRAMED_TEXTS, {}))
    findings = [finding for rows in calls for finding in frame_faults(bare, rows, frame, bos)]
    return reader.check("BOS and EOS", 2 * len(FRAMED_TEXTS), "calls", findings[:1])


def frame_faults(
    bare: Sequence[Ids], framed: Sequence[Ids], frame: Sequence[list[int]] | None, bos: int | None
) -> Iterator[Finding]:
    """`bare` and `framed` are the ids of FRAMED_TEXTS without and with what a call adds."""
    remedy = "make the post-processor, add_bos_token and add_eos_token add what training did, once"
    for text, inner, found in zip(FRAMED_TEXTS, bare, framed, strict=True):
        if isinstance(inner, str) or isinstance(found, str):
            yield mismatch("a plain call fails", "mend the tokenizer's code", text, inner, found)
            continue
        before, behind = frame or _likely_frame(inner, found, bos)
        if found != (expected := [*before, *inner, *behind]):
            yield Finding(_frame_fault(expected, found), remedy, text, expected, found)


def _likely_frame(inner: list[int], found: list[int], bos: int | None) -> tuple[list[int], list[int]]:
    """Where no source says: the repo's own markers, each once, with a BOS that its config promises."""
    start = next((at for at in range(len(found) - len(inner) + 1) if found[at : at + len(inner)] == inner), 0)
    before, behind = (list(dict.fromkeys(ids)) for ids in (found[:start], found[start + len(inner) :]))
    return before or ([] if bos is None else [bos]), behind


def _frame_fault(expected: list[int], found: list[int]) -> str:
    if len(found) == len(expected):
        return "BOS or EOS has another id in a plain call"
    if len(found) < len(expected):
        return "BOS is missing" if found[:1] != expected[:1] else "EOS, or the end of the text, is missing"
    if found[:1] == found[1:2]:
        return "BOS is doubled"
    return "EOS is doubled" if found[-1:] == found[-2:-1] else "a plain call adds a marker that training did not"


def check_trust_changes_nothing(stock: Reader, trusted: Reader, texts: Sequence[str]) -> Check:
    problem = "ids without trust_remote_code differ from those with it"
    remedy = "make tokenizer.json agree with the remote code, or remove it so that loading without trust fails"
    finding = smallest_difference(texts, trusted.called, stock.called, problem, remedy)
    return stock.check("same ids as with trust", len(texts), "texts", [finding])

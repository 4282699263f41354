"""Checks of ordinary text, and of the markers around it."""

import itertools
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from ..families import Reference
from ..formats.failures import Failure
from ..formats.reference import byte_alphabet
from ..report import Check, Finding
from .comparing import Comparison
from .differences import REBUILD, mismatch, shrink, shrunk_difference, with_cause
from .reader import Ids, Reader

FRAMED_TEXTS = ("a", "Hello world", "Hello world " * 1500)
PAIR = ("a", "the")
_BYTE_LETTERS = frozenset(byte_alphabet().values())


@dataclass(frozen=True)
class Sample:
    """Texts with the source's ids for them."""

    texts: Sequence[str]
    ids: Sequence[list[int]]

    @staticmethod
    def of(texts: Sequence[str], reference: Reference) -> "Sample":
        """Leaves out the texts that the source's library fails on."""
        accepted = list(map(reference.accepted, texts))
        found = zip(accepted, reference.encode_all(accepted), strict=True)
        pairs = [(text, ids) for text, ids in found if not isinstance(ids, Failure)]
        return Sample([text for text, _ in pairs], [ids for _, ids in pairs])

    def only(self, is_usable: Callable[[str], bool]) -> "Sample":
        kept = list(map(is_usable, self.texts))
        return Sample(list(itertools.compress(self.texts, kept)), list(itertools.compress(self.ids, kept)))


def check_texts(name: str, comparison: Comparison, reference: Reference, sample: Sample) -> Check:
    """`sample` has the right tokenizer's ids."""
    sample, problem = sample.only(comparison.is_usable), comparison.differs("ids")
    finding = shrunk_difference(
        sample.texts,
        comparison.right.ordinary,
        comparison.other.ordinary,
        problem,
        REBUILD,
        expected=sample.ids,
        with_count=True,
        new_ids=comparison.right.new_ids,
    )
    findings = filter(None, [with_cause(finding, reference.tokens)])
    return Check(name, len(sample.texts), "texts", tuple(findings), comparison.other.label)


def check_known(name: str, reader: Reader, sample: Sample, problem: str) -> Check:
    """Compares with ids that were recorded earlier. A failing text cannot be shrunk, since no others have ids."""
    rows = zip(sample.texts, sample.ids, reader.ordinary(sample.texts), strict=True)
    wrong = min((row for row in rows if row[1] != row[2]), key=lambda row: len(row[0]), default=None)
    return reader.check(name, len(sample.texts), "texts", [wrong and mismatch(problem, REBUILD, *wrong)])


def looks_like_bytes(name: str) -> bool:
    """Whether the ByteLevel decoder of `tokenizers` takes a token's letters for other bytes, as it does in "Größe"."""
    return not name.isascii() and _BYTE_LETTERS.issuperset(name)


def check_added_decoding(reader: Reader) -> Check | None:
    """Warns of an added token that decodes wrongly. No setting mends that, and the source does the same."""
    tokens = {i: token.content for i, token in reader.added.items() if looks_like_bytes(token.content)}
    findings = [
        Finding(
            f"the added token {name!r} decodes as {text!r}, because `tokenizers` reads its letters as bytes; a source "
            "that is loaded with that library decodes it so too",
            "the ids are right; to get the text back, decode with convert_ids_to_tokens",
            name,
            [i],
            warning=True,
        )
        for (i, name), text in zip(tokens.items(), reader.decode([[i] for i in tokens]), strict=True)
        if str(text).strip() != name
    ]
    return reader.check("decoding of added tokens", len(tokens), "tokens", findings[:1]) if tokens else None


def decoding_faults(
    comparison: Comparison, cases: Iterable[tuple[str | None, Ids]], *, exact: bool, word_end: str = ""
) -> tuple[int, Finding | None]:
    """Unless it must be `exact`, a difference in spaces alone is a warning: many repos "clean them up" on purpose.

    `word_end` is a suffix that the right tokenizer's decoder leaves in the text. CLIP's class turns it into a space.
    """
    added = (*comparison.right.added.items(), *comparison.other.added.items())
    # Whisper's class drops some plain added tokens, and `check_added_decoding` tells of those that look like bytes.
    skipped = {i for i, token in added if token.special or not exact or looks_like_bytes(token.content)}
    kept = [(text, ids) for text, ids in cases if isinstance(ids, list) and skipped.isdisjoint(ids)]
    rows = [ids for _, ids in kept]
    remedy = "give it the decoder of training, and the same clean_up_tokenization_spaces"
    findings = []
    for (text, ids), right, found in zip(
        kept, map(str, comparison.right.decode(rows)), map(str, comparison.other.decode(rows)), strict=True
    ):
        if found != right and not (word_end and found == right.replace(word_end, " ").strip()):
            is_mild = not exact and found.replace(" ", "") == right.replace(word_end, "").replace(" ", "")
            problem = f"{comparison.differs('decoder')}: it decodes these ids as {found!r}, not {right!r}"
            findings.append(Finding(problem, remedy, text, ids, warning=is_mild, part="decoder"))
    return len(kept), min(findings, key=lambda each: (each.warning, each.text is None, len(each.problem)), default=None)


def check_decoding(comparison: Comparison, sample: Sample, *, exact: bool, word_end: str = "") -> Check:
    count, finding = decoding_faults(
        comparison, zip(sample.texts, sample.ids, strict=True), exact=exact, word_end=word_end
    )
    return Check("decoding", count, "texts", (finding,) if finding else (), comparison.other.label)


def check_round_trip(reader: Reader, texts: Sequence[str]) -> Check:
    """For a repo with no source. It gives only a warning, since some tokenizers normalise by design."""

    def round_trip(some: Sequence[str]) -> list[str | Failure]:
        """What comes back of each text, or the error that it raised."""
        rows = reader.ordinary(some)
        decoded = iter(reader.decode([ids for ids in rows if isinstance(ids, list)]))
        return [next(decoded) if isinstance(ids, list) else ids for ids in rows]

    def is_lost(some: Sequence[str]) -> list[bool]:
        return list(map(operator.ne, some, round_trip(some)))

    findings = []
    if lost := list(itertools.compress(texts, is_lost(texts))):
        text = shrink(min(lost, key=len), is_lost)
        problem = f"texts do not come back from their ids ({len(lost):,} of them)"
        problem += f"; this one gives {str(round_trip([text])[0])!r}"
        remedy = "unless training did the same, remove the normaliser or prefix space, and check the decoder"
        ids = reader.ordinary([text])[0]
        findings.append(Finding(problem, remedy, text, None, ids if isinstance(ids, list) else None, warning=True))
    return reader.check("round trip", len(texts), "texts", findings)


def framed_texts(reference: Reference | None) -> Sequence[str]:
    """The texts on which a plain call is tried. A table may lack the letters of the usual ones."""
    if not reference:
        return FRAMED_TEXTS
    return [text for text in dict.fromkeys([*FRAMED_TEXTS, reference.example]) if reference.accepted(text) == text]


def check_refusals(reader: Reader, reference: Reference, texts: Sequence[str]) -> Check | None:
    """Text that the source has no ids for must be an error, since a library may drop it without a word."""
    lacking = [text for text in texts if reference.accepted(text) != text]
    refused = [
        text for text, ids in zip(lacking, reference.encode_all(lacking), strict=True) if isinstance(ids, Failure)
    ]
    problem = "text that the source has no ids for is no error, so it is dropped or replaced in silence"
    rows = zip(refused, reader.ordinary(refused), strict=True)
    findings = [Finding(problem, REBUILD, text, None, ids) for text, ids in rows if isinstance(ids, list)]
    return reader.check("unknown text", len(refused), "texts", findings[:1]) if refused else None


def check_frame(
    reader: Reader, texts: Sequence[str], frame: Sequence[list[int]] | None, *, promises_bos: bool
) -> Check:
    """What a plain call puts around a text, in a batch and alone. `promises_bos` is the repo's `add_bos_token`."""
    bare = reader.ask("encode_each", texts, {"add_special_tokens": False})
    bos = reader.facts["special"].get(reader.facts["roles"].get("bos_token")) if promises_bos else None
    calls = (reader.called(texts), reader.ask("encode_each", texts, {}))
    findings = [finding for rows in calls for finding in frame_faults(texts, bare, rows, frame, bos)]
    return reader.check("BOS and EOS", 2 * len(texts), "calls", findings[:1])


def frame_faults(
    texts: Sequence[str], bare: Sequence[Ids], framed: Sequence[Ids], frame: Sequence[list[int]] | None, bos: int | None
) -> Iterator[Finding]:
    """`bare` and `framed` are the ids of the texts without and with what a call adds."""
    remedy = "make the post-processor, add_bos_token and add_eos_token add what training did, once"
    for text, inner, found in zip(texts, bare, framed, strict=True):
        if isinstance(inner, Failure) or isinstance(found, Failure):
            yield mismatch("a plain call fails", "mend the tokenizer's code", text, inner, found, "framing")
            continue
        before, behind = frame or _likely_frame(inner, found, bos)
        if found != (expected := [*before, *inner, *behind]):
            yield Finding(frame_fault(expected, found), remedy, text, expected, found, part="framing")


def _likely_frame(inner: list[int], found: list[int], bos: int | None) -> tuple[list[int], list[int]]:
    """Without a source, a call should add each of the repo's markers once, and BOS if the config promises it."""
    start = next((at for at in range(len(found) - len(inner) + 1) if found[at : at + len(inner)] == inner), 0)
    before, behind = (list(dict.fromkeys(ids)) for ids in (found[:start], found[start + len(inner) :]))
    return before or ([] if bos is None else [bos]), behind


def frame_fault(expected: list[int], found: list[int]) -> str:
    if len(found) == len(expected):
        return "BOS or EOS has another id in a plain call"
    if len(found) < len(expected):
        return "BOS is missing" if found[:1] != expected[:1] else "EOS, or the end of the text, is missing"
    if found[:1] == found[1:2]:
        return "BOS is doubled"
    return "EOS is doubled" if found[-1:] == found[-2:-1] else "a plain call adds a marker that training did not"


class PairFinding(Finding):
    """The framing differs only for a pair of texts."""


def pair_fault(
    comparison: Comparison, right: Sequence[list[int]] | Failure, found: Sequence[list[int]] | Failure
) -> Finding | None:
    """`right` and `found` each have the ids and the type ids of PAIR."""
    if isinstance(right, Failure) or (not isinstance(found, Failure) and list(right) == list(found)):
        return None
    column = int(not isinstance(found, Failure) and right[0] == found[0])
    problem = f"{comparison.differs('framing')}, in the {('ids', 'token type ids')[column]} of the pair {PAIR}"
    remedy = "give the post-processor the template for pairs that training used"
    ids = found if isinstance(found, Failure) else found[column]
    return PairFinding(**vars(mismatch(problem, remedy, PAIR[0], right[column], ids, "framing")))

"""Checks of the table, of ordinary text and of the markers around it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from .. import probes
from ..manifest import Manifest
from ..report import Check, Finding
from ..sources import Reference
from .differences import mismatch, smallest_difference, with_cause
from .reader import Reader

REBUILD = "build the repo again from the source, for instance with `tokenbundle pack`"
SAMPLE = "Hello world"


@dataclass(frozen=True)
class Sample:
    """Texts with the source's ids for them."""

    texts: Sequence[str]
    ids: Sequence[list[int]]

    @staticmethod
    def of(texts: Sequence[str], reference: Reference) -> "Sample":
        accepted = list(map(reference.accepted, texts))
        return Sample(accepted, list(map(reference.encode, accepted)))


def text_with(token: bytes) -> str | None:
    """The shortest text whose UTF-8 holds these bytes. A token may begin or end inside a character."""
    for head in (b"", b"\xc3", b"\xe4", b"\xf0", b"\xf1"):
        for tail in (b"", b"\xa0", b"\x80", b"\xa0\xa0", b"\x80\x80", b"\xa0\xa0\xa0", b"\x80\x80\x80"):
            try:
                return (head + token + tail).decode()
            except UnicodeDecodeError:
                continue
    return None


def token_texts(reference: Reference) -> list[str]:
    """Each token alone, and each in the middle of a longer piece, where only merges can build it."""
    alone = list(filter(None, map(text_with, reference.tokens.values())))
    doubled = [text + text.lstrip(" ") for text in alone]
    return alone + [" ".join(doubled[i : i + 64]) for i in range(0, len(doubled), 64)]


def probe_texts(reference: Reference | None) -> list[str]:
    words = [token.decode("utf-8", "ignore") for token in reference.tokens.values()] if reference else []
    return [*probes.TEXTS, *probes.generated_texts(words, 2000)]


def check_table(reader: Reader, reference: Reference | None) -> Check:
    ids = list(reference.tokens) if reference else list(range(reader.facts["size"]))
    spelled = dict(zip(ids, reader.ask("spellings", ids), strict=True))

    def finding(wrong: list[int], problem: str, remedy: str, found: int | None) -> Finding:
        text = text_with(reference.tokens[wrong[0]]) if reference else spelled[wrong[0]][0]
        problem = f"{problem} ({len(wrong):,} ids, the first {wrong[0]})"
        return Finding(problem, remedy, text, [wrong[0]], None if found is None else [found])

    findings = []
    if shared := [i for i, (name, back) in spelled.items() if name is not None and back != i]:
        remedy = "spell tokens without loss, as the byte-level alphabet does; never decode each as UTF-8"
        findings.append(finding(shared, "several ids share one spelling", remedy, spelled[shared[0]][1]))
    if reference:
        if absent := [i for i, (name, _) in spelled.items() if name is None]:
            findings.append(finding(absent, "the table lacks ids of the source", REBUILD, None))
        by_name = {name: i for i, (name, _) in spelled.items()}
        # A repo may spell tokens in its own way. One that mostly spells them as we do is held to all of them.
        if sum(name in by_name for name in reference.spellings.values()) > 0.99 * len(ids):
            wrong = [i for i in ids if spelled[i][0] not in (None, reference.spellings[i])]
        else:
            texts = reader.ask("decode", [[i] for i in ids])
            wrong = [
                i for i, text in zip(ids, texts, strict=True) if text.strip(" ") != reference.decode([i]).strip(" ")
            ]
        if wrong:
            remedy = "build the id table from the source's own ids, in their order"
            findings.append(
                finding(wrong, "ids stand for other tokens", remedy, by_name.get(reference.spellings[wrong[0]]))
            )
    return reader.check("vocabulary", len(ids), "ids", findings)


def check_texts(name: str, reader: Reader, reference: Reference, sample: Sample) -> Check:
    # A token that was added after training is meant to change the texts that hold it.
    later = [token for token, i in reader.facts["plain_added"].items() if i not in reference.tokens]
    kept = [i for i, text in enumerate(sample.texts) if not any(token in text for token in later)]
    texts, wanted = [sample.texts[i] for i in kept], [sample.ids[i] for i in kept]
    found = smallest_difference(
        texts,
        wanted,
        lambda some: list(map(reference.encode, some)),
        reader.ordinary,
        "ids differ from the source's",
        REBUILD,
    )
    return reader.check(name, len(texts), "texts", [with_cause(found, reference)])


def check_recorded(reader: Reader, manifest: Manifest) -> Check:
    later = reader.facts["plain_added"]
    recorded = [probe for probe in manifest.probes if not any(token in probe["text"] for token in later)]
    found = reader.ordinary([probe["text"] for probe in recorded])
    wrong = [(probe, ids) for probe, ids in zip(recorded, found, strict=True) if ids != probe["ids"]]
    findings = [
        mismatch(f"ids differ from those that {manifest.library} gave at packing", REBUILD, p["text"], p["ids"], ids)
        for p, ids in sorted(wrong, key=lambda pair: len(pair[0]["text"]))[:1]
    ]
    return reader.check("recorded ids", len(recorded), "texts", findings)


def check_decoding(reader: Reader, reference: Reference | None, texts: Sequence[str]) -> Check:
    """Without a source, a text that does not come back is only a warning: some tokenizers normalise by design."""
    rows = list(map(reference.encode, texts)) if reference else reader.ordinary(texts)
    controls = set(reference.control_ids.values()) if reference else set()
    cases = [(t, ids) for t, ids in zip(texts, rows, strict=True) if isinstance(ids, list) and controls.isdisjoint(ids)]
    decoded = reader.ask("decode", [ids for _, ids in cases])
    wrong = [
        (t, ids, got)
        for (t, ids), got in zip(cases, decoded, strict=True)
        if got != (reference.decode(ids) if reference else t)
    ]
    findings = []
    for text, ids, got in sorted(wrong, key=lambda case: len(case[0]))[:1]:
        remedy = "set clean_up_tokenization_spaces to false, and check the decoder and the normaliser"
        findings.append(Finding(f"decoding gives {got!r}", remedy, text, ids, warning=reference is None))
    for text, error in [(t, ids) for t, ids in zip(texts, rows, strict=True) if isinstance(ids, str)][:1]:
        findings.append(
            replace(mismatch("a text cannot be encoded", "handle all text", text, None, error), warning=True)
        )
    return reader.check("decoding", len(cases), "texts", findings)


def check_control_ids(reader: Reader, reference: Reference, *, found_in_text: bool) -> Check:
    names, ids = list(reference.control_ids), list(reference.control_ids.values())
    spelled = reader.ask("spellings", ids)
    typed = reader.ask("encode_each", names, {"add_special_tokens": False})
    findings = [
        mismatch(
            f"the control token {name!r} does not have the id {i}",
            "give each control token the id that it has in the source, gaps included",
            name,
            [i],
            found,
        )
        for name, i, (spelling, _), found in zip(names, ids, spelled, typed, strict=True)
        if spelling != name or (found_in_text and name in reader.facts["special"] and found != [i])
    ]
    if later := [t for t, i in reader.facts["plain_added"].items() if i not in reference.tokens and t not in names]:
        problem = f"{len(later)} tokens were added after training, so texts that hold them were not compared"
        findings.append(Finding(problem, "train the model on them, or remove them", later[0], warning=True))
    return reader.check("control tokens", len(names), "ids", findings[:3])


def check_frame(reader: Reader, frame: Sequence[list[int]] | None) -> Check:
    """What a plain call puts around a text. Where the source does not say, a doubled marker is still a fault."""
    texts = [SAMPLE[0], SAMPLE, " ".join([SAMPLE] * 3000)]
    bare = reader.ask("encode_each", texts, {"add_special_tokens": False})
    calls = (reader.ask("encode", texts, {}), reader.ask("encode_each", texts, {}))
    findings = []
    for text, inner, found in (case for call in calls for case in zip(texts, bare, call, strict=True)):
        if isinstance(inner, str) or isinstance(found, str):
            findings.append(mismatch("a plain call fails", "mend the tokenizer's code", text[:20], inner, found))
            continue
        single = [b for a, b in pairwise([None, *found]) if a != b or b not in reader.facts["special"].values()]
        expected = (
            [*frame[0], *inner, *frame[1]]
            if frame
            else single
            if single != found and len(found) > len(inner) + 1
            else found
        )
        if found != expected:
            cause = (
                "doubled or added"
                if len(found) > len(expected)
                else "missing"
                if len(found) < len(expected)
                else "wrong"
            )
            remedy = "make the post-processor, add_bos_token and add_eos_token add what training did, once"
            findings.append(
                Finding(f"BOS or EOS is {cause} in a plain call", remedy, text[:20], expected[:20], found[:20])
            )
    return reader.check("BOS and EOS", 2 * len(texts), "calls", findings[:1])


def check_trust_changes_nothing(stock: Reader, trusted: Reader, texts: Sequence[str]) -> Check:
    def called(reader: Reader, some: Sequence[str]) -> list[list[int] | str]:
        return reader.ask("encode", some, {})

    found = smallest_difference(
        texts,
        called(trusted, texts),
        lambda some: called(trusted, some),
        lambda some: called(stock, some),
        "ids without trust_remote_code differ from those with it",
        "make tokenizer.json agree with the remote code, or remove it so that loading without trust fails",
    )
    return stock.check("same ids as with trust", len(texts), "texts", [found])

"""From texts on which two tokenizers differ to the smallest such text, and the likely cause."""

import dataclasses
import unicodedata
from collections.abc import Callable, Sequence

from ..report import Finding
from ..sources import Reference
from .reader import Ids

Encode = Callable[[Sequence[str]], Sequence[Ids]]


def shrink(text: str, differs: Callable[[list[str]], list[bool]]) -> str:
    """Removes stretches of the text, long ones first, for as long as the difference stays."""
    size = max(len(text) // 2, 1)
    while text:
        starts = range(0, len(text), size)[:64]
        candidates = [text[at : at + size + 8] for at in starts if size + 8 < len(text)]
        candidates += [text[:at] + text[at + size :] for at in starts]
        smaller = next((found for found, bad in zip(candidates, differs(candidates), strict=True) if bad), None)
        if smaller is None and size == 1:
            break
        text, size = (text, size // 2) if smaller is None else (smaller, max(min(size, len(smaller) // 2), 1))
    return text


def smallest_difference(
    texts: Sequence[str], wanted: Sequence[Ids], expect: Encode, find: Encode, problem: str, remedy: str
) -> Finding | None:
    """Compares `find(texts)` with `wanted`, which is `expect(texts)`."""
    wrong = [text for text, a, b in zip(texts, wanted, find(texts), strict=True) if a != b]
    if not wrong:
        return None
    text = shrink(min(wrong, key=len), lambda some: [a != b for a, b in zip(expect(some), find(some), strict=True)])
    return mismatch(
        f"{problem} on {len(wrong):,} of {len(texts):,} texts", remedy, text, expect([text])[0], find([text])[0]
    )


def mismatch(problem: str, remedy: str, text: str | None, expected: Ids | None, found: Ids | None) -> Finding:
    if error := next((side for side in (found, expected) if isinstance(side, str)), None):
        problem += f" (it raises {error})"
    ids = [None if isinstance(side, str) else side for side in (expected, found)]
    return Finding(problem, remedy, text, ids[0], ids[1])


def with_cause(finding: Finding | None, reference: Reference) -> Finding | None:
    """Names the likely cause of a difference from the source, by what the repo's ids spell in the source's table."""
    if not finding or finding.text is None or finding.expected is None or finding.found is None:
        return finding
    text = finding.text
    expected, found = (
        b"".join(reference.tokens.get(i, b"\xff") for i in ids) for ids in (finding.expected, finding.found)
    )
    spelled = found.decode("utf-8", "replace")
    forms = [unicodedata.normalize(form, text) for form in ("NFC", "NFD", "NFKC", "NFKD")] + [
        text.lower(),
        text.strip(),
    ]
    if found == b" " + expected or expected == b" " + found:
        cause, remedy = "a prefix space differs", "set add_prefix_space, or the dummy prefix, as it was in training"
    elif found != expected and spelled in (*forms, "", " "):
        cause, remedy = "the text is normalised", "remove the normaliser, or make it the one used in training"
    elif found != expected:
        cause, remedy = "the ids stand for other text", "build the id table from the source's own ids, in their order"
    elif text.strip().isnumeric():
        cause, remedy = "numbers are split differently", "copy the source's split pattern, and all its merges"
    elif any(map(str.isspace, text[1:])) or text.isspace():
        cause, remedy = "white space is split differently", "copy the source's split pattern, and all its merges"
    else:
        cause, remedy = "the text is merged differently", "restore the source's merges, in order, and its split pattern"
    return dataclasses.replace(finding, problem=f"{finding.problem}: {cause}", remedy=remedy)

"""From texts on which two tokenizers differ to the smallest such text, and the likely cause."""

import dataclasses
import operator
import unicodedata
from collections.abc import Callable, Mapping, Sequence

from ..report import Finding
from .reader import Ids

Encode = Callable[[Sequence[str]], Sequence[Ids]]
REBUILD = "build the repo again from the source, for instance with `tokenbundle pack`"
TABLE_REMEDY = "build the id table from the source's own ids, in their order"
CONTROL_REMEDY = "give each control token the id that it has in the source, gaps included"
_ROUNDS, _ROUND_CHARS = 200, 20_000  # These bound the search where only a long text shows the difference.


def shrink(text: str, differs: Callable[[list[str]], list[bool]]) -> str:
    """Keeps or removes stretches of the text, long ones first, for as long as the difference stays."""
    size = len(text) // 2
    for _ in range(_ROUNDS):
        if not size:
            break
        starts = range(0, len(text), size)[: max(4, _ROUND_CHARS // len(text))]
        candidates = [text[at : at + size + 8] for at in starts if size + 8 < len(text)]
        candidates += [text[:at] + text[at + size :] for at in starts]
        if smaller := [found for found, bad in zip(candidates, differs(candidates), strict=True) if bad]:
            text = min(smaller, key=len)
            size = min(size, len(text) // 2)
        else:
            size //= 2
    return text


def smallest_difference(
    texts: Sequence[str],
    expect: Encode,
    find: Encode,
    problem: str,
    remedy: str,
    *,
    expected: Sequence[Ids] | None = None,
    differ: Callable[[Ids, Ids], bool] = operator.ne,
) -> Finding | None:
    """Compares `find(texts)` with `expect(texts)`, which `expected` gives if it is known."""
    verdicts = map(differ, expected or expect(texts), find(texts))
    if not (wrong := [text for text, is_wrong in zip(texts, verdicts, strict=True) if is_wrong]):
        return None
    text = shrink(min(wrong, key=len), lambda some: list(map(differ, expect(some), find(some))))
    problem += f" on {len(wrong):,} of {len(texts):,} texts"
    return mismatch(problem, remedy, text, expect([text])[0], find([text])[0])


def mismatch(problem: str, remedy: str, text: str | None, expected: Ids | None, found: Ids | None) -> Finding:
    if errors := [side for side in (found, expected) if isinstance(side, str)]:
        problem += f" (it raises {errors[0]})"
    expected_ids, found_ids = (None if isinstance(side, str) else side for side in (expected, found))
    return Finding(problem, remedy, text, expected_ids, found_ids)


def spelled(ids: Sequence[int], tokens: Mapping[int, bytes]) -> bytes:
    return b"".join(tokens.get(i, b"\xff") for i in ids)


def with_cause(finding: Finding | None, tokens: Mapping[int, bytes]) -> Finding | None:
    """Names the likely cause of a difference from the source, by what the repo's ids spell in the source's table."""
    if not finding or finding.text is None or finding.expected is None or finding.found is None:
        return finding
    cause, remedy = _cause(finding.text, finding.expected, finding.found, tokens)
    return dataclasses.replace(finding, problem=f"{finding.problem}: {cause}", remedy=remedy)


def _cause(text: str, expected_ids: list[int], found_ids: list[int], tokens: Mapping[int, bytes]) -> tuple[str, str]:
    expected, found = spelled(expected_ids, tokens), spelled(found_ids, tokens)
    if found == expected:
        remedy = "copy the source's split pattern, and all its merges"
        if len(found_ids) == 2 and len(expected_ids) == 1 and text.strip().isalpha():
            return "a merge is missing", "restore all the source's merges, in order"
        if text.strip().isnumeric():
            return "numbers are split or merged differently", remedy
        if text.isspace() or any(map(str.isspace, text[1:])):
            return "white space is split or merged differently", remedy
        return "the text is split or merged differently", remedy
    if found == b" " + expected or expected == b" " + found:
        return "a prefix space differs", "set add_prefix_space, or the dummy prefix, as it was in training"
    forms = [unicodedata.normalize(form, text) for form in ("NFC", "NFD", "NFKC", "NFKD")]
    if found.decode("utf-8", "replace").strip() in (*forms, text.lower(), text.strip(), ""):
        return "the text is normalised", "remove the normaliser, or make it the one used in training"
    return "the ids stand for other text", f"{TABLE_REMEDY}, and add no normaliser"

"""Shrinks a text on which two tokenizers differ, and names the likely cause of the difference."""

import dataclasses
import itertools
import unicodedata
from collections.abc import Callable, Mapping, Sequence, Sized

from ..formats.failures import Failure
from ..report import Finding, Part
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


def shrunk_difference(
    texts: Sequence[str],
    expect: Encode,
    find: Encode,
    problem: str,
    remedy: str,
    part: Part | None = None,
    *,
    expected: Sequence[Ids] | None = None,
    with_count: bool = False,
    new_ids: frozenset[int] = frozenset(),
) -> Finding | None:
    """Compares `find(texts)` with `expect(texts)`, which `expected` gives if it is known.

    A text has no right ids, and shows nothing, if the right tokenizer fails on it or if it gets one of `new_ids`.
    """

    def differ(right: Ids, found: Ids) -> bool:
        is_new = isinstance(found, list) and bool(new_ids) and not new_ids.isdisjoint(found)
        return right != found and not isinstance(right, Failure) and not is_new

    if not (wrong := list(itertools.compress(texts, map(differ, expected or expect(texts), find(texts))))):
        return None
    text = shrink(min(wrong, key=len), lambda some: list(map(differ, expect(some), find(some))))
    problem += f" on {len(wrong):,} of {len(texts):,} texts" if with_count else ""
    return mismatch(problem, remedy, text, expect([text])[0], find([text])[0], part)


def mismatch(
    problem: str, remedy: str, text: str | None, expected: Ids | None, found: Ids | None, part: Part | None = None
) -> Finding:
    if failures := [ids for ids in (found, expected) if isinstance(ids, Failure)]:
        problem += f" (it raises {failures[0]})"
    expected_ids, found_ids = (None if isinstance(ids, Failure) else ids for ids in (expected, found))
    return Finding(problem, remedy, text, expected_ids, found_ids, part=part)


def spelled(ids: Sequence[int], tokens: Mapping[int, bytes]) -> bytes:
    return b"".join(tokens.get(i, b"\xff") for i in ids)


def with_cause(
    finding: Finding | None, tokens: Mapping[int, bytes], pieces: Callable[[str], Sized] | None = None
) -> Finding | None:
    """Names the likely cause of a difference, by what the wrong ids spell and by the right pieces."""
    if not finding or finding.text is None or finding.expected is None or finding.found is None:
        return finding and dataclasses.replace(finding, remedy=finding.remedy or REBUILD)
    is_one_piece = None if pieces is None else len(pieces(finding.text)) == 1
    part, cause, remedy = _cause(finding.text, finding.expected, finding.found, tokens, is_one_piece)
    return dataclasses.replace(finding, problem=f"{finding.problem}: {cause}", remedy=remedy, part=part)


def _cause(
    text: str, expected_ids: list[int], found_ids: list[int], tokens: Mapping[int, bytes], is_one_piece: bool | None
) -> tuple[Part, str, str]:
    expected, found = spelled(expected_ids, tokens), spelled(found_ids, tokens)
    if found == expected:
        remedy = "copy the source's split pattern, and all its merges"
        if is_one_piece is not False and text.removeprefix(" ").isalpha():
            return "merges", "a merge is missing or out of order", "restore all the source's merges, in order"
        if text.strip().isnumeric():
            return "split pattern", "numbers are split or merged differently", remedy
        if text.isspace() or any(map(str.isspace, text[1:])):
            return "split pattern", "white space is split or merged differently", remedy
        return "split pattern", "the text is split or merged differently", remedy
    if found == b" " + expected or expected == b" " + found:
        return "split pattern", "a prefix space differs", "set add_prefix_space, or the dummy prefix, as in training"
    forms = [unicodedata.normalize(form, text) for form in ("NFC", "NFD", "NFKC", "NFKD")]
    is_normal_form = found.decode("utf-8", "replace").strip() in (*forms, text.lower(), text.strip(), "")
    if is_normal_form or (len(text) == 1 and not len(found_ids) == len(expected_ids) == 1):
        return "normaliser", "the text is normalised in another way", "make the normaliser the one used in training"
    return "table", "the ids stand for other text", f"{TABLE_REMEDY}, and add no normaliser"

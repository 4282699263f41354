"""Compares the added tokens of two tokenizers: their ids, their flags, and how each is found among other text."""

import dataclasses
import itertools
import unicodedata
from collections.abc import Collection, Iterable, Iterator, Mapping

from ..formats.basics import Added
from ..report import Check, Finding
from .comparing import Comparison
from .differences import mismatch, shrunk_difference
from .reader import any_of

_NEIGHBOURS = ("", " ", "  ", "\n", "\t", "a", "the ", " the", "1", "_", ".", "é", "中", "\u3000")
_MOST_TOKENS, _MOST_SUSPECTS = 3000, 50


class PromotedTokenFinding(Finding):
    """The cause of the difference is an ordinary token that has become an added one."""


def _in_every_context(name: str, others: Iterable[str]) -> Iterator[str]:
    yield from (f"{before}{name}{behind}" for before, behind in itertools.product(_NEIGHBOURS, repeat=2))
    yield from (name.lower(), name.upper(), unicodedata.normalize("NFD", name), name.replace("<", "＜"), name[:-1])
    for other in others:
        yield from (name + other, other + name, f"{name} {other}", f"{other}\n{name}")


def _texts(tokens: Mapping[int, Added], suspects: Iterable[str]) -> list[str]:
    """Puts each token in a few contexts. The suspects, and the first and last of each kind, get every context."""
    names = [token.content for _, token in sorted(tokens.items())]
    kinds: dict[tuple[object, ...], list[str]] = {}
    for _, token in sorted(tokens.items()):
        kinds.setdefault(token[1:], []).append(token.content)
    chosen = [
        *itertools.islice(suspects, _MOST_SUSPECTS),
        *(name for each in kinds.values() for name in (each[0], each[-1])),
    ]
    found = [
        text for name in dict.fromkeys(chosen) for text in _in_every_context(name, [name, *names[:2], *names[-1:]])
    ]
    for name in names[:: len(names) // _MOST_TOKENS + 1]:
        found += (f"a{name}b", f"the {name} end", f"{name}\nok{name}{name} ")
    return list(dict.fromkeys(found))


def _cause(i: int, token: Added, other: Mapping[int, Added]) -> str:
    if (own := other.get(i)) and own.content == token.content:
        flags = [
            f"{flag} is {str(getattr(own, flag)).lower()}"
            for flag in Added._fields
            if getattr(own, flag) != getattr(token, flag)
        ]
        return f"for {token.content!r}, {' and '.join(flags)}"
    return (
        f"{token.content!r} does not have the id {i}"
        if token.content in (each.content for each in other.values())
        else f"{token.content!r} is missing"
    )


def check_added(
    comparison: Comparison, tokens: Mapping[int, Added], table: Collection[int], *, is_read: bool, is_alike: bool = True
) -> Check:
    """`tokens` are the added tokens that the other tokenizer must have. `table` has the right one's ordinary ids.

    `is_read` means that the other tokenizer does just what its list of tokens says, so equal lists are a proof. Without
    `is_alike`, each treats the text beside a token by rules of its own, so only tokens whose flags differ are tried.
    """
    other = comparison.other.added
    changed = {i: token for i, token in tokens.items() if other.get(i) != token}
    # A new token with a new id was added after training, and is meant to change the texts that hold it.
    known = {token.content for token in comparison.right.added.values()}
    new = {i: token for i, token in other.items() if token.content not in known}
    promoted = [token.content for i, token in new.items() if i in table]
    if is_read and is_alike and not changed and not new:
        return comparison.proof("added tokens", len(tokens), "tokens")
    if not is_alike:
        changed = {i: token for i, token in changed.items() if i not in other or other[i][:4] != token[:4]}
    later = any_of(token.content for i, token in new.items() if i not in table and i not in tokens)
    suspects = [*(token.content for token in changed.values()), *promoted]
    texts = [
        text
        for text in _texts(tokens if is_alike else changed, suspects)
        if comparison.accepts(text) and not later.search(text)
    ]

    problem = comparison.differs("added tokens")
    remedy = "list each added token with the id and the flags that it had in training"
    found = shrunk_difference(
        texts,
        comparison.right.marked,
        comparison.other.marked,
        problem,
        remedy,
        "added tokens",
        new_ids=comparison.right.new_ids,
    )
    if found and found.text is not None:
        causes = [
            _cause(i, token, other) for i, token in changed.items() if token.content.lower() in found.text.lower()
        ]
        kind = Finding
        if not causes and (causes := [f"the ordinary token {n!r} has become one" for n in promoted if n in found.text]):
            kind = PromotedTokenFinding
        found = dataclasses.replace(kind(**vars(found)), problem=": ".join([found.problem, *causes[:1]]))
    return comparison.sampling(
        "added tokens", len(texts), found or (_control_fault(comparison, changed) if is_read else None)
    )


def _control_fault(comparison: Comparison, changed: Mapping[int, Added]) -> Finding | None:
    for i, token in changed.items():
        if (own := comparison.other.added.get(i)) and own.content == token.content and own.special != token.special:
            problem = f"{comparison.differs('added tokens')}: {_cause(i, token, comparison.other.added)}, "
            problem += "which changes what skip_special_tokens and split_special_tokens do"
            right, found = (
                tokenizer.ordinary([token.content])[0] for tokenizer in (comparison.right, comparison.other)
            )
            return mismatch(problem, 'set its "special" as in training', token.content, right, found, "added tokens")
    return None

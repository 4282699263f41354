"""Which merges or scores look wrong, and texts aimed at them.

A token alone does not show every such fault. With `ignore_merges` it needs no merge, so a missing one shows only inside
a longer piece; and a merge that is out of order shows only where another token competes for some of its text.
"""

import bisect
import itertools
import string
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np

from ..formats.failures import Failure, attempt
from ..formats.rank_conversion import last_merge
from .parts import Model
from .texts import text_with

_MOST_SUSPECTS, _MOST_RIVALS, _MOST_HOSTS, _MOST_CONTESTED = 40, 400, 200, 70_000
_NEIGHBOURS = [char.encode() for char in string.ascii_lowercase + 'QZ éя中^~"\n\r\t07']


def out_of_order(values: Sequence[float]) -> list[int]:
    """The fewest positions that must be removed for the remaining values to be in order."""
    if np.all(np.diff(values) >= 0):
        return []
    tails: list[float] = []  # the least last value of a run of each length
    lengths = []
    for value in values:
        lengths.append(length := bisect.bisect_right(tails, value))
        tails[length : length + 1] = [value]
    wanted, places = len(tails) - 1, []
    for at in reversed(range(len(values))):
        if lengths[at] == wanted:
            wanted -= 1
        else:
            places.append(at)
    return places[::-1]


def suspects_of_merges(right: np.ndarray, other: np.ndarray) -> list[int]:
    """The ids of the tokens whose merges were moved, removed or added."""
    place = {pair: at for at, pair in enumerate(map(tuple, right[:, :2].tolist()))}
    rows = other.tolist()
    shared = [(place.pop((a, b)), whole) for a, b, whole in rows if (a, b) in place]
    moved = [shared[at][1] for at in out_of_order([at for at, _ in shared])]
    pairs = set(map(tuple, right[:, :2].tolist()))
    new = [whole for a, b, whole in rows if (a, b) not in pairs]
    lost = np.setdiff1d(right[:, 2], other[:, 2]).tolist()
    return list(dict.fromkeys([*lost, *moved, *(int(right[at, 2]) for at in place.values()), *new]))


def suspects_of_ranks(names: Mapping[int, str], model: Model, ranks: Sequence[float] | None = None) -> list[int]:
    """The ids whose merges are not as the ranks imply. If there are none, both merge every piece in the same way.

    `names` are the ranked tokens, and their ids are their ranks unless `ranks` says otherwise. By ranks, the last step
    to a token is the same wherever it is built, and no other two halves of it ever lie side by side. So it is enough
    that the merges are in the order of their tokens' ranks, and that within no token they stop where the ranks go on.
    """
    assert model.merges is not None
    wholes = model.merges[:, 2].tolist()
    suspects = [i for i in wholes if i not in names]
    wholes = [i for i in wholes if i in names]
    suspects += [wholes[at] for at in out_of_order([ranks[i] for i in wholes] if ranks else wholes)]
    ids, library = {name: i for i, name in names.items()}, model.library

    def unbuilt() -> Iterator[int]:
        for name in names.values():
            if len(parts := library.tokenize(name)) > 1:
                joined = (left.value + right.value for left, right in itertools.pairwise(parts))
                yield from (ids[whole] for whole in joined if whole in ids)

    before, library.ignore_merges = library.ignore_merges, False
    stopped = attempt(lambda: [*unbuilt()])
    library.ignore_merges = before
    return list(dict.fromkeys([*suspects, *(list(names)[:1] if isinstance(stopped, Failure) else stopped)]))


def _rivals(token: bytes, i: int, tokens: Mapping[int, bytes]) -> Iterator[bytes]:
    """Texts in which another token overlaps this one: first the nearest in rank, and then the commonest."""
    heads = tuple(token[:size] for size in range(len(token), 0, -1))
    tails = tuple(token[-size:] for size in range(len(token), 0, -1))
    before = [j for j, other in tokens.items() if other.endswith(heads)]
    behind = [j for j, other in tokens.items() if other.startswith(tails)]
    for rivals in (before, behind):
        nearest = sorted(rivals, key=lambda j: abs(j - i))[:_MOST_RIVALS]
        for other in (tokens[j] for j in dict.fromkeys(nearest + rivals[:_MOST_RIVALS])):
            if rivals is before:
                yield from (other + token[len(head) :] for head in heads if other.endswith(head))
            else:
                yield from (token + other[len(tail) :] for tail in tails if other.startswith(tail))


def in_contexts(token: bytes) -> Iterator[bytes]:
    yield from (token, token * 2, token.strip())
    yield from (joined for other in _NEIGHBOURS for joined in (other + token, token + other, other + token + other))


def as_texts(found: Iterable[bytes]) -> Iterator[str]:
    """Some tokenizers put a space before each text, so each is also tried without its own."""
    for text in filter(None, map(text_with, found)):
        yield from (text, text[1:]) if text[0] == " " else (text,)


def suspect_texts(suspects: Sequence[int], tokens: Mapping[int, bytes]) -> Iterator[str]:
    """A right file may have suspects too, and then these texts show no difference."""

    def aimed() -> Iterator[bytes]:
        known = [i for i in suspects if tokens.get(i)]
        yield from (text for i in known for text in (tokens[i], b"q" + tokens[i], tokens[i] + b"q", tokens[i] * 2))
        hosts: list[int] = []
        for i in known[:_MOST_SUSPECTS]:
            token = tokens[i]
            holders = [j for j, other in tokens.items() if token in other and j != i][:_MOST_HOSTS]
            yield from (*in_contexts(token), *(text for j in holders for text in (tokens[j], tokens[j] + b"q")))
            yield from _rivals(token, i, tokens)
            hosts += holders[: _MOST_SUSPECTS // len(known)]
        for j in hosts:  # If a token is merged too late, so are the tokens that are built from it.
            yield from _rivals(tokens[j], j, tokens)

    return as_texts(aimed())


def contest_texts(tokens: Mapping[int, bytes]) -> Iterator[str]:
    """For a tokenizer whose merges cannot be read: texts in which two merges compete for the same half."""
    ranks = {token: i for i, token in tokens.items()}
    as_left: dict[bytes, bytes] = {}  # for each half, the other half of its latest merge
    as_right: dict[bytes, bytes] = {}
    found = []
    for token in itertools.islice((token for token in tokens.values() if 1 < len(token) <= 24), _MOST_CONTESTED):
        if halves := last_merge(token, ranks):
            left, right = halves
            found += [as_right[left] + token] if left in as_right else []
            found += [token + as_left[right]] if right in as_left else []
            as_left[left], as_right[right] = right, left
    texts = list(filter(None, map(text_with, found)))
    return ("\n".join(texts[at : at + 32]) for at in range(0, len(texts), 32))

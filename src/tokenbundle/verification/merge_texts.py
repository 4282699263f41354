"""Texts aimed at the merges of a `tokenizer.json` that look wrong.

A token alone does not show every such fault. With `ignore_merges` it needs no merge, so a missing one shows only inside
a longer piece; and a merge that is out of order shows only where another competes for one of its halves.
"""

import itertools
import json
import string
from collections.abc import Iterator, Mapping
from typing import Any

from tokenizers import Tokenizer, models

from ..families.reference import attempt
from .texts import text_with

_MOST_SUSPECTS, _MOST_RIVALS = 200, 40
_NEIGHBOURS = [char.encode() for char in string.ascii_lowercase + 'QZ éя中^~"\n\r\t07']


def suspect_texts(library: Tokenizer, tokens: Mapping[int, bytes]) -> list[str]:
    """`tokens` is the source's table. A right file may have suspects too, and then these texts show no difference."""
    if not isinstance(library.model, models.BPE):
        return []
    model = json.loads(library.model.__getstate__())
    data = {name: tokens[i] for name, i in model["vocab"].items() if i in tokens}
    found = [
        joined
        for name in itertools.islice(filter(data.__contains__, _unbuilt(library, model)), _MOST_SUSPECTS)
        for other in _NEIGHBOURS
        for joined in (other + data[name], data[name] + other)
    ]
    found += (b"".join(data.get(name, b"") for name in names) for names in _contests(model))
    return list(filter(None, map(text_with, dict.fromkeys(found))))


def _unbuilt(library: Tokenizer, model: dict[str, Any]) -> list[str]:
    """The tokens that only `ignore_merges` produces."""
    if not model["ignore_merges"]:
        return []
    library.model.ignore_merges = False
    unbuilt = attempt(lambda: [name for name in model["vocab"] if len(library.model.tokenize(name)) > 1])
    library.model.ignore_merges = True
    return [] if isinstance(unbuilt, str) else unbuilt  # The probe texts meet the same error.


def _contests(model: dict[str, Any]) -> Iterator[tuple[str, ...]]:
    """Three tokens in a row, where a merge whose id is out of order has a rival for the middle one."""
    merges, vocab = model["merges"], model["vocab"]
    ids = [vocab.get(left + right, 0) for left, right in merges]
    descents = [at for at in range(len(ids) - 1) if ids[at] > ids[at + 1]][: _MOST_SUSPECTS // 2]
    if not descents:
        return
    before: dict[str, list[str]] = {}
    behind: dict[str, list[str]] = {}
    for left, right in merges:
        before.setdefault(right, []).append(left)
        behind.setdefault(left, []).append(right)
    for left, right in (merge for at in descents for merge in merges[at : at + 2]):
        yield from ((rival, left, right) for rival in before.get(left, [])[:_MOST_RIVALS])
        yield from ((left, right, rival) for rival in behind.get(right, [])[:_MOST_RIVALS])

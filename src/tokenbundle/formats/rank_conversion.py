"""Restates a vocabulary of ranks as a `tokenizer.json` that gives the same ids."""

import functools
import heapq
import itertools
import json
from array import array
from collections.abc import Mapping, Sequence

from .basics import MAX_IDS, Added, spell
from .patterns import BYTES_ONLY, library_pattern, pre_tokenizer_of
from .ranks import RankVocabulary
from .tokenizer_json import with_added_tokens

_SHORT_BYTES = 32
_NO_RANK = MAX_IDS


def last_merge(token: bytes, ranks: Mapping[bytes, int]) -> tuple[bytes, bytes] | None:
    """Merges the token's bytes as tiktoken would, until two parts are left. None if merging stops before that."""
    if len(token) > _SHORT_BYTES:
        return _last_merge_of_long(token, ranks)
    parts, rank_of = [token[at : at + 1] for at in range(len(token))], ranks.get
    pair_ranks = [rank_of(token[at : at + 2], _NO_RANK) for at in range(len(token) - 1)]
    while len(pair_ranks) > 1 and (lowest := min(pair_ranks)) != _NO_RANK:
        at = pair_ranks.index(lowest)
        parts[at] = merged = parts[at] + parts.pop(at + 1)
        del pair_ranks[at]
        if at:
            pair_ranks[at - 1] = rank_of(parts[at - 1] + merged, _NO_RANK)
        if at < len(pair_ranks):
            pair_ranks[at] = rank_of(merged + parts[at + 1], _NO_RANK)
    return (parts[0], parts[1]) if len(parts) == 2 else None


def _last_merge_of_long(token: bytes, ranks: Mapping[bytes, int]) -> tuple[bytes, bytes] | None:
    """The pairs that could merge wait in a heap. Searching all the parts at each step took 4 s for a token of 16 kB."""
    size = len(token)
    end_of = {start: start + 1 for start in range(size)}  # each part, by where it starts
    start_of = {end: end - 1 for end in range(1, size + 1)}  # and by where it ends
    pairs: list[tuple[int, int, int]] = []  # the rank, start and end of two parts together

    def offer(start: int, end: int) -> None:
        if (rank := ranks.get(token[start:end])) is not None:
            heapq.heappush(pairs, (rank, start, end))

    for start in range(size - 1):
        offer(start, start + 2)
    while pairs and len(end_of) > 2:
        _, start, end = heapq.heappop(pairs)
        middle = end_of.get(start)
        if middle is None or end_of.get(middle) != end:
            continue  # One of the two has been merged with another part since.
        del end_of[middle], start_of[middle]
        end_of[start], start_of[end] = end, start
        if start > 0:
            offer(start_of[start], end)
        if end < size:
            offer(start, end_of[end])
    return (token[: end_of[0]], token[end_of[0] :]) if len(end_of) == 2 else None


@functools.lru_cache(maxsize=1)
def _cuts(joined: bytes, sizes: bytes) -> Sequence[int]:
    """For tokens in the order of their ranks: the size of each last merge's left part, or 0.

    `verify` reads the source that `pack` has just read, and this is half of that work. The arguments are packed so that
    the cache holds a megabyte or two.
    """
    bounds = itertools.pairwise(itertools.accumulate(array("I", sizes), initial=0))
    ranks = {joined[start:end]: rank for rank, (start, end) in enumerate(bounds)}
    pairs = (last_merge(token, ranks) for token in ranks)
    return array("I", (len(pair[0]) if pair else 0 for pair in pairs))


def merges_of(spellings: Mapping[bytes, str]) -> list[tuple[str, str]]:
    """The merges that build tokens which are given in the order of their ranks, each with one character for a byte."""
    cuts = _cuts(b"".join(spellings), array("I", map(len, spellings)).tobytes())
    return [(name[:cut], name[cut:]) for name, cut in zip(spellings.values(), cuts, strict=True) if cut]


def tokenizer_json_of(
    vocabulary: RankVocabulary, normal_form: str | None = None, tokens: Mapping[int, Added] | None = None
) -> str | None:
    """None if `tokenizers` may read the split pattern in another way. `tokens` gives added tokens' flags."""
    ranks, pattern, control_ids = vocabulary
    if (restated := library_pattern(pattern)) is None:
        return None
    spellings = {token: spell(token) for token in sorted(ranks, key=ranks.__getitem__)}
    vocab, merges = {name: ranks[token] for token, name in spellings.items()}, merges_of(spellings)
    # tiktoken gives a piece that is a token as that token, even if no merge reaches it.
    has_unreached_tokens = 256 + len(merges) + ("" in vocab) < len(vocab)
    added = {i: (tokens or {}).get(i, Added(name)) for name, i in control_ids.items()}
    description = {
        "normalizer": normal_form and {"type": normal_form},
        "pre_tokenizer": pre_tokenizer_of(restated),
        "decoder": BYTES_ONLY,
        "model": {"type": "BPE", "vocab": vocab, "merges": merges, "ignore_merges": has_unreached_tokens},
    }
    return json.dumps(with_added_tokens(description, added), ensure_ascii=False)

"""Which tokens to add, and which to keep.

A token is worth the number of times that its merge is made in the corpus, since each time saves one token. That counts
the merges which only pass through it, so a token is never worth more than its parts.
"""

import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import cache
from itertools import chain, pairwise
from typing import Any

from tqdm import tqdm

from ..engine.learning import continue_merges
from ..errors import BundleError
from ..formats.basics import unspell
from .vocabulary import SPACE, IdMap, NewToken, Piece, Vocabulary, merged

Parts = Callable[[int], Sequence[int]]
_PASSAGES_IN_A_PART = 16
_MAX_PIECE_CHARS = 16  # SentencePiece's default


def _with_parts(ids: Iterable[int], parts: Parts, known: Collection[int] = ()) -> set[int]:
    """The ids and all that their merges pass through, but for the `known` ones."""
    found, waiting = set(), list(ids)
    while waiting:
        if (i := waiting.pop()) not in found and i not in known:
            found.add(i)
            waiting += parts(i)
    return found


def _worth(counts: Mapping[int, int], parts: Parts, vocabulary: Vocabulary) -> Counter[int]:
    worth = Counter(counts)
    used = _with_parts(counts, parts) & vocabulary.tokens.keys()
    for i in sorted(used, key=lambda i: -len(vocabulary.tokens[i])):
        for part in parts(i):
            worth[part] += worth[i]
        if vocabulary.is_by_characters and not parts(i):  # It saves all of its bytes but one.
            worth[i] *= max(len(vocabulary.tokens[i]) - 1, 1)
    return worth


def _filled(kept: set[int], candidates: Iterable[int], size: int, parts: Parts) -> set[int]:
    """Adds candidates in their order, each with its parts, until there are `size` ids."""
    for i in candidates:
        if len(kept) == size:
            break
        if len(kept) + len(more := _with_parts([i], parts, kept)) <= size:
            kept |= more
    return kept


def kept_ids(
    vocabulary: Vocabulary,
    size: int,
    *,
    texts: Iterable[str],
    unchanged: Iterable[str],
    chat: str,
    named: Iterable[int],
) -> IdMap:
    """`named` are the ids in the configs. Room that the texts leave goes to the earliest merges."""
    parts = cache(vocabulary.parts)
    kept = _with_parts([*vocabulary.needed_ids(), *named], parts)
    if size < len(kept):
        raise BundleError(f"--keep is {size:,}", f"the bytes and the control tokens alone need {len(kept):,} ids.")
    kept = _with_parts({*kept, *(i for text in unchanged for i in vocabulary.encode(text))}, parts)
    if size < len(kept):
        raise BundleError(
            f"--keep is {size:,}, and the text of --corpus needs {len(kept):,} ids to stay as it was",
            "raise --keep, or make that text a part of CORPUS.",
        )
    worth = _worth(Counter(i for text in texts for i in vocabulary.encode(text)), parts, vocabulary)
    candidates = [*vocabulary.encode(chat), *sorted(vocabulary.tokens, key=lambda i: (-worth[i], i))]
    return {old: new for new, old in enumerate(sorted(_filled(kept, candidates, size, parts)))}


def _is_word(token: bytes) -> bool:
    """SentencePiece's usual rules: a space only at the start, digits alone, and letters apart from other signs."""
    text = token.decode()
    kinds = {unicodedata.category(char)[0] for char in text.removeprefix(SPACE)}
    is_of_one_kind = kinds <= {"L", "M"} or kinds <= {"P", "S", "M"}
    return is_of_one_kind and SPACE not in text[1:] and len(text) <= _MAX_PIECE_CHARS


def _weighted_pieces(vocabulary: Vocabulary, passages: Sequence[str]) -> Counter[Piece]:
    """A word that many parts of the corpus have is likelier to come again than one that a single part repeats.

    With plain counts, unseen Russian and German took 0.2 to 0.5% more tokens.
    """
    weights: Counter[Piece] = Counter()
    for start in tqdm(range(0, len(passages), _PASSAGES_IN_A_PART), "counting", disable=None, leave=False):
        part = passages[start : start + _PASSAGES_IN_A_PART]
        for piece, count in Counter(chain.from_iterable(map(vocabulary.pieces, part))).items():
            weights[piece] += round(16 * count**0.75)
    return weights


def _merges(
    vocabulary: Vocabulary, pieces: Counter[Piece], count: int, allows: Callable[[bytes], bool]
) -> list[NewToken]:
    tokens = list(map(vocabulary.tokens.get, range(vocabulary.size)))
    new = []
    for left, right in continue_merges(tokens, pieces, count, allows=allows):
        tokens.append(data := (tokens[left] or b"") + (tokens[right] or b""))
        new.append(NewToken(data, (left, right)))
    return new


def _characters_and_merges(
    vocabulary: Vocabulary, count: int, texts: Sequence[str], unchanged: Sequence[str], allows: Callable[[bytes], bool]
) -> list[NewToken]:
    """SentencePiece cannot merge bytes. So it first gets all the characters that it lacks, and the best tokens stay."""
    found = {char for text in texts for char in vocabulary.normalized(text)}
    found -= {char for text in unchanged for char in vocabulary.normalized(text)}
    lacking = [c.encode() for c in sorted(found) if c.isprintable() and c.encode() not in vocabulary.ids]
    new = [NewToken(character, None) for character in lacking if allows(character)]
    wider = vocabulary.extended(new)
    pieces = _weighted_pieces(wider, texts)
    merges = _merges(wider, pieces, count, lambda token: _is_word(token) and allows(token))
    if not new:
        return merges

    tokens = dict(enumerate(new + merges, vocabulary.size))
    joins = {token.pair: (i, i) for i, token in tokens.items() if token.pair}
    counts: Counter[int] = Counter()
    for piece, weight in pieces.items():
        for i in merged(piece, joins.get):
            counts[i] += weight

    def parts(i: int) -> list[int]:
        return [part for part in tokens[i].pair or () if part in tokens]

    worth = _worth({i: counts[i] for i in tokens}, parts, wider.extended(merges))
    chosen = sorted(_filled(set(), sorted(tokens, key=lambda i: (-worth[i], i)), count, parts))
    ids_now = {i: new_id for new_id, i in enumerate(chosen, vocabulary.size)}
    return [
        NewToken(data, pair and (ids_now.get(pair[0], pair[0]), ids_now.get(pair[1], pair[1])))
        for data, pair in map(tokens.__getitem__, chosen)
    ]


def new_tokens(
    vocabulary: Vocabulary, tokenizer: Any, count: int, *, texts: Sequence[str], unchanged: Sequence[str]
) -> list[NewToken]:
    """No new merge joins two tokens that are neighbours in the `unchanged` texts, so those keep their ids."""
    tokens = vocabulary.tokens
    pairs = {pair for text in unchanged for pair in pairwise(vocabulary.encode(text))}
    barred = {tokens[left] + tokens[right] for left, right in pairs if left in tokens and right in tokens}
    names = tokenizer.convert_ids_to_tokens(sorted(vocabulary.others))
    barred |= {data for name in filter(None, names) for data in (name.encode(), unspell(name)) if data}

    def allows(token: bytes) -> bool:
        return token not in barred

    if vocabulary.is_by_characters:
        new = _characters_and_merges(vocabulary, count, texts, unchanged, allows)
    else:
        new = _merges(vocabulary, _weighted_pieces(vocabulary, texts), count, allows)
    if len(new) < count:
        raise BundleError(f"the corpus has pairs for only {len(new):,} new ids", "lower --add, or add text.")
    return new


def old_pieces(vocabulary: Vocabulary, new: Sequence[NewToken], unknown_id: int | None) -> list[list[int]]:
    """The old ids that each new token stands for."""
    pieces: dict[int, list[int]] = {}
    for i, token in enumerate(new, vocabulary.size):
        if token.pair:
            pieces[i] = [old for part in token.pair for old in pieces.get(part, [part])]
        else:
            pieces[i] = vocabulary.fallback_ids(token.data) or [unknown_id or 0]
    return list(pieces.values())

"""Restates a source's tokenizer for llama.cpp, as nearly as that can be done. `checks` says whether it is exact."""

import dataclasses
import json
import re
from collections.abc import Collection, Iterator, Mapping
from itertools import count

import numpy as np
from gguf import TokenType
from tokenizers import Tokenizer

from .. import probes
from ..families.chats.template_tags import without_added_tags
from ..formats.basics import spell
from ..formats.rank_conversion import merges_of
from ..verification.parts import PIECES, Parts, of_library
from .chat_checks import check_chats
from .names import STOP_NAMES
from .original import Original
from .splits import SPLITS, Split
from .tokenizer import GgufTokenizer
from .vocabulary import BY_SCORES, BYTE_LEVEL, STOP_ROLES, Vocabulary

_SPLIT_TEXTS = (*probes.TEXTS, "12345 a\nb", "camelCase HTTPServer don't", "नमस्ते")


def _parts_of(split: Split) -> Parts:
    model = {"type": "BPE", "vocab": {}, "merges": []}
    return of_library(Tokenizer.from_str(json.dumps({"model": model, "pre_tokenizer": split.pre_tokenizer()})))


def _nearest_split(parts: Parts | None) -> Split:
    """The split that has the source's very steps. If none has, the one that cuts some sample texts most like it."""
    if not (parts and (pieces := parts.pieces())):
        return SPLITS[1]

    def distance(split: Split) -> tuple[bool, int, bool]:
        own = _parts_of(split)
        own_pieces = own.pieces()
        assert own_pieces
        differing = sum(len({*pieces(text)} ^ {*own_pieces(text)}) for text in _SPLIT_TEXTS)
        takes_whole_pieces = bool(parts.model.settings.get("ignore_merges"))
        return own.split != parts.split, differing, split.takes_whole_pieces != takes_whole_pieces

    return min(SPLITS[:-1], key=distance)


def _filled(names: Mapping[int, str], types: Mapping[int, int], size: int) -> tuple[list[str], list[int]]:
    """llama.cpp wants a token for each of the model's rows, and no gap among the ids."""
    taken = set(names.values())
    spare = (name for number in count() if (name := f"[PAD{number}]") not in taken)
    tokens = [names[i] if names.get(i) else next(spare) for i in range(size)]
    return tokens, [types.get(i, TokenType.NORMAL) if names.get(i) else TokenType.UNUSED for i in range(size)]


def _with_added(original: Original, names: Mapping[int, str], types: Mapping[int, int]) -> tuple[list[str], list[int]]:
    added = original.library.added
    names = {**names, **{i: token.content for i, token in added.items()}}
    kinds = {i: TokenType.CONTROL if token.special else TokenType.USER_DEFINED for i, token in added.items()}
    return _filled(names, {**types, **kinds}, max(max([*names, *original.hidden_ids]) + 1, original.rows))


def _byte_level(original: Original) -> Vocabulary:
    parts, hidden = original.parts, original.hidden_ids
    data = {i: token for i, token in original.library.reference.tokens.items() if i not in hidden}
    if parts and parts.model.merges is not None:
        names = {i: name for i, name in parts.model.own_names.items() if i not in hidden}
        merges = [f"{names[left]} {names[right]}" for left, right, _ in parts.model.merges.tolist()]
    else:
        names = {i: spell(token) for i, token in data.items()}
        merges = [f"{left} {right}" for left, right in merges_of({data[i]: names[i] for i in sorted(data)})]
    # The list may not be empty. No piece holds a character outside the bytes' alphabet, so this merge is never made.
    merges = merges or ["▁ ▁"]
    return Vocabulary(BYTE_LEVEL, *_with_added(original, names, {}), merges=merges, pre=_nearest_split(parts).names[0])


def _scores(parts: Parts | None, size: int) -> list[float]:
    """A list of merges becomes scores that fall with each token's first merge."""
    scores = np.zeros(size, np.float32)
    if parts and parts.model.scores:
        scores[: len(parts.model.scores)] = parts.model.scores
    elif parts and parts.model.merges is not None:
        ids, firsts = np.unique(parts.model.merges[:, 2], return_index=True)
        scores[:] = -len(parts.model.merges)
        scores[ids] = -firsts
    return scores.tolist()


def _by_scores(original: Original) -> Vocabulary:
    parts, reference = original.library.parts, original.library.reference
    names = parts.model.names if parts else {i: t.decode().replace(" ", "▁") for i, t in reference.tokens.items()}
    types: dict[int, int] = {i: TokenType.BYTE for i, name in names.items() if re.fullmatch("<0x[0-9A-F]{2}>", name)}
    if parts and parts.model.kind == PIECES:
        types = dict(enumerate(parts.model.settings["piece types"]))  # GGUF numbers the types as SentencePiece does.
    tokens, kinds = _with_added(original, names, types)
    (ids,) = original.library.ordinary(["a"])
    adds_space = isinstance(ids, list) and bool(ids) and tokens[ids[0]].startswith("▁")
    return Vocabulary(BY_SCORES, tokens, kinds, scores=_scores(parts, len(tokens)), adds_space=adds_space)


def _is_text(token: bytes) -> bool:
    return token.decode("utf-8", "ignore").encode() == token


def _markers(original: Original, tokens: list[str]) -> dict[str, int]:
    """Without a BOS of its own, the file would get llama.cpp's default, which may be any token."""
    tokenizer = original.source.tokenizer
    stops = original.stop_ids[:1] + sorted(original.stop_ids[1:], key=lambda i: tokens[i] in STOP_NAMES)
    starts = (*original.frame[0], tokenizer.bos_token_id, *stops)
    others = {"unknown": tokenizer.unk_token_id, "padding": tokenizer.pad_token_id}
    others["bos"] = next((i for i in starts if i is not None), None)
    return dict(zip(STOP_ROLES, stops, strict=False)) | {role: i for role, i in others.items() if i is not None}


def _without_spaces_behind(template: str, markers: Collection[str]) -> str:
    filters = "".join(f" | replace({json.dumps(f'{name} ')}, {json.dumps(name)})" for name in markers if name.isascii())
    return f"{{% set whole_chat %}}{template}{{% endset %}}{{{{ whole_chat{filters} }}}}"


def _ways_to_space(vocabulary: Vocabulary) -> Iterator[Vocabulary]:
    """llama.cpp puts a space behind each marker, which Mistral's templates have already written.

    The second way takes those out of a rendered chat. The third gives up the space before a plain text.
    """
    yield vocabulary
    templates, ends = vocabulary.templates, {vocabulary.marker("bos"), vocabulary.marker("eos")}
    used = [token.content for i, token in vocabulary.added().items() if i in ends or token.content in str(templates)]
    tight = {name: _without_spaces_behind(text.removesuffix("\n"), used) for name, text in templates.items()}
    yield dataclasses.replace(vocabulary, templates=tight)
    yield dataclasses.replace(vocabulary, adds_space=False)


def nearest_vocabulary(original: Original) -> Vocabulary:
    parts, tokens = original.library.parts, original.library.reference.tokens
    is_byte_level = parts.is_byte_level if parts else not all(map(_is_text, tokens.values()))
    vocabulary = _byte_level(original) if is_byte_level else _by_scores(original)
    given = original.source.tokenizer.chat_template or {}
    templates = given if isinstance(given, dict) else {"default": given}
    vocabulary = dataclasses.replace(
        vocabulary,
        adds_bos=bool(original.frame[0]),
        markers=_markers(original, list(vocabulary.tokens)),
        templates={name: without_added_tags(text) for name, text in templates.items()},
    )
    if not (vocabulary.adds_space and templates):
        return vocabulary
    ways = _ways_to_space(vocabulary)
    return next((way for way in ways if check_chats(original, GgufTokenizer(way)).ok), vocabulary)

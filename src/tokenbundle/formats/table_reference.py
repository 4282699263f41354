"""The right ids for a plain table: its rule written out, or for scored merges the sentencepiece library."""

import itertools
from collections.abc import Callable, Iterator

from sentencepiece import SentencePieceProcessor

from ..probes import GREETING
from .reference import Encode, Reference, byte_alphabet
from .tables import FIRST_BYTE, FIRST_MERGED, Table

Piece = tuple[bytes, int | None]  # some text, and its id if the table has it
RULES = {
    "characters": "a token for each character",
    "bytes": "a token for each byte",
    "words": "a token for each word",
    "longest": "the longest match",
    "pattern": "a token for each match of a pattern",
    "scores": "llama2.c's scored merges",
}
_MOST_ROUNDS = 8


def _cutter(table: Table, tokens: dict[int, bytes]) -> Callable[[str], Iterator[Piece]]:
    ordinary = {token: i for i, token in tokens.items()}
    ids = {name.encode(): i for name, i in table.control_ids.items()} | ordinary
    starts = {token[:end] for token in ordinary for end in range(1, len(token) + 1) if table.split == "longest"}

    def units(text: str) -> list[bytes]:
        return [bytes([byte]) for byte in text.encode()] if table.is_byte_level else list(map(str.encode, text))

    def longest(text: str) -> Iterator[bytes]:
        letters, at = units(text), 0
        while at < len(letters):
            best, size, tried = letters[at], 1, b""
            for end in range(at, len(letters)):
                if (tried := tried + letters[end]) not in starts:
                    break
                if tried in ordinary:
                    best, size = tried, end + 1 - at
            yield best
            at += size

    def matches(text: str) -> Iterator[Piece]:
        at = 0
        for found in itertools.chain(table.compiled().finditer(text), [None]):
            left_out = text[at : found.start() if found else None]
            yield from ((char.encode(), None) for char in "".join(left_out.split()))
            if found:
                yield from [(found[0].encode(), ids.get(found[0].encode()))] if found[0] else ()
                at = found.end()

    def words(text: str) -> Iterator[bytes]:
        return map(str.encode, text.split())

    cut = longest if table.split == "longest" else words if table.split == "words" else units
    return matches if table.pattern else lambda text: ((piece, ids.get(piece)) for piece in cut(text))


def _by_scores(table: Table) -> Encode:
    """The table as the SentencePiece model that it was exported from. llama2.c normalises nothing, so nor does this."""
    from sentencepiece.sentencepiece_model_pb2 import ModelProto

    model, names, kinds = ModelProto(), {i: name for name, i in table.ids.items()}, ModelProto.SentencePiece
    model.trainer_spec.model_type, model.trainer_spec.byte_fallback = model.trainer_spec.BPE, True
    spec = model.normalizer_spec
    spec.add_dummy_prefix = spec.remove_extra_whitespaces = spec.escape_whitespaces = False
    for i, score in enumerate(table.scores or ()):
        # llama2.c cannot build a token with a character that is no token itself. The library could.
        is_built = i >= FIRST_MERGED and all(table.tokens.get(char, 0) >= FIRST_MERGED for char in names[i])
        kind = kinds.BYTE if FIRST_BYTE <= i < FIRST_MERGED else kinds.CONTROL if i else kinds.UNKNOWN
        name = names[i] if is_built or kind == kinds.BYTE else f"<not built: {i}>"
        model.pieces.add(piece=name, score=score, type=kinds.NORMAL if is_built else kind)
    library = SentencePieceProcessor(model_proto=model.SerializeToString())
    return lambda text: library.encode(" " + text) if text else []


def _data_of(table: Table) -> dict[int, bytes]:
    if table.is_byte_level:
        byte_of = {char: byte for byte, char in byte_alphabet().items()}
        return {i: bytes(byte_of[char] for char in name) for name, i in table.tokens.items()}
    return {
        i: bytes([i - FIRST_BYTE]) if table.scores and i < FIRST_MERGED else name.encode()
        for name, i in table.tokens.items()
    }


def reference_of(table: Table) -> Reference:
    tokens = dict(sorted(_data_of(table).items()))
    unknown_id, joiner = None if table.unk is None else table.ids[table.unk], table.joiner.encode()
    texts = tokens | {i: name.encode() for name, i in table.control_ids.items()}
    cut = _cutter(table, tokens)

    def id_of(piece: bytes, i: int | None) -> int:
        if (found := unknown_id if i is None else i) is None:
            raise ValueError(f"the table has no token for {piece.decode('utf-8', 'backslashreplace')[:40]!r}")
        return found

    def decode(ids: list[int]) -> str:
        text = joiner.join(texts[i] for i in ids).decode("utf-8", "replace")
        return text.removeprefix(" ") if table.scores else text

    def accepted(text: str) -> str:
        """Without its unknown pieces, a text may be cut in other places, so this is tried again."""
        for _ in range(_MOST_ROUNDS):
            pieces = list(cut(text))
            if all(i is not None for _, i in pieces):
                return text
            text = joiner.join(piece for piece, i in pieces if i is not None).decode("utf-8", "ignore")
        return ""

    takes_all = bool(table.scores) or unknown_id is not None
    takes_all |= table.is_byte_level and sum(len(token) == 1 for token in tokens.values()) == 256
    return Reference(
        library="sentencepiece, on the table" if table.scores else f"the table's rule ({RULES[table.split]})",
        encode=_by_scores(table) if table.scores else lambda text: list(itertools.starmap(id_of, cut(text))),
        decode=decode,
        tokens=tokens,
        spellings={i: name for name, i in table.tokens.items()},
        control_ids=table.control_ids,
        accepted=str if takes_all else accepted,
        unknown_id=unknown_id,
        rules={"split": table.split, "pattern": table.pattern, "unk": table.unk, "scores": table.scores},
        pattern=table.pattern,
        example=_example(table, tokens, cut),
    )


def _example(table: Table, tokens: dict[int, bytes], cut: Callable[[str], Iterator[Piece]]) -> str:
    """A greeting if the table can spell it, and otherwise a few of its own tokens, plain words first."""

    def is_known(text: str) -> bool:
        return {i is not None for _, i in cut(text)} == {True}

    if table.scores or is_known(GREETING):
        return GREETING
    words = sorted((token.decode("utf-8", "ignore") for token in tokens.values()), key=lambda word: not word.isalpha())
    known = list(itertools.islice(filter(is_known, words), 5))
    return next(filter(is_known, [table.joiner.join(known), *known]), "")

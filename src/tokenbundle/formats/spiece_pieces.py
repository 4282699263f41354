"""Changes to a SentencePiece model's list of pieces, made with the library's own protobuf classes."""

from collections.abc import Callable, Mapping
from itertools import groupby
from pathlib import Path
from typing import Any

from sentencepiece import SentencePieceProcessor

from ..errors import BundleError
from .basics import Added, Item
from .reference import cutter


def _parsed(data: bytes) -> Any:
    from sentencepiece import sentencepiece_model_pb2

    return sentencepiece_model_pb2.ModelProto.FromString(data)


def renumbered(data: bytes, vocab: Mapping[str, int], path: Path) -> tuple[bytes, list[int]]:
    """The model with each piece at the id that `vocab` gives it, and those ids in the order of the old ones."""
    old, new = _parsed(data), _parsed(data)
    if lost := [each.piece for each in old.pieces if each.piece not in vocab]:
        raise BundleError(
            f"its folder moves the ids, and has none for {lost[0]!r}", "name tokenizer.json instead.", place=path
        )
    ids = [vocab[each.piece] for each in old.pieces]
    pieces, names = dict(zip(ids, old.pieces, strict=True)), {i: name for name, i in vocab.items()}
    del new.pieces[:]
    for i in range(max(ids) + 1):
        if i in pieces:
            new.pieces.append(pieces[i])
        else:
            new.pieces.add(piece=names.get(i, f"<unused id {i}>"), type=new.SentencePiece.CONTROL)
    return new.SerializeToString(), ids


def renamed(data: bytes, names: Mapping[int, str], path: Path) -> bytes:
    """Spare control pieces are often given new names in the configs alone."""
    model = _parsed(data)
    for i, name in names.items():
        piece = model.pieces[i]
        if piece.type in (piece.NORMAL, piece.BYTE) or any(other.piece == name for other in model.pieces):
            raise BundleError(
                f"its id {i} is {piece.piece!r}, but the configs beside it give that id to {name!r}",
                "take both from one tokenizer, or name this file alone.",
                place=path,
            )
        piece.piece = name
    return model.SerializeToString()


def marked_encoder(
    model: SentencePieceProcessor, separating_tokens: str, added: Mapping[int, Added]
) -> Callable[[str], list[int]]:
    """Each added token becomes a user-defined symbol, and the library encodes each text between two separators."""
    proto = _parsed(model.serialized_model_proto())
    kinds = {i: proto.pieces[i].type for i in added if i < len(proto.pieces)}
    user_defined = proto.SentencePiece.USER_DEFINED
    controls = (proto.SentencePiece.CONTROL, proto.SentencePiece.UNKNOWN)
    ours = {i: t for i, t in added.items() if kinds.get(i) != user_defined or t.lstrip or t.rstrip or t.single_word}
    separators = {
        i for i in ours if separating_tokens == "all" or (separating_tokens == "control" and kinds.get(i) in controls)
    }
    symbols = {i: f"\U000f0000{i}\U000f0001" for i in ours}  # Nothing in a text can be taken for one of these.
    for symbol in symbols.values():
        proto.pieces.add(piece=symbol, type=user_defined)
    extended, cut = SentencePieceProcessor(model_proto=proto.SerializeToString()), cutter(ours, None)
    real_ids = dict(enumerate(symbols, model.get_piece_size()))

    def encode_run(parts: list[Item]) -> list[int]:
        """A run that starts or ends with a symbol has no text there, so the dummy prefix is dropped."""
        ids = extended.encode("".join(part if isinstance(part, str) else symbols[part] for part in parts))
        places = [at for at, i in enumerate(ids) if i in real_ids]
        start = places[0] if isinstance(parts[0], int) else 0
        end = places[-1] + 1 if isinstance(parts[-1], int) else None
        return [real_ids.get(i, i) for i in ids[start:end]]

    def encode(text: str) -> list[int]:
        runs = [(is_separator, list(run)) for is_separator, run in groupby(cut(text), separators.__contains__)]
        return [int(i) for is_separator, run in runs for i in (run if is_separator else encode_run(run))]

    return encode

"""A SentencePiece BPE model."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from sentencepiece import SentencePieceProcessor, sentencepiece_model_pb2

from .vocabulary import IdMap, NewToken, Pair, Vocabulary

_Model = sentencepiece_model_pb2.ModelProto
_Piece = _Model.SentencePiece


@dataclass
class Spiece(Vocabulary):
    name: str  # of its file
    data: bytes
    added: dict[int, str] = field(default_factory=dict)  # the tokens that the configs put behind the model's own
    is_by_characters = True

    def __post_init__(self) -> None:
        self.model: Any = _Model.FromString(self.data)
        self._library = SentencePieceProcessor(model_proto=self.data)
        pieces = list(enumerate(self.model.pieces))
        self.tokens = {i: each.piece.encode() for i, each in pieces if each.type == _Piece.NORMAL}
        self.others = {i for i, _ in pieces if i not in self.tokens} | self.added.keys()

    @property
    def kind(self) -> str:
        """BPE, UNIGRAM, WORD or CHAR."""
        return self.model.trainer_spec.ModelType.Name(self.model.trainer_spec.model_type)

    def join(self, pair: Pair) -> tuple[float, int] | None:
        i = self.ids.get(self.tokens[pair[0]] + self.tokens[pair[1]])
        return None if i is None else (-self.model.pieces[i].score, i)

    def encode(self, text: str) -> list[int]:
        return self._library.encode(text)

    def normalized(self, text: str) -> str:
        return self._library.normalize(text)

    def fallback_ids(self, character: bytes) -> list[int]:
        has_bytes = self.model.trainer_spec.byte_fallback
        return [self._library.piece_to_id(f"<0x{byte:02X}>") for byte in character if has_bytes]

    def needed_ids(self) -> set[int]:
        return super().needed_ids() | self.added.keys()

    def _with(self, pieces: list[Any], added: dict[int, str], **marker_ids: int) -> "Spiece":
        """A model's self-test is left out, since it would hold the new model to the old one's pieces."""
        specs = {kind.name: spec for kind, spec in self.model.ListFields() if kind.name.endswith("_spec")}
        model = _Model(pieces=pieces, **specs)
        model.trainer_spec.MergeFrom(sentencepiece_model_pb2.TrainerSpec(vocab_size=len(pieces), **marker_ids))
        return replace(self, data=model.SerializeToString(), added=added)

    def extended(self, new: Sequence[NewToken]) -> "Spiece":
        pieces = list(self.model.pieces)
        lowest = min(each.score for each in pieces)
        step = max(1.0, abs(lowest) / 2**20)  # Scores are float32, and Llama's go down to -1e9.
        for i in range(len(pieces), self.size):  # An unused piece keeps an id, and no text gives it.
            pieces.append(_Piece(piece=self.added.get(i, f"<unused id {i}>"), type=_Piece.UNUSED))
        pieces += [_Piece(piece=token.data.decode(), score=lowest - n * step) for n, token in enumerate(new, 1)]
        return self._with(pieces, self.added)

    def trimmed(self, id_map: IdMap) -> "Spiece":
        pieces = [each for i, each in enumerate(self.model.pieces) if i in id_map]
        roles = ("unk_id", "bos_id", "eos_id", "pad_id")
        marker_ids = {role: id_map.get(getattr(self.model.trainer_spec, role), -1) for role in roles}
        return self._with(pieces, {id_map[i]: name for i, name in self.added.items()}, **marker_ids)

    def files(self) -> dict[str, bytes]:
        return {self.name: self.data}

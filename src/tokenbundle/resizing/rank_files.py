"""A vocabulary of ranks, as nanochat's and the other tiktoken bundles hold it."""

import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import regex
import tiktoken

from ..bundle.names import STOCK_FILE
from ..formats.basics import Added
from ..formats.rank_conversion import tokenizer_json_of
from ..formats.rank_reference import encoding_of
from ..formats.ranks import RankVocabulary
from .vocabulary import IdMap, NewToken, Pair, Piece, Vocabulary


@dataclass
class Ranks(Vocabulary):
    tokens: dict[int, bytes]
    added: Mapping[int, Added]  # control tokens too
    pattern: str
    normal_form: str | None
    is_nanochat: bool

    def __post_init__(self) -> None:
        self.others = set(self.added)

    @cached_property
    def _encoding(self) -> tiktoken.Encoding:
        return encoding_of(self.ids, self.pattern, {})

    def join(self, pair: Pair) -> tuple[float, int] | None:
        rank = self.ids.get(self.tokens[pair[0]] + self.tokens[pair[1]])
        return None if rank is None else (rank, rank)

    def normalized(self, text: str) -> str:
        return unicodedata.normalize("NFC", text) if self.normal_form else text

    def encode(self, text: str) -> list[int]:
        return self._encoding.encode_ordinary(self.normalized(text))

    def pieces(self, text: str) -> Iterable[Piece]:
        """tiktoken does not tell its pieces. Where `regex` cuts elsewhere, only the counts are a little off."""
        version = regex.V1 if "&&" in self.pattern else regex.V0  # Only the later one intersects sets.
        return (self.cached_piece(found[0]) for found in regex.finditer(self.pattern, self.normalized(text), version))

    def extended(self, new: Sequence[NewToken]) -> "Ranks":
        return replace(self, tokens=self.tokens | {i: token.data for i, token in enumerate(new, self.size)})

    def trimmed(self, id_map: IdMap) -> "Ranks":
        tokens = {id_map[i]: token for i, token in self.tokens.items() if i in id_map}
        return replace(self, tokens=tokens, added={id_map[i]: token for i, token in self.added.items()})

    def files(self) -> dict[str, bytes]:
        ranks = RankVocabulary(self.ids, self.pattern, {token.content: i for i, token in sorted(self.added.items())})
        files = ranks.nanochat_files() if self.is_nanochat else ranks.bpe_files(self.normal_form)
        converted = tokenizer_json_of(ranks, self.normal_form, self.added)
        return files | ({STOCK_FILE: converted.encode()} if converted else {})

"""Vocabularies with a list of merges: a `tokenizer.json`, and the curriculum format."""

import json
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from tokenizers import Tokenizer

from ..bundle.names import STOCK_FILE
from ..families.trainers.curriculum import spell_escaped
from ..files import json_bytes
from ..formats import merges, settings, tokenizer_json
from ..formats.basics import spell, unspell
from ..formats.curriculum_rules import plain_encoder
from ..formats.ranks import BPE_STATE_PATH
from ..formats.saved import compact_json
from ..remote.tokenization_curriculum import HEADER, read_escaped
from .spiece_file import Spiece
from .vocabulary import SPACE, IdMap, NewToken, Pair, Piece, Vocabulary

_FALLBACK = re.compile("<0x[0-9A-F]{2}>")


def _with_new_ids(processor: Any, id_map: IdMap) -> Any:
    """A post-processor names the ids of its markers."""
    if not processor:
        return processor
    changes = {role: [processor[role][0], id_map[processor[role][1]]] for role in ("sep", "cls") if role in processor}
    markers = processor.get("special_tokens", {})
    others: dict[str, Any] = {
        "special_tokens": {name: m | {"ids": [id_map[i] for i in m["ids"]]} for name, m in markers.items()},
        "processors": [_with_new_ids(each, id_map) for each in processor.get("processors", ())],
    }
    return processor | changes | {key: value for key, value in others.items() if value}


@dataclass
class JsonMerges(Vocabulary):
    """Byte-level BPE or SentencePiece BPE. The files that restate it for slow tokenizers are kept in step."""

    description: dict[str, Any]
    has_merges_txt: bool
    state: dict[str, Any] | None  # `tokenizer/bpe.json`
    spiece: Spiece | None

    def __post_init__(self) -> None:
        self.is_by_characters = not merges.is_byte_level(self.description)
        self._model, self._added = self.description["model"], settings.added_of(self.description)
        self._vocab: dict[str, int] = self._model["vocab"]
        self._pairs = merges.pairs_of(self.description)
        # An added token may be an ordinary one too, such as a run of spaces.
        in_merges = {name for pair in self._pairs for name in (*pair, "".join(pair))}
        ordinary = {i: name for name, i in self._vocab.items() if i not in self._added or name in in_merges}
        self.tokens = {i: data for i, name in ordinary.items() if (data := self._data(name))}
        self.others = {*self._vocab.values(), *self._added} - self.tokens.keys()

    def _data(self, name: str) -> bytes | None:
        if name == self._model.get("unk_token") or (self._model.get("byte_fallback") and _FALLBACK.fullmatch(name)):
            return None
        return name.encode() if self.is_by_characters else unspell(name)

    def _name(self, data: bytes) -> str:
        return data.decode() if self.is_by_characters else spell(data)

    @cached_property
    def _library(self) -> Tokenizer:
        library = Tokenizer.from_str(json.dumps(self.description))
        tokenizer_json.make_plain(library)
        return library

    @cached_property
    def _merges(self) -> dict[Pair, tuple[float, int]]:
        vocab = self._vocab
        return {(vocab[a], vocab[b]): (rank, vocab[a + b]) for rank, (a, b) in enumerate(self._pairs)}

    def join(self, pair: Pair) -> tuple[float, int] | None:
        return self._merges.get(pair)

    def encode(self, text: str) -> list[int]:
        return self._library.encode(text, add_special_tokens=False).ids

    def normalized(self, text: str) -> str:
        text = self._library.normalizer.normalize_str(text) if self._library.normalizer else text
        return text.replace(" ", SPACE) if self.is_by_characters else text

    def fallback_ids(self, character: bytes) -> list[int]:
        names = [f"<0x{byte:02X}>" for byte in character if self.is_by_characters and self._model.get("byte_fallback")]
        return [self._vocab[name] for name in names] if all(name in self._vocab for name in names) else []

    def needed_ids(self) -> set[int]:
        return super().needed_ids() | self._added.keys()

    def pieces(self, text: str) -> Iterable[Piece]:
        if self.is_by_characters:
            return super().pieces(text)
        found = self._library.pre_tokenizer.pre_tokenize_str(self.normalized(text))
        return (self.cached_piece(piece) for piece, _ in found)

    def encode_piece(self, piece: str) -> Piece:
        return tuple(token.id for token in self._library.model.tokenize(piece))

    def _model_with(self, vocab: Mapping[str, int], pairs: Sequence[Sequence[str]]) -> dict[str, Any]:
        return self.description | {"model": self._model | {"vocab": vocab, "merges": list(map(list, pairs))}}

    def extended(self, new: Sequence[NewToken]) -> "JsonMerges":
        """`tokenizers` would move added tokens behind the new ones, unless they are in the model too."""
        tokens = self.tokens | {i: token.data for i, token in enumerate(new, self.size)}
        vocab = self._vocab | {token.content: i for i, token in sorted(self._added.items())}
        vocab |= {self._name(token.data): i for i, token in enumerate(new, self.size)}
        pairs = [[self._name(tokens[i]) for i in token.pair] for token in new if token.pair]
        description = self._model_with(vocab, [*self._pairs, *pairs])
        return replace(self, description=description, spiece=self.spiece and self.spiece.extended(new))

    def trimmed(self, id_map: IdMap) -> "JsonMerges":
        vocab = {name: id_map[i] for name, i in self._vocab.items() if i in id_map}
        description = self._model_with(vocab, [(a, b) for a, b in self._pairs if {a, b, a + b} <= vocab.keys()])
        description["post_processor"] = _with_new_ids(description.get("post_processor"), id_map)
        description = tokenizer_json.with_added_tokens(description, {id_map[i]: t for i, t in self._added.items()})
        state = self.state and self.state | {"added_ids": {n: id_map[i] for n, i in self.state["added_ids"].items()}}
        return replace(self, description=description, state=state, spiece=self.spiece and self.spiece.trimmed(id_map))

    def files(self) -> dict[str, bytes]:
        files = {STOCK_FILE: compact_json(self.description)} | (self.spiece.files() if self.spiece else {})
        if self.has_merges_txt:
            files["vocab.json"] = compact_json(self._vocab)
            files["merges.txt"] = "".join(["#version: 0.2\n", *(f"{a} {b}\n" for a, b in self._pairs)]).encode()
        return files | ({BPE_STATE_PATH: json_bytes(self.state)} if self.state else {})


@dataclass
class CurriculumMerges(Vocabulary):
    vocab: dict[str, int]
    rules: list[tuple[int, int, int]]  # the ids left, right and result
    others: set[int]

    def __post_init__(self) -> None:
        self.tokens = {i: read_escaped(name) for name, i in self.vocab.items() if i not in self.others}
        self._merges = {(a, b): (rank, i) for rank, (a, b, i) in reversed(list(enumerate(self.rules)))}

    @cached_property
    def _encode(self) -> Callable[[str], list[int]]:
        return plain_encoder(self.rules)

    def join(self, pair: Pair) -> tuple[float, int] | None:
        return self._merges.get(pair)

    def encode(self, text: str) -> list[int]:
        return self._encode(text)

    def pieces(self, text: str) -> Iterable[Piece]:
        return map(self.cached_piece, re.findall(r"\s*\S+|\s+", text))

    def extended(self, new: Sequence[NewToken]) -> "CurriculumMerges":
        vocab = self.vocab | {spell_escaped(token.data): i for i, token in enumerate(new, self.size)}
        rules = [(*token.pair, i) for i, token in enumerate(new, self.size) if token.pair]
        return replace(self, vocab=vocab, rules=self.rules + rules)

    def trimmed(self, id_map: IdMap) -> "CurriculumMerges":
        vocab = {name: id_map[i] for name, i in self.vocab.items() if i in id_map}
        rules = [(id_map[a], id_map[b], id_map[i]) for a, b, i in self.rules if {a, b, i} <= id_map.keys()]
        return CurriculumMerges(vocab, rules, {id_map[i] for i in self.others})

    def files(self) -> dict[str, bytes]:
        lines = [HEADER, f"# merge_count: {len(self.rules)}", *(f"{a} {b} {i}" for a, b, i in self.rules)]
        return {"vocab.json": json_bytes(self.vocab), "merges.txt": "".join(f"{line}\n" for line in lines).encode()}

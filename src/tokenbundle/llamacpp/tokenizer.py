"""What llama.cpp's tokenizer does with a vocabulary, restated for the `tokenizers` and sentencepiece libraries.

The tests hold this to `llama-tokenize`. The two differ only on what `checks.limits` lists.
"""

import json
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property

from gguf import TokenType
from sentencepiece import SentencePieceProcessor, sentencepiece_model_pb2
from tokenizers import Tokenizer

from ..formats.basics import Added, Item
from ..formats.failures import Failure, attempt
from ..formats.patterns import BYTES_ONLY
from ..verification.parts import PIECES, Model, Parts, of_library
from ..verification.reader import Ids, any_of
from .splits import SPLITS, split_named
from .vocabulary import BY_SCORES, BYTE_LEVEL, Vocabulary

_BYTE_NAMES = {f"<0x{byte:02X}>" for byte in range(256)}


def _cutter(tokens: Mapping[int, Added]) -> Callable[[str], list[Item]]:
    """llama.cpp cuts out every place of the longest token first, where other libraries go from left to right."""
    by_length = sorted(((token.content, i) for i, token in tokens.items()), key=lambda pair: -len(pair[0].encode()))
    has_any = any_of(name for name, _ in by_length).search

    def without(item: Item, name: str, i: int) -> list[Item]:
        first, *others = item.split(name) if isinstance(item, str) else [item]
        return [first, *(each for other in others for each in (i, other))]

    def cut(text: str) -> list[Item]:
        items: list[Item] = [text]
        for name, i in by_length if has_any(text) else ():
            if name in text:
                items = [each for item in items for each in without(item, name, i)]
        return [item for item in items if item != ""]

    return cut


class GgufTokenizer:
    """A `Comparable`. With a split that we do not know, only its table and its merges mean anything."""

    name, label = "the GGUF", None
    new_ids: frozenset[int] = frozenset()

    def __init__(self, vocabulary: Vocabulary) -> None:
        self.vocabulary, self.added = vocabulary, vocabulary.added()
        self.split = split_named(vocabulary.pre)
        self.is_known = vocabulary.model == BY_SCORES or (vocabulary.model == BYTE_LEVEL and self.split is not None)
        self._cut_all = _cutter(self.added)
        self._cut_plain = _cutter({i: token for i, token in self.added.items() if not token.special})

    @cached_property
    def _ids(self) -> dict[str, int]:
        """Without the tokens that only fill a gap."""
        pairs = enumerate(zip(self.vocabulary.tokens, self.vocabulary.types, strict=True))
        return {name: i for i, (name, kind) in pairs if kind != TokenType.UNUSED}

    @cached_property
    def _pairs(self) -> list[tuple[str, str]]:
        """The merges that can be made. Of a merge that is listed twice, the first counts."""
        ids, added = self._ids, self.added
        halves = (merge.partition(" ") for merge in dict.fromkeys(self.vocabulary.merges))
        pairs = [(left, right) for left, _, right in halves if left in ids and right in ids]
        return [(left, right) for left, right in pairs if left + right in ids or not {ids[left], ids[right]} & {*added}]

    def damage(self) -> Iterator[str]:
        """What keeps llama.cpp from loading the vocabulary, or makes it lose text."""
        for name, count in Counter(self.vocabulary.tokens).most_common(1):
            if count > 1:
                yield f"the token {name!r} has {count} ids, and llama.cpp does not load such a file"
        if self.vocabulary.model == BYTE_LEVEL:
            if not self.vocabulary.merges:
                yield "it has no merges, and llama.cpp does not load such a file"
            if lost := [left + right for left, right in self._pairs if left + right not in self._ids]:
                yield f"a merge gives {lost[0]!r}, which is no token of the file"

    @cached_property
    def _library(self) -> Tokenizer:
        split = self.split or SPLITS[0]
        model = {"type": "BPE", "vocab": self._ids, "merges": self._pairs, "ignore_merges": split.takes_whole_pieces}
        stages = {"model": model, "pre_tokenizer": split.pre_tokenizer(), "decoder": BYTES_ONLY}
        return Tokenizer.from_str(json.dumps(stages))

    @cached_property
    def _pieces(self) -> SentencePieceProcessor:
        """llama.cpp merges towards any token, whatever its type. The last piece stands for a failure."""
        vocabulary, proto = self.vocabulary, sentencepiece_model_pb2.ModelProto()
        has_bytes = _BYTE_NAMES.issubset(vocabulary.tokens)
        proto.trainer_spec.model_type, proto.trainer_spec.byte_fallback = proto.trainer_spec.BPE, has_bytes
        proto.normalizer_spec.add_dummy_prefix = proto.normalizer_spec.remove_extra_whitespaces = False
        for name, score in zip(vocabulary.tokens, vocabulary.scores, strict=True):
            kind = TokenType.BYTE if has_bytes and name in _BYTE_NAMES else TokenType.NORMAL
            proto.pieces.add(piece=name, score=score, type=kind)
        proto.pieces.add(piece="<no token>", type=TokenType.UNKNOWN)
        return SentencePieceProcessor(model_proto=proto.SerializeToString())

    @cached_property
    def parts(self) -> Parts:
        if self.vocabulary.model == BYTE_LEVEL:
            return of_library(self._library)
        return Parts(
            Model(PIECES, {i: name for name, i in self._ids.items()}, scores=self.vocabulary.scores), [], [], []
        )

    def _encode_part(self, text: str) -> list[int]:
        if self.vocabulary.model == BYTE_LEVEL:
            return self._library.encode(text).ids
        ids = self._pieces.encode(" " * self.vocabulary.adds_space + text)
        if len(self.vocabulary.tokens) in ids:
            raise ValueError("llama.cpp stops at a character that has no token")
        return ids

    def _encode(self, items: Sequence[Item]) -> list[int]:
        return [i for item in items for i in (self._encode_part(item) if isinstance(item, str) else [item])]

    def ordinary(self, texts: Sequence[str]) -> list[Ids]:
        return [attempt(self._encode, self._cut_plain(text)) for text in texts]

    def marked(self, texts: Sequence[str]) -> list[Ids]:
        return [attempt(self._encode, self._cut_all(text)) for text in texts]

    def decode(self, rows: Sequence[list[int]]) -> list[str | Failure]:
        """Only for a byte-level vocabulary."""
        return [attempt(self._library.decode, ids) for ids in rows]

"""Reads a tokenizer of any library into the same parts. Equivalent ways to write a part become one way."""

import dataclasses
import hashlib
import json
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import orjson
import tiktoken
from sentencepiece import SentencePieceProcessor
from tokenizers import Tokenizer

from ..families import Reference
from ..formats.failures import Failure, attempt
from ..formats.patterns import GPT2_PATTERN, library_pattern, steps_of
from ..formats.reference import byte_alphabet

Step = dict[str, Any]
RANKS, PIECES = "ranks", "sentencepiece"
_TO_BYTES = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": False}
# The pattern that is built into ByteLevel. It lists the contractions that GPT2_PATTERN groups.
_BUILT_IN = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
_BYTE_OF = {ord(char): byte for byte, char in byte_alphabet().items()}


@dataclass(frozen=True)
class Model:
    """What turns a piece into ids. `kind` is RANKS, PIECES, or the name of a model of `tokenizers`."""

    kind: str
    names: Mapping[int, str]  # how each id is spelled, with the added tokens
    settings: Mapping[str, Any] = field(default_factory=dict)
    merges: np.ndarray | None = None  # in order: the ids of the left half, the right half and the whole
    scores: Sequence[float] | None = None
    library: Any = None  # the library's own model
    digest: str = ""  # of a model of `tokenizers`
    own_names: Mapping[int, str] = field(default_factory=dict)  # of such a model, without the added tokens


@dataclass(frozen=True)
class Parts:
    model: Model
    normalizer: list[Step]
    split: list[Step]
    decoder: list[Step]

    @cached_property
    def is_byte_level(self) -> bool:
        return any(step["type"] == "ByteLevel" for step in (*self.split, *self.decoder))

    def data_of(self, name: str) -> bytes:
        """The text that a token's name stands for."""
        settings = self.model.settings
        name = name.removeprefix(settings.get("continuing_subword_prefix", "")) or name
        name = name.removesuffix(settings.get("end_of_word_suffix", "")) or name
        if self.is_byte_level and all(ord(char) in _BYTE_OF for char in name):
            return name.translate(_BYTE_OF).encode("latin-1")
        if re.fullmatch("<0x[0-9A-Fa-f]{2}>", name):
            return bytes.fromhex(name[3:5])
        return name.replace("▁", " ").encode()

    def normalize(self) -> Callable[[str], str] | None:
        if self.model.kind == PIECES:
            return self.model.library.normalize
        stage = _stage("normalizer", "normalizers", self.normalizer)
        return None if stage is None else stage.normalize_str

    def pieces(self) -> Callable[[str], list[tuple[str, tuple[int, int]]]] | None:
        """None if `tokenizers` cannot split in this way."""
        stage = _stage("pre_tokenizer", "pretokenizers", self.split)
        return None if stage is None else stage.pre_tokenize_str


def _stage(name: str, key: str, steps: list[Step]) -> Any:
    model = {"type": "WordLevel", "vocab": {}, "unk_token": ""}
    built = attempt(Tokenizer.from_str, json.dumps({"model": model, name: {"type": "Sequence", key: steps}}))
    return None if isinstance(built, Failure) else getattr(built, name)


def _by_regex(pattern: str) -> Step:
    pattern = GPT2_PATTERN if pattern == _BUILT_IN else pattern
    return {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": False}


def _plain_split(step: Step) -> list[Step]:
    if step["type"] == "ByteLevel" and step["add_prefix_space"]:
        return [step | {"trim_offsets": True}]
    if step["type"] == "ByteLevel":
        return [_by_regex(GPT2_PATTERN), _TO_BYTES] if step["use_regex"] else [_TO_BYTES]
    return [_by_regex(_BUILT_IN) if step == _by_regex(GPT2_PATTERN) | {"pattern": {"Regex": _BUILT_IN}} else step]


def of_stages(model: Model, stages: Mapping[str, Any]) -> Parts:
    """`stages` are as `tokenizers` writes them, with no field left out."""
    split = [plain for step in steps_of(stages["pre_tokenizer"]) for plain in _plain_split(step)]
    decoder = [_TO_BYTES if step["type"] == "ByteLevel" else step for step in steps_of(stages["decoder"], "decoders")]
    # With no decoder, tokens are joined by spaces. With an empty sequence of them, they are not.
    return Parts(
        model, steps_of(stages["normalizer"], "normalizers"), split, decoder if stages["decoder"] else [{"type": None}]
    )


def _model_of(library: Tokenizer) -> Model:
    state = library.model.__getstate__()
    content, digest = orjson.loads(state), hashlib.sha256(state).hexdigest()
    del state
    kind, vocab, pairs = content.pop("type"), content.pop("vocab"), content.pop("merges", None)
    settings = {key: value for key, value in content.items() if value not in (None, "") and value is not False}
    if "unk_token" not in settings:
        settings.pop("fuse_unk", None)
    scores, merges = None, None
    if isinstance(vocab, list):
        names, scores = {i: name for i, (name, _) in enumerate(vocab)}, [score for _, score in vocab]
    else:
        names = {i: name for name, i in vocab.items()}
    if pairs is not None:
        skip = len(settings.get("continuing_subword_prefix", ""))
        ids = (vocab.get(name, -1) for left, right in pairs for name in (left, right, left + right[skip:]))
        merges = np.fromiter(ids, np.int32, 3 * len(pairs)).reshape(-1, 3)
    added = {i: token.content for i, token in library.get_added_tokens_decoder().items()}
    return Model(kind, names | added, settings, merges, scores, library.model, digest, names)


def of_library(library: Tokenizer) -> Parts:
    stages = {name: getattr(library, name) for name in ("normalizer", "pre_tokenizer", "decoder")}
    described = {name: None if stage is None else json.loads(stage.__getstate__()) for name, stage in stages.items()}
    return of_stages(_model_of(library), described)


def _of_ranks(reference: Reference) -> Parts:
    """A pattern that the two libraries may read differently is marked, so that it equals none of `tokenizers`."""
    assert reference.pattern is not None
    restated = library_pattern(reference.pattern)
    split = _by_regex(restated) if restated else _by_regex(reference.pattern) | {"library": "tiktoken"}
    # Python's tables are newer than those of `tokenizers`.
    normalizer = [{"type": reference.normal_form, "library": "Python"}] if reference.normal_form else []
    model = Model(RANKS, reference.spellings, {"ignore_merges": True})
    return Parts(model, normalizer, [split, _TO_BYTES], [_TO_BYTES])


def _of_sentencepiece(library: SentencePieceProcessor) -> Parts:
    from sentencepiece import sentencepiece_model_pb2

    proto = sentencepiece_model_pb2.ModelProto.FromString(library.serialized_model_proto())
    trainer, pieces = proto.trainer_spec, proto.pieces
    settings = {name: getattr(trainer, name) for name in ("model_type", "byte_fallback", "treat_whitespace_as_suffix")}
    settings["piece types"] = bytes(piece.type for piece in pieces)
    names, scores = dict(enumerate(piece.piece for piece in pieces)), [piece.score for piece in pieces]

    def rules(spec: Any) -> Step:
        fields = ("precompiled_charsmap", "add_dummy_prefix", "remove_extra_whitespaces", "escape_whitespaces")
        return {"type": PIECES} | {name: getattr(spec, name) for name in fields}

    decoder = [rules(proto.denormalizer_spec) | {"unknown": trainer.unk_surface}]
    model = Model(PIECES, names, settings, scores=scores, library=library)
    return Parts(model, [rules(proto.normalizer_spec)], [{"type": PIECES}], decoder)


def of_reference(reference: Reference) -> Parts | None:
    """None where the ids come from a rule in code."""
    original = reference.original
    if isinstance(original, tiktoken.Encoding):
        return _of_ranks(reference)
    if isinstance(original, SentencePieceProcessor):
        return _of_sentencepiece(original)
    if not isinstance(original, Tokenizer):
        return None
    parts = of_library(original)
    # A byte-level family gives the library no decoder, and joins the bytes itself.
    return parts if reference.decode == original.decode else dataclasses.replace(parts, decoder=[_TO_BYTES])

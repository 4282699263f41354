# SPDX-License-Identifier: MIT
"""Any SentencePiece model, with the `sentencepiece` library's ids."""

import re
from itertools import groupby
from pathlib import Path
from typing import Any

from sentencepiece import SentencePieceProcessor

from .bundle_base import CutText, FilePath, PythonBundleTokenizer, Span, checked_ids, package

MODEL_NAME = "tokenizer.model"
MEGATRON_NAMES = {"AbstractTokenizer", "SPieceTokenizer", "ExtraTokens", "encode_pieces"}
MEGATRON_NAMES |= {"instantiate_extra_tokens", "get_tokenizer_and_extra_tokens"}
SPACE = "▁"
_STAND_IN = "\ufdd0\U0010fffe\ufdef\U0001ffff"  # takes the place of an added token; real text has none of these
# The model's protobuf is searched and extended as plain bytes, so that readers need no protobuf package.
_SCORE, _USER_DEFINED = rb"(\x15.{4})?", b"\x18\x04"


def pieces_of(model: SentencePieceProcessor) -> list[str]:
    return model.id_to_piece(list(range(model.get_piece_size())))


def read_model(path: FilePath) -> SentencePieceProcessor:
    refusal = f"{path}: cut off, or not a SentencePiece model; pass the .model that training wrote."
    model, data = SentencePieceProcessor(), Path(path).read_bytes()
    try:
        model.LoadFromSerializedProto(data)
        last_piece = pieces_of(model)[-1]
    except (RuntimeError, UnicodeDecodeError) as error:
        raise ValueError(refusal) from error
    # The settings follow the pieces. If the file is cut off before them, the library loads it with wrong ones.
    if re.search(re.escape(last_piece.encode()) + _SCORE + rb"(\x18.)?\Z", data[-9000:], re.DOTALL):
        raise ValueError(refusal)
    return model


def _field(number: int, data: bytes) -> bytes:
    return bytes([number << 3 | 2, len(data)]) + data


class DummyPrefix:
    """The switch for the space that is put before each text. It is part of the model, so a save keeps it."""

    sp_model: SentencePieceProcessor

    @property
    def has_dummy_prefix(self) -> bool:
        normalized = self.sp_model.normalize("a")
        return normalized != normalized.strip(f"{SPACE} ")

    def set_add_dummy_prefix(self, add_dummy_prefix: bool = False) -> None:
        setting = _field(3, bytes([3 << 3, bool(add_dummy_prefix)]))  # normalizer_spec { add_dummy_prefix }
        self.sp_model = SentencePieceProcessor(model_proto=self.sp_model.serialized_model_proto() + setting)


class SPieceHFTokenizer(DummyPrefix, PythonBundleTokenizer):
    """The transformers class. It adds no marker unless `add_bos_token` or `add_eos_token` is set.

    An added token stands in a text as a user-defined symbol would, unless it separates two texts, each with its own
    dummy prefix. The setting `separating_tokens` says which do: the model's "control" pieces, "all", or "none".
    """

    auto_name = "tokenization_spiece.SPieceHFTokenizer"
    vocab_files_names = {"vocab_file": MODEL_NAME, "t5_file": "spiece.model", "xlm_file": "sentencepiece.bpe.model"}

    def __init__(
        self,
        vocab_file: FilePath | None,
        *,
        add_bos_token: bool = False,
        add_eos_token: bool = False,
        add_dummy_prefix: bool | None = None,
        **config: Any,
    ) -> None:
        found = [vocab_file, config.pop("t5_file", None), config.pop("xlm_file", None)]
        if not (path := next(filter(None, found), None)):
            raise ValueError(f"there is no {MODEL_NAME}; SPieceHFTokenizer needs it.")
        self.sp_model = model = read_model(path)
        self.separating_tokens = config.get("separating_tokens", "control")
        if self.separating_tokens not in ("control", "all", "none"):
            raise ValueError(f"separating_tokens is {self.separating_tokens!r}; give 'control', 'all' or 'none'.")
        own_ids = {"bos": model.bos_id(), "eos": model.eos_id(), "unk": model.unk_id(), "pad": model.pad_id()}
        roles = {f"{role}_token": model.id_to_piece(i) if i >= 0 else None for role, i in own_ids.items()}
        roles["pad_token"] = roles["pad_token"] or config.get("eos_token", roles["eos_token"])
        config = {**roles, **config, "add_bos_token": add_bos_token, "add_eos_token": add_eos_token}
        for role in ("bos", "eos"):
            if config[f"add_{role}_token"] and config[f"{role}_token"] is None:
                raise ValueError(f"{path}: add_{role}_token is set, but the model has no {role.upper()} piece.")
        pieces = pieces_of(model)
        data = [
            bytes.fromhex(piece[3:5]) if model.is_byte(i) else piece.replace(SPACE, " ").encode()
            for i, piece in enumerate(pieces)
        ]
        control_ids = {piece: i for i, piece in enumerate(pieces) if model.is_control(i) or model.is_unknown(i)}
        super().__init__(pieces, data, {MODEL_NAME: model.serialized_model_proto()}, control_ids, config)
        if add_dummy_prefix is not None:
            self.set_add_dummy_prefix(add_dummy_prefix)

    def set_add_dummy_prefix(self, add_dummy_prefix: bool = False) -> None:
        super().set_add_dummy_prefix(add_dummy_prefix)
        self.vocabulary_files = {MODEL_NAME: self.sp_model.serialized_model_proto()}
        self.derived.clear()

    def tokens_to_find(self, in_chat: bool = False) -> dict[int, Any]:
        """The model finds its own user-defined symbols, unless they have rules that it does not know."""

        def is_left_to_model(i: int, token: Any) -> bool:
            name = token.content.encode()
            if i >= self.vocab_size or len(name) > 127 or token.lstrip or token.rstrip or token.single_word:
                return False
            fields = re.escape(_field(1, name)) + _SCORE + _USER_DEFINED
            return token.content not in self.control_ids and bool(re.search(fields, model, re.DOTALL))

        model = self.vocabulary_files[MODEL_NAME]
        return {i: token for i, token in self.added_tokens_decoder.items() if not is_left_to_model(i, token)}

    def separators(self) -> set[int]:
        if "separators" not in self.derived:
            control = self.control_ids.values() if self.separating_tokens == "control" else ()
            self.derived["separators"] = set(self.tokens_to_find() if self.separating_tokens == "all" else control)
        return self.derived["separators"]

    def _in_context(self, text: CutText, index: int) -> tuple[SentencePieceProcessor, str, str, str]:
        """`(model, before, part, behind)`. A neighbouring token that does not separate texts gets a stand-in."""
        part, sides = text[text.parts[index].start : text.parts[index].end], (index - 1, index + 1)
        joins = [0 <= at < len(text.parts) and text.parts[at].token_id not in self.separators() for at in sides]
        if not any(joins) or _STAND_IN in part:
            return self.sp_model, "", part, ""
        if "with stand-in" not in self.derived:
            data = self.vocabulary_files[MODEL_NAME] + _field(1, _field(1, _STAND_IN.encode()) + _USER_DEFINED)
            self.derived["with stand-in"] = SentencePieceProcessor(model_proto=data)
        return self.derived["with stand-in"], _STAND_IN * joins[0], part, _STAND_IN * joins[1]

    def _between(self, ids: list[int], before: str, behind: str) -> slice:
        start = ids.index(self.vocab_size) + 1 if before else 0
        return slice(start, ids.index(self.vocab_size, start) if behind else None)

    def encode_part(self, text: CutText, index: int) -> list[int]:
        model, before, part, behind = self._in_context(text, index)
        ids = model.encode(before + part + behind)
        return ids[self._between(ids, before, behind)]

    def locate_part(self, text: CutText, index: int) -> list[tuple[int, Span]]:
        model, before, part, behind = self._in_context(text, index)
        if hasattr(model, "encode_as_offset_mapping"):  # sentencepiece 0.2.2 replaced its immutable protos.
            found = model.encode_as_offset_mapping(before + part + behind)
            ids, spans = found["ids"], found["offsets"]
        else:
            pieces = model.encode_as_immutable_proto(before + part + behind).pieces
            ids, spans = [piece.id for piece in pieces], [(piece.begin, piece.end) for piece in pieces]
        inner, shift = self._between(ids, before, behind), text.parts[index].start - len(before)
        ids, spans = ids[inner], [(start + shift, end + shift) for start, end in spans[inner]]
        for at in reversed(range(1, len(ids))):  # The library gives a character only to the last of its byte pieces.
            if model.is_byte(ids[at]) and b"\x80" <= self.data[ids[at]] < b"\xc0":
                spans[at - 1] = spans[at]
        return list(zip(ids, spans, strict=True))

    def _decode_row(self, ids: object, skip_special_tokens: bool) -> str:
        """The library drops control pieces and strips a first space, so it decodes the runs between added tokens."""
        if (key := ("added tokens", skip_special_tokens)) not in self.derived:
            tokens = self.added_tokens_decoder
            self.derived[key] = tokens, {i for i, token in tokens.items() if token.special and skip_special_tokens}
        (added, skipped), model, texts, context = self.derived[key], self.sp_model, [], []
        kept = [i for i in checked_ids(ids) if i not in skipped and (i < self.vocab_size or i in added)]
        for is_added, (*run,) in groupby(kept, added.__contains__):
            if is_added:
                texts += [added[i].content for i in run]
                context = [] if run[-1] in self.separators() else [model.unk_id()]
            else:
                texts.append(model.decode(context + run)[len(model.decode(context)) :])
        return "".join(texts)


def __getattr__(name: str) -> object:
    """The interface of Megatron-style training code is in the package, since no reader of a bundle needs it."""
    if name not in MEGATRON_NAMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    if not package:
        raise ImportError(f"{name} needs the tokenbundle package; install it.")
    return package.megatron(name)

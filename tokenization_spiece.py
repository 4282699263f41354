# SPDX-License-Identifier: MIT
"""Any SentencePiece model, with the `sentencepiece` library's ids: for transformers, and for Megatron-style code."""

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
from sentencepiece import SentencePieceProcessor

from .bundle_base import CutText, FilePath, PythonBundleTokenizer, Span, checked_ids, refuse_surrogates

MODEL_NAME = "tokenizer.model"
SPACE = "▁"
_STAND_IN = "\ufdd0\U0010fffe\ufdef\U0001ffff"  # for any added token; these are no characters
# Readers need no protobuf package: a model is searched for a piece's fields, and fields are appended to it.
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
    # The settings follow the pieces. The library loads a file that ends with a piece, but wrongly.
    if re.search(re.escape(last_piece.encode()) + _SCORE + rb"(\x18.)?\Z", data[-9000:], re.DOTALL):
        raise ValueError(refusal)
    return model


def _field(number: int, data: bytes) -> bytes:
    return bytes([number << 3 | 2, len(data)]) + data


class _DummyPrefix:
    """The switch for the space that is put before each text. It is part of the model, so a save keeps it."""

    sp_model: SentencePieceProcessor

    @property
    def has_dummy_prefix(self) -> bool:
        normalized = self.sp_model.normalize("a")
        return normalized != normalized.strip(f"{SPACE} ")

    def set_add_dummy_prefix(self, add_dummy_prefix: bool = False) -> None:
        setting = _field(3, bytes([3 << 3, bool(add_dummy_prefix)]))  # normalizer_spec { add_dummy_prefix }
        self.sp_model = SentencePieceProcessor(model_proto=self.sp_model.serialized_model_proto() + setting)


class SPieceHFTokenizer(_DummyPrefix, PythonBundleTokenizer):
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
        """The model for a part, and the part between stand-ins for those neighbours that do not separate."""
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
        """The library drops control pieces and strips a text's first space, so it gets the runs between them."""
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


class AbstractTokenizer(ABC):
    """What Megatron-style training code expects of a tokenizer."""

    def __init__(self, name: str) -> None:
        self.name = name

    @property
    @abstractmethod
    def vocab_size(self) -> int: ...

    @property
    @abstractmethod
    def vocab(self) -> dict[str, int]: ...

    @property
    @abstractmethod
    def inv_vocab(self) -> dict[int, str]: ...

    @abstractmethod
    def tokenize(self, text: str) -> list[int]: ...

    def _lacks(self, what: str) -> NotImplementedError:
        return NotImplementedError(f"{what} is not provided by the {self.name} tokenizer")

    def detokenize(self, token_ids: object) -> object:
        raise self._lacks("detokenize")

    @property
    def cls(self) -> int:
        raise self._lacks("CLS")

    @property
    def sep(self) -> int:
        raise self._lacks("SEP")

    @property
    def pad(self) -> int:
        raise self._lacks("PAD")

    @property
    def eod(self) -> int:
        raise self._lacks("EOD")

    @property
    def mask(self) -> int:
        raise self._lacks("MASK")


def encode_pieces(sp_model: SentencePieceProcessor, text: str, sample: bool = False) -> list[str]:
    sampling = {"enable_sampling": True, "nbest_size": 64, "alpha": 0.1} if sample else {}
    return sp_model.encode(refuse_surrogates(text), out_type=str, **sampling)


class SPieceTokenizer(_DummyPrefix, AbstractTokenizer):
    """Ids that the model lacks, such as `pad_id`, are -1, as in the library."""

    def __init__(self, spm_file: FilePath) -> None:
        super().__init__("SentencePiece")
        self.sp_model = model = read_model(spm_file)
        self._pieces = pieces_of(model)
        self._vocab = {piece: i for i, piece in enumerate(self._pieces)}
        self._inv_vocab = dict(enumerate(self._pieces))
        self._control_ids = {i for i in self._inv_vocab if model.is_control(i) or model.is_unknown(i)}
        self.pad_id = self.pad_token_id = model.pad_id()
        self.eos_id = self.eos_token_id = model.eos_id()
        self.bos_id, self.unk_id = model.bos_id(), model.unk_id()
        self.eod_id = self._vocab.get("</s>", self.eos_id)
        self.special_ids = {self.pad_id, self.bos_id, self.eos_id, self.unk_id, self.eod_id} - {-1}
        self.index_2_numbytes = np.array(
            [1 if model.is_byte(i) else len(piece.replace(SPACE, "").encode()) for i, piece in enumerate(self._pieces)]
        )

    @property
    def vocab_size(self) -> int:
        return len(self._pieces)

    @property
    def vocab(self) -> dict[str, int]:
        return self._vocab

    @property
    def inv_vocab(self) -> dict[int, str]:
        return self._inv_vocab

    @property
    def eod(self) -> int:
        if self.eod_id < 0:
            raise self._lacks("EOD")
        return self.eod_id

    def add_special_id(self, token_id: int) -> None:
        self.special_ids.update(checked_ids([token_id], self.vocab_size))

    def tokenize(self, text: str) -> list[int]:
        return self.encode(text)

    def encode(self, text: str, bos: bool = False, eos: bool = False) -> list[int]:
        if bos and self.bos_id < 0:
            raise ValueError("this model has no BOS piece.")
        if eos and self.eos_id < 0:
            raise ValueError("this model has no EOS piece.")
        return [self.bos_id] * bos + self.sp_model.encode(refuse_surrogates(text)) + [self.eos_id] * eos

    def encode_pieces(self, text: str, sample: bool = False) -> list[str]:
        return encode_pieces(self.sp_model, text, sample)

    def detokenize(self, token_ids: object) -> list[str]:
        return [self._pieces[i] for i in checked_ids(token_ids, self.vocab_size)]

    def decode_pieces(self, pieces: Sequence[str]) -> str:
        return self.sp_model.decode_pieces(list(pieces)) if pieces else ""

    def decode(self, token_ids: object, skip_special_tokens: bool = False) -> str:
        """The library drops control pieces, so it is given the runs between them."""
        ids = [
            i for i in checked_ids(token_ids, self.vocab_size) if not (skip_special_tokens and i in self.special_ids)
        ]
        runs = [(is_control, list(run)) for is_control, run in groupby(ids, self._control_ids.__contains__)]
        return "".join(
            "".join(self.detokenize(run)) if is_control else self.sp_model.decode(run) for is_control, run in runs
        )

    def get_token_id(self, token: str) -> int:
        return self._vocab.get(token, self.unk_id)

    def convert_tokens_to_ids(self, tokens: str | Sequence[str]) -> Any:
        return self.get_token_id(tokens) if isinstance(tokens, str) else [self.get_token_id(token) for token in tokens]

    def get_array_bytes(self, array: Any) -> int:
        """The sum of `index_2_numbytes` over some ids. One past the vocabulary, such as an audio code, counts 2."""
        ids = np.ravel(array.tolist() if hasattr(array, "cpu") else array)
        if ids.size and (ids.dtype.kind not in "iu" or ids.min() < 0):
            at = int(ids.argmin()) if ids.dtype.kind in "iu" else 0
            raise ValueError(f"{ids[at].item()!r} at position {at} is not an id.")
        inside = ids[ids < self.vocab_size].astype(int)
        return int(self.index_2_numbytes[inside].sum()) + 2 * (ids.size - inside.size)


@dataclass
class ExtraTokens:
    msg_end: int
    user_msg_start: int
    assistant_msg_start: int
    name_end: int
    media_begin: int
    media_content: int
    media_end: int
    pad: int


def instantiate_extra_tokens(tokenizer: object) -> ExtraTokens:
    if not isinstance(tokenizer, SPieceTokenizer):
        raise ValueError(f"extra tokens need an SPieceTokenizer, not a {type(tokenizer).__name__}.")
    names = [f"[extra_id_{number}]" for number in (0, 1, 2, 12, 13, 14, 15)]
    if missing := [name for name in names if name not in tokenizer.vocab]:
        raise ValueError(f"this model lacks {', '.join(missing)}; train it with them as user_defined_symbols.")
    ids = [tokenizer.vocab[name] for name in names] + [tokenizer.pad_id]
    return ExtraTokens(*ids)


def get_tokenizer_and_extra_tokens(
    path: FilePath = "resources/tokenizer/160k.model",
) -> tuple[SPieceTokenizer, ExtraTokens]:
    tokenizer = SPieceTokenizer(path)
    tokenizer.set_add_dummy_prefix(False)
    return tokenizer, instantiate_extra_tokens(tokenizer)

"""Any SentencePiece model, with the `sentencepiece` library's ids: for transformers, and for Megatron-style code."""

import codecs
import os
import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numpy as np
from sentencepiece import SentencePieceProcessor

from .bundle_base import BundleTable, checked_ids
from .bundle_calls import BundleCalls, refuse_surrogates
from .bundle_files import BundleFiles, read_bytes
from .bundle_offsets import BundleOffsets
from .bundle_portable import PortableEncoder

SPACE = "▁"


def _read_model(path: str | os.PathLike[str]) -> SentencePieceProcessor:
    refusal = f"{path}: cut off, or not a SentencePiece model; pass the .model that training wrote."
    model, data = SentencePieceProcessor(), read_bytes(path)
    try:
        model.LoadFromSerializedProto(data)
        last_piece = model.id_to_piece(list(range(model.get_piece_size())))[-1]
    except (RuntimeError, UnicodeDecodeError) as error:
        raise ValueError(refusal) from error
    # The settings follow the pieces. The library loads a file that ends with a piece's score and type, but wrongly.
    if re.search(re.escape(last_piece.encode()) + rb"\x15.{4}(\x18.)?\Z", data[-9000:], re.DOTALL):
        raise ValueError(refusal)
    return model


def _has_dummy_prefix(model: SentencePieceProcessor) -> bool:
    normalized = model.normalize("a")
    return normalized != normalized.strip(f"{SPACE} ")


def _with_dummy_prefix(model: SentencePieceProcessor, on: bool) -> SentencePieceProcessor:
    # A protobuf field that is appended overrides the earlier one. This is normalizer_spec (3) { add_dummy_prefix (3) }.
    return SentencePieceProcessor(model_proto=model.serialized_model_proto() + bytes([0x1A, 2, 0x18, bool(on)]))


def _piece_bytes(model: SentencePieceProcessor) -> list[bytes | None]:
    pieces = model.id_to_piece(list(range(model.get_piece_size())))
    return [
        bytes([int(p[3:5], 16)]) if model.is_byte(i) else p.replace(SPACE, " ").encode() for i, p in enumerate(pieces)
    ]


def _control_ids(model: SentencePieceProcessor) -> list[int]:
    return [i for i in range(model.get_piece_size()) if model.is_control(i) or model.is_unknown(i)]


def _decode(model: SentencePieceProcessor, ids: list[int], spelled: dict[int, str], skipped: Collection[int]) -> str:
    """The library drops control tokens, so it is given the runs between those in `spelled`."""
    runs = groupby((i for i in ids if i not in skipped), spelled.__contains__)
    return "".join("".join(map(spelled.__getitem__, run)) if marks else model.decode(list(run)) for marks, run in runs)


class SPieceStream:
    """Decodes id by id. The library strips a text's first space, so each step decodes after a little context."""

    def __init__(self, tokenizer: "SPieceHFTokenizer", skip_special_tokens: bool) -> None:
        self._tokenizer, self._skip = tokenizer, skip_special_tokens
        self._context: list[int] = []
        self._held: list[int] = []  # the byte pieces of an unfinished character

    def step(self, token_ids: Any) -> str:
        table: list[Any] = self._tokenizer._table(self._skip)
        ids = self._held + [i for i in checked_ids(token_ids, table) if table[i]]
        tail = b"".join(table[i] if self._tokenizer._is_byte(i) else b" " for i in ids[-3:])
        ready = len(ids) - (len(tail) - codecs.utf_8_decode(tail, "replace", False)[1])
        self._held = ids[ready:]
        return self._text(ids[:ready])

    def flush(self) -> str:
        text, self._held, self._context = self._text(self._held), [], []
        return text

    def _text(self, ids: list[int]) -> str:
        tokenizer, texts = self._tokenizer, []
        for marks, run in groupby(ids, tokenizer._added.__contains__):
            context = [] if marks else self._context
            both = [*context, *run]
            text = tokenizer._decode(both)
            texts.append(text[len(tokenizer._decode(context)) :])
            # Once a run has given text, any plain piece will do as context. Until then it is spaces, and two will do.
            self._context = [] if marks else [tokenizer._plain_id] if text else both[-2:]
        return "".join(texts)


class SPieceHFTokenizer(BundleCalls, BundleOffsets, BundleFiles, BundleTable):
    """The transformers class. It adds no marker unless `add_bos_token` or `add_eos_token` is set."""

    auto_name = "tokenization_spiece.SPieceHFTokenizer"
    vocab_files_names = {"vocab_file": "tokenizer.model"}

    def __init__(
        self,
        vocab_file: str | os.PathLike[str],
        *,
        add_bos_token: bool = False,
        add_eos_token: bool = False,
        add_dummy_prefix: bool | None = None,
        **kwargs: Any,
    ) -> None:
        model = _read_model(vocab_file)
        pieces = model.id_to_piece(list(range(model.get_piece_size())))
        own = {"bos": model.bos_id(), "eos": model.eos_id(), "unk": model.unk_id(), "pad": model.pad_id()}
        roles = {f"{role}_token": pieces[i] if i >= 0 else None for role, i in own.items()}
        roles["pad_token"] = roles["pad_token"] or kwargs.get("eos_token", roles["eos_token"])
        super().__init__(pieces, _piece_bytes(model), {pieces[i]: i for i in _control_ids(model)}, **(roles | kwargs))
        for role, wanted in (("bos", add_bos_token), ("eos", add_eos_token)):
            if wanted and getattr(self, f"{role}_token") is None:
                raise ValueError(f"{vocab_file}: add_{role}_token is set, but the model has no {role.upper()} piece.")
        self.sp_model, self.add_bos_token, self.add_eos_token = model, add_bos_token, add_eos_token
        plain = (
            i for i, piece in enumerate(pieces) if piece.strip(SPACE) and not (model.is_byte(i) or i in self._added)
        )
        self._plain_id = next(plain, model.unk_id())
        if add_dummy_prefix is not None:
            self.set_add_dummy_prefix(add_dummy_prefix)

    @classmethod
    def _find_state(cls, find: Any) -> dict[str, str | None]:
        return {"vocab_file": find("tokenizer.model") or find("spiece.model") or find("sentencepiece.bpe.model")}

    @property
    def has_dummy_prefix(self) -> bool:
        return _has_dummy_prefix(self.sp_model)

    def set_add_dummy_prefix(self, add_dummy_prefix: bool = False) -> None:
        """Switches the space that is put before each text. The switch is part of the model, so a save keeps it."""
        self.sp_model = _with_dummy_prefix(self.sp_model, add_dummy_prefix)
        self._derived.pop("encoder", None)

    def _new_encoder(self) -> PortableEncoder:
        return PortableEncoder(self.sp_model.encode, releases_gil=True)

    def _locate(self, text: str) -> tuple[list[int], Any]:
        if hasattr(self.sp_model, "encode_as_offset_mapping"):  # sentencepiece 0.2.2 replaced its immutable protos.
            found = self.sp_model.encode_as_offset_mapping(text)
            ids, spans = found["ids"], found["offsets"]
        else:
            pieces = self.sp_model.encode_as_immutable_proto(text).pieces
            ids, spans = [piece.id for piece in pieces], [(piece.begin, piece.end) for piece in pieces]
        offsets = np.array(spans, int).reshape(len(ids), 2)
        # The library gives a character to the last of its byte pieces, and nothing to the others.
        for i in reversed(range(len(ids) - 1)):
            if self._is_byte(ids[i + 1]) and self._data[ids[i + 1]][0] & 0xC0 == 0x80:
                offsets[i] = offsets[i + 1]
        return ids, offsets

    def _is_byte(self, token_id: int) -> bool:
        return token_id < self.vocab_size and self.sp_model.is_byte(token_id)

    def _decode(self, token_ids: list[Any], skip_special_tokens: bool = False, **kwargs: Any) -> str:
        spelled = {i: token.content for i, token in self._added.items()}
        skipped = {i for i, token in self._added.items() if token.special and skip_special_tokens}
        return _decode(self.sp_model, checked_ids(token_ids, self._data), spelled, skipped)

    def stream_decoder(self, *, skip_special_tokens: bool = False) -> SPieceStream:
        return SPieceStream(self, skip_special_tokens)

    def _state_files(self) -> dict[str, bytes]:
        return {"tokenizer.model": self.sp_model.serialized_model_proto()}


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

    def detokenize(self, token_ids: Any) -> Any:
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


class SPieceTokenizer(AbstractTokenizer):
    """Ids that the model lacks, such as `pad_id`, are -1, as in the library."""

    def __init__(self, spm_file: str | os.PathLike[str]) -> None:
        super().__init__("SentencePiece")
        self.sp_model = model = _read_model(spm_file)
        self._pieces: list[str] = model.id_to_piece(list(range(model.get_piece_size())))
        self._vocab = {piece: i for i, piece in enumerate(self._pieces)}
        self._inv_vocab = dict(enumerate(self._pieces))
        self._spelled = {i: self._pieces[i] for i in _control_ids(model)}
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

    @property
    def has_dummy_prefix(self) -> bool:
        return _has_dummy_prefix(self.sp_model)

    def set_add_dummy_prefix(self, add_dummy_prefix: bool = False) -> None:
        self.sp_model = _with_dummy_prefix(self.sp_model, add_dummy_prefix)

    def add_special_id(self, token_id: int) -> None:
        self.special_ids.update(checked_ids([token_id], self._pieces))

    def tokenize(self, text: str) -> list[int]:
        return self.encode(text)

    def encode(self, text: str, bos: bool = False, eos: bool = False) -> list[int]:
        if (bos and self.bos_id < 0) or (eos and self.eos_id < 0):
            raise ValueError(f"this model has no {'BOS' if bos and self.bos_id < 0 else 'EOS'} piece.")
        return [self.bos_id] * bos + self.sp_model.encode(refuse_surrogates(text)) + [self.eos_id] * eos

    def encode_pieces(self, text: str, sample: bool = False) -> list[str]:
        return encode_pieces(self.sp_model, text, sample)

    def detokenize(self, token_ids: Any) -> list[str]:
        return [self._pieces[i] for i in checked_ids(token_ids, self._pieces)]

    def decode_pieces(self, pieces: Sequence[str]) -> str:
        return self.sp_model.decode_pieces(list(pieces)) if pieces else ""

    def decode(self, token_ids: Any, skip_special_tokens: bool = False) -> str:
        skipped = self.special_ids if skip_special_tokens else ()
        return _decode(self.sp_model, checked_ids(token_ids, self._pieces), self._spelled, skipped)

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


def instantiate_extra_tokens(tokenizer: Any) -> ExtraTokens:
    if not isinstance(tokenizer, SPieceTokenizer):
        raise ValueError(f"extra tokens need an SPieceTokenizer, not a {type(tokenizer).__name__}.")
    names = [f"[extra_id_{number}]" for number in (0, 1, 2, 12, 13, 14, 15)]
    if missing := [name for name in names if name not in tokenizer.vocab]:
        raise ValueError(f"this model lacks {', '.join(missing)}; train it with them as user_defined_symbols.")
    return ExtraTokens(*[*(tokenizer.vocab[name] for name in names), tokenizer.pad_id])


def get_tokenizer_and_extra_tokens(
    path: str | os.PathLike[str] = "resources/tokenizer/160k.model",
) -> tuple[SPieceTokenizer, ExtraTokens]:
    tokenizer = SPieceTokenizer(path)
    tokenizer.set_add_dummy_prefix(False)
    return tokenizer, instantiate_extra_tokens(tokenizer)

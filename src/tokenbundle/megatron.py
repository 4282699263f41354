"""A SentencePiece model with the interface that Megatron-style training code expects."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numpy as np
from sentencepiece import SentencePieceProcessor

from .remote.bundle_base import FilePath, checked_ids, refuse_surrogates
from .remote.tokenization_spiece import SPACE, DummyPrefix, pieces_of, read_model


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


class SPieceTokenizer(DummyPrefix, AbstractTokenizer):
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
        """The library drops control pieces, so it decodes only the runs between them."""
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

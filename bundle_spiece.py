# SPDX-License-Identifier: MIT
"""The codec for a SentencePiece model. The `sentencepiece` library does the encoding and decoding."""

import codecs
import re
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from itertools import groupby

from sentencepiece import SentencePieceProcessor

from .bundle_codec import ByteCodec
from .bundle_files import read_bytes
from .bundle_parts import Decoder, Encoder, FilePath, Span, Stream, Table
from .bundle_portable import PortableEncoder
from .bundle_table import TokenTable, checked_ids

MODEL_NAME = "tokenizer.model"
SPACE = "▁"
_SCORE_AND_TYPE = rb"\x15.{4}(\x18.)?"  # how protobuf writes the fields that follow a piece's text


def pieces_of(model: SentencePieceProcessor) -> list[str]:
    return model.id_to_piece(list(range(model.get_piece_size())))


def read_model(path: FilePath) -> SentencePieceProcessor:
    refusal = f"{path}: cut off, or not a SentencePiece model; pass the .model that training wrote."
    model, data = SentencePieceProcessor(), read_bytes(path)
    try:
        model.LoadFromSerializedProto(data)
        last_piece = pieces_of(model)[-1]
    except (RuntimeError, UnicodeDecodeError) as error:
        raise ValueError(refusal) from error
    # The settings follow the pieces. The library loads a file that ends with a piece, but wrongly.
    if re.search(re.escape(last_piece.encode()) + _SCORE_AND_TYPE + rb"\Z", data[-9000:], re.DOTALL):
        raise ValueError(refusal)
    return model


def has_dummy_prefix(model: SentencePieceProcessor) -> bool:
    normalized = model.normalize("a")
    return normalized != normalized.strip(f"{SPACE} ")


def with_dummy_prefix(model: SentencePieceProcessor, on: bool) -> SentencePieceProcessor:
    # A protobuf field that is appended overrides the earlier one. This is normalizer_spec (3) { add_dummy_prefix (3) }.
    return SentencePieceProcessor(model_proto=model.serialized_model_proto() + bytes([0x1A, 2, 0x18, bool(on)]))


def control_ids_of(model: SentencePieceProcessor) -> list[int]:
    return [i for i in range(model.get_piece_size()) if model.is_control(i) or model.is_unknown(i)]


def table_of(model: SentencePieceProcessor) -> TokenTable:
    pieces = pieces_of(model)
    data = [
        bytes.fromhex(piece[3:5]) if model.is_byte(i) else piece.replace(SPACE, " ").encode()  # <0xNN>, or text
        for i, piece in enumerate(pieces)
    ]
    return TokenTable(pieces, data, {pieces[i]: i for i in control_ids_of(model)})


def text_of(model: SentencePieceProcessor, ids: list[int], spelled: Mapping[int, str], skipped: Collection[int]) -> str:
    """The library drops control tokens, so it is given the runs between those that are `spelled` out."""
    texts: list[str] = []
    for is_spelled, run in groupby((i for i in ids if i not in skipped), spelled.__contains__):
        run_ids = list(run)
        texts += [spelled[i] for i in run_ids] if is_spelled else [model.decode(run_ids)]
    return "".join(texts)


def _is_byte(model: SentencePieceProcessor, token_id: int) -> bool:
    return token_id < model.get_piece_size() and model.is_byte(token_id)


class SPieceDecoder:
    def __init__(self, model: SentencePieceProcessor, table: Table, skip_special_tokens: bool) -> None:
        self.model, self.data = model, table.data
        self.spelled = {i: token.content for i, token in table.added.items()}
        self.skipped = {i for i, token in table.added.items() if token.special and skip_special_tokens}

    def decode(self, ids: Sequence[object]) -> str:
        return text_of(self.model, checked_ids(ids, self.data), self.spelled, self.skipped)

    def stream(self) -> Stream:
        return SPieceStream(self)

    @cached_property
    def plain_id(self) -> int:
        """Some piece that is text, and not only spaces."""
        for i in range(self.model.get_piece_size()):
            if self.model.id_to_piece(i).strip(SPACE) and not self.model.is_byte(i) and i not in self.spelled:
                return i
        return self.model.unk_id()


class SPieceStream:
    """The library strips a text's first space, so each step decodes after a little context."""

    def __init__(self, decoder: SPieceDecoder) -> None:
        self._decoder = decoder
        self._context: list[int] = []
        self._held: list[int] = []  # the byte pieces of an unfinished character

    def step(self, token_ids: object) -> str:
        decoder = self._decoder
        ids = self._held + [i for i in checked_ids(token_ids, decoder.data) if i not in decoder.skipped]
        ready = len(ids) - self._unfinished_count(ids)
        self._held = ids[ready:]
        return self._text(ids[:ready])

    def flush(self) -> str:
        text = self._text(self._held)
        self._held, self._context = [], []
        return text

    def _unfinished_count(self, ids: list[int]) -> int:
        """How many of the last ids are bytes that begin a character. Any other piece counts as one whole byte."""
        model, data = self._decoder.model, self._decoder.data
        tail = b"".join(data[i] or b"" if _is_byte(model, i) else b" " for i in ids[-3:])
        _, finished = codecs.utf_8_decode(tail, "replace", False)
        return len(tail) - finished

    def _text(self, ids: list[int]) -> str:
        decoder, texts = self._decoder, []
        for is_spelled, run in groupby(ids, decoder.spelled.__contains__):
            if is_spelled:
                texts.append(decoder.decode(list(run)))
                self._context = []
                continue
            in_context = [*self._context, *run]
            text = decoder.decode(in_context)
            texts.append(text[len(decoder.decode(self._context)) :])
            # Once a run has given text, any plain piece will do as context. Until then it is spaces, and two will do.
            self._context = [decoder.plain_id] if text else in_context[-2:]
        return "".join(texts)


class SPieceCodec(ByteCodec):
    def __init__(self, model: SentencePieceProcessor) -> None:
        self.model = model

    def new_encoder(self) -> Encoder:
        return PortableEncoder(self.model.encode, releases_gil=True)

    def locate(self, text: str, table: Table) -> tuple[list[int], list[Span]]:
        if hasattr(self.model, "encode_as_offset_mapping"):  # sentencepiece 0.2.2 replaced its immutable protos.
            found = self.model.encode_as_offset_mapping(text)
            ids, spans = found["ids"], [(start, end) for start, end in found["offsets"]]
        else:
            pieces = self.model.encode_as_immutable_proto(text).pieces
            ids, spans = [piece.id for piece in pieces], [(piece.begin, piece.end) for piece in pieces]
        # The library gives a character to the last of its byte pieces, and nothing to the others.
        for at in reversed(range(1, len(ids))):
            continues_character = self.model.is_byte(ids[at]) and b"\x80" <= (table.data[ids[at]] or b"") < b"\xc0"
            if continues_character:
                spans[at - 1] = spans[at]
        return ids, spans

    def decoder(self, table: Table, skip_special_tokens: bool) -> Decoder:
        return SPieceDecoder(self.model, table, skip_special_tokens)

    def files(self) -> dict[str, bytes]:
        return {MODEL_NAME: self.model.serialized_model_proto()}

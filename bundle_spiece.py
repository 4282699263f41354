# SPDX-License-Identifier: MIT
"""The codec for a SentencePiece model. The `sentencepiece` library decodes, and encodes what the engine cannot."""

import codecs
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import groupby

from sentencepiece import SentencePieceProcessor

from .bundle_codec import ByteCodec
from .bundle_engine import engine_if_allowed
from .bundle_files import read_bytes
from .bundle_parts import Added, Decoder, Encoder, FilePath, Item, Markers, Span, Stream, Table
from .bundle_portable import PortableEncoder
from .bundle_table import TokenTable, checked_ids

MODEL_NAME = "tokenizer.model"
SPACE = "▁"
_SCORE_AND_TYPE = rb"\x15.{4}(\x18.)?"  # how protobuf writes the fields that follow a piece's text
_USER_DEFINED = 4  # a piece's type
_STAND_IN = "\ufdd0\U0010fffe\ufdef\U0001ffff"  # for any added token; these are no characters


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


def _fields(data: bytes) -> Iterator[tuple[int, int | bytes]]:
    """The fields of a protobuf message that the library has accepted, each with its number."""
    at = 0

    def number() -> int:
        nonlocal at
        start = at
        while data[at] & 0x80:
            at += 1
        at += 1
        return sum((byte & 0x7F) << 7 * place for place, byte in enumerate(data[start:at]))

    while at < len(data):
        field, wire_type = divmod(number(), 8)
        if wire_type == 0:
            yield field, number()
        else:
            size = number() if wire_type == 2 else 4 if wire_type == 5 else 8
            yield field, data[at : at + size]
            at += size


def _with_symbol(model: SentencePieceProcessor, symbol: str) -> SentencePieceProcessor:
    piece = bytes([0x0A, len(symbol.encode())]) + symbol.encode() + bytes([0x18, _USER_DEFINED])
    return SentencePieceProcessor(model_proto=model.serialized_model_proto() + bytes([0x0A, len(piece)]) + piece)


class Joined(str):
    """A part of a text, with an added token before it or behind it. Those places are no start or end of a text."""

    follows = precedes = False


def joined(parts: Sequence[Item], separators: Collection[int]) -> list[Item]:
    """The parts of one text, with a mark on those that have a neighbour which is not one of the `separators`."""
    marked = list(parts)
    for at, part in enumerate(parts):
        before, behind = parts[at - 1] if at else None, parts[at + 1] if at + 1 < len(parts) else None
        follows, precedes = (other is not None and other not in separators for other in (before, behind))
        if isinstance(part, str) and (follows or precedes):
            marked[at] = text = Joined(part)
            text.follows, text.precedes = follows, precedes
    return marked


class _JoiningMarkers:
    def __init__(self, markers: Markers, separators: Collection[int]) -> None:
        self._markers, self._separators = markers, separators
        self.start, self.likely_in, self.occur_in = markers.start, markers.likely_in, markers.occur_in

    def cut(self, text: str) -> list[tuple[Item, int]]:
        parts = self._markers.cut(text)
        items = joined([item for item, _ in parts], self._separators)
        return [(item, size) for item, (_, size) in zip(items, parts, strict=True)]


class SPieceTable(TokenTable):
    """An added token stands in a text as a user-defined symbol would, unless it is one of the separators.

    The text behind a separator is a new one, with a dummy prefix of its own. `separating_tokens` says which they are:
    the model's "control" pieces, "all" added tokens, or "none".
    """

    def __init__(self, model: SentencePieceProcessor, separating_tokens: object) -> None:
        if separating_tokens not in ("control", "all", "none"):
            raise ValueError(f"separating_tokens is {separating_tokens!r}; it must be 'control', 'all' or 'none'.")
        pieces, self._control_ids = pieces_of(model), control_ids_of(model)
        data = [
            bytes.fromhex(piece[3:5]) if model.is_byte(i) else piece.replace(SPACE, " ").encode()  # <0xNN>, or text
            for i, piece in enumerate(pieces)
        ]
        super().__init__(pieces, data, {pieces[i]: i for i in self._control_ids})
        self._model, self._separating_tokens = model.serialized_model_proto(), separating_tokens

    @cached_property
    def _user_defined(self) -> set[int]:
        pieces = (value for field, value in _fields(self._model) if field == 1 and isinstance(value, bytes))
        return {i for i, piece in enumerate(pieces) if (3, _USER_DEFINED) in _fields(piece)}

    def is_found_by_model(self, token_id: int) -> bool:
        token = self.added[token_id]
        if token_id >= self.base_size or token.lstrip or token.rstrip or token.single_word:
            return False
        return token_id not in self._control_ids and token_id in self._user_defined

    def separators(self) -> set[int]:
        if self._separating_tokens == "all":
            return {i for i in self.added if not self.is_found_by_model(i)}
        return set(self._control_ids if self._separating_tokens == "control" else ())

    def new_markers(self, tokens: Mapping[int, Added]) -> Markers:
        left_to_us = {i: token for i, token in tokens.items() if not self.is_found_by_model(i)}
        return _JoiningMarkers(super().new_markers(left_to_us), self.separators())

    def in_place_of(self, part: str, text: str, *, follows: bool = False, precedes: bool = False) -> str:
        made = Joined(text)
        made.follows = follows or getattr(part, "follows", False)
        made.precedes = precedes or getattr(part, "precedes", False)
        return made if made.follows or made.precedes else str(text)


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
        self.separators = table.separators() if isinstance(table, SPieceTable) else set(table.added)

    def decode(self, ids: Sequence[object]) -> str:
        stream = self.stream()
        return stream.step(ids) + stream.flush()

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
                tokens = list(run)
                texts += [decoder.spelled[i] for i in tokens]
                self._context = [] if tokens[-1] in decoder.separators else [decoder.plain_id]
                continue
            in_context = [*self._context, *run]
            text = decoder.model.decode(in_context)
            texts.append(text[len(decoder.model.decode(self._context) if self._context else "") :])
            # Once a run has given text, any plain piece will do as context. Until then it is spaces, and two will do.
            self._context = [decoder.plain_id] if text else in_context[-2:]
        return "".join(texts)


class SPieceCodec(ByteCodec):
    def __init__(self, model: SentencePieceProcessor) -> None:
        self.model = model

    @cached_property
    def _with_stand_in(self) -> SentencePieceProcessor:
        return _with_symbol(self.model, _STAND_IN)

    def _surrounded(self, text: str) -> tuple[SentencePieceProcessor, str, str]:
        """The model to encode a text with, and the stand-ins for its neighbours."""
        if not isinstance(text, Joined) or _STAND_IN in text:
            return self.model, "", ""
        return self._with_stand_in, _STAND_IN * text.follows, _STAND_IN * text.precedes

    def _inner(self, ids: list[int], before: str, behind: str) -> slice:
        """Where the ids between the stand-ins are."""
        stand_in = self.model.get_piece_size()
        start = ids.index(stand_in) + 1 if before else 0
        return slice(start, ids.index(stand_in, start) if behind else None)

    def _encode(self, text: str) -> list[int]:
        if type(text) is str:
            return self.model.encode(text)
        model, before, behind = self._surrounded(text)
        ids = model.encode(f"{before}{text}{behind}")
        return ids[self._inner(ids, before, behind)]

    def new_encoder(self) -> Encoder:
        engine = engine_if_allowed()
        native = engine.sentencepiece_encoder(self.model.serialized_model_proto()) if engine else None
        return native or PortableEncoder(self._encode, releases_gil=True)

    def locate(self, text: str, table: Table) -> tuple[list[int], list[Span]]:
        model, before, behind = self._surrounded(text)
        if hasattr(model, "encode_as_offset_mapping"):  # sentencepiece 0.2.2 replaced its immutable protos.
            found = model.encode_as_offset_mapping(f"{before}{text}{behind}")
            ids, spans = found["ids"], found["offsets"]
        else:
            pieces = model.encode_as_immutable_proto(f"{before}{text}{behind}").pieces
            ids, spans = [piece.id for piece in pieces], [(piece.begin, piece.end) for piece in pieces]
        inner = self._inner(ids, before, behind)
        ids, spans = ids[inner], [(start - len(before), end - len(before)) for start, end in spans[inner]]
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

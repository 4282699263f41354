"""Decodes id by id. All that `step` and the last `flush` give, joined, equals one `decode` of the ids."""

import codecs
from collections.abc import Sequence
from typing import Any

from .vocabularies import Kind, kind_of


def _checked(ids: object) -> list[int]:
    from ..remote.bundle_base import checked_ids  # That module imports this one, through the hook.

    return checked_ids(ids)


class ByteStream:
    """For a vocabulary in which a text is its tokens' bytes, joined."""

    def __init__(self, token_data: Sequence[bytes], *, drops_first_space: bool = False) -> None:
        self._data, self._dropped = token_data, b" " * drops_first_space
        self._utf8 = codecs.getincrementaldecoder("utf-8")("replace")

    def step(self, token_ids: object) -> str:
        data = b"".join([self._data[i] for i in _checked(token_ids) if i < len(self._data)])
        if data and self._dropped:
            data, self._dropped = data.removeprefix(self._dropped), b""
        return self._utf8.decode(data)

    def flush(self) -> str:
        return self._utf8.decode(b"", True)


class SentencePieceStream:
    """The library strips a text's first space, so each step decodes after a little context."""

    def __init__(self, tokenizer: Any, skip_special_tokens: bool) -> None:
        self._tokenizer, self._model, self._added = tokenizer, tokenizer.sp_model, tokenizer.added_tokens_decoder
        self._skipped = {i for i, token in self._added.items() if token.special and skip_special_tokens}
        self._plain_id = self._model.piece_to_id(self._model.encode("aa", out_type=str)[-1])
        self._context: list[int] = []
        self._held: list[int] = []  # the byte pieces of an unfinished character

    def step(self, token_ids: object) -> str:
        size, data = len(self._tokenizer), self._tokenizer.data
        ids = self._held + [i for i in _checked(token_ids) if i < size and i not in self._skipped]
        tail = b"".join(data[i] if i < len(data) and self._model.is_byte(i) else b" " for i in ids[-3:])
        ready = len(ids) - len(tail) + codecs.utf_8_decode(tail, "replace", False)[1]
        self._held = ids[ready:]
        return self._text(ids[:ready])

    def flush(self) -> str:
        text = self._text(self._held)
        self._held, self._context = [], []
        return text

    def _text(self, ids: list[int]) -> str:
        decode = self._tokenizer.decode
        text = decode(self._context + ids)[len(decode(self._context)) :]
        # Decoding starts afresh behind an added token. If the ids since then have given text, any plain piece serves
        # as the next context. If not, they are all spaces, and the last two of them serve.
        ids = self._context + ids
        start = max((at for at, i in enumerate(ids) if i in self._added), default=0)
        opener = ids[start : start + 1] if ids and ids[start] in self._added else []
        run = ids[start + len(opener) :]
        has_text = decode(opener + run) != decode(opener)
        self._context = [self._plain_id] if has_text else opener + run[-2:]
        return text


def stream_decoder(tokenizer: Any, skip_special_tokens: bool) -> ByteStream | SentencePieceStream:
    if kind_of(tokenizer.__class__) is Kind.SENTENCEPIECE:
        return SentencePieceStream(tokenizer, skip_special_tokens)
    drops_first_space = getattr(tokenizer, "drops_first_space", False)
    return ByteStream(tokenizer.token_data(skip_special_tokens), drops_first_space=drops_first_space)

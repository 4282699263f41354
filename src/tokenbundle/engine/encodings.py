"""Works out a result's `Encoding` objects, with their offsets and word ids, when someone asks for them.

That may be long after the call, so it is done on a copy of the tokenizer as it was then.
"""

import copy
import re
from bisect import bisect_right
from collections.abc import Sequence
from typing import Any, NamedTuple

from tokenizers import Encoding, Tokenizer, decoders

from ..formats.reference import marker_layout
from .results import encoding_of


class Shape(NamedTuple):
    """How a call has cut and padded its rows."""

    max_length: int | None = None
    strategy: str = "do_not_truncate"
    cuts_left: bool = False
    width: int = 0
    pads_left: bool = False
    pad_id: int = 0


def _side(is_left: bool) -> str:
    return "left" if is_left else "right"


class BackendCopy:
    """For a tokenizer with a `tokenizers` backend. The copy shares its model, so it costs little."""

    def __init__(self, tokenizer: Any) -> None:
        backend = tokenizer.backend_tokenizer
        self._parts = backend.model, backend.normalizer, backend.pre_tokenizer, backend.post_processor
        self._prepare, self._mend = tokenizer.prepare_text, tokenizer.mend_text
        self.tokens_to_find = dict(sorted(backend.get_added_tokens_decoder().items()))
        self.layout = marker_layout(backend, pair=False)
        trims = backend.post_processor is not None and b'"trim_offsets":true' in backend.post_processor.__getstate__()
        self.has_plain_offsets = not trims and isinstance(backend.decoder, decoders.ByteLevel)

    def encodings(self, texts: Sequence[str], adds_markers: bool, as_text: bool, shape: Shape | None) -> list[Encoding]:
        backend = Tokenizer(self._parts[0])
        backend.normalizer, backend.pre_tokenizer, backend.post_processor = self._parts[1:]
        backend.add_tokens(list(self.tokens_to_find.values()))
        backend.encode_special_tokens = as_text
        if shape and shape.max_length:
            backend.enable_truncation(shape.max_length, direction=_side(shape.cuts_left))
        if shape and shape.width:
            pad = {"pad_id": shape.pad_id, "pad_token": backend.id_to_token(shape.pad_id)}
            backend.enable_padding(direction=_side(shape.pads_left), length=shape.width, **pad)
        prepared = [self._prepare(self._mend(text)) for text in texts]
        return backend.encode_batch(prepared, add_special_tokens=bool(adds_markers))


class _Token(NamedTuple):
    id: int
    span: tuple[int, int] = (0, 0)
    word: int | None = None
    sequence: int | None = None  # 0 or 1 for the two texts of a pair


class ClassCopy:
    """For one of our Python classes, which have no `Encoding` of their own."""

    has_plain_offsets = False

    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = object.__new__(type(tokenizer))
        state = {name: copy.copy(value) if type(value) is dict else value for name, value in vars(tokenizer).items()}
        vars(self._tokenizer).update(state, derived=type(tokenizer.derived)())
        self.tokens_to_find, self.layout = tokenizer.tokens_to_find(), tokenizer.marker_layout(False)

    def _tokens(self, side: Any, sequence: int, as_text: bool) -> list[_Token]:
        """`side` is a text or a list of words. In a text, a word is a run of non-space with the spaces before it."""
        tokens = []
        for number, text in enumerate([side] if isinstance(side, str) else side):
            text = self._tokenizer.cut(text, as_text)
            starts = [
                word.start()
                for part in text.parts
                for word in re.compile(r"\s+\S*|\S+" if part.token_id is None else r"(?s).+").finditer(text, *part[:2])
            ]
            for i, span in self._tokenizer.locate(text):
                word = max(bisect_right(starts, span[0]) - 1, 0) if isinstance(side, str) else number
                tokens.append(_Token(i, span, word, sequence))
        return tokens

    def _encoding(self, sides: Sequence[Any], adds_markers: bool, as_text: bool, shape: Shape) -> Encoding:
        tokenizer = copy.copy(self._tokenizer)
        tokenizer.truncation_side = _side(shape.cuts_left)
        # The class lays the tokens out as it does ids, so it cuts and marks them just as it did in the call.
        texts = [self._tokens(side, sequence, as_text) for sequence, side in enumerate(sides)]
        laid_out = tokenizer.prepare_for_model(
            *[[~at for at in range(sequence, 2 * len(text), 2)] for sequence, text in enumerate(texts)],
            add_special_tokens=adds_markers,
            truncation=shape.strategy,
            max_length=shape.max_length,
            return_token_type_ids=adds_markers,  # transformers 4 refuses them otherwise.
            verbose=False,
        )
        row = [_Token(i) if i >= 0 else texts[~i % 2][~i // 2] for i in laid_out["input_ids"]]
        places = [[at for at, token in enumerate(row) if token.sequence == sequence] for sequence in range(len(texts))]
        encoding = encoding_of(
            {
                "ids": [token.id for token in row],
                "tokens": tokenizer.convert_ids_to_tokens([token.id for token in row]),
                "offsets": [token.span for token in row],
                "words": [token.word for token in row],
                "type_ids": laid_out.get("token_type_ids") or [0] * len(row),
                "attention_mask": [1] * len(row),
                "special_tokens_mask": [int(token.sequence is None) for token in row],
                "sequence_ranges": {
                    sequence: {"start": min(found, default=0), "end": max(found, default=-1) + 1}
                    for sequence, found in enumerate(places)
                },
                "overflowing": [],
            }
        )
        if shape.width:
            pad_token = tokenizer.convert_ids_to_tokens(shape.pad_id)
            encoding.pad(shape.width, direction=_side(shape.pads_left), pad_id=shape.pad_id, pad_token=pad_token)
        return encoding

    def encodings(self, texts: Sequence[Any], adds_markers: bool, as_text: bool, shape: Shape | None) -> list[Encoding]:
        """Each entry is a text, a list of words, or a tuple of two such sides."""
        entries = [entry if isinstance(entry, tuple) else (entry,) for entry in texts]
        return [self._encoding(sides, adds_markers, as_text, shape or Shape()) for sides in entries]

"""The common calls, on flat rows of ids: one text or a batch, with markers, truncation, padding and tensors."""

import functools
import unicodedata
from collections.abc import Mapping, Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from .encodings import BackendCopy, ClassCopy, Shape
from .results import LazyBatch, UnpaddedBatch, strategies, warn_if_too_long
from .rows import RowEncoder
from .vocabularies import Vocabulary

PLAIN_OPTIONS = {"add_special_tokens", "split_special_tokens", "verbose"}
_COLUMNS = ("token_type_ids", "attention_mask", "special_tokens_mask")
_SHAPING = {"padding", "truncation", "max_length", "pad_to_multiple_of", "padding_side", "return_tensors"}
OPTIONS = {*PLAIN_OPTIONS, *_SHAPING, "return_offsets_mapping", *(f"return_{name}" for name in _COLUMNS)}
_USUAL_INPUTS = ["input_ids", "attention_mask"]
_NO_MARKERS: tuple[list[int], list[int]] = ([], [])


def _padded(rows: list[list[int]], width: int, pad: int, left: bool) -> list[list[int]]:
    if left:
        return [[pad] * (width - len(row)) + row for row in rows]
    return [row + [pad] * (width - len(row)) for row in rows]


def splits_special_tokens(tokenizer: Any, options: Mapping[str, Any]) -> bool:
    """Whether a call keeps special tokens as text. The call's option wins over the tokenizer's setting."""
    asked = options.get("split_special_tokens")
    return bool(tokenizer.split_special_tokens if asked is None else asked)


class FastPath(RowEncoder):
    """A snapshot of a tokenizer's added tokens and markers. When either changes, a new snapshot is needed."""

    def __init__(self, tokenizer: Any, vocabulary: Vocabulary) -> None:
        self.copy = BackendCopy(tokenizer) if tokenizer.is_fast else ClassCopy(tokenizer)
        super().__init__(vocabulary, self.copy.tokens_to_find)
        items = [item for item, _ in self.copy.layout]
        self._markers: Any = items[: items.index("$A")], items[items.index("$A") + 1 :]

    def markers(self, add_special_tokens: object) -> tuple[list[int], list[int]]:
        return self._markers if add_special_tokens else _NO_MARKERS

    def ids(self, tokenizer: Any, text: str, add_special_tokens: object, as_text: bool) -> list[int]:
        before, behind = self.markers(add_special_tokens)
        try:
            if not self.finder(as_text).may_occur_in(text):
                return [*before, *self.vocabulary.encoder.encode(text), *behind]
        except UnicodeError:
            pass  # `rows` mends the text, or says what is wrong with it.
        return self.rows(tokenizer, [text], as_text).lists(before, behind)[0]

    def call(self, tokenizer: Any, text: Any, options: Mapping[str, Any]) -> Any:
        """Returns None if the tokenizer's own class must handle this call."""
        is_single = type(text) is str
        if not (is_single or (type(text) is list and set(map(type, text)) == {str})):
            return None
        texts, adds = (text,) if is_single else tuple(text), options.get("add_special_tokens", True)
        as_text = splits_special_tokens(tokenizer, options)
        if options.keys() - PLAIN_OPTIONS or tokenizer.model_input_names != _USUAL_INPUTS:
            return self._shaped_call(tokenizer, texts, as_text, options, is_single)
        find_encodings = functools.partial(self.copy.encodings, texts, adds, as_text, None)
        if is_single:
            longest = len(ids := self.ids(tokenizer, text, adds, as_text))
            result = LazyBatch.of({"input_ids": ids, "attention_mask": [1] * longest}, find_encodings)
        else:
            rows = self.rows(tokenizer, texts, as_text).lists(*self.markers(adds))
            result = UnpaddedBatch.of({"input_ids": rows}, find_encodings)
            result.mask_lengths = lengths = list(map(len, rows))
            longest = max(lengths)
        if longest > tokenizer.model_max_length:
            warn_if_too_long(tokenizer, longest, options)
        return result

    def _shaped_call(
        self, tokenizer: Any, texts: Sequence[str], as_text: bool, options: Mapping[str, Any], is_single: bool
    ) -> Any:
        padding, truncation, max_length = strategies(tokenizer, options)
        before, behind = self.markers(adds := options.get("add_special_tokens", True))
        room = None if truncation == "do_not_truncate" else max_length - len(before) - len(behind)
        side, tensors = options.get("padding_side") or tokenizer.padding_side, options.get("return_tensors")
        if truncation.startswith("only") or (room is not None and room <= 0) or side not in ("left", "right"):
            return None
        if tensors not in (None, "np", "pt") or any(type_id for _, type_id in self.copy.layout):
            return None
        is_shaped = room is not None or padding != "do_not_pad"
        if options.get("return_offsets_mapping") and (is_shaped or not all(map(self._has_plain_offsets, texts))):
            return None

        cuts_left = tokenizer.truncation_side == "left"
        rows = self.rows(tokenizer, texts, as_text, None if cuts_left else room)
        if room is not None:
            rows.truncate(room, cuts_left)
        longest, width = rows.longest() + len(before) + len(behind), 0
        if room is None:
            warn_if_too_long(tokenizer, longest, options)
        if padding != "do_not_pad":
            width = max_length if padding == "max_length" else longest
            width += -width % (options.get("pad_to_multiple_of") or 1)
        pad_id = tokenizer.pad_token_id if width else 0
        shape = Shape(None if room is None else max_length, truncation, cuts_left, width, side == "left", pad_id)

        asked = {name: options.get(f"return_{name}") for name in _COLUMNS}
        wanted = {
            name for name, flag in asked.items() if flag or (flag is None and name in tokenizer.model_input_names)
        }
        data = self._columns(rows, (before, behind), shape, wanted, as_arrays=bool(tensors) and width >= longest)
        if options.get("return_offsets_mapping"):
            spans = [self._offsets(tokenizer, *each) for each in zip(texts, rows.lists([], []), strict=True)]
            if None in spans:
                return None
            data["offset_mapping"] = [[(0, 0)] * len(before) + (row or []) + [(0, 0)] * len(behind) for row in spans]
        if tensors == "pt":
            import torch

            data = {
                name: torch.from_numpy(each) if isinstance(each, np.ndarray) else each for name, each in data.items()
            }
        elif is_single and not tensors:
            data = {name: column[0] for name, column in data.items()}
        find_encodings = functools.partial(self.copy.encodings, texts, adds, as_text, shape)
        return LazyBatch.of(data, find_encodings).convert_to_tensors(tensors)

    @staticmethod
    def _columns(rows: Any, markers: Any, shape: Shape, wanted: set[str], *, as_arrays: bool) -> dict[str, Any]:
        before, behind = markers
        padding = (shape.width, shape.pad_id, shape.pads_left)
        if as_arrays:
            ids, mask = rows.matrix(before, behind, *padding)
        else:
            ids, mask = rows.lists(before, behind), rows.ones(len(before) + len(behind))
            if shape.width:
                ids, mask = _padded(ids, *padding), _padded(mask, shape.width, 0, shape.pads_left)
        columns = {"input_ids": ids}
        if "token_type_ids" in wanted:
            columns["token_type_ids"] = np.zeros_like(ids) if as_arrays else [[0] * len(row) for row in ids]
        if "attention_mask" in wanted:
            columns["attention_mask"] = mask
        if "special_tokens_mask" in wanted:
            marks = [[1] * len(before) + [0] * len(row) + [1] * len(behind) for row in rows.ones(0)]
            columns["special_tokens_mask"] = _padded(marks, shape.width, 1, shape.pads_left)
        return columns

    def _has_plain_offsets(self, text: str) -> bool:
        """Whether the tokens' bytes, joined, are the text's, and their offsets cover it all."""
        form = self.vocabulary.normal_form
        is_normal = form is None or unicodedata.is_normalized(form, text)  # type: ignore[arg-type]
        return self.copy.has_plain_offsets and is_normal and not self.vocabulary.adds_space

    @staticmethod
    def _offsets(tokenizer: Any, text: str, ids: list[int]) -> list[tuple[int, int]] | None:
        """None if the tokens' bytes are not those of the text, as when a token strips the white space beside it."""
        data, encoded = tokenizer.token_data(False), text.encode("utf-8", "replace")
        tokens = list(map(data.__getitem__, ids))
        if b"".join(tokens) != encoded:
            return None
        edges = [0, *accumulate(map(len, tokens))]
        if text.isascii():
            return list(pairwise(edges))
        characters = np.cumsum(np.frombuffer(encoded, np.uint8) & 0xC0 != 0x80)  # up to and with each byte
        starts, ends = characters[edges[:-1]] - 1, characters[np.array(edges[1:]) - 1]
        return list(zip(starts.tolist(), ends.tolist(), strict=True))

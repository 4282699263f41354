"""Offsets, word ids, pairs and overflow: the calls that need `tokenizers.Encoding` objects.

The ids come from the family's own encoder, as in every other call. `call` is a `bundle_calls.Call`.
"""

import json
import re
from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np
from tokenizers import Encoding, Tokenizer, models, processors
from transformers import PreTrainedTokenizerBase


class BundleOffsets(PreTrainedTokenizerBase):
    is_fast = True

    def _word_starts(self, text: str) -> list[int]:
        return [match.start() for match in re.finditer(r"\s+\S*|\S+", text)]

    def _locate(self, text: str) -> tuple[list[int], Any]:
        """The ids of ordinary text, and an array with the span of characters that each covers."""
        ids = self._encoder.encode(text)
        ends = np.cumsum([0, *(len(self._data[i]) for i in ids)])
        chars = np.cumsum(np.frombuffer(text.encode(), np.uint8) & 0xC0 != 0x80)
        return ids, np.stack([chars[ends[:-1]] - 1, chars[ends[1:] - 1]], axis=1)

    def _detailed(self, sides: Sequence[Any], call: Any, options: dict[str, Any]) -> tuple[dict[str, Any], list[Any]]:
        overflow = options.get("return_overflowing_tokens")
        groups = [[first, *(first.overflowing if overflow else ())] for first in self._encodings_of(sides, call)]
        encodings = list(chain.from_iterable(groups))
        fields = {
            "input_ids": ("ids", True),
            "token_type_ids": ("type_ids", self._wanted("token_type_ids", options)),
            "attention_mask": ("attention_mask", self._wanted("attention_mask", options)),
            "special_tokens_mask": ("special_tokens_mask", options.get("return_special_tokens_mask")),
            "offset_mapping": ("offsets", options.get("return_offsets_mapping")),
        }
        data = {key: [getattr(e, field) for e in encodings] for key, (field, wanted) in fields.items() if wanted}
        if options.get("return_length"):
            data["length"] = [len(encoding) for encoding in encodings]
        if overflow:
            data["overflow_to_sample_mapping"] = [i for i, group in enumerate(groups) for _ in group]
        return data, encodings

    def _encodings_of(self, sides: Sequence[Any], call: Any) -> list[Encoding]:
        """`tokenizers` does the framing, truncation and padding here, on an object that only this call sees."""
        shaper = Tokenizer(models.BPE())
        shaper.post_processor = self._post_processor(call)
        if call.truncation:
            shaper.enable_truncation(**call.truncation)
        encodings = [
            shaper.post_process(*(self._encoding_of(side, call, n) for n, side in enumerate(row))) for row in sides
        ]
        if padding := call.padding:
            multiple = padding["pad_to_multiple_of"] or 1
            width = -((padding["length"] or max(map(len, encodings), default=0)) // -multiple) * multiple
            for encoding in encodings:
                encoding.pad(
                    width, **{key: padding[key] for key in ("direction", "pad_id", "pad_type_id", "pad_token")}
                )
        return encodings

    def _post_processor(self, call: Any) -> Any:
        frame = {name: ids for name, ids in (("prefix", call.prefix), ("suffix", call.suffix)) if ids}
        a, b = (
            [f"{p}:{n}" for p in ("prefix", side, "suffix") if p in frame or p == side]
            for n, side in enumerate(("$A", "$B"))
        )
        tokens = [{"id": name, "ids": ids, "tokens": self.convert_ids_to_tokens(ids)} for name, ids in frame.items()]
        return processors.TemplateProcessing(single=a, pair=a + b, special_tokens=tokens)

    def _encoding_of(self, side: Any, call: Any, type_id: int) -> Encoding:
        """`side` is a text, a list of words, or a chat's items."""
        ids: list[int] = []
        offsets: list[Any] = []
        words: list[int] = []
        at = 0
        for index, part in enumerate([side] if isinstance(side, str) else side):
            at = 0 if call.words else at
            part = part if isinstance(part, int) else self._mended(part)
            for item, size in (
                [(part, len(self._spellings[part]))] if isinstance(part, int) else call.markers.spans(part)
            ):
                if isinstance(item, int):
                    found, spans, numbers = [item], np.array([[0, size]]), np.zeros(1, int)
                else:
                    found, spans = self._locate(item)
                    numbers = np.searchsorted(self._word_starts(item), spans[:, 0], "right") - 1
                words += [index] * len(found) if call.words else (numbers + (words[-1] + 1 if words else 0)).tolist()
                ids += found
                offsets += (spans + at).tolist()
                at += size
        state: dict[str, Any] = {
            "ids": ids,
            "tokens": [self._spellings[i] for i in ids],
            "words": words,
            "offsets": offsets,
        }
        state |= {
            "type_ids": [type_id] * len(ids),
            "special_tokens_mask": [0] * len(ids),
            "attention_mask": [1] * len(ids),
        }
        encoding = Encoding()
        encoding.__setstate__(json.dumps({**state, "overflowing": [], "sequence_ranges": {}}).encode())
        return encoding

"""Calling a tokenizer: markers, truncation, padding and tensors, over any family's encoder.

Settings travel with each call and never live in a shared backend, so threads can share one tokenizer. Ordinary calls
take a short path on flat rows of ids. What needs more is in bundle_offsets.py, and runs only on demand.
"""

import os
import re
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from tokenizers import AddedToken
from transformers import BatchEncoding, PreTrainedTokenizerBase

Item = str | int  # a text to encode, or an id to pass through
# Unicode's White_Space. Python's own also has \x1c to \x1f.
WHITE_SPACE = "\t\n\v\f\r \x85\xa0\u1680\u2028\u2029\u202f\u205f\u3000" + "".join(map(chr, range(0x2000, 0x200B)))
_FRAME_OPTIONS = {"add_special_tokens", "split_special_tokens"}
_USUAL_INPUTS = ["input_ids", "attention_mask"]


def _padded(rows: list[list[int]], width: int, pad: int, left: bool) -> list[list[int]]:
    return [[pad] * (width - len(row)) + row if left else row + [pad] * (width - len(row)) for row in rows]


def refuse_surrogates(text: str) -> str:
    try:
        str.encode(text)
    except UnicodeEncodeError as error:
        raise ValueError(f"the text has a lone surrogate, {text[error.start]!a}, at position {error.start}.") from None
    return text


def _only_texts(texts: Sequence[Any]) -> Sequence[str]:
    if set(map(type, texts)) != {str}:
        for i, text in enumerate(texts):
            if not isinstance(text, str):
                raise ValueError(f"text {i} must be a str, not {type(text).__name__}.")
    return texts


class Markers:
    """Finds added tokens in text as `tokenizers` does: control tokens first, the earliest, then the longest."""

    def __init__(self, tokens: dict[int, AddedToken]) -> None:
        self._ids = {token.content: i for i, token in tokens.items()}
        by_length = sorted(tokens.values(), key=lambda token: -len(token.content))
        groups = [[token for token in by_length if token.normalized == second] for second in (False, True)]
        self._regexes = [re.compile("|".join(map(self._pattern, group))) for group in groups if group]
        self._strips = {token.content: token for token in by_length if token.lstrip or token.rstrip}
        self._start = os.path.commonprefix(list(self._ids))[:2]  # A text that lacks this has no marker.
        self.hint = self._start[:1]

    @staticmethod
    def _pattern(token: AddedToken) -> str:
        return rf"(?<!\w){re.escape(token.content)}(?!\w)" if token.single_word else re.escape(token.content)

    def found_among(self, items: Sequence[Any], encoder: Any) -> set[int]:
        likely = encoder.containing(items, self._start) if self._regexes else ()
        return {i for i in likely if any(regex.search(items[i]) for regex in self._regexes)}

    def spans(self, text: str) -> list[tuple[Item, int]]:
        """The text as ordinary parts and ids, each with the number of characters it takes up."""
        spans: list[tuple[Item, int]] = [(text, len(text))]
        for regex in self._regexes:
            spans = [new for old in spans for new in (self._cut(old[0], regex) if isinstance(old[0], str) else [old])]
        return spans

    def _cut(self, text: str, regex: re.Pattern[str]) -> Iterable[tuple[Item, int]]:
        at = 0
        for match in regex.finditer(text):
            start, end = max(match.start(), at), match.end()
            if token := self._strips.get(match[0]):
                start = at + len(text[at:start].rstrip(WHITE_SPACE)) if token.lstrip else start
                while token.rstrip and end < len(text) and text[end] in WHITE_SPACE:
                    end += 1
            if start > at:
                yield text[at:start], start - at
            at = max(end, at)
            yield self._ids[match[0]], at - start
        if at < len(text):
            yield text[at:], len(text) - at


class Call(NamedTuple):
    """The settings of one call that decide its ids."""

    markers: Markers
    prefix: list[int]
    suffix: list[int]
    truncation: dict[str, Any] | None = None  # the arguments of Tokenizer.enable_truncation
    padding: dict[str, Any] | None = None  # those of Tokenizer.enable_padding
    words: bool = False


class LazyBatchEncoding(BatchEncoding):
    """Works out `tokens()`, `word_ids()` and the like on first use, from `_recipe`: a tokenizer, its input, a Call."""

    __orig_bases__ = (BatchEncoding,)  # dill, which `datasets` uses, would otherwise take the parent's generic bases.

    def __getattr__(self, name: str) -> Any:
        if name != "_encodings":
            return super().__getattr__(name)
        tokenizer, rows, call = self.__dict__["_recipe"]
        self._encodings = tokenizer._encodings_of([(row,) for row in rows], call)
        return self._encodings

    @property
    def is_fast(self) -> bool:
        return "_recipe" in self.__dict__ or self._encodings is not None

    def __reduce__(self) -> Any:
        return BatchEncoding, (self.data, self._encodings)


class UnpaddedBatch(LazyBatchEncoding):
    """Its masks are all ones, and cost as much to make as the ids. They wait until more than `input_ids` is read."""

    @property
    def data(self) -> dict[str, Any]:
        state = self.__dict__
        if (lengths := state.get("_lengths")) is not None:
            state["data"].setdefault("attention_mask", [[1] * length for length in lengths])
            state.pop("_lengths", None)
        return state["data"]

    @data.setter
    def data(self, value: dict[str, Any]) -> None:
        self.__dict__.pop("_lengths", None)
        self.__dict__["data"] = value

    def __getitem__(self, key: Any) -> Any:
        return self.__dict__["data"][key] if key == "input_ids" else super().__getitem__(key)

    def __getattr__(self, name: str) -> Any:
        return self[name] if name == "input_ids" and name in self.__dict__["data"] else super().__getattr__(name)


class BundleCalls(PreTrainedTokenizerBase):
    """A family gives its encoder from `_new_encoder`: the engine's, or a PortableEncoder."""

    add_bos_token = add_eos_token = False
    takes_pairs = True
    finds_control_tokens = True

    def _new_encoder(self) -> Any:
        raise NotImplementedError

    @property
    def _encoder(self) -> Any:
        return self._derived.get("encoder") or self._derived.setdefault("encoder", self._new_encoder())

    @property
    def engine(self) -> str:
        """Either "native" or "portable". Both give the same ids."""
        return getattr(self._encoder, "name", "native")

    def _mended(self, text: str) -> str:
        """Called when the encoder refuses a batch: gives the text to use instead, or says what is wrong with it."""
        return refuse_surrogates(text)

    def _call(self, add_special_tokens: bool = True, split_special_tokens: bool | None = None) -> Call:
        key = (add_special_tokens, split_special_tokens)
        if (call := self._derived.get(key)) is None:
            split = self.split_special_tokens if split_special_tokens is None else split_special_tokens
            found = self.finds_control_tokens and not split
            tokens = {
                i: t for i, t in self._added.items() if not t.special or found or (i >= self.vocab_size and not split)
            }
            prefix = [self.bos_token_id] if add_special_tokens and self.add_bos_token and self.bos_token else []
            suffix = [self.eos_token_id] if add_special_tokens and self.add_eos_token and self.eos_token else []
            call = self._derived[key] = Call(Markers(tokens), prefix, suffix)
        return call

    def _rows(self, items: Sequence[Any], markers: Markers, limit: int | None = None, threads: int = 0) -> Any:
        """One row for each item. A row may be cut short once it has `limit` ids."""
        marked = markers.found_among(items, self._encoder)
        parts: Any = [] if marked else items
        ends = []
        for i, item in enumerate(items if marked else ()):
            parts += [part for part, _ in markers.spans(item)] if i in marked else [item]
            ends.append(len(parts))
        try:
            rows = self._encoder.encode_rows(parts, limit, threads)
        except UnicodeError:
            mended = [self._mended(item) if isinstance(item, str) else item for item in items]
            if mended == list(items):
                raise
            return self._rows(mended, markers, limit, threads)
        if marked:
            rows.join(ends)
        return rows

    def encode_ordinary(self, text: str) -> list[int]:
        """The ids of the text as the vocabulary alone gives them: no token is added or recognised."""
        try:
            return (self._derived.get("encoder") or self._encoder).encode(text)
        except UnicodeError:
            return self._encoder.encode(self._mended(text))

    def encode_arrays(self, texts: Iterable[str], num_threads: int = 0) -> tuple[Any, Any]:
        """`(ids, offsets)`, with no control token added or recognised: text i has `ids[offsets[i]:offsets[i + 1]]`."""
        return self._batch_rows(texts, self._call(False, True), num_threads).arrays()

    def _batch_rows(self, texts: Iterable[str], call: Call, num_threads: int) -> Any:
        if isinstance(texts, str):
            raise TypeError("texts must be a list of str; for one text, pass [text].")
        if num_threads < 0:
            raise ValueError(f"num_threads is {num_threads}; give a count, or 0 to let the engine choose.")
        return self._rows(_only_texts(tuple(texts)), call.markers, None, num_threads)

    def _plain_ids(self, text: str, call: Call) -> list[int]:
        if call.markers.hint in text and call.markers.found_among((text,), self._encoder):
            return self._rows([text], call.markers).lists(call.prefix, call.suffix)[0]
        return [*call.prefix, *self.encode_ordinary(text), *call.suffix]

    def encode(self, text: Any, *args: Any, **kwargs: Any) -> Any:
        if type(text) is str and not args and kwargs.keys() <= _FRAME_OPTIONS:
            return self._plain_ids(text, self._call(**kwargs))
        return super().encode(text, *args, **kwargs)

    def __call__(self, text: Any = None, *args: Any, **kwargs: Any) -> Any:
        # For one short text, transformers' handling of arguments takes ten times as long as the encoding.
        plain = not args and (not kwargs or kwargs.keys() <= _FRAME_OPTIONS) and self.model_input_names == _USUAL_INPUTS
        if not plain or not (type(text) is str or (type(text) is list and set(map(type, text)) == {str})):
            return super().__call__(text, *args, **kwargs)
        call = self._call(**kwargs) if kwargs else self._derived.get((True, None)) or self._call()
        if type(text) is str:
            ids = self._plain_ids(text, call)
            out, longest = object.__new__(LazyBatchEncoding), len(ids)
            out.data = {"input_ids": ids, "attention_mask": [1] * longest}
        else:
            rows = self._rows(text := tuple(text), call.markers).lists(call.prefix, call.suffix)
            out = object.__new__(UnpaddedBatch)
            out.data, out._lengths = {"input_ids": rows}, list(map(len, rows))
            longest = max(out._lengths)
        if longest > self.model_max_length:
            self._eventual_warn_about_too_long_sequence(range(longest), None, True)
        out._n_sequences, out._recipe = 1, (self, (text,) if type(text) is str else text, call)
        return out

    def tokenize(
        self, text: str, pair: str | None = None, add_special_tokens: bool = False, **kwargs: Any
    ) -> list[str]:
        encoded = self._encode_plus(text, pair, add_special_tokens=add_special_tokens, **kwargs)
        return self.convert_ids_to_tokens(encoded["input_ids"])

    def _encode_plus(self, text: Any, text_pair: Any = None, **options: Any) -> Any:
        """transformers 5 brings batches here too."""
        many = isinstance(text, list | tuple)
        if many and not (options.get("is_split_into_words") and (not text or isinstance(text[0], str))):
            if text_pair is not None and (isinstance(text_pair, str) or len(text_pair) != len(text)):
                raise ValueError(f"text_pair must be a list as long as text, which has {len(text)}.")
            return self._batch_encode_plus(
                text if text_pair is None else list(zip(text, text_pair, strict=True)), **options
            )
        if not many and not isinstance(text, str):
            raise ValueError(f"text must be a str or a list of str, not {type(text).__name__}.")
        return self._batch_encode_plus([text if text_pair is None else (text, text_pair)], single=True, **options)

    def _batch_encode_plus(self, batch_text_or_text_pairs: Sequence[Any], single: bool = False, **options: Any) -> Any:
        if options.get("sanitize_control_tokens"):
            raise ValueError("sanitize_control_tokens works only with this tokenizer's own chat template.")
        batch, call = tuple(batch_text_or_text_pairs), self._call_with(options)
        if call.words:
            sides = [row if row and isinstance(row[0], list | tuple) else (row,) for row in batch]
        elif self._needs_encodings(call, options) or {list, tuple} & set(map(type, batch)):
            sides = [row if isinstance(row, list | tuple) else (row,) for row in batch]
        else:
            limit = call.truncation["max_length"] if call.truncation and self.truncation_side == "right" else None
            data = self._shaped(self._rows(_only_texts(batch), call.markers, limit), call, options)
            return self._result(data, options, single, recipe=(self, batch, call))
        if any(len(row) != 1 for row in sides) and not self.takes_pairs:
            raise ValueError("this tokenizer takes no text pair; use apply_chat_template, or join the two texts.")
        for i, row in enumerate(sides):
            if len(row) not in (1, 2) or not all(isinstance(t, str) for s in row for t in (s if call.words else [s])):
                raise ValueError(f"text {i} must be a str or a pair of them; for words, set is_split_into_words=True.")
        data, encodings = self._detailed(sides, call, options)
        return self._result(data, options, single, encodings=encodings)

    def _call_with(self, options: dict[str, Any]) -> Call:
        call = self._call(bool(options.get("add_special_tokens", True)), options.get("split_special_tokens"))
        truncation = padding = None
        if (strategy := options.get("truncation_strategy", "do_not_truncate")) != "do_not_truncate":
            if (length := options["max_length"]) < len(call.prefix + call.suffix):
                raise ValueError(f"max_length {length} leaves no room for the tokens that this tokenizer adds.")
            truncation = {"max_length": length, "stride": options.get("stride", 0), "strategy": strategy.value}
            truncation["direction"] = self.truncation_side
        if (strategy := options.get("padding_strategy", "do_not_pad")) != "do_not_pad":
            padding = {"pad_id": self.pad_token_id, "pad_token": self.pad_token, "pad_type_id": self.pad_token_type_id}
            padding["length"] = options["max_length"] if strategy == "max_length" else None
            padding["direction"] = options.get("padding_side") or self.padding_side
            padding["pad_to_multiple_of"] = options.get("pad_to_multiple_of")
            if padding["direction"] not in ("left", "right"):
                raise ValueError(f"padding_side is {padding['direction']!r}; it must be 'left' or 'right'.")
        return call._replace(truncation=truncation, padding=padding, words=bool(options.get("is_split_into_words")))

    def _wanted(self, name: str, options: dict[str, Any]) -> bool:
        asked = options.get(f"return_{name}")
        return name in self.model_input_names if asked is None else asked

    @staticmethod
    def _needs_encodings(call: Call, options: dict[str, Any]) -> bool:
        asked = options.get("return_offsets_mapping") or options.get("return_overflowing_tokens")
        return bool(asked or (call.truncation and call.truncation["strategy"] == "only_second"))

    def _shaped(self, rows: Any, call: Call, options: dict[str, Any]) -> dict[str, Any]:
        """Truncates, frames and pads rows of ids, and gives the outputs that were asked for."""
        prefix, suffix = call.prefix, call.suffix
        extra = len(prefix) + len(suffix)
        if call.truncation:
            rows.truncate(call.truncation["max_length"] - extra, call.truncation["direction"] == "left")
        longest = rows.longest() + extra
        self._eventual_warn_about_too_long_sequence(
            range(longest), options.get("max_length"), options.get("verbose", True)
        )
        width, pad, left = 0, 0, False
        if call.padding:
            multiple = call.padding["pad_to_multiple_of"] or 1
            width = -((call.padding["length"] or longest) // -multiple) * multiple
            pad, left = call.padding["pad_id"], call.padding["direction"] == "left"

        with_mask = self._wanted("attention_mask", options)
        if width >= longest and options.get("return_tensors") in ("np", "pt"):
            ids, mask = rows.matrix(prefix, suffix, width, pad, left)
        else:
            ids, mask = rows.lists(prefix, suffix), rows.ones(extra) if with_mask else []
            if width:
                ids, mask = _padded(ids, width, pad, left), _padded(mask, width, 0, left)
        data = {"input_ids": ids}
        if self._wanted("token_type_ids", options):
            data["token_type_ids"] = [[0] * len(row) for row in ids]
        if with_mask:
            data["attention_mask"] = mask
        if options.get("return_special_tokens_mask"):
            marks = [[1] * len(prefix) + [0] * len(row) + [1] * len(suffix) for row in rows.ones(0)]
            data["special_tokens_mask"] = _padded(marks, width, 1, left)
        if options.get("return_length"):
            data["length"] = [len(row) for row in ids]
        return data

    def _result(self, data: dict[str, Any], options: dict[str, Any], single: bool, **details: Any) -> Any:
        tensors = options.get("return_tensors")
        if single and not tensors and not options.get("return_overflowing_tokens"):
            data = {key: rows if key == "length" else rows[0] for key, rows in data.items()}
        if tensors == "pt":
            try:
                import torch
            except ImportError as error:
                raise ImportError("return_tensors='pt' needs PyTorch; install torch, or ask for 'np'.") from error
            data = {key: torch.from_numpy(rows) if isinstance(rows, np.ndarray) else rows for key, rows in data.items()}
        if "encodings" in details:
            return BatchEncoding(data, details["encodings"], tensor_type=tensors)
        out = LazyBatchEncoding(data, tensor_type=tensors, n_sequences=1)
        out._recipe = details["recipe"]
        del out._encodings
        return out

    def num_special_tokens_to_add(self, pair: bool = False) -> int:
        return len(self.build_inputs_with_special_tokens([])) * (2 if pair else 1)

    def _framed(self, first: Sequence[int], second: Sequence[int] | None) -> list[list[int]]:
        if second is not None and not self.takes_pairs:
            raise ValueError("this tokenizer takes no text pair; use apply_chat_template, or join the two texts.")
        call = self._call()
        return [[*call.prefix, *ids, *call.suffix] for ids in (first, second) if ids is not None]

    def build_inputs_with_special_tokens(
        self, token_ids_0: list[int], token_ids_1: list[int] | None = None
    ) -> list[int]:
        return list(chain.from_iterable(self._framed(token_ids_0, token_ids_1)))

    def create_token_type_ids_from_sequences(
        self, token_ids_0: list[int], token_ids_1: list[int] | None = None
    ) -> list[int]:
        return [side for side, ids in enumerate(self._framed(token_ids_0, token_ids_1)) for _ in ids]

    def get_special_tokens_mask(
        self, token_ids_0: list[int], token_ids_1: list[int] | None = None, already_has_special_tokens: bool = False
    ) -> list[int]:
        if already_has_special_tokens:
            return super().get_special_tokens_mask(token_ids_0, token_ids_1, True)
        blanks = [[-1] * len(ids) for ids in (token_ids_0, token_ids_1) if ids is not None]
        return [int(i >= 0) for i in self.build_inputs_with_special_tokens(*blanks)]

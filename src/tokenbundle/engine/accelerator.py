"""Runs a tokenizer's common calls on the engine when the package is installed. The class handles all other calls."""

import copy
import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from .encodings import Shape
from .fast_path import OPTIONS, PLAIN_OPTIONS, FastPath, splits_special_tokens
from .results import LazyBatch, strategies
from .vocabularies import Kind, Vocabulary, forced_path, kind_of, native, vocabulary_of

# A subclass that overrides one of these methods may give other ids than the engine would.
_HOOKS = {"_encode_plus", "_batch_encode_plus", "_tokenize", "tokenize", "prepare_for_tokenization", "encode_part"}
_STOCK_HOOKS = {"__call__", "encode", "_switch_to_input_mode"}
_PATH = "fast path"  # its key in the tokenizer's cache, which `add_tokens` empties


@functools.cache
def _is_known(tokenizer_class: type) -> bool:
    """Whether the class and its bases encode only in ways that the engine reproduces."""
    for each in tokenizer_class.__mro__:
        module = each.__module__
        if module.startswith("transformers.models."):
            hooks = _STOCK_HOOKS
        else:
            is_ours = module.rpartition(".")[2] == "bundle_base" or module.startswith("tokenbundle.")
            is_family = module.rpartition(".")[2] == getattr(each, "auto_name", "").partition(".")[0]
            hooks = set() if is_ours or is_family or module.startswith("transformers.") else _HOOKS
        if hooks & vars(each).keys():
            return False
    return True


def _state(stage: Any) -> bytes | None:
    return None if stage is None else stage.__getstate__()


def _next_id(backend: Any) -> int:
    """The id that the next added token will get. The whole vocabulary is slow to read, and needed only with gaps."""
    found = max([backend.get_vocab_size(False) - 1, *backend.get_added_tokens_decoder()]) + 1
    return found if backend.id_to_token(found) is None else max(backend.get_vocab().values()) + 1


class _CachedPath(NamedTuple):
    """A fast path, and the state of the tokenizer that it was built for."""

    vocabulary: object
    markers: object
    next_id: int  # If the backend has a token with this id, a token has been added since.
    path: FastPath | None


class Accelerator:
    """People change a tokenizer's backend in place, so each call first checks that the backend is unchanged."""

    def __init__(self) -> None:
        self._forced = forced_path()
        self._vocabulary: tuple[object, Vocabulary | None] = (None, None)

    def fast_path(self, tokenizer: Any) -> FastPath | None:
        if tokenizer.is_fast:
            backend = tokenizer.backend_tokenizer
            model, size = backend.model, backend.get_vocab_size(False)
            try:
                stages = _state(backend.normalizer), _state(backend.pre_tokenizer), _state(backend.post_processor)
            except Exception:  # A stage that is written in Python cannot be described.
                return None
            vocabulary: object = backend, size, getattr(model, "dropout", None), stages[0], stages[1]
            markers: object = stages[2]
        else:
            backend, vocabulary = None, (getattr(tokenizer, "sp_model", None),)
            markers = tokenizer.add_bos_token and tokenizer.bos_token, tokenizer.add_eos_token and tokenizer.eos_token
        cached = tokenizer.derived.get(_PATH)
        is_unchanged = cached and cached.vocabulary == vocabulary and cached.markers == markers
        if is_unchanged and not (backend and backend.id_to_token(cached.next_id)):
            return cached.path
        if self._vocabulary[0] != vocabulary:
            self._vocabulary = (
                vocabulary,
                vocabulary_of(tokenizer, self._forced) if _is_known(tokenizer.__class__) else None,
            )
        path = FastPath(tokenizer, self._vocabulary[1]) if self._vocabulary[1] else None
        next_id = _next_id(backend) if backend else 0
        tokenizer.derived[_PATH] = _CachedPath(vocabulary, markers, next_id, path)
        return path

    def engine(self, tokenizer: Any) -> str:
        path = self.fast_path(tokenizer)
        return "native" if path and path.vocabulary.is_native else "portable"

    def native_encoder(self, tokenizer: Any) -> Any:
        """The engine's encoder, through which its cache is controlled. None on the portable path."""
        path = self.fast_path(tokenizer)
        return path.vocabulary.bare_encoder if path and path.vocabulary.is_native else None

    def call(self, tokenizer: Any, stock: Callable[..., Any], args: Sequence[Any], options: dict[str, Any]) -> Any:
        if (path := self.fast_path(tokenizer)) is None:
            return stock(*args, **options)
        if not args and "text" in options:
            args = (options.pop("text"),)
        if (
            len(args) == 1
            and options.keys() <= OPTIONS
            and (result := path.call(tokenizer, args[0], options)) is not None
        ):
            return result
        if tokenizer.is_fast:
            return stock(*args, **options)
        return _with_encodings(tokenizer, path, stock, dict(zip(_argument_names(), args, strict=False)) | options)

    def encode(self, tokenizer: Any, stock: Callable[..., Any], args: Sequence[Any], options: Mapping[str, Any]) -> Any:
        is_plain = len(args) == 1 and type(args[0]) is str and options.keys() <= PLAIN_OPTIONS
        if not is_plain or (path := self.fast_path(tokenizer)) is None:
            return stock(*args, **options)
        as_text = splits_special_tokens(tokenizer, options)
        return path.ids(tokenizer, args[0], options.get("add_special_tokens", True), as_text)

    # Each method below gives None to leave the call to the class.

    def encode_ordinary(self, tokenizer: Any, text: str) -> list[int] | None:
        try:
            return path.vocabulary.encoder.encode(text) if (path := self.fast_path(tokenizer)) else None
        except UnicodeError:
            return None

    def encode_arrays(self, tokenizer: Any, texts: Sequence[str], threads: int) -> Any:
        return (path := self.fast_path(tokenizer)) and path.rows(tokenizer, texts, True, None, threads).arrays()

    def encode_lists(self, tokenizer: Any, texts: Sequence[str], adds_markers: bool, threads: int) -> Any:
        if set(map(type, texts)) != {str} or (path := self.fast_path(tokenizer)) is None:
            return None
        rows = path.rows(tokenizer, texts, bool(tokenizer.split_special_tokens), None, threads)
        return rows.lists(*path.markers(adds_markers))

    def decode(self, tokenizer: Any, ids: object, skip_special_tokens: bool) -> str | None:
        has_engine = native and self._forced != "portable"
        if not has_engine or type(ids) is not list or kind_of(tokenizer.__class__) is Kind.SENTENCEPIECE:
            return None
        if tokenizer.is_fast and type(tokenizer.backend_tokenizer.decoder).__name__ != "ByteLevel":
            return None
        data, key = tokenizer.token_data(skip_special_tokens), ("decoder", skip_special_tokens)
        if (known := tokenizer.derived.get(key)) is None or known[0] is not data:
            known = tokenizer.derived[key] = data, native.Decoder(data)
        return known[1].decode(ids)


@functools.cache
def _argument_names() -> list[str]:
    from transformers import PreTrainedTokenizerBase

    return list(inspect.signature(PreTrainedTokenizerBase.__call__).parameters)[1:]


def _with_encodings(tokenizer: Any, path: FastPath, stock: Callable[..., Any], options: dict[str, Any]) -> Any:
    """Calls one of our Python classes, and adds the offsets and word ids that only fast classes usually have."""
    wants_offsets = options.pop("return_offsets_mapping", False)
    result, text, pair = stock(**options), options.get("text"), options.get("text_pair")
    if text is None:
        return result
    has_words = options.get("is_split_into_words")
    is_single = isinstance(text, str) or (has_words and (not text or isinstance(text[0], str)))
    entries, pairs = ([text], [pair]) if is_single else (text, pair or [None] * len(text))
    entries = [
        (entry, other) if other is not None else tuple(entry) if _is_pair(entry, has_words) else copy.copy(entry)
        for entry, other in zip(entries, pairs, strict=True)
    ]
    padding, truncation, max_length = strategies(tokenizer, options | {"verbose": False})
    rows = [result["input_ids"]] if is_single and not options.get("return_tensors") else result["input_ids"]
    shape = Shape(
        max_length=None if truncation == "do_not_truncate" else max_length,
        strategy=truncation,
        cuts_left=tokenizer.truncation_side == "left",
        width=0 if padding == "do_not_pad" else min(map(len, rows), default=0),
        pads_left=(options.get("padding_side") or tokenizer.padding_side) == "left",
        pad_id=tokenizer.pad_token_id,
    )
    as_text = options.get("split_special_tokens", tokenizer.split_special_tokens)
    find = functools.partial(path.copy.encodings, entries, options.get("add_special_tokens", True), as_text, shape)
    result = LazyBatch.of(result.data, find, 2 if entries and isinstance(entries[0], tuple) else 1)
    if wants_offsets:
        offsets = [encoding.offsets for encoding in result.encodings]
        result["offset_mapping"] = offsets if rows is result["input_ids"] else offsets[0]
        result.convert_to_tensors(options.get("return_tensors"))
    return result


def _is_pair(entry: Any, has_words: object) -> bool:
    return not isinstance(entry, str) and len(entry) == 2 and not (has_words and isinstance(entry[0], str))

"""Builds the engine's encoder for a tokenizer's vocabulary, where the engine knows its kind."""

import os
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from enum import Enum
from functools import cache, cached_property
from itertools import accumulate, chain, pairwise
from operator import add
from typing import Any

import numpy as np
import orjson

from ..errors import BundleError
from ..formats.basics import ALPHABET, Item, unspell
from ..formats.patterns import GPT2_PATTERN, steps_of
from .portable import PortableEncoder

native: Any
try:
    from .. import _engine as native  # type: ignore[no-redef]
except ImportError:  # The package was installed with no compiler.
    native = None

ENGINE_VARIABLE = "TOKENBUNDLE_ENGINE"
_NORMAL_FORMS = ("NFC", "NFD", "NFKC", "NFKD")


class EngineChoiceError(BundleError, ValueError):
    """The environment asks for an engine that cannot be had."""


def forced_path() -> str:
    forced = os.environ.get(ENGINE_VARIABLE, "")
    if forced not in ("", "native", "portable"):
        raise EngineChoiceError(f"{ENGINE_VARIABLE} is {forced!r}", "set it to 'native' or 'portable', or unset it.")
    if forced == "native" and native is None:
        raise EngineChoiceError(
            f"{ENGINE_VARIABLE} is 'native', but the engine is not installed", "unset the variable."
        )
    return forced


class Vocabulary:
    """Ordinary text to ids. `encoder` has the interface of the engine's `Encoder`."""

    is_native = True
    normal_form: str | None = None
    adds_space = False
    separates_parts = True  # The text on each side of an added token is encoded by itself.

    def __init__(self, encoder: Any, *, is_native: bool = True, separates_parts: bool = True) -> None:
        self.encoder = self.bare_encoder = encoder
        self.is_native, self.separates_parts = is_native, separates_parts


class _ChangingEncoder:
    """An encoder whose texts are changed first."""

    def __init__(self, encoder: Any, change: Callable[[str], str]) -> None:
        self._encoder, self._change = encoder, change

    def encode(self, text: str) -> list[int]:
        return self._encoder.encode(self._change(text) if isinstance(text, str) else text)

    def encode_rows(self, items: Sequence[Item], limit: int | None, threads: int) -> Any:
        changed = [self._change(item) if isinstance(item, str) else item for item in items]
        return self._encoder.encode_rows(changed, limit, threads)


def token_list(vocab: Mapping[str, int]) -> list[bytes | None]:
    """The bytes of each id. An id that is unused, or that is not spelled as bytes, has None."""
    joined, ends = unspell("".join(vocab)), accumulate(map(len, vocab), initial=0)  # One call is faster than many.
    found = map(unspell, vocab) if joined is None else [joined[start:end] for start, end in pairwise(ends)]
    tokens: list[bytes | None] = [None] * (max(vocab.values()) + 1)
    for token_id, data in zip(vocab.values(), found, strict=True):
        tokens[token_id] = data
    return tokens


def model_encoder(model: Mapping[str, Any], tokens: list[bytes | None], splitter: str) -> Any:
    """The engine's encoder for the `model` of a `tokenizer.json`. Older files write a merge as one string."""
    vocab, pairs = model["vocab"], model["merges"]
    are_lines = bool(pairs) and type(pairs[0]) is str
    merges = native.read_merges("\n".join(pairs if are_lines else map(" ".join, pairs)), ALPHABET, tokens)
    if merges is None or len(merges) != len(pairs):  # It takes only tokens that one merge builds.
        halves = " ".join(pairs).split(" ") if are_lines else list(chain.from_iterable(pairs))
        lefts, rights = halves[::2], halves[1::2]
        columns = [list(map(vocab.__getitem__, names)) for names in (lefts, rights, map(add, lefts, rights))]
        merges = np.ascontiguousarray(np.array(columns, np.uint32).T.reshape(-1, 3))
    return native.Encoder(tokens, merges, "library, whole" if model.get("ignore_merges") else "library", splitter)


class ByteLevelVocabulary(Vocabulary):
    """The vocabulary of a `tokenizers` backend. Its encoder is built when it is first used."""

    def __init__(
        self, backend: Any, prepare: Callable[[str], str], splitter: str, normal_form: str | None, adds_space: bool
    ) -> None:
        self._model, self._normalizer = backend.model, backend.normalizer
        self.splitter, self._prepare = splitter, prepare
        self.normal_form, self.adds_space = normal_form, adds_space

    @cached_property
    def bare_encoder(self) -> Any:
        model = orjson.loads(self._model.__getstate__())
        return model_encoder(model, token_list(model["vocab"]), self.splitter)

    @cached_property
    def encoder(self) -> Any:
        is_plain = not (self.adds_space or self.normal_form)
        return self.bare_encoder if is_plain else _ChangingEncoder(self.bare_encoder, self.changed)

    def changed(self, text: str) -> str:
        """The text as the splitter gets it."""
        if self.normal_form:
            text = self._to_nfc(text) if self.normal_form == "NFC" else self._normalize(text)
        return f" {text}" if self.adds_space and text[:1] not in ("", " ") else text

    def _normalize(self, text: str) -> str:
        """The library's tables are those of Unicode 9. Text that Python finds normalised needs no call to it."""
        if unicodedata.is_normalized(self.normal_form, text):  # type: ignore[arg-type]
            return text
        text.encode()  # For a lone surrogate the library raises an error that does not say so.
        return self._normalizer.normalize_str(self._prepare(text))

    def _to_nfc(self, text: str) -> str:
        """Most text is in NFC already. The engine finds the few stretches that may not be."""
        parts, done = [], 0
        for start, end in native.unsettled_spans(text):
            if (normal := self._normalize(text[start:end])) != text[start:end]:
                parts += [text[done:start], normal]
                done = end
        return "".join([*parts, text[done:]]) if parts else text


def _digit_pattern() -> str:
    """The library's regexes follow Unicode 16. Its `Digits` follows its compiler, which may know 13 more digits."""
    from tokenizers.pre_tokenizers import Digits

    knows_17 = len(Digits(individual_digits=True).pre_tokenize_str("\U00011de0" * 2)) == 2
    return r"[\p{N}\x{11de0}-\x{11de9}\x{16ff4}-\x{16ff6}]" if knows_17 else r"\p{N}"


def _splitter_name(steps: Sequence[Mapping[str, Any]]) -> str | None:
    """The engine's name for this pre-tokenizer, or None if it has none. A prefix space is handled elsewhere."""
    *splits, last = steps
    if last["type"] != "ByteLevel" or (splits and last["add_prefix_space"]):
        return None
    patterns = [GPT2_PATTERN] * last["use_regex"]
    for step in reversed(splits):
        # A pattern that the engine knows by itself matches all text, so to keep only its matches loses nothing.
        keeps_matches = step.get("behavior") == "Removed" and step.get("invert") and len(splits) + len(patterns) == 1
        if step["type"] == "Split" and (step["behavior"] == "Isolated" or keeps_matches) and "Regex" in step["pattern"]:
            patterns.insert(0, step["pattern"]["Regex"])
        elif step["type"] == "Digits" and step["individual_digits"]:
            patterns.insert(0, _digit_pattern())
        else:
            return None
    return native.splitter_for(patterns) if patterns else None


def of_backend(backend: Any, prepare: Callable[[str], str]) -> ByteLevelVocabulary | None:
    """None unless the engine knows all its stages. `prepare` is for a text that is about to be normalised."""
    model = backend.model
    if type(model).__name__ != "BPE" or backend.pre_tokenizer is None or model.dropout:
        return None
    if model.continuing_subword_prefix or model.end_of_word_suffix:
        return None
    if (model.unk_token or model.byte_fallback) and None in map(model.token_to_id, ALPHABET):
        return None
    normalizer = orjson.loads(backend.normalizer.__getstate__()) if backend.normalizer is not None else None
    forms = [step["type"] for step in normalizer.get("normalizers", [normalizer])] if normalizer else []
    steps = steps_of(orjson.loads(backend.pre_tokenizer.__getstate__()))
    if len(forms) > 1 or not set(forms) <= set(_NORMAL_FORMS) or not (steps and (name := _splitter_name(steps))):
        return None
    return ByteLevelVocabulary(backend, prepare, name, forms[0] if forms else None, steps[-1]["add_prefix_space"])


class Kind(Enum):
    """How a tokenizer works out its ids. Each value is the name of a base class, which published bundles keep."""

    SENTENCEPIECE = "SPieceHFTokenizer"
    ORDERED_MERGES = "CurriculumTokenizer"
    RANKS = "TiktokenTokenizer"
    OUR_BACKEND = "FastBundleTokenizer"
    OTHER = "object"


@cache
def kind_of(tokenizer_class: type) -> Kind:
    names = {each.__name__ for each in tokenizer_class.__mro__}
    return next(kind for kind in Kind if kind.value in names)


def vocabulary_of(tokenizer: Any, forced: str) -> Vocabulary | None:
    """None if the class itself is the fastest way to its ids."""
    has_engine, kind = native is not None and forced != "portable", kind_of(tokenizer.__class__)
    if kind is Kind.SENTENCEPIECE:
        model = tokenizer.sp_model
        found = native.sentencepiece_encoder(model.serialized_model_proto()) if has_engine else None
        encoder = found or PortableEncoder(model.encode, releases_gil=True)
        return Vocabulary(encoder, is_native=bool(found), separates_parts=False)
    backend = tokenizer.backend_tokenizer if tokenizer.is_fast else None
    if has_engine and backend and (vocabulary := of_backend(backend, tokenizer.prepare_text)):
        return vocabulary
    if has_engine and kind is Kind.ORDERED_MERGES:
        merges = np.array(tokenizer.merges, np.uint32).reshape(-1, 3)
        return Vocabulary(native.Encoder(tokenizer.tokens, merges, "order", "curriculum"))
    if forced == "native" and kind in (Kind.RANKS, Kind.OUR_BACKEND):
        cause = f"{ENGINE_VARIABLE} is 'native', but the engine does not know this split pattern"
        raise EngineChoiceError(cause, "unset the variable.")
    if backend:
        return None
    encoder = PortableEncoder(tokenizer.encode_whole, releases_gil=kind is Kind.RANKS)
    return Vocabulary(encoder, is_native=False, separates_parts=kind is not Kind.RANKS)

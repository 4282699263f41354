# SPDX-License-Identifier: MIT
"""The codec with tiktoken's ids: on the engine, on tiktoken, or on the `tokenizers` library."""

import functools
import re
from collections.abc import Callable

import numpy as np

from .bundle_bpe import GPT2_PATTERN, NANOCHAT_PATTERN, BytePairCodec, normalizing
from .bundle_engine import Tokens, native_engine, splitter_for
from .bundle_library import pre_tokenizer_of, python_normalizer, spell, text_encoder
from .bundle_parts import Encoder, FilePath, StockModel
from .bundle_portable import PortableEncoder
from .bundle_ranks import RankVocabulary, library_pattern, stock_model_of
from .bundle_table import TokenTable

try:
    import tiktoken
except ImportError:
    tiktoken = None  # type: ignore[assignment]

# tiktoken's regex engine panics on about a million spaces in a row.
_LONG_SPACE = re.compile(r"\s(?<!\s\s)\s{100000}")
_SAMPLES = "aZ1 \t\r\n'._\x00\x1c\x7f\x85\xa0\xad²éʰǅ\u0301٣中Ⅷ\u2028\u200b€\ue000\ufffd\uffff😀"


def _splitter_name(pattern: str) -> str | None:
    restated = library_pattern(pattern)
    return splitter_for([restated]) if restated else None


def _is_known(pattern: str) -> bool:
    """Such a pattern matches all of any text."""
    return pattern in (NANOCHAT_PATTERN, GPT2_PATTERN) or _splitter_name(pattern) is not None


def _tiktoken_encoder(vocabulary: RankVocabulary) -> Callable[[str], list[int]]:
    encoding = tiktoken.Encoding(
        "bundle", pat_str=vocabulary.pattern, mergeable_ranks=vocabulary.ranks, special_tokens={}
    )
    if _is_known(vocabulary.pattern):
        return encoding.encode_ordinary

    def encode(text: str) -> list[int]:
        try:
            ids = encoding.encode_ordinary(text)
        except BaseException as error:  # A Rust panic is not an Exception, and has no class to import.
            if type(error).__name__ != "PanicException":
                raise
            raise ValueError(f"tiktoken fails with this split pattern on {text[:40]!r}") from error
        if encoding.decode(ids) != text:
            raise ValueError(f"the split pattern does not match all of {text[:40]!r}, so text would be dropped")
        return ids

    return encode


def _library_encoder(vocabulary: RankVocabulary) -> Callable[[str], list[int]]:
    if (pattern := library_pattern(vocabulary.pattern)) is None:
        raise ValueError("only tiktoken reads this split pattern; install it, and keep runs of spaces under 100,000")
    return text_encoder(stock_model_of(vocabulary.ranks, pre_tokenizer_of(pattern)))


def _portable_encoder(vocabulary: RankVocabulary) -> Callable[[str], list[int]]:
    """tiktoken, which is faster, where it is installed and copes; otherwise transformers' own `tokenizers`."""
    with_tiktoken = None if tiktoken is None else _tiktoken_encoder(vocabulary)
    library_encoder = functools.cache(lambda: _library_encoder(vocabulary))  # It is slow to build, so it waits.

    def encode(text: str) -> list[int]:
        if with_tiktoken is None or (len(text) > 100_000 and _LONG_SPACE.search(text)):
            return library_encoder()(text)
        return with_tiktoken(text)

    return encode


def check_pattern(pattern: str, path: FilePath) -> None:
    """Tries a pattern that we do not know on every kind of character, alone and in pairs."""
    if _is_known(pattern):
        return
    only_bytes = RankVocabulary({bytes([byte]): byte for byte in range(256)}, pattern, {})
    try:
        encode = _portable_encoder(only_bytes)
        for text in [*map(chr, range(128)), *_SAMPLES, *(a + b for a in _SAMPLES for b in _SAMPLES)]:
            encode(text)
    except ValueError as error:
        cause = " ".join(str(error).split())
        raise ValueError(f"{path}: {cause}; check the pattern {pattern!r}.") from error


class RankCodec(BytePairCodec):
    """tiktoken's rule: of the neighbours in a piece, those that make the token of the lowest rank merge first."""

    def __init__(self, vocabulary: RankVocabulary, normal_form: str | None = None) -> None:
        restated = library_pattern(vocabulary.pattern)
        super().__init__(None if restated is None else pre_tokenizer_of(restated), normal_form)
        self.pattern, self.control_ids = vocabulary.pattern, vocabulary.control_ids
        last_id = max([*vocabulary.ranks.values(), *self.control_ids.values()])
        self.tokens: Tokens = [None] * (last_id + 1)  # None for control ids and gaps
        for token, rank in vocabulary.ranks.items():
            self.tokens[rank] = token

    def vocabulary(self) -> RankVocabulary:
        ranks = {token: rank for rank, token in enumerate(self.tokens) if token is not None}
        return RankVocabulary(ranks, self.pattern, self.control_ids)

    def new_encoder(self) -> Encoder:
        # Code that goes with a rank file normalises with Python's tables, not with those of `tokenizers`.
        normalize = python_normalizer(self.normal_form) if self.normal_form else None
        splitter_name = _splitter_name(self.pattern)
        engine = native_engine(splitter_name)
        if engine and splitter_name:
            native = engine.Encoder(self.tokens, np.empty((0, 3), np.uint32), "ranks", splitter_name)
            return (
                normalizing(engine, native, self.normal_form, normalize) if self.normal_form and normalize else native
            )
        encode = _portable_encoder(self.vocabulary())
        return PortableEncoder((lambda text: encode(normalize(text))) if normalize else encode, releases_gil=True)

    def mended(self, text: str, start: int = 0) -> str:
        """As in tiktoken: a pair of surrogates is its character, and a lone one is U+FFFD."""
        return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")

    def files(self) -> dict[str, bytes]:
        return {f"tokenizer/{name}": data for name, data in self.vocabulary().files().items()}

    def stock_model(self) -> StockModel | None:
        if self.pre_tokenizer is None:
            return None
        return stock_model_of(self.vocabulary().ranks, self.pre_tokenizer)._replace(normal_form=self.normal_form)

    def new_table(self, path: FilePath) -> TokenTable:
        data = self.tokens.copy()
        spellings = [None if token is None else spell(token) for token in data]
        if clashes := set(self.control_ids).intersection(spellings):
            raise ValueError(f"{path}: the control token {min(clashes)!r} is also an ordinary token; rename it.")
        for name, i in self.control_ids.items():
            spellings[i], data[i] = name, name.encode()
        return TokenTable(spellings, data, self.control_ids)

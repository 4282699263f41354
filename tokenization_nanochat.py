"""nanochat's tokenizer: byte-level BPE with tiktoken's ids, and nanochat's chat format."""

import functools
import os
import re
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from tokenizers import Tokenizer
from transformers import PreTrainedTokenizerFast

from .bundle_base import BundleTable
from .bundle_bpe import SPLITTERS, BytePairs, library_model, library_tokenizer, native_engine, spell
from .bundle_calls import BundleCalls
from .bundle_chat import CHAT_TEMPLATE, SPECIAL_TOKENS, NanoChatFormat
from .bundle_files import ROLES, BundleFiles, read_bytes
from .bundle_offsets import BundleOffsets
from .bundle_portable import PortableEncoder
from .bundle_ranks import (
    ENCODING_NAME,
    RANKS_NAME,
    RankVocabulary,
    library_pattern,
    merges_of,
    parse_pickle,
    parse_rank_files,
)

if TYPE_CHECKING:  # Named so that loading and saving take the file along. Running it would import torch.
    from .configuration_nanochat import NanoChatConfig  # noqa: F401

try:
    import tiktoken
except ImportError:
    tiktoken = None  # type: ignore[assignment]

__all__ = ["SPECIAL_TOKENS", "NanoChatTokenizer"]

# tiktoken's regex engine panics on about a million spaces in a row.
_LONG_SPACE = re.compile(r"\s(?<!\s\s)\s{100000}")
_SAMPLES = "aZ1 \t\r\n'._\x00\x1c\x7f\x85\xa0\xad²éʰǅ\u0301٣中Ⅷ\u2028\u200b€\ue000\ufffd\uffff😀"


def _tiktoken_encoder(vocabulary: RankVocabulary) -> Callable[[str], list[int]]:
    encoding = tiktoken.Encoding(
        "bundle", pat_str=vocabulary.pattern, mergeable_ranks=vocabulary.ranks, special_tokens={}
    )
    if vocabulary.pattern in SPLITTERS:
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


def _library_model(ranks: dict[bytes, int]) -> dict[str, Any]:
    merges = [(spell(left), spell(right)) for left, right in merges_of(ranks)]
    vocab = {spell(token): rank for token, rank in ranks.items()}
    return library_model(vocab, merges, whole_pieces=len(merges) + 256 < len(vocab))


def _library_tokenizer(vocabulary: RankVocabulary) -> Tokenizer:
    if (pattern := library_pattern(vocabulary.pattern)) is None:
        raise ValueError("only tiktoken reads this split pattern; install it, and keep runs of spaces under 100,000")
    return library_tokenizer(_library_model(vocabulary.ranks), pattern)


def _portable_encoder(vocabulary: RankVocabulary) -> Callable[[str], list[int]]:
    """tiktoken, which is faster, where it is installed and copes; otherwise transformers' own `tokenizers`."""
    quick = tiktoken and _tiktoken_encoder(vocabulary)
    sturdy = functools.cache(lambda: _library_tokenizer(vocabulary))

    def encode(text: str) -> list[int]:
        if quick and not (len(text) > 100_000 and _LONG_SPACE.search(text)):
            return quick(text)
        return sturdy().encode_batch_fast([text])[0].ids

    return encode


def _check_pattern(vocabulary: RankVocabulary, path: Any) -> None:
    """Tries a pattern that we do not know on every kind of character, alone and in pairs."""
    only_bytes = vocabulary._replace(ranks={bytes([byte]): byte for byte in range(256)})
    try:
        encode = _portable_encoder(only_bytes)
        for text in [*map(chr, range(128)), *_SAMPLES, *(a + b for a in _SAMPLES for b in _SAMPLES)]:
            encode(text)
    except ValueError as error:
        raise ValueError(
            f"{path}: {' '.join(str(error).split())}; check the pattern {vocabulary.pattern!r}."
        ) from error


class NanoChatTokenizer(
    NanoChatFormat, BytePairs, BundleCalls, BundleOffsets, BundleFiles, BundleTable, PreTrainedTokenizerFast
):
    """`NanoChatTokenizer("tokenizer.pkl")` reads nanochat's own file; `from_pretrained` reads that or a bundle."""

    auto_name = "tokenization_nanochat.NanoChatTokenizer"
    vocab_files_names = {"ranks_file": f"tokenizer/{RANKS_NAME}", "encoding_file": f"tokenizer/{ENCODING_NAME}"}
    takes_pairs = False

    def __init__(
        self,
        tokenizer_file: str | os.PathLike[str] | None = None,
        *,
        ranks_file: str | os.PathLike[str] | None = None,
        encoding_file: str | os.PathLike[str] | None = None,
        add_bos_token: bool = True,
        add_eos_token: bool = False,
        **kwargs: Any,
    ) -> None:
        if tokenizer_file is not None:
            vocabulary = parse_pickle(read_bytes(tokenizer_file), tokenizer_file)
        elif ranks_file and encoding_file:
            vocabulary = parse_rank_files(read_bytes(ranks_file), read_bytes(encoding_file), ranks_file, encoding_file)
        else:
            raise ValueError("give tokenizer_file, the path of a tokenizer.pkl, or use from_pretrained.")
        path, control_ids = tokenizer_file or encoding_file, vocabulary.control_ids
        if vocabulary.pattern not in SPLITTERS:
            _check_pattern(vocabulary, path)

        data: list[bytes | None] = [None] * (max([*vocabulary.ranks.values(), *control_ids.values()]) + 1)
        for token, rank in vocabulary.ranks.items():
            data[rank] = token
        spellings = [None if token is None else spell(token) for token in data]
        if clashes := set(control_ids).intersection(spellings):
            raise ValueError(f"{path}: the control token {min(clashes)!r} is also an ordinary token; rename it.")
        for name, i in control_ids.items():
            spellings[i], data[i] = name, name.encode()

        start = next((name for name in ("<|bos|>", "<|endoftext|>") if name in control_ids), None)
        defaults = {**dict.fromkeys(ROLES, start), "chat_template": CHAT_TEMPLATE}
        super().__init__(spellings, data, control_ids, **(defaults | kwargs))
        self._pattern, self._control_ids = vocabulary.pattern, control_ids
        self._library_pattern = library_pattern(vocabulary.pattern)
        self.add_bos_token, self.add_eos_token = add_bos_token, add_eos_token
        self._derived["encoder"] = self._new_encoder()

    @classmethod
    def _find_state(cls, find: Callable[[str], str | None]) -> dict[str, str | None]:
        files = super()._find_state(find)
        pickled = None if any(files.values()) else find("tokenizer/tokenizer.pkl") or find("tokenizer.pkl")
        return {"tokenizer_file": pickled} if pickled else files

    def _ordinary_tokens(self) -> list[bytes | None]:
        tokens = self._data[: self.vocab_size]
        for i in self._control_ids.values():
            tokens[i] = None
        return tokens

    def _vocabulary(self) -> RankVocabulary:
        ranks = {token: rank for rank, token in enumerate(self._ordinary_tokens()) if token}
        return RankVocabulary(ranks, self._pattern, self._control_ids)

    def _new_encoder(self) -> Any:
        if engine := native_engine(splitter := SPLITTERS.get(self._pattern)):
            return engine.Encoder(self._ordinary_tokens(), [], "ranks", splitter)
        return PortableEncoder(_portable_encoder(self._vocabulary()), releases_gil=True)

    def _library_model(self) -> dict[str, Any]:
        return _library_model(self._vocabulary().ranks)

    def _mended(self, text: str) -> str:
        """As in tiktoken: a pair of surrogates is its character, and a lone one is U+FFFD."""
        return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")

    def _state_files(self) -> dict[str, bytes]:
        return {f"tokenizer/{name}": data for name, data in self._vocabulary().files().items()} | self._stock_files()

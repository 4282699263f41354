# SPDX-License-Identifier: MIT
"""nanochat's tokenizer: byte-level BPE with tiktoken's ids, and nanochat's chat format."""

import functools
import re
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np
from transformers import PreTrainedTokenizerFast

from .bundle_arguments import messages_of
from .bundle_bpe import SPLITTERS, BytePairCodec, Tokens, native_engine
from .bundle_chat import ASSISTANT_START, CHAT_TEMPLATE, SPECIAL_TOKENS, NanoChatFormat
from .bundle_config import ROLES
from .bundle_files import read_bytes
from .bundle_library import spell, text_encoder
from .bundle_parts import Encoder, FilePath, StockModel
from .bundle_portable import PortableEncoder
from .bundle_ranks import (
    ENCODING_NAME,
    RANKS_NAME,
    RankVocabulary,
    library_pattern,
    parse_pickle,
    parse_rank_files,
    stock_model_of,
)
from .bundle_table import TokenTable
from .bundle_tokenizer import BundleTokenizer

if TYPE_CHECKING:  # transformers 4 copies only the files that this one names.
    from .bundle_calls import Call  # noqa: F401
    from .bundle_codec import ByteCodec  # noqa: F401
    from .bundle_markers import MarkerFinder  # noqa: F401
    from .bundle_offsets import Located  # noqa: F401
    from .bundle_pickle import pickled_state  # noqa: F401
    from .bundle_private import TransformersHooks  # noqa: F401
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


def _library_encoder(vocabulary: RankVocabulary) -> Callable[[str], list[int]]:
    if (pattern := library_pattern(vocabulary.pattern)) is None:
        raise ValueError("only tiktoken reads this split pattern; install it, and keep runs of spaces under 100,000")
    return text_encoder(stock_model_of(vocabulary.ranks, pattern))


def _portable_encoder(vocabulary: RankVocabulary) -> Callable[[str], list[int]]:
    """tiktoken, which is faster, where it is installed and copes; otherwise transformers' own `tokenizers`."""
    with_tiktoken = None if tiktoken is None else _tiktoken_encoder(vocabulary)
    library_encoder = functools.cache(lambda: _library_encoder(vocabulary))  # It is slow to build, so it waits.

    def encode(text: str) -> list[int]:
        if with_tiktoken is None or (len(text) > 100_000 and _LONG_SPACE.search(text)):
            return library_encoder()(text)
        return with_tiktoken(text)

    return encode


def _check_pattern(pattern: str, path: FilePath) -> None:
    """Tries a pattern that we do not know on every kind of character, alone and in pairs."""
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

    def __init__(self, vocabulary: RankVocabulary) -> None:
        super().__init__(library_pattern(vocabulary.pattern))
        self.pattern, self.control_ids = vocabulary.pattern, vocabulary.control_ids
        last_id = max([*vocabulary.ranks.values(), *self.control_ids.values()])
        self.tokens: Tokens = [None] * (last_id + 1)  # None for control ids and gaps
        for token, rank in vocabulary.ranks.items():
            self.tokens[rank] = token

    def vocabulary(self) -> RankVocabulary:
        ranks = {token: rank for rank, token in enumerate(self.tokens) if token}
        return RankVocabulary(ranks, self.pattern, self.control_ids)

    def new_encoder(self) -> Encoder:
        splitter_name = SPLITTERS.get(self.pattern)
        engine = native_engine(splitter_name)
        if engine and splitter_name:
            return engine.Encoder(self.tokens, np.empty((0, 3), np.uint32), "ranks", splitter_name)
        return PortableEncoder(_portable_encoder(self.vocabulary()), releases_gil=True)

    def mended(self, text: str, start: int = 0) -> str:
        """As in tiktoken: a pair of surrogates is its character, and a lone one is U+FFFD."""
        return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")

    def files(self) -> dict[str, bytes]:
        return {f"tokenizer/{name}": data for name, data in self.vocabulary().files().items()}

    def stock_model(self) -> StockModel | None:
        return None if self.library_pattern is None else stock_model_of(self.vocabulary().ranks, self.library_pattern)


def _table_of(codec: RankCodec, path: FilePath) -> TokenTable:
    data = codec.tokens.copy()
    spellings = [None if token is None else spell(token) for token in data]
    if clashes := set(codec.control_ids).intersection(spellings):
        raise ValueError(f"{path}: the control token {min(clashes)!r} is also an ordinary token; rename it.")
    for name, i in codec.control_ids.items():
        spellings[i], data[i] = name, name.encode()
    return TokenTable(spellings, data, codec.control_ids)


class NanoChatTokenizer(BundleTokenizer, PreTrainedTokenizerFast):
    """`NanoChatTokenizer("tokenizer.pkl")` reads nanochat's own file; `from_pretrained` reads that or a bundle."""

    auto_name = "tokenization_nanochat.NanoChatTokenizer"
    vocab_files_names = {"ranks_file": f"tokenizer/{RANKS_NAME}", "encoding_file": f"tokenizer/{ENCODING_NAME}"}
    takes_pairs = False
    codec: RankCodec
    chat_format: NanoChatFormat

    def __init__(
        self,
        tokenizer_file: FilePath | None = None,
        *,
        ranks_file: FilePath | None = None,
        encoding_file: FilePath | None = None,
        add_bos_token: bool = True,
        add_eos_token: bool = False,
        **kwargs: object,
    ) -> None:
        if tokenizer_file is not None:
            path, vocabulary = tokenizer_file, parse_pickle(read_bytes(tokenizer_file), tokenizer_file)
        elif ranks_file and encoding_file:
            path = encoding_file
            vocabulary = parse_rank_files(read_bytes(ranks_file), read_bytes(encoding_file), ranks_file, encoding_file)
        else:
            raise ValueError("give tokenizer_file, the path of a tokenizer.pkl, or use from_pretrained.")
        if vocabulary.pattern not in SPLITTERS:
            _check_pattern(vocabulary.pattern, path)

        codec = RankCodec(vocabulary)
        start = next((name for name in ("<|bos|>", "<|endoftext|>") if name in codec.control_ids), None)
        config = {**dict.fromkeys(ROLES, start), "chat_template": CHAT_TEMPLATE, **kwargs}
        config |= {"add_bos_token": add_bos_token, "add_eos_token": add_eos_token}
        super().__init__(_table_of(codec, path), codec, NanoChatFormat(), config)

    @classmethod
    def _find_state(cls, find: Callable[[str], str | None]) -> dict[str, str | None]:
        files = super()._find_state(find)
        pickled = None if any(files.values()) else find("tokenizer/tokenizer.pkl") or find("tokenizer.pkl")
        return {"tokenizer_file": pickled} if pickled else files

    def render_conversation(self, conversation: object, max_tokens: int | None = 2048) -> tuple[list[int], list[int]]:
        """`(ids, mask)`, both cut to `max_tokens`. The mask is 1 where the assistant is trained."""
        rows, masks = self.chat_rows([messages_of(conversation)])
        return rows.lists([], [])[0][:max_tokens], masks.lists([], [])[0][:max_tokens]

    def render_for_completion(self, conversation: object) -> list[int]:
        """The ids of all but the last message, which is the assistant's, ending with `<|assistant_start|>`."""
        ids, _ = self.render_conversation(self.chat_format.before_last_reply(messages_of(conversation)), None)
        return [*ids, self.table.ids[SPECIAL_TOKENS[ASSISTANT_START]]]

# SPDX-License-Identifier: MIT
"""Any byte-level BPE: ranks with tiktoken's ids, or merges with those of the `tokenizers` library.

`tokenizer/bpe.json` says which, and has the ids that are not ordinary tokens. Ranks are in `tokenizer/ranks.tiktoken`.
Merges, with their vocabulary and their splitting, are in `tokenizer.json`, which stock readers take too.
"""

from collections.abc import Callable, Mapping
from itertools import chain
from operator import add
from typing import TYPE_CHECKING, Any

import numpy as np
from transformers import PreTrainedTokenizerFast

from .bundle_bpe import MAX_IDS, MAX_TOKEN_BYTES
from .bundle_engine import Tokens
from .bundle_files import json_bytes, parse_json, read_bytes
from .bundle_library import ALPHABET
from .bundle_merge_codec import MergeCodec, with_prefix_space
from .bundle_parts import Added, FilePath
from .bundle_rank_codec import RankCodec, check_pattern
from .bundle_ranks import RANKS_NAME, RankVocabulary, checked_ranks, parse_ranks
from .bundle_table import TokenTable
from .bundle_tokenizer import BundleTokenizer
from .bundle_vocab import read_spelled

if TYPE_CHECKING:  # transformers 4 copies only the files that this one names.
    from .bundle_arguments import Request  # noqa: F401
    from .bundle_calls import Call  # noqa: F401
    from .bundle_codec import ByteCodec  # noqa: F401
    from .bundle_config import config_files  # noqa: F401
    from .bundle_jinja import Template  # noqa: F401
    from .bundle_markers import MarkerFinder  # noqa: F401
    from .bundle_offsets import Located  # noqa: F401
    from .bundle_pickle import pickled_state  # noqa: F401
    from .bundle_portable import PortableEncoder  # noqa: F401
    from .bundle_private import TransformersHooks  # noqa: F401
    from .bundle_template import Renderer  # noqa: F401
    from .bundle_template_call import ChatCall  # noqa: F401
    from .bundle_template_ids import TemplateEncoder  # noqa: F401
    from .bundle_template_plans import TemplateChats  # noqa: F401
    from .bundle_tracing import Traced  # noqa: F401
    from .bundle_turns import Turns  # noqa: F401

FORMAT_VERSION = 1
STATE_NAME, RANKS_PATH = "tokenizer/bpe.json", f"tokenizer/{RANKS_NAME}"
NORMAL_FORMS = (None, "NFC", "NFD", "NFKC", "NFKD")
_PACK_AGAIN = "pack it again from the source."

Parts = tuple[TokenTable, RankCodec | MergeCodec]


class _RankFileCodec(RankCodec):
    def files(self) -> dict[str, bytes]:
        vocabulary = self.vocabulary()
        state = {"format_version": FORMAT_VERSION, "kind": "ranks", "added_ids": self.control_ids}
        state |= {"pattern": self.pattern, "normal_form": self.normal_form, "rank_count": len(vocabulary.ranks)}
        return {STATE_NAME: json_bytes(state), RANKS_PATH: vocabulary.rank_file()}


def parts_of_ranks(vocabulary: RankVocabulary, normal_form: str | None, path: FilePath) -> Parts:
    check_pattern(vocabulary.pattern, path)
    codec = _RankFileCodec(vocabulary, normal_form)
    return codec.new_table(path), codec


def _by_id(ids: Mapping[str, int], path: FilePath) -> list[str | None]:
    numbers = ids.values()
    if set(map(type, numbers)) != {int} or min(numbers) < 0 or max(numbers) >= MAX_IDS:
        raise ValueError(f"{path}: each token needs an id from 0 to the limit of {MAX_IDS:,}; {_PACK_AGAIN}")
    spellings = dict(zip(numbers, ids, strict=True))
    if len(spellings) < len(ids):
        twice = next(i for spelling, i in ids.items() if spellings[i] != spelling)
        raise ValueError(f"{path}: two tokens have the id {twice}; give each its own.")
    return list(map(spellings.get, range(max(numbers) + 1)))


def _tokens_of(spellings: list[str | None], vocab: Mapping[str, int], path: FilePath) -> Tokens:
    """The bytes of the model's own tokens. One that is not spelled in the byte alphabet is never given by a merge."""
    alphabet = set(ALPHABET)
    names = list(vocab) if alphabet.issuperset("".join(vocab)) else list(filter(alphabet.issuperset, vocab))
    if max(map(len, names), default=0) > MAX_TOKEN_BYTES:
        raise ValueError(f"{path}: a token is over the limit of {MAX_TOKEN_BYTES:,} bytes.")
    tokens: dict[str | None, bytes] = dict(zip(names, read_spelled(names), strict=True))
    return list(map(tokens.get, spellings))


def _merges_of(model: Mapping[str, Any], path: FilePath) -> np.ndarray:
    vocab, pairs = model["vocab"], model["merges"]
    if pairs and isinstance(pairs[0], str):
        pairs = [pair.split(" ") for pair in pairs]
    halves = list(chain.from_iterable(pairs))
    lefts, rights = halves[::2], halves[1::2]
    try:
        columns = [list(map(vocab.__getitem__, names)) for names in (lefts, rights, map(add, lefts, rights))]
    except KeyError as error:
        raise ValueError(f"{path}: a merge needs {error.args[0][:40]!r}, which is no token; {_PACK_AGAIN}") from None
    merges = np.array(columns, np.uint32).T.reshape(-1, 3)
    # Of a repeated pair, `tokenizers` takes the last.
    _, from_the_end = np.unique(merges[::-1, 0].astype(np.int64) << 32 | merges[::-1, 1], return_index=True)
    return np.ascontiguousarray(merges[np.sort(len(merges) - 1 - from_the_end)])


def parts_of_merges(description: Mapping[str, Any], added_ids: Mapping[str, int], path: FilePath) -> Parts:
    """`description` is the content of a `tokenizer.json`. Its added tokens and its post-processor are not read."""
    model, normal_form = description["model"], (description.get("normalizer") or {}).get("type")
    vocab = model["vocab"]
    spellings = _by_id(vocab | added_ids, path)
    tokens = _tokens_of(spellings, vocab, path)
    state = {"format_version": FORMAT_VERSION, "kind": "merges", "added_ids": added_ids}
    codec = MergeCodec(
        spellings,
        tokens,
        _merges_of(model, path),
        description["pre_tokenizer"],
        {STATE_NAME: json_bytes(state)},
        normal_form=normal_form,
        whole_pieces=bool(model.get("ignore_merges")),
    )
    data = [token if token or name is None else name.encode() for token, name in zip(tokens, spellings, strict=True)]
    for name, i in added_ids.items():
        data[i] = name.encode()
    return TokenTable(spellings, data, added_ids), codec


def _read_parts(state_file: FilePath, vocabulary_file: FilePath) -> Parts:
    state, data = parse_json(read_bytes(state_file), state_file), read_bytes(vocabulary_file)
    try:
        if state["format_version"] > FORMAT_VERSION:
            raise ValueError(f"{state_file}: format {state['format_version']} is newer than this code; upgrade it.")
        if state["kind"] == "merges":
            return parts_of_merges(parse_json(data, vocabulary_file), state["added_ids"], vocabulary_file)
        ranks = parse_ranks(data, vocabulary_file, state["rank_count"])
        vocabulary = checked_ranks(ranks, state["pattern"], state["added_ids"], vocabulary_file, state_file)
        return parts_of_ranks(vocabulary, state["normal_form"], state_file)
    except (LookupError, TypeError, AttributeError) as error:
        raise ValueError(f"{state_file} or {vocabulary_file}: malformed ({error!r}); {_PACK_AGAIN}") from error


class BytePairTokenizer(BundleTokenizer, PreTrainedTokenizerFast):
    """It adds no marker unless `add_bos_token` or `add_eos_token` is set. `parts` stand in for the two files."""

    auto_name = "tokenization_bpe.BytePairTokenizer"
    vocab_files_names = {"state_file": STATE_NAME, "vocabulary_file": RANKS_PATH}
    codec: RankCodec | MergeCodec

    def __init__(
        self,
        state_file: FilePath | None = None,
        vocabulary_file: FilePath | None = None,
        *,
        parts: Parts | None = None,
        **config: Any,
    ) -> None:
        if parts is None and (state_file is None or vocabulary_file is None):
            raise ValueError("give state_file and vocabulary_file, or use from_pretrained.")
        table, codec = parts or _read_parts(state_file or "", vocabulary_file or "")
        if codec.normal_form not in NORMAL_FORMS:
            raise ValueError(f"{vocabulary_file}: {codec.normal_form!r} is no normal form of Unicode; {_PACK_AGAIN}")
        if isinstance(codec, MergeCodec):
            codec.pre_tokenizer = with_prefix_space(codec.pre_tokenizer, config.get("add_prefix_space"))
        elif config.get("add_prefix_space"):
            raise ValueError("a vocabulary of ranks has no add_prefix_space; put the space into the text.")
        table.normal_form = codec.normal_form
        # The state lists all added tokens. It is the config that says which are not control tokens.
        for key, token in (config.get("added_tokens_decoder") or {}).items():
            if isinstance(token, dict) and not token.get("special") and int(key) in table.added:
                table.added[int(key)] = Added(table.added[int(key)].content, special=False)
        super().__init__(table, codec, None, config)

    @classmethod
    def _find_state(cls, find: Callable[[str], str | None]) -> dict[str, str | None]:
        state_file = find(STATE_NAME)
        has_merges = state_file and parse_json(read_bytes(state_file), state_file).get("kind") == "merges"
        return {"state_file": state_file, "vocabulary_file": find("tokenizer.json" if has_merges else RANKS_PATH)}

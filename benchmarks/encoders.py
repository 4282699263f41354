"""Our tokenizer and its peers behind one interface, for the same vocabulary."""

import json
import os
import shutil
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import tiktoken
from measuring import OURS
from transformers import AutoTokenizer

import tokenbundle
from tokenbundle.families import read_source
from tokenbundle.remote.bundle_bpe import GPT2_PATTERN


@dataclass(frozen=True)
class Vocabulary:
    name: str
    bundle: Path
    bare_json: Path  # a tokenizer.json with no control tokens
    ranks: dict[bytes, int]
    pattern: str

    @staticmethod
    def packed(name: str, source: str, scratch: Path) -> "Vocabulary":
        bundle = scratch / name.lower().replace("-", "")
        tokenbundle.pack(source, bundle, tokenizer_only=True)
        found = read_source(bundle)
        stock = json.loads((bundle / "tokenizer.json").read_bytes()) | {"added_tokens": [], "post_processor": None}
        if found.family != "nanochat":  # GPT-2's pattern in its usual form, for which the peers have fast paths
            stock["pre_tokenizer"] = stock["pre_tokenizer"]["pretokenizers"][-1] | {"use_regex": True}
        (bare_json := scratch / f"{name}.json").write_text(json.dumps(stock))
        ranks = {token: i for i, token in found.reference.tokens.items()}
        if found.family == "nanochat":
            shutil.copyfile(bundle / "tokenizer/ranks.tiktoken", bare_json.with_suffix(".tiktoken"))
        pattern = found.reference.rules if found.family == "nanochat" else GPT2_PATTERN
        return Vocabulary(name, bundle, bare_json, ranks, pattern)

    def ours(self) -> Any:
        return AutoTokenizer.from_pretrained(self.bundle, trust_remote_code=True)

    def stock(self) -> Any:
        return AutoTokenizer.from_pretrained(self.bundle, trust_remote_code=False)

    def tiktoken(self) -> tiktoken.Encoding:
        return tiktoken.Encoding(self.name, pat_str=self.pattern, mergeable_ranks=self.ranks, special_tokens={})


@dataclass
class Setup:
    vocabularies: list[Vocabulary]
    corpora: dict[str, tuple[list[str], list[str]]]  # two halves that share no document
    rounds: int
    inexact: set[tuple[str, str]] = field(default_factory=set)  # a vocabulary, and a peer whose ids differ for it

    def label(self, vocabulary: Vocabulary, peer: str) -> str:
        return peer + "†" * ((vocabulary.name, peer) in self.inexact)


@dataclass(frozen=True)
class Encoder:
    one: Callable[[str], Any]  # ordinary ids, as a list
    lists: Callable[[list[str]], Any]
    arrays: Callable[[list[str]], Any] | None = None


def engine_encoder(tokenizer: Any) -> Any:
    """The engine's object in a tokenizer. Those of the first release, which runs are compared with, have no codec."""
    return tokenizer.codec.encoder if hasattr(tokenizer, "codec") else tokenizer._encoder


def _ours(vocabulary: Vocabulary, threads: int) -> Encoder:
    tokenizer = vocabulary.ours()
    if tokenizer.engine != "native":
        raise RuntimeError("the engine is not built")
    return Encoder(
        tokenizer.encode_ordinary,
        lambda texts: tokenizer(texts)["input_ids"],
        lambda texts: tokenizer.encode_arrays(texts, threads),
    )


def _tiktoken(vocabulary: Vocabulary, threads: int) -> Encoder:
    encode = vocabulary.tiktoken().encode_ordinary
    return Encoder(encode, lambda texts: list(map(encode, texts)))


def _gigatoken(vocabulary: Vocabulary, threads: int) -> Encoder:
    import awkward  # noqa: F401  Its first batch would import this.
    import gigatoken

    if vocabulary.pattern == GPT2_PATTERN:
        peer = gigatoken.Tokenizer(str(vocabulary.bare_json))
    else:  # It lacks nanochat's pattern. GPT-4's is the nearest, and groups digits in threes.
        peer = gigatoken.Tokenizer.from_tiktoken(
            str(vocabulary.bare_json.with_suffix(".tiktoken")), pretokenizer="gpt4"
        )
    return Encoder(
        lambda text: peer.encode(text).tolist(),
        lambda texts: peer.encode_batch_list(texts, parallel=threads > 1),
        lambda texts: peer.encode_batch(texts, parallel=threads > 1),
    )


def _fastokens(vocabulary: Vocabulary, threads: int) -> Encoder:
    import fastokens

    peer = fastokens.Tokenizer.from_file(str(vocabulary.bare_json))
    return Encoder(
        lambda text: peer.encode(text).ids,
        lambda texts: [row.ids for row in peer.encode_batch(texts)],
        peer.encode_batch_flat,
    )


def _tokie(vocabulary: Vocabulary, threads: int) -> Encoder:
    os.environ["TOKIE_NO_COMPILED_CACHE"] = "1"  # It would keep a compiled copy on disk.
    import tokie

    peer = tokie.Tokenizer.from_json(str(vocabulary.bare_json))
    return Encoder(
        lambda text: peer.encode(text, add_special_tokens=False).ids,
        lambda texts: [row.ids for row in peer.encode_batch(texts, add_special_tokens=False)],
        lambda texts: peer.encode_batch_flat(texts, add_special_tokens=False),
    )


def _splintr(vocabulary: Vocabulary, threads: int) -> Encoder:
    import splintr

    if vocabulary.pattern == GPT2_PATTERN:
        peer = splintr.from_json(str(vocabulary.bare_json))
    else:  # It refuses possessive quantifiers. In nanochat's pattern greedy ones split the same way.
        greedy = vocabulary.pattern.replace("?+", "?").replace("++", "+")
        peer = splintr.Tokenizer(str(vocabulary.bare_json.with_suffix(".tiktoken")), greedy, {})
    return Encoder(peer.encode, peer.encode_batch, peer.encode_batch_flat)


def _kitoken(vocabulary: Vocabulary, threads: int) -> Encoder:
    import kitoken

    peer = kitoken.Kitoken.from_tokenizers_file(str(vocabulary.bare_json))
    return Encoder(peer.encode, peer.encode_all)


ENCODERS: dict[str, Callable[[Vocabulary, int], Encoder]] = {
    OURS: _ours,
    "tiktoken": _tiktoken,
    "gigatoken": _gigatoken,
    "fastokens": _fastokens,
    "tokie": _tokie,
    "splintr": _splintr,
    "kitoken": _kitoken,
}

"""Our tokenizer and its peers behind one interface, for the same vocabulary."""

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import tiktoken
from measuring import OURS
from transformers import AutoTokenizer

import tokenbundle
from tokenbundle.families import read_source
from tokenbundle.formats.patterns import GPT2_PATTERN

TOKENIZERS_1 = "tokenizers==1.0.1"


@dataclass(frozen=True)
class Vocabulary:
    name: str
    bundle: Path
    bare_json: Path  # a tokenizer.json with no control tokens
    ranks: dict[bytes, int]
    pattern: str | None
    reference: Callable[[str], list[int]]  # its own library
    family: str

    @staticmethod
    def packed(name: str, source: str | Path, scratch: Path, **options: Any) -> "Vocabulary":
        bundle = scratch / name.lower().replace("-", "")
        family = tokenbundle.pack(source, bundle, tokenizer_only=True, code=True, **options).family
        reference, bare_json = read_source(bundle).reference, scratch / f"{name}.json"
        if (bundle / "tokenizer.json").is_file():
            stock = json.loads((bundle / "tokenizer.json").read_bytes()) | {"post_processor": None}
            stock["added_tokens"] = [token for token in stock["added_tokens"] if not token["special"]]
            if reference.pattern == GPT2_PATTERN and "pretokenizers" in stock["pre_tokenizer"]:
                # In its usual form, for which the peers have fast paths.
                stock["pre_tokenizer"] = stock["pre_tokenizer"]["pretokenizers"][-1] | {"use_regex": True}
            bare_json.write_text(json.dumps(stock))
        if family == "nanochat":
            shutil.copyfile(bundle / "tokenizer/ranks.tiktoken", bare_json.with_suffix(".tiktoken"))
        ranks = {token: i for i, token in reference.tokens.items()}
        return Vocabulary(name, bundle, bare_json, ranks, reference.pattern, reference.encode, family)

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
    return tokenizer.derived.accelerator.native_encoder(tokenizer)


def _ours(vocabulary: Vocabulary, threads: int) -> Encoder:
    tokenizer = vocabulary.ours()
    if tokenizer.engine != "native":
        raise RuntimeError("the engine is not built")
    return Encoder(
        tokenizer.encode_ordinary
        if vocabulary.family != "bpe"
        else partial(tokenizer.encode, split_special_tokens=True),
        lambda texts: tokenizer(texts)["input_ids"],
        lambda texts: tokenizer.encode_arrays(texts, threads),
    )


def _tiktoken(vocabulary: Vocabulary, threads: int) -> Encoder:
    encode = vocabulary.tiktoken().encode_ordinary
    return Encoder(encode, lambda texts: list(map(encode, texts)))


def _tokenizers_1(vocabulary: Vocabulary, threads: int) -> Encoder:
    """transformers needs an earlier release, so this one has a folder of its own. Call it only in a child process."""
    if not (folder := Path("~/.cache/tokenbundle-tests", TOKENIZERS_1).expanduser()).is_dir():
        pip = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", folder]
        subprocess.run([*pip, TOKENIZERS_1], check=True)
    for name in [name for name in sys.modules if name.partition(".")[0] == "tokenizers"]:
        del sys.modules[name]
    sys.path.insert(0, str(folder))
    import tokenizers

    tokenizers.set_max_threads(threads)
    peer = tokenizers.Tokenizer.from_file(str(vocabulary.bare_json)).compile()
    return Encoder(
        lambda text: peer.encode(text).ids,
        lambda texts: [row.ids for row in peer.encode_batch(texts)],
        peer.encode_batch,  # It has no flat form. Each row's ids stay in Rust until they are asked for.
    )


def _gigatoken(vocabulary: Vocabulary, threads: int) -> Encoder:
    import awkward  # noqa: F401  Its first batch would import this.
    import gigatoken

    if vocabulary.family == "spiece":
        peer = gigatoken.Tokenizer.from_sentencepiece(str(vocabulary.bundle / "tokenizer.model"))
    elif vocabulary.family != "nanochat":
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

    if vocabulary.family != "nanochat":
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
    "tokenizers": _tokenizers_1,
    "gigatoken": _gigatoken,
    "fastokens": _fastokens,
    "tokie": _tokie,
    "splintr": _splintr,
    "kitoken": _kitoken,
}

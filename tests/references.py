"""The right ids for each family, from outside libraries or from the rules as written, and text to try them on."""

import functools
import json
import pickle
import random
import re

import sentencepiece
import tokenizers
from vocabularies import tekken_encoding

WHITE_SPACE = "\t\n\x0b\x0c\r \x85\xa0\u1680\u2028\u2029\u202f\u205f\u3000" + "".join(map(chr, range(0x2000, 0x200B)))
BITS = [
    *"aZsé中я1٣²'’.!_-<\t\r\n   \x0b\x0c\x1c\x85\xa0\u2028\u3000\u200b\u0301ſ😀𝟘\0",
    *("'s", "'LL", "'ve", " the", "42", "\r\n", "  ", "\n\n", "мир", "世界"),
]


def generated_texts(count, words=(), *, seed=0, longest=14):
    """Characters of every class, and a vocabulary's own tokens. The same seed gives the same texts."""
    rng, words = random.Random(seed), list(words)
    for _ in range(count):
        pool = BITS + rng.choices(words, k=rng.choice((0, 60)) if words else 0)
        yield "".join(rng.choices(pool, k=rng.randint(1, longest)))


def curriculum_pieces(text):
    while text:
        spaces = re.match(f"[{WHITE_SPACE}]*", text)[0]
        run = re.match(f"[^{WHITE_SPACE}]*", text[len(spaces) :])[0].encode()[:256].decode("utf-8", "ignore")
        yield spaces + run
        text = text[len(spaces + run) :]


def in_file_order(merges, data):
    ids = list(data)
    for left, right, result in merges:
        at = 0
        while left in ids[at:-1]:
            at = ids.index(left, at)
            if ids[at + 1] == right:
                ids[at : at + 2] = [result]
            at += 1
    return ids


def curriculum_encoder(folder):
    lines = (folder / "merges.txt").read_text().splitlines()
    merges = [tuple(map(int, line.split())) for line in lines if line and not line.startswith("#")]
    merged = functools.cache(lambda piece: in_file_order(merges, piece.encode()))
    return lambda text: [i for piece in curriculum_pieces(text) for i in merged(piece)]


def gpt2_library(folder):
    lines = (folder / "merges.txt").read_text("utf-8").split("\n")[1:]
    model = tokenizers.models.BPE(
        json.loads((folder / "vocab.json").read_bytes()), [tuple(line.split()) for line in lines if line]
    )
    library = tokenizers.Tokenizer(model)
    library.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    return library


def reference_encoder(name, source):
    """For ordinary text. `name` and `source` are an item of the `sources` fixture."""
    if name == "nanochat":
        return pickle.loads(source.read_bytes()).encode_ordinary
    if name == "spiece":
        return sentencepiece.SentencePieceProcessor(str(source)).encode
    if name == "gpt2":
        library = gpt2_library(source)
        return lambda text: library.encode(text).ids
    if name == "ranks":
        return tekken_encoding().encode_ordinary
    if name == "merges":
        library = tokenizers.Tokenizer.from_file(str(source / "tokenizer.json"))
        library.encode_special_tokens = True
        return lambda text: library.encode(text, add_special_tokens=False).ids
    if name == "curriculum":
        return curriculum_encoder(source)
    if name == "dendro":
        return lambda text: [byte + 3 for byte in text.encode()]
    return lambda text: [ord(char) - 29 for char in text]

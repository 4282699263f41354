"""Small tokenizers of the kinds that people write by hand, each as the files of its owner's folder."""

import base64
import json
import random
import runpy

from folders import write_files
from vocabularies import DOCUMENTS

PROSE = " ".join(DOCUMENTS)[:4000]

BYTES = """
class Bytes:
    pad_id, bos_id, eos_id, vocab_size = 0, 1, 2, 260

    def encode(self, text):
        return [self.bos_id, *(byte + 4 for byte in text.encode()), self.eos_id]

    def decode(self, ids):
        return bytes(i - 4 for i in ids if i > 3).decode("utf-8", "replace")
"""
CHARACTERS = """
import json

class Characters:
    def __init__(self):
        self.stoi = json.load(open("stoi.json", encoding="utf-8"))
        self.itos = {i: char for char, i in self.stoi.items()}

    def __len__(self):
        return len(self.stoi)

    def encode(self, text):
        return [self.stoi[char] for char in text]

    def decode(self, ids):
        return "".join(self.itos[i] for i in ids)

tokenizer = Characters()

if __name__ == "__main__":
    print(tokenizer.encode(open("corpus.txt").read()))
"""
KMERS = """
import itertools
import numpy as np

class Kmers:
    def __init__(self, k):
        self.k = k
        self.vocab = ["[PAD]", *map("".join, itertools.product("ACGT", repeat=k))]
        self.pad_token = "[PAD]"

    def encode(self, text):
        return np.array([self.vocab.index(text[at : at + self.k].upper()) for at in range(len(text) - self.k + 1)], int)

    def decode(self, ids):
        return "".join(self.vocab[i][0] for i in ids[:-1]) + self.vocab[ids[-1]]

def make():
    return Kmers(3)
"""
MOVES = """
from board import SQUARES

class Moves:
    def __init__(self):
        self.itos = ["<start>", *(a + b for a in SQUARES[:16] for b in SQUARES[:16])]
        self.stoi, self.bos_token_id = {move: i for i, move in enumerate(self.itos)}, 0

    def get_vocab_size(self):
        return len(self.itos)

    def encode(self, game):
        return [self.stoi[move] for move in game.split()]

    def decode(self, ids):
        return " ".join(self.itos[i] for i in ids)
"""
LONGEST = """
import ast, os

class Longest:
    def __init__(self):
        with open(os.path.join(os.path.dirname(__file__), "data", "vocab.txt"), encoding="utf-8") as file:
            self.idx2token = {n: ast.literal_eval(line) for n, line in enumerate(file, 1)}
        self.token2idx = {token: i for i, token in self.idx2token.items()}

    def encode(self, text):
        data, ids = text.encode(), []
        while data:
            token = next(data[:size] for size in range(8, 0, -1) if data[:size] in self.token2idx)
            ids.append(self.token2idx[token])
            data = data[len(token) :]
        return ids

    def decode(self, ids):
        return b"".join(self.idx2token[i] for i in ids).decode()
"""
RANKS = """
import base64
from pathlib import Path

import tiktoken

class Ranks:
    special_tokens = {"<|im_start|>": 259, "<|im_end|>": 260}

    def __init__(self):
        lines = Path(__file__).resolve().with_name("ranks.txt").read_text().splitlines()
        ranks = {base64.b64decode(line): rank for rank, line in enumerate(lines)}
        rules = {"pat_str": r"\\s+|\\S+", "special_tokens": self.special_tokens}
        self.model = tiktoken.Encoding("own", mergeable_ranks=ranks, **rules)
        self.n_vocab = self.model.n_vocab

    def encode(self, text):
        return self.model.encode(text.lower(), allowed_special="all")

    def decode(self, ids):
        return self.model.decode(ids)
"""
LONGEST_TOKENS = [*(bytes([byte]) for byte in range(256)), b"bc", b"ab", b"bcd", b"th", b"the", b" the", "é".encode()]


def _ranks():
    tokens = [*(bytes([byte]) for byte in range(256)), b"th", b"the", b"in"]
    return b"\n".join(map(base64.b64encode, tokens))


def _random(parts, joiner):
    rng = random.Random(0)
    return [joiner.join(rng.choices(parts, k=rng.randint(3, 40))) for _ in range(20)]


SQUARES = [file + rank for file in "abcdefgh" for rank in "12345678"]
TEXTS = [PROSE, "Größe 中文 🦉\r\n", " the abcd", "a<|im_end|>b", ""]
STOI = json.dumps({char: i for i, char in enumerate(sorted(set(PROSE)))}).encode()
# For each kind: the name to pack, the files that it needs, and texts that suit it.
KINDS = {
    "bytes": ("Bytes", {"own.py": BYTES.encode()}, TEXTS),
    "characters": ("tokenizer", {"own.py": CHARACTERS.encode(), "stoi.json": STOI}, [PROSE, PROSE[::-7]]),
    "kmers": ("make", {"own.py": KMERS.encode()}, _random("ACGTacgt", "")),
    "moves": (
        "Moves",
        {"own.py": MOVES.encode(), "board.py": f"SQUARES = {SQUARES}".encode()},
        _random([a + b for a in SQUARES[:16] for b in SQUARES[:16]], " "),
    ),
    "longest": (
        "Longest",
        {"own.py": LONGEST.encode(), "data/vocab.txt": "\n".join(map(repr, LONGEST_TOKENS)).encode()},
        TEXTS,
    ),
    "ranks": ("Ranks", {"own.py": RANKS.encode(), "ranks.txt": _ranks()}, TEXTS),
}
NOT_NEEDED = {"corpus.txt": b"private", "train.py": b"import torch", "notes.json": b"{}"}


def write_kind(kind, folder):
    """Gives the source, as `FILE.py:NAME`."""
    name, files, _ = KINDS[kind]
    return f"{write_files(folder, files | NOT_NEEDED) / 'own.py'}:{name}"


def owners_tokenizer(kind, folder, monkeypatch):
    with monkeypatch.context() as patch:
        patch.syspath_prepend(folder)
        patch.chdir(folder)
        found = runpy.run_path(str(folder / "own.py"))[KINDS[kind][0]]
        return found() if callable(found) else found

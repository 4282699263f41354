"""A small table of each kind, with the few lines that its owner would have written to encode with it."""

import json
import pickle
import re
import struct
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

PROSE = "the cat sat on the mat,\nand then the other cat ate a café au lait.  That's 12 中"
MOLECULES = "CC(=O)Oc1ccccc1C(=O)OC[C@@H](N)BrCl[nH]%12"
ATOMS = r"(\[[^\]]+]|Br?|Cl?|[NOcn]|\(|\)|=|\%[0-9]{2}|\d)"
WORDS = r"\b\w+\b|[^\w\s]"


class Kind(NamedTuple):
    path: Path
    options: dict
    encode: Callable[[str], list[int]]
    parts: list[str]  # Texts are made of these.
    has_stock_file: bool = True


def numbered(tokens, start=0):
    return {token: i for i, token in enumerate(dict.fromkeys(tokens), start)}


def written(path, data):
    path.write_bytes(data if isinstance(data, bytes) else data.encode())
    return path


def characters(folder):
    stoi = numbered(sorted(PROSE))
    meta = {"vocab_size": len(stoi), "itos": {i: char for char, i in stoi.items()}, "stoi": stoi}
    path = written(folder / "meta.pkl", pickle.dumps(meta))
    return Kind(path, {"split": "characters"}, lambda text: [stoi[char] for char in text], list(stoi))


def bytes_backwards(folder):
    table = {"<pad>": 0} | {f"<0x{byte:02X}>": 256 - byte for byte in range(256)}
    path = written(folder / "bytes.json", json.dumps(table))
    options = {"split": "bytes", "pad": "<pad>"}
    return Kind(path, options, lambda text: [256 - byte for byte in text.encode()], [*PROSE, "\0", "🦉"])


def words(folder):
    stoi = numbered(["<unk>", *PROSE.split()])
    path, parts = written(folder / "words.json", json.dumps({"stoi": stoi})), [*stoi, " ", " ", "\n", "\x1c", "\xa0"]
    options = {"split": "words", "unk": "<unk>"}
    return Kind(path, options, lambda text: [stoi.get(word, 0) for word in text.split()], parts[1:])


def molecules(folder):
    ids = numbered(["[PAD]", *re.findall(ATOMS, MOLECULES)])
    path = written(folder / "vocab.txt", "".join(f"{token}\n" for token in ids))
    return Kind(path, {"pattern": ATOMS}, lambda text: [ids[atom] for atom in re.findall(ATOMS, text)], list(ids))


def word_pattern(folder):
    ids = numbered(["UNK", *re.findall(WORDS, PROSE)])
    path, options = written(folder / "words.txt", "\n".join(ids)), {"pattern": WORDS, "unk": "UNK"}
    return Kind(path, options, lambda text: [ids.get(w, 0) for w in re.findall(WORDS, text)], [*ids, *" \né"], False)


def longest_match(ids, text):
    found = []
    while text:
        token = max(filter(text.startswith, ids), key=len)
        found.append(ids[token])
        text = text[len(token) :]
    return found


def k_mers(folder):
    ids = numbered([*"ACGT", "AC", "ACGT", "ACGTAC", "GG", "GGG", "TAT"])
    path = written(folder / "dna.json", json.dumps(ids))
    return Kind(path, {"split": "longest"}, lambda text: longest_match(ids, text), list(ids))


def rwkv(folder):
    longer = [*map(str.encode, ["th", "the", "the ", " cat", "\n\n", "'s", '"\\', "é", "中"]), "🦉".encode()[:3]]
    ids = numbered([*(bytes([byte]) for byte in range(256)), *longer], start=1)
    literals = {token: token.decode() if token.decode("utf-8", "ignore") else token for token in ids}
    path = written(folder / "world.txt", "".join(f"{i} {literals[t]!r} {len(t)}\n" for t, i in ids.items()))
    options = {"special": ["<|end|>=0"], "eos": "<|end|>"}
    return Kind(path, options, lambda text: longest_match(ids, text.encode()), [*PROSE.split(), *' \n"\\🦉🦊'])


def llama2_c(folder, more=()):
    """Many scores are equal, so that the order of ties shows."""
    runs = Counter(word[at : at + n] for word in re.findall(" ?[^ ]+", PROSE) for n in (2, 3, 4) for at in range(4))
    scores = {char: -99.0 for char in PROSE if char not in "\n中"} | {"  ": -1e9, "   ": -1e9, "aa": 1.0}
    scores |= {run: float(count) for run, count in runs.items() if len(run) > 1} | dict.fromkeys(more, 3.0)
    names = ["<unk>", "\n<s>\n", "\n</s>\n", *(f"<0x{byte:02X}>" for byte in range(256)), *scores]
    records = [struct.pack("<fI", scores.get(name, 0), len(name.encode())) + name.encode() for name in names]

    def encode(text):
        parts = []
        for char in text and " " + text:
            parts += [char] if char in scores else [f"<0x{byte:02X}>" for byte in char.encode()]
        while places := [at for at in range(len(parts) - 1) if parts[at] + parts[at + 1] in scores]:
            best = max(places, key=lambda at: scores[parts[at] + parts[at + 1]])
            parts[best : best + 2] = [parts[best] + parts[best + 1]]
        return list(map(names.index, parts))

    path = written(folder / "tokenizer.bin", struct.pack("<I", 8) + b"".join(records))
    return Kind(path, {}, encode, [*PROSE.split(), *"   aa\n▁🦉"], False)


WRITERS = {
    writer.__name__: writer
    for writer in (characters, bytes_backwards, words, molecules, word_pattern, k_mers, rwkv, llama2_c)
}

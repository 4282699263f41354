"""Faults in the merges that no token shows by itself, alone or doubled."""

import itertools
import json
import random

import pytest
from planting import edited, faults, spell, write_stock_repo
from tokenizers import Tokenizer, models
from vocabularies import BYTES, encoding_of, write_pickle

from tokenbundle.verification.merge_texts import out_of_order, suspect_texts, suspects_of_ranks
from tokenbundle.verification.parts import of_library

pytestmark = pytest.mark.one_line


def test_each_missing_merge_of_letters_has_a_text_that_shows_it(stock_repo, encoding):
    stock = json.loads((stock_repo / "tokenizer.json").read_bytes())
    tokens, merges = {i: token for token, i in encoding._mergeable_ranks.items()}, stock["model"]["merges"]
    words = [token for token in tokens.values() if len(token) > 1 and token.lstrip(b" ").isalpha()]
    for word in random.Random(0).sample(words, 25):
        stock["model"]["merges"] = [pair for pair in merges if "".join(pair) != spell(word)]
        library = Tokenizer.from_str(json.dumps(stock))
        assert library.encode(word.decode()).ids[1:] == encoding.encode_ordinary(word.decode())
        suspects = suspects_of_ranks({i: spell(token) for i, token in tokens.items()}, of_library(library).model)
        texts = suspect_texts(suspects, tokens)
        assert any(library.encode(text).ids[1:] != encoding.encode_ordinary(text) for text in texts), word


@pytest.mark.slow
@pytest.mark.parametrize(
    ("merges", "text", "found"),
    [([["q", "z"], ["z", "j"]], None, None), ([["z", "j"], ["q", "z"], ["-", "k"]], "qzj", [113, 257])],
    ids=["missing", "out of order"],
)
def test_verify_uses_those_texts(merges, text, found, tmp_path, verify):
    encoding = encoding_of(BYTES | {b"qz": 256, b"zj": 257, b"-k": 258})
    repo = write_stock_repo(tmp_path / "repo", encoding)
    with edited(repo / "tokenizer.json") as stock:
        stock["model"]["merges"] = merges
    fault = faults(verify(repo, against=write_pickle(tmp_path, encoding)))[0]
    assert len(fault.text) == 3 and fault.expected == encoding.encode_ordinary(fault.text) != fault.found
    assert (fault.text, fault.found) == (text, found) if text else fault.found[:2] == list(b"-k")


@pytest.mark.slow
def test_merges_that_are_proved_give_tiktokens_ids_for_every_text():
    """Small random ranks, with some of their possible merges, in their order or not."""
    rng, verdicts = random.Random(0), []
    texts = ["".join(chars) for size in range(1, 10) for chars in itertools.product("ab", repeat=size)]
    for _ in range(150):
        words = rng.sample([text for text in texts if 1 < len(text) < 5], rng.randint(2, 12))
        vocab = {"a": 97, "b": 98} | {word: 256 + n for n, word in enumerate(words)}
        merges = [(w[:at], w[at:]) for w in words for at in range(1, len(w)) if w[:at] in vocab and w[at:] in vocab]
        merges = [pair for pair in merges if rng.random() < 0.85]
        if len(merges) > 1 and rng.random() < 0.3:
            merges.insert(rng.randrange(len(merges)), merges.pop())
        library = Tokenizer(models.BPE(vocab, merges, ignore_merges=True))
        encoding = encoding_of(BYTES | {word.encode(): vocab[word] for word in words})
        is_proved = not suspects_of_ranks({i: word for word, i in vocab.items()}, of_library(library).model)
        verdicts.append((is_proved, all(library.encode(text).ids == encoding.encode_ordinary(text) for text in texts)))
    assert (True, False) not in verdicts
    assert verdicts.count((True, True)) > 30 and verdicts.count((False, False)) > 30


@pytest.mark.parametrize(("values", "places"), [([1, 2, 2, 3], []), ([9, 1, 2, 3], [0]), ([2, 3, 4, 1, 5], [3])])
def test_only_the_merge_that_moved_is_out_of_order(values, places):
    assert out_of_order(values) == places

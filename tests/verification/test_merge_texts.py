"""Faults in the merges that no token shows by itself, alone or doubled."""

import json
import random

import pytest
from planting import edited, faults, spell, write_stock_repo
from tokenizers import Tokenizer
from vocabularies import BYTES, encoding_of, write_pickle

from tokenbundle import verify
from tokenbundle.verification.merge_texts import suspect_texts

pytestmark = pytest.mark.one_line


def test_each_missing_merge_of_letters_has_a_text_that_shows_it(stock_repo, encoding):
    stock = json.loads((stock_repo / "tokenizer.json").read_bytes())
    tokens, merges = {i: token for token, i in encoding._mergeable_ranks.items()}, stock["model"]["merges"]
    words = [token for token in tokens.values() if len(token) > 1 and token.lstrip(b" ").isalpha()]
    for word in random.Random(0).sample(words, 25):
        stock["model"]["merges"] = [pair for pair in merges if "".join(pair) != spell(word)]
        library = Tokenizer.from_str(json.dumps(stock))
        assert library.encode(word.decode()).ids[1:] == encoding.encode_ordinary(word.decode())
        texts = suspect_texts(library, tokens)
        assert any(library.encode(text).ids[1:] != encoding.encode_ordinary(text) for text in texts), word


@pytest.mark.parametrize(
    ("merges", "text", "found"),
    [([["q", "z"], ["z", "j"]], None, None), ([["z", "j"], ["q", "z"], ["-", "k"]], "qzj", [113, 257])],
    ids=["missing", "out of order"],
)
def test_verify_uses_those_texts(merges, text, found, tmp_path):
    encoding = encoding_of(BYTES | {b"qz": 256, b"zj": 257, b"-k": 258})
    repo = write_stock_repo(tmp_path / "repo", encoding)
    with edited(repo / "tokenizer.json") as stock:
        stock["model"]["merges"] = merges
    fault = faults(verify(repo, against=write_pickle(tmp_path, encoding)))[0]
    assert len(fault.text) == 3 and fault.expected == encoding.encode_ordinary(fault.text) != fault.found
    assert (fault.text, fault.found) == (text, found) if text else fault.found[:2] == list(b"-k")

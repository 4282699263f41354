"""Added tokens are found as the stock class finds them, however many there are."""

import random
import re
import sys
import tracemalloc

import pytest
from transformers import AddedToken, AutoTokenizer

from tokenbundle.remote.tokenization_dendro_omni import DendroByteTokenizer


def ours_and_stock(folder, tokens):
    tokenizers = [AutoTokenizer.from_pretrained(folder, trust_remote_code=trust) for trust in (True, False)]
    for tokenizer in tokenizers:
        tokenizer.add_tokens(tokens)
    return tokenizers


@pytest.mark.parametrize("name", ["nanochat", "gpt2", "dendro"])
def test_a_single_word_has_the_stock_classs_neighbours(bundles, name):
    ours, stock = ours_and_stock(bundles[name], [AddedToken("foo", single_word=True)])
    points = [*range(0x400), 0x200C, 0x200D, 0x203F, 0x2167, 0x24B6, *range(0x400, 0xD800, 97), 0x10D4A, 0x1F600]
    texts = [text for point in points for text in (f"foo{chr(point)}", f"{chr(point)}foo")]
    assert ours(texts)["input_ids"] == stock(texts)["input_ids"]
    foo = ours.convert_tokens_to_ids("foo")
    assert foo in ours.encode("foo²") and foo not in ours.encode("foo\u0301")


@pytest.mark.parametrize("seed", range(8))
def test_overlapping_tokens_with_any_flags(bundles, seed):
    rng, letters = random.Random(seed), "qzж😀]"
    contents = sorted({"".join(rng.choices(letters, k=rng.randint(2 + seed // 2, 6))) for _ in range(30)} | {"ж"})
    flags = ("single_word", "lstrip", "rstrip", "normalized")
    tokens = [AddedToken(content, **{flag: rng.random() < 0.4 for flag in flags}) for content in contents]
    ours, stock = ours_and_stock(bundles["nanochat"], tokens)
    texts = ["".join(rng.choices([*contents, *letters, *"     \n²_"], k=8)) for _ in range(300)]
    expected = stock(texts, return_offsets_mapping=True)
    assert ours(texts)["input_ids"] == [ours.encode(text) for text in texts] == expected["input_ids"]
    assert ours(texts, return_offsets_mapping=True)["offset_mapping"] == expected["offset_mapping"]


def work_of(action):
    """Counts that stand in for time: lines of Python, characters of the regexes that ran, and the peak of memory."""
    counts = {"lines": 0, "regex": 0}

    def trace(frame, event, argument):
        counts["lines"] += 1
        return trace

    def profile(frame, event, function):
        if event == "c_call" and isinstance(getattr(function, "__self__", None), re.Pattern):
            counts["regex"] = max(counts["regex"], len(function.__self__.pattern))

    tracemalloc.start()
    sys.settrace(trace)
    sys.setprofile(profile)
    try:
        action()
        return counts | {"bytes": tracemalloc.get_traced_memory()[1]}
    finally:
        sys.setprofile(None)
        sys.settrace(None)
        tracemalloc.stop()


def words(count):
    return [f"zq{number:05}" for number in range(count)]


@pytest.mark.parametrize("name", ["nanochat", "spiece", "curriculum", "character", "dendro"])
def test_a_call_does_the_same_work_with_many_added_tokens(bundles, name):
    def work_with(count):
        tokenizer = AutoTokenizer.from_pretrained(bundles[name], trust_remote_code=True)
        tokenizer.add_tokens(words(count))

        def calls():
            ids = tokenizer("one zq00007 two zq0000")["input_ids"]
            assert tokenizer.convert_tokens_to_ids("zq00007") in ids
            tokenizer(["zq00001", "three"], padding=True)
            tokenizer.tokenize("zq00002")
            tokenizer.decode(ids)

        calls()
        return work_of(calls)

    few, many = work_with(100), work_with(3000)
    assert [kind for kind in few if many[kind] > 1.5 * few[kind] + 50] == [], (few, many)


def test_adding_tokens_is_linear(bundles):
    def lines_for(count):
        tokenizer = AutoTokenizer.from_pretrained(bundles["nanochat"], trust_remote_code=True)
        return work_of(lambda: (list(map(tokenizer.add_tokens, words(count))), tokenizer("a")))["lines"]

    assert lines_for(1000) < 11 * lines_for(100)


def test_a_result_is_not_changed_by_what_its_tokenizer_does_later(local_family):
    tokenizer, texts = local_family.load(), ["hello there, all of you", "hi"]
    options = {"padding": True, "truncation": True, "max_length": 12}
    plain, shaped = tokenizer(texts[0]), tokenizer(texts, **options)
    tokenizer.add_tokens(["hello"])
    tokenizer.pad_token, tokenizer.padding_side, tokenizer.truncation_side = tokenizer.eos_token, "left", "left"
    if not (local_family.has_package or tokenizer.is_fast):
        assert plain.encodings is None
        return
    assert len(plain.word_ids()) == len(plain["input_ids"])
    assert [encoding.ids for encoding in shaped.encodings] == shaped["input_ids"]


def test_dendro_counts_the_sequences_of_a_pair():
    tokenizer = DendroByteTokenizer()
    pairs = [tokenizer("a", "b"), tokenizer(["a"], ["b"]), tokenizer([("a", "b")], padding=True)]
    assert [(out.n_sequences, out.encodings[0].n_sequences) for out in pairs] == [(2, 2)] * 3
    assert [out.n_sequences for out in (tokenizer("a"), tokenizer(["a", "b"]), tokenizer("a", ""))] == [1, 1, 1]

"""Calls with generated options give what transformers' own class gives from the bundle's `tokenizer.json`."""

import random

import pytest
from references import generated_texts
from transformers import AddedToken, AutoTokenizer


def options_from(rng):
    options = {"add_special_tokens": rng.random() < 0.8, "padding": rng.choice([False, True, "max_length"])}
    options |= {"truncation": rng.choice([False, True, "longest_first"]), "max_length": rng.randint(6, 20)}
    options |= {"padding_side": rng.choice(["left", "right"]), "split_special_tokens": rng.random() < 0.2}
    for flag in ("special_tokens_mask", "offsets_mapping", "token_type_ids", "length", "overflowing_tokens"):
        if rng.random() < 0.25:
            options[f"return_{flag}"] = True
    if not options["truncation"] and options["padding"] != "max_length":
        del options["max_length"]
    return options


@pytest.mark.parametrize("name", ["nanochat", "gpt2", "dendro", "ranks", "merges"])
@pytest.mark.parametrize("added", [False, True])
def test_generated_calls(bundles, engine, name, added):
    ours, stock = (AutoTokenizer.from_pretrained(bundles[name], trust_remote_code=trust) for trust in (True, False))
    assert type(stock).__module__.startswith("transformers.")
    for tokenizer in (ours, stock) * added:
        tokenizer.add_tokens(["42", AddedToken("<x>", lstrip=True, rstrip=True, normalized=False)])
    rng, texts = random.Random(0), list(generated_texts(300, [ours.eos_token, "<x>", "hello", " world"]))
    for _ in range(300):
        options, size = options_from(rng), rng.randint(1, 3)
        if name == "merges" and "return_overflowing_tokens" in options:
            options["return_token_type_ids"] = False  # The library leaves the template's type ids out of further rows.
        ours.truncation_side = stock.truncation_side = rng.choice(["left", "right"])
        sides = [rng.sample(texts, size) for _ in range(1 if name == "nanochat" else rng.choice([1, 1, 2]))]
        sides = [side[0] for side in sides] if rng.random() < 0.3 else sides
        found, expected = ours(*sides, **options), stock(*sides, **options)
        assert dict(found) == dict(expected), (sides, options)
        assert found.word_ids() == expected.word_ids(), (sides, options)
        assert added or found.tokens() == expected.tokens(), (sides, options)


@pytest.mark.parametrize("name", ["nanochat", "gpt2", "dendro"])
def test_words_that_are_split_already(bundles, name):
    ours, stock = (AutoTokenizer.from_pretrained(bundles[name], trust_remote_code=trust) for trust in (True, False))
    for words in (["Hello", " wörld", "12345"], [["a", "b"], ["the"]]):
        found, expected = (tokenizer(words, is_split_into_words=True) for tokenizer in (ours, stock))
        assert (dict(found), found.word_ids()) == (dict(expected), expected.word_ids())


@pytest.mark.parametrize("strategy", ["longest_first", "only_first", "only_second"])
@pytest.mark.parametrize("side", ["left", "right"])
def test_pairs_that_overflow_with_a_stride(bundles, strategy, side):
    ours, stock = (
        AutoTokenizer.from_pretrained(bundles["gpt2"], trust_remote_code=trust, truncation_side=side)
        for trust in (True, False)
    )
    long, short = "The quick brown fox jumps over the lazy dög, 12345 times.", "Why so?"
    pair = {"longest_first": (long, long[9:]), "only_first": (long, short), "only_second": (short, long)}[strategy]
    options = {"truncation": strategy, "max_length": 17, "stride": 3, "padding": "max_length", "padding_side": side}
    options |= {f"return_{name}": True for name in ("overflowing_tokens", "offsets_mapping", "special_tokens_mask")}
    found, expected = ours(*pair, **options), stock(*pair, **options)
    assert dict(found) == dict(expected) and len(found["input_ids"]) > 2
    for row in range(len(found["input_ids"])):
        assert (found.sequence_ids(row), found.word_ids(row)) == (expected.sequence_ids(row), expected.word_ids(row))
        assert found.char_to_token(row, 2, 1) == expected.char_to_token(row, 2, 1)

import functools
import random
from itertools import accumulate, product

import pytest
import tokenizers
from references import BITS, curriculum_pieces, generated_texts
from vocabularies import GPT2_PATTERN, NANOCHAT_PATTERN

from tokenbundle import _engine

pytestmark = [pytest.mark.one_line, pytest.mark.parametrize("pattern", ["nanochat", "gpt2", "curriculum"])]

SPLITS = {
    name: tokenizers.pre_tokenizers.Split(tokenizers.Regex(regex), "isolated")
    for name, regex in (("nanochat", NANOCHAT_PATTERN), ("gpt2", GPT2_PATTERN))
}


@functools.cache
def right_offsets(text, pattern):
    pieces = (
        curriculum_pieces(text) if pattern == "curriculum" else (p for p, _ in SPLITS[pattern].pre_tokenize_str(text))
    )
    return [0, *accumulate(len(piece.encode()) for piece in pieces)]


def check(texts, pattern):
    for text in texts:
        assert _engine.split(text, pattern).tolist() == right_offsets(text, pattern), ascii(text)


def test_every_short_string_of_the_characters_that_matter(instruction_set, pattern):
    check(("".join(chars) for size in range(5) for chars in product("s1'. \n\té\u3000", repeat=size)), pattern)


def test_generated_text_at_every_alignment(instruction_set, pattern):
    texts = generated_texts(60, longest=40)
    check(
        (filler * shift + text for text, filler in zip(texts, "x. 7" * 15, strict=True) for shift in range(66)), pattern
    )


def test_runs_that_cross_blocks(instruction_set, pattern):
    rng = random.Random(1)
    lengths = (1, 1, 1, 2, 3, 21, 31, 32, 63, 64, 65, 127, 129, 257)
    check(("".join(bit * rng.choice(lengths) for bit in rng.choices(BITS, k=5)) for _ in range(600)), pattern)


def test_contractions_at_every_place_in_a_block(instruction_set, pattern):
    endings = ("'s", "'ll", "'LL", "'ve", "'Re", "'ſ", "'l", "''s", " 's", "'sx", "'llx", "'")
    check(
        ("x" * shift + ending + tail for shift in range(58, 68) for ending in endings for tail in ("", "y", " ")),
        pattern,
    )

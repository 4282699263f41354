import random
from itertools import product

import pytest
from references import BITS, generated_texts
from splits import LLAMA3, O200K, SPLITS, right_offsets
from vocabularies import GPT2_PATTERN

from tokenbundle import _engine

pytestmark = pytest.mark.one_line
each_pattern = pytest.mark.parametrize("pattern", SPLITS)
MORE = [*"AЯǅʰא/«€・ー〇⺀\u3099\u3040\x7f\ue000\U00016ff0\U00011de0", "HTTP", "Ab", "\n/", "'S"]


def check(texts, pattern):
    """On each of this processor's paths in turn."""
    texts = list(texts)
    try:
        for name in _engine.instruction_sets():
            _engine.use_instruction_set(name)
            for text in texts:
                assert _engine.split(text, pattern).tolist() == right_offsets(text, pattern), (name, ascii(text[:200]))
    finally:
        _engine.use_instruction_set(_engine.instruction_sets()[-1])
        right_offsets.cache_clear()


def short_strings(pattern, longest):
    return ("".join(chars) for size in range(longest + 1) for chars in product(SPLITS[pattern][1], repeat=size))


@each_pattern
@pytest.mark.parametrize("longest", [4, pytest.param(6, marks=pytest.mark.long)])
def test_every_short_string_of_the_characters_that_matter(pattern, longest):
    check(short_strings(pattern, longest), pattern)


@each_pattern
def test_a_safe_cut_changes_no_piece(pattern):
    cuts = 0
    for text in [*short_strings(pattern, 3), *generated_texts(600, MORE * 3)]:
        at = 0
        while (at := _engine.safe_cut(text, at + 1, pattern)) < len(text):
            first, second = (right_offsets(half, pattern) for half in (text[:at], text[at:]))
            assert first + [first[-1] + offset for offset in second[1:]] == right_offsets(text, pattern), (
                ascii(text),
                at,
            )
            cuts += 1
    assert cuts > 500


@each_pattern
@pytest.mark.parametrize(
    "points", [range(0x300, 0x110000, 499), pytest.param(range(0x110000), marks=pytest.mark.long)], ids=["some", "all"]
)
def test_code_points_beside_each_class(pattern, points):
    chars = [chr(point) for point in (*range(0x300), *points) if not 0xD800 <= point < 0xE000]
    rows = ("".join(f"a{c}A{c}b.{c}{c}1{c} {c}\n" for c in chars[at : at + 64]) for at in range(0, len(chars), 64))
    check(rows, pattern)


@each_pattern
def test_generated_text_at_every_alignment(pattern):
    texts = generated_texts(40, MORE, longest=40)
    check((fill * shift + text for text, fill in zip(texts, "x. 7" * 10, strict=True) for shift in range(66)), pattern)


@each_pattern
def test_runs_that_cross_blocks(pattern):
    rng = random.Random(1)
    lengths = (1, 1, 1, 2, 3, 21, 31, 32, 63, 64, 65, 127, 129, 257)
    check(("".join(bit * rng.choice(lengths) for bit in rng.choices(BITS + MORE, k=5)) for _ in range(400)), pattern)


@each_pattern
def test_contractions_at_every_place_in_a_block(pattern):
    endings = ("'s", "'ll", "'LL", "'ve", "'Re", "'ſ", "'l", "''s", " 's", "'sx", "'llx", "'", "'s's", "'s中Ab")
    tails = ("", "y", " ", " \n \n")
    check(("x" * shift + ending + tail for shift in range(58, 68) for ending in endings for tail in tails), pattern)


def test_each_spelling_is_known():
    assert [_engine.splitter_for(regexes) for regexes, _ in SPLITS.values() if regexes] == list(SPLITS)[:-1]
    r50k = r"'(?:[sdmt]|ll|ve|re)| ?\p{L}++| ?\p{N}++| ?[^\s\p{L}\p{N}]++|\s++\z|\s+(?!\S)|\s"
    first = GPT2_PATTERN.replace("'(?:[sdmt]|ll|ve|re)", "'s|'t|'re|'ve|'m|'ll|'d")
    assert [_engine.splitter_for([regex]) for regex in (r50k, first)] == ["gpt2"] * 2
    assert _engine.splitter_for([LLAMA3.replace(r"\r\n", "\r\n")]) == "nanochat:3"


@pytest.mark.parametrize(
    "regexes",
    [
        [],
        [""],
        [LLAMA3 + "|x"],
        [LLAMA3.replace("{1,3}", "{1,4}")],
        [LLAMA3.replace("{1,3}", "{1,3}+")],  # To `tokenizers` that is a whole run.
        [LLAMA3.replace("|'d)", ")")],
        [O200K.replace("]?[", "]?+[")],  # A mark could then not start a word by itself.
        [O200K.replace("/]*", "]*")],
        [GPT2_PATTERN, r"\p{N}"],
    ],
)
def test_a_pattern_that_differs_is_not_taken_for_a_known_one(regexes):
    assert _engine.splitter_for(regexes) is None

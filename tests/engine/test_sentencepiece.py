"""SentencePiece's BPE on the engine, against the library."""

import functools
import random
import tempfile
from pathlib import Path

import pytest
from references import generated_texts
from sentencepiece import SentencePieceProcessor, sentencepiece_model_pb2
from vocabularies import DOCUMENTS, write_spiece

from tokenbundle import _engine

pytestmark = pytest.mark.one_line
Piece = sentencepiece_model_pb2.ModelProto.SentencePiece
SYMBOLS = ["<b>", "<b>>", "\n\n", "▁▁", "e▁", "中"]


@functools.cache
def trained(**options):
    with tempfile.TemporaryDirectory() as folder:
        return write_spiece(Path(folder), **options).read_bytes()


def check(data, texts):
    encoder, right = _engine.sentencepiece_encoder(data), SentencePieceProcessor(model_proto=data).encode
    for text in texts:
        assert encoder.encode(text) == right(text), ascii(text[:200])


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"add_dummy_prefix": False, "split_digits": True, "allow_whitespace_only_pieces": True},
        {"split_by_whitespace": False, "split_by_unicode_script": False},
        {"user_defined_symbols": ",".join(SYMBOLS)},
    ],
)
def test_trained_models(instruction_set, options):
    texts = list(generated_texts(1500, [*SYMBOLS, "▁", " the", "<b", "<s>", "丫"], longest=30))
    everything = "".join(
        chr(point) for point in (*range(0x500), *range(0x500, 0xD800, 61), *range(0xE000, 0x110000, 997))
    )
    check(trained(**options), ["", " ", *texts, "".join(texts), everything, *DOCUMENTS[:5], "a" * 9000, " " * 9000])


@pytest.mark.parametrize("seed", range(12))
def test_random_pieces_with_equal_scores_and_characters_that_are_no_piece(instruction_set, seed):
    rng, model = random.Random(seed), sentencepiece_model_pb2.ModelProto.FromString(trained())
    alphabet = rng.choice(["ab▁", "aя中丫▁🦉"])
    del model.pieces[259:]
    texts = {"▁", *rng.sample(alphabet, 2), *("".join(rng.choices(alphabet, k=rng.randint(2, 4))) for _ in range(70))}
    for text in sorted(texts):
        kind = Piece.USER_DEFINED if seed % 3 == 0 and rng.random() < 0.05 else Piece.NORMAL
        model.pieces.add(piece=text, score=-rng.randrange(rng.choice((2, 40))), type=kind)
    sizes = (*range(1, 40), 63, 64, 300, 5000)
    check(model.SerializeToString(), ["".join(rng.choices(f"{alphabet} 串", k=size)) for size in sizes * 2])


def test_a_part_that_follows_a_token_has_no_dummy_prefix_and_threads_add_none():
    class Part(str):
        follows = True

    encoder, long = _engine.sentencepiece_encoder(trained()), " ".join(DOCUMENTS)
    bare = SentencePieceProcessor(model_proto=trained() + bytes([0x1A, 2, 0x18, 0]))
    rows = encoder.encode_rows([Part("the end"), "the end", long], None, 2).lists([], [])
    assert rows == bare.encode(["the end", " the end", f" {long}"])


@pytest.mark.parametrize(
    "options",
    [
        {"model_type": "unigram"},
        {"byte_fallback": False},
        {"normalization_rule_name": "nfkc"},
        {"remove_extra_whitespaces": True},
        {"treat_whitespace_as_suffix": True},
        {"control_symbols": "§"},
    ],
)
def test_other_models_are_left_to_the_library(options):
    assert _engine.sentencepiece_encoder(trained(**options)) is None


def test_a_cut_off_model_is_left_to_the_library():
    assert [
        size for size in range(0, len(trained()) - 100, 37) if _engine.sentencepiece_encoder(trained()[:size])
    ] == []

"""The NEON path, built by aarch64-linux-gnu-g++ and run under qemu-aarch64."""

import functools
import subprocess
from itertools import pairwise
from pathlib import Path

import pytest
from references import generated_texts
from splits import SPLITS, right_offsets
from vocabularies import DOCUMENTS, encoding_of, trained_ranks

pytestmark = [pytest.mark.arm, pytest.mark.one_line]
ROOT = Path(__file__).parents[2]


def test_each_pattern_gives_the_references_ids(tmp_path):
    left_out = ("bindings", "counter", "learner", "sentencepiece")
    sources = [path for path in sorted(ROOT.glob("native/*.cpp")) if path.stem not in left_out]
    compiler = ["aarch64-linux-gnu-g++", "-std=c++20", "-O1", "-static", "-o", tmp_path / "driver"]
    subprocess.run([*compiler, Path(__file__).with_name("driver.cpp"), *sources], check=True)
    ranks = trained_ranks(r"[\s\S]{1,9}")  # Its tokens cross the pieces of every pattern.
    merged = functools.cache(encoding_of(ranks)._encode_single_piece)
    short = list(generated_texts(600, ["Ab", "HTTP", "\n/", "א", "〇", "・", "Я"] * 4, longest=70))
    texts = [*short, *DOCUMENTS[:4], "".join(short)]
    for pattern in SPLITS:
        strings = [pattern.encode(), *sorted(ranks, key=ranks.get), b"", *map(str.encode, texts)]
        given = b"".join(b"%d\n%s" % (len(string), string) for string in strings)
        name, *rows = subprocess.check_output(["qemu-aarch64", tmp_path / "driver"], input=given).splitlines()
        right = [
            [i for start, end in pairwise(right_offsets(text, pattern)) for i in merged(data[start:end])]
            for text, data in zip(texts, strings[-len(texts) :], strict=True)
        ]
        assert name == b"neon" and [list(map(int, row.split())) for row in rows] == right * 2, pattern

import random

import pytest

from tokenbundle import _engine

pytestmark = pytest.mark.one_line
ALPHABET = "".join(map(chr, range(256))).replace(" ", "Ġ")
IDS = {"a": 0, "Ġ": 1, "aa": 3, "Ġa": 4, "Ġaa": 5, "aaa": 6}
TOKENS = [b"a", b" ", None, b"aa", b" a", b" aa", b"aaa"]


def plainly_read(text):
    pairs = [line.split(" ") for line in text.split("\n") if line]
    rows = [[IDS.get(token) for token in (*pair, "".join(pair))] for pair in pairs]
    fine = all(len(row) == 3 and None not in row for row in rows) and len({row[2] for row in rows}) == len(rows)
    return rows if fine else None


def test_merges_are_read_as_written_or_left_to_python():
    rng, read = random.Random(0), 0
    lines = ["a a\n", "Ġ a\n", "Ġa a\n", "Ġ aa\n", "aa a\n", "\n"]
    for _ in range(5000):
        text = "".join(rng.choices(lines * 4 + [*"a Ġ\t\0ȀŃń🦉"], k=rng.randint(0, 5)))
        found = _engine.read_merges(text, ALPHABET, TOKENS)
        assert (None if found is None else found.tolist()) == plainly_read(text), text
        read += found is not None and len(found) > 0
    assert read > 500

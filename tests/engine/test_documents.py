import itertools
import json
import random
import unicodedata

import numpy as np
import pytest

from tokenbundle._engine import Documents, Sieve

pytestmark = pytest.mark.usefixtures("instruction_set")
CHARS = 'ab "\\/\n\r\t\b\f\0\x1f\x7fé\u07ff\u0800\u2028\ud7ff\ue000\ufeff\uffff\U00010000\U0010ffff'
OTHERS = [None, True, False, 0, -1.5e-7, 10**30, float("nan"), float("-inf"), [], {}, {"text": [1, {"a": '"}'}]}]


def read(block, field=b"text"):
    found = Documents.of_json_lines(block, field)
    return None if found is None else list(zip(found.lines().tolist(), found, strict=True))


def by_python(block):
    """None if any line is bad."""
    try:
        lines = [(i, line.decode()) for i, line in enumerate(block.split(b"\n")) if line.strip()]
        found = [(i, json.loads(line)["text"]) for i, line in lines]
        return [(i, str.encode(text).decode()) for i, text in found]
    except (ValueError, TypeError, KeyError):
        return None


def random_block(chance):
    lines = []
    for _ in range(chance.randrange(1, 4)):
        text = "".join(chance.choice(CHARS) * chance.choice([1, 1, 1, 70]) for _ in range(chance.randrange(8)))
        members = [("text", text), ("tex", chance.choice(OTHERS)), ("texts", text[::-1])]
        chance.shuffle(members)
        separators = chance.choice([(",", ":"), (" , ", "\t: ")])
        lines.append(json.dumps(dict(members), ensure_ascii=chance.random() < 0.5, separators=separators))
    return (chance.choice(["\n", "\r\n", "\n \n"]).join(lines) + chance.choice(["", "\n"])).encode()


def test_what_json_writes_is_taken_and_read_as_json_reads_it():
    chance = random.Random(0)
    for _ in range(1500):
        block = random_block(chance)
        assert read(block) == by_python(block) is not None


def test_a_damaged_block_is_left_to_python_or_read_as_json_reads_it():
    chance, taken = random.Random(1), 0
    for _ in range(8000):
        block = bytearray(random_block(chance))
        at = chance.randrange(len(block))
        block[at : at + chance.choice([0, 1, 1, 999])] = chance.choices(b'{}[]",:\\u0dD8c.e-+\n \x80\xed', k=at % 2)
        if (found := read(bytes(block))) is not None:
            assert found == by_python(bytes(block))
            taken += 1
    assert 1000 < taken < 7000


def test_every_code_point_and_every_escape():
    text = "".join(chr(point) for point in range(0x110000) if not 0xD800 <= point < 0xE000)
    for ensure_ascii in (False, True):
        assert read(json.dumps({"text": text}, ensure_ascii=ensure_ascii).encode()) == [(0, text)]
    assert read(rb'{"t\u0065xt": "\/\uD83E\udD89\u00E9"}') == [(0, "/🦉é")]
    assert read('{"text": 1, "é": ""}'.encode(), "é".encode()) == [(0, "")]


@pytest.mark.parametrize(
    "line",
    [
        *(b'{"text": "%s"}' % text for text in (rb"\ud800", rb"\udc00", rb"\ud800\u0041", rb"\u12", rb"\x", b"\t")),
        *(b'{"text": "%s"}' % text for text in (b"\xed\xa0\x80", b"\xc0\x80", b"\xf4\x90\x80\x80", b"\xe2\x82")),
        *(b'{"text": "", "a": %s}' % value for value in (b"01", b"1.", b"-", b"1e", b"[1,]", b"{1: 2}", b"9" * 5000)),
        pytest.param(b'{"text": "", "a": ' + b"[" * 100_000 + b"]" * 100_000 + b"}", id="deep"),
        *(b"{}", b"[]", b'{"text": null}', b'{"text": "a", "text": "b"}', b'{"text": ""} x', b'{"text":\n""}'),
        b'\xef\xbb\xbf{"text": ""}',
    ],
    ids=lambda line: repr(line[:40]),
)
def test_what_is_unusual_is_left_to_python(line):
    assert read(b'{"text": "good"}\n' + line) is None


def test_text_is_read_as_python_reads_it():
    chance = random.Random(2)
    for _ in range(500):
        text = "".join(chance.choice(["\r", "\n", "\r\n", "é", "x" * 61]) for _ in range(chance.randrange(12)))
        documents, right = Documents.of_text(text.encode()), text.replace("\r\n", "\n")
        assert (list(documents), bytes(documents), documents.line_count) == ([right], right.encode(), text.count("\n"))
    assert Documents.of_text(b"a\xe9\n") is None


def test_utf_8_is_judged_as_python_judges_it_wherever_a_block_ends():
    edges = b"\x00\x7f\x80\x8f\x90\x9f\xa0\xbf\xc1\xc2\xdf\xe0\xec\xed\xef\xf0\xf3\xf4\xf5"
    tails = (b"", b"a", b"\x80", b"\x80a", b"\xbf\x80", b"\x80\xc2", b"\x80\x80\x80")
    for start, first, second, tail, rest in itertools.product((0, 60, 61, 62, 63, 64), edges, edges, tails, (0, 70)):
        data = b"a" * start + bytes([first, second]) + tail + b"a" * rest
        assert (Documents.of_text(data) is not None) == (data.decode(errors="ignore").encode() == data), data


def test_escapes_at_every_place_of_a_block():
    for start, run in itertools.product(range(70), ("\n", "\\", '\\"', "\\" * 40, "\n\0é")):
        text = "a" * start + run * 3 + "b" * 200 + run
        assert read(json.dumps({"text": text}).encode()) == [(0, text)]


def test_a_column():
    data = np.frombuffer("xaéb".encode(), np.uint8)
    assert list(Documents.of_column(np.array([1, 1, 4, 5]), data)) == ["", "aé", "b"]
    for offsets in ([0, 3, 5], [0, 6], [-1, 1], [2, 1], []):  # The first cuts a character in two.
        assert Documents.of_column(np.array(offsets, np.int64), data) is None


def test_documents_that_may_hold_a_token_or_change_under_nfc_are_found_at_every_place():
    parts = ["<é>", "e\u0301", "\u212b", "\u1100\u1161", "\U0001d15e", "<è>", "中я🦉"]
    texts = ["x" * before + part + "y" * behind for part in parts for before in range(70) for behind in (0, 70)]
    documents = Documents.of_json_lines("\n".join(json.dumps({"text": text}) for text in texts).encode(), b"text")
    holding = [i for i, text in enumerate(texts) if "<é>" in text]
    changing = [i for i, text in enumerate(texts) if not unicodedata.is_normalized("NFC", text)]
    assert documents.doubtful(Sieve(["<é>".encode().decode("latin-1")]), False) == holding
    assert documents.doubtful(Sieve([]), True) == changing

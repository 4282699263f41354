"""Long runs of combining marks, which Python's own NFC puts in order in quadratic time."""

import random
import re
import sys
import unicodedata

import pytest

from tokenbundle.formats import nfc
from tokenbundle.remote import tokenization_bpe

pytestmark = pytest.mark.one_line


@pytest.fixture(scope="module")
def marks():
    """Each character that starts with a combining mark once it is decomposed."""
    chars = map(chr, range(min(sys.maxunicode, 0x20000)))
    return [char for char in chars if unicodedata.combining(unicodedata.normalize("NFD", char)[0])]


@pytest.mark.parametrize("to_nfc", [nfc.to_nfc, tokenization_bpe.to_nfc])
def test_python_gets_long_runs_in_order_and_the_result_is_its_own(to_nfc, marks, monkeypatch):
    rng, normalize, given = random.Random(0), unicodedata.normalize, []
    texts = ["".join(rng.choices([*marks, *"aé≠각😀" * n], k=300)) for n in range(0, 40, 2)]
    assert list(map(to_nfc, texts)) == [normalize("NFC", text) for text in texts]
    assert not re.search(r"[\w\s]", "".join(marks))
    monkeypatch.setattr(unicodedata, "normalize", lambda form, text: given.append(text) or normalize(form, text))
    to_nfc("a" + "\u0301\u0323" * 3000)
    assert given[-1] == "a" + "\u0323" * 3000 + "\u0301" * 3000

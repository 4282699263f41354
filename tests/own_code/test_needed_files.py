"""What would fail for a reader is refused before anything is written, and what the code needs goes along."""

import pickle
import shutil

import pytest
from folders import contents, write_files

from tokenbundle import BundleError, load, pack

pytestmark = pytest.mark.one_line
LETTERS = """
import json, os, pickle, sys
from pathlib import Path
HERE = Path(__file__).parent

class Letters:
    vocab_size = 26

    def __init__(self):
        self.letters = {letters}

    def encode(self, text):
        return [{encode} for char in text]

    def decode(self, ids):
        return "".join(self.letters[i] for i in ids)
"""
ALPHABET = "zyxwvutsrqponmlkjihgfedcba"
PIECES = """
import os
from sentencepiece import SentencePieceProcessor

def make(corpus="corpus.txt"):
    return SentencePieceProcessor({path})
"""


@pytest.fixture(autouse=True)
def in_a_project(tmp_path, monkeypatch):
    files = {"code/letters.txt": ALPHABET.encode(), "shared/letters.txt": ALPHABET.encode()}
    files |= {"shared/rules.py": f"LETTERS = {ALPHABET!r}".encode(), "code/letters.dat": pickle.dumps(ALPHABET)}
    monkeypatch.chdir(
        write_files(tmp_path, files | {"code/.letters": ALPHABET.encode(), "code/corpus.txt": b"private"})
    )


def letters(tmp_path, expression=f"{ALPHABET!r}", encode="self.letters.index(char)", before=""):
    code = LETTERS.format(letters=expression, encode=encode).replace("class Letters", f"{before}\nclass Letters")
    (tmp_path / "code/own.py").write_text(code.replace("PROJECT", str(tmp_path)))
    return "code/own.py:Letters"


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ({"expression": "open('PROJECT/code/letters.txt').read()"}, "letters.txt by its absolute path"),
        ({"expression": "open('lacking.txt').read()"}, r"own.py line \d+: it fails with FileNotFoundError"),
        ({"expression": "pickle.load(open(HERE / 'letters.dat', 'rb'))"}, "letters.dat: .* pickle.*as JSON"),
        ({"expression": "open(HERE / '.letters').read()"}, "hidden name"),
        ({"expression": "open('shared/letters.txt').read()"}, "pass --include shared/letters.txt"),
        ({"encode": "open('code/letters.txt').read().index(char)"}, "copied to another folder.*FileNotFoundError"),
        ({"expression": f"list(set({ALPHABET!r}))"}, "sort each set"),
        ({"encode": "self.letters.index(char) + 1"}, "gives the id 26 for 'a', although its size is 26"),
        ({"encode": "char"}, "TypeError"),
        ({"before": "import a_package_that_nobody_has"}, "ModuleNotFoundError"),
        ({"before": "import socket; socket.getaddrinfo('127.0.0.1', 1)"}, "connects to 127.0.0.1"),
    ],
)
def test_it_is_refused_with_the_cause(code, cause, tmp_path):
    with pytest.raises(BundleError, match=cause):
        pack(letters(tmp_path, **code), "bundle")
    assert not (tmp_path / "bundle").exists()


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (("vocab_size", "size"), "no size"),
        (("def decode", "def read"), "no method decode"),
        (("(self):", "(self, k):"), "no arguments"),
    ],
)
def test_what_a_tokenizer_lacks_is_named(change, cause, tmp_path):
    source = letters(tmp_path)
    (tmp_path / "code/own.py").write_text((tmp_path / "code/own.py").read_text().replace(*change))
    with pytest.raises(BundleError, match=cause):
        pack(source, "bundle")


def test_files_outside_its_folder_go_along_when_they_are_included(tmp_path, monkeypatch):
    before = "sys.path.insert(0, str(HERE.parent / 'shared')); from rules import LETTERS"
    source = letters(tmp_path, "LETTERS[:13] + open('shared/letters.txt').read()[13:]", before=before)
    pack(source, "bundle", include=["shared", "corpus.txt"])
    names = {"code/own.py", "code/corpus.txt", "shared/rules.py", "shared/letters.txt"}
    assert contents(tmp_path / "bundle/tokenizer_code").keys() == names
    shutil.rmtree("shared")
    assert load("bundle", trust_remote_code=True).encode("az") == [25, 0]


def test_code_that_cannot_be_published_can_still_be_used(tmp_path):
    source = letters(tmp_path, "pickle.load(open('PROJECT/code/letters.dat', 'rb'))")
    assert load(source).encode("az") == [25, 0]


def test_a_file_that_a_library_opens_unseen_is_found(sources, tmp_path):
    model = shutil.copy(sources["spiece"], tmp_path / "code/pieces.model")
    (tmp_path / "code/own.py").write_text(PIECES.format(path="os.path.dirname(__file__) + os.sep + 'pieces.model'"))
    pack("code/own.py:make", "bundle")
    assert contents(tmp_path / "bundle/tokenizer_code").keys() == {"own.py", "pieces.model"}
    (tmp_path / "code/own.py").write_text(PIECES.format(path=repr(str(model))))
    with pytest.raises(BundleError, match=r"own.py line 6: the code reads .*pieces.model by its absolute path"):
        pack("code/own.py:make", "other")

"""From Python, the source may be the tokenizer object itself, or a folder that its class saved."""

import importlib
import subprocess
import sys

import pytest
from first_reader import reading
from folders import contents, write_files
from hand_written import BYTES
from transformers import AutoTokenizer, GPT2Config, GPT2LMHeadModel

from tokenbundle import BundleError, pack, upload

WORDS = """
import re

class Words:
    def __init__(self, text, pattern):
        self.text, self.pattern, self.cache = text, re.compile(pattern), {}
        self.stoi = {word: i for i, word in enumerate(["<unk>", *sorted(set(self.pattern.findall(self.text)))])}
        self.itos, self.unk_id = dict(enumerate(self.stoi)), 0

    def encode(self, text):
        return [self.cache.setdefault(word, self.stoi.get(word, 0)) for word in self.pattern.findall(text)]

    def decode(self, ids):
        return " ".join(self.itos[i] for i in ids)
"""
SUBCLASS = """
import json, os
from transformers import PreTrainedTokenizer

class DnaTokenizer(PreTrainedTokenizer):
    vocab_files_names = {"vocab_file": "bases.json"}

    def __init__(self, vocab_file=None, bases="ACGT", **options):
        self.tokens = json.load(open(vocab_file)) if vocab_file else ["[PAD]", "[CLS]", "[SEP]", "[UNK]", *bases]
        markers = dict(pad_token="[PAD]", cls_token="[CLS]", sep_token="[SEP]", unk_token="[UNK]")
        super().__init__(**markers | options)

    vocab_size = property(lambda self: len(self.tokens))

    def get_vocab(self):
        return {token: i for i, token in enumerate(self.tokens)}

    def _tokenize(self, text):
        return list(text.upper())

    def _convert_token_to_id(self, token):
        return self.get_vocab().get(token, 3)

    def _convert_id_to_token(self, index):
        return self.tokens[index]

    def convert_tokens_to_string(self, tokens):
        return "".join(tokens)

    def build_inputs_with_special_tokens(self, first, second=None):
        return [1, *first, 2] + ([] if second is None else [*second, 2])

    def create_token_type_ids_from_sequences(self, first, second=None):
        return [0] * (len(first) + 2) + ([] if second is None else [1] * (len(second) + 1))

    def save_vocabulary(self, folder, filename_prefix=None):
        with open(path := os.path.join(folder, "bases.json"), "w") as file:
            json.dump(self.tokens, file)
        return (path,)
"""


@pytest.fixture
def imported(tmp_path, monkeypatch):
    def module_of(code):
        (tmp_path / "project").mkdir()
        (tmp_path / "project/my_tokenizer.py").write_text(code)
        monkeypatch.syspath_prepend(tmp_path / "project")
        return importlib.import_module("my_tokenizer")

    yield module_of
    sys.modules.pop("my_tokenizer", None)


def read(folder):
    with reading():
        return AutoTokenizer.from_pretrained(folder, trust_remote_code=True)


def test_an_object_keeps_its_state_but_not_its_training_text(imported, tmp_path):
    words = imported(WORDS).Words("the cat, and the hat", r"\w+|,")
    words.encode("confidential")
    pack(words, tmp_path / "bundle")
    assert read(tmp_path / "bundle").encode("the dog, hat") == [5, 0, 1, 4] == words.encode("the dog, hat")
    files = contents(tmp_path / "bundle/tokenizer_code")
    assert files["my_tokenizer.py"] == WORDS.encode()
    assert b"confidential" not in files["attributes.txt"] and b"the cat" not in files["attributes.txt"]


def test_an_object_that_its_class_makes_needs_no_further_file(imported, tmp_path):
    pack(imported(BYTES).Bytes(), tmp_path / "bundle")
    assert list(contents(tmp_path / "bundle/tokenizer_code")) == ["my_tokenizer.py"]


def test_a_packages_own_module_does_not_shadow_the_library_of_its_name(tmp_path):
    files = {"__init__.py": b"", "base.py": BYTES.encode()}
    files["regex.py"] = (
        b"import regex\nfrom .base import Bytes\nclass Own(Bytes):\n    eos_id = len(regex.findall('.', 'abc'))\n"
    )
    pack(f"{write_files(tmp_path / 'package', files)}/regex.py:Own", tmp_path / "bundle")
    assert read(tmp_path / "bundle").encode("a") == [1, 101, 3]


def test_an_object_that_no_file_can_make_again_is_refused(imported, tmp_path):
    changed = imported(BYTES).Bytes()
    changed.encode = lambda text: [byte + 4 for byte in text.encode()]
    with pytest.raises(BundleError, match="FILE.py:NAME"):
        pack(changed, tmp_path / "bundle")


@pytest.mark.slow
@pytest.mark.one_line
def test_a_script_that_would_run_again_for_each_reader_is_refused(tmp_path):
    (tmp_path / "script.py").write_text(f"{BYTES}\nimport tokenbundle\ntokenbundle.pack(Bytes(), 'bundle')\n")
    found = subprocess.run([sys.executable, "script.py"], cwd=tmp_path, capture_output=True, text=True)
    assert "its class is in the running script" in found.stderr


@pytest.mark.slow
def test_a_subclass_of_transformers_keeps_its_markers_and_pairs(imported, tmp_path):
    dna = imported(SUBCLASS).DnaTokenizer(bases="TGCAN", padding_side="left")
    pack(dna, tmp_path / "bundle")
    tokenizer = read(tmp_path / "bundle")
    for call in ((["acgN", "T[SEP]x"],), (["AC", "G"], ["TT", "A"])):
        options = {"padding": True, "return_token_type_ids": True}
        assert dict(tokenizer(*call, **options)) == dict(dna(*call, **options))
    assert tokenizer.decode([1, 4, 5, 2], skip_special_tokens=True) == "TG"


@pytest.mark.long
def test_a_saved_folder_needs_trust_and_goes_up_with_its_model(imported, tmp_path):
    kind = imported(SUBCLASS).DnaTokenizer
    kind.register_for_auto_class()
    kind(bases="TGCA").save_pretrained(saved := tmp_path / "saved")
    sizes = {"vocab_size": 8, "n_embd": 8, "n_layer": 1, "n_head": 1, "bos_token_id": 1, "eos_token_id": 2}
    GPT2LMHeadModel(GPT2Config(**sizes)).save_pretrained(saved)
    with pytest.raises(BundleError, match="--trust-remote-code"):
        pack(saved, tmp_path / "bundle")
    report = upload(saved, "you/dna", rehearse=True, trust_remote_code=True, keep_download=tmp_path / "download")
    assert report.ok and "model.safetensors" in report.packed.model_files
    assert read(tmp_path / "download").encode("ta") == [1, 4, 7, 2]

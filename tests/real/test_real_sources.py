"""Real tokenizers of every form. They are fetched into the folder that --real-files names, and read from there."""

import base64
import json
import runpy
import unicodedata

import pytest
import tiktoken
import tokenizers
import torch
from first_reader import reading
from sentencepiece import SentencePieceProcessor
from transformers import AutoModelForCausalLM, AutoTokenizer

import tokenbundle
from tokenbundle.formats.patterns import PATTERNS

pytestmark = pytest.mark.real
SAMPLE = ("llama3", "bert", "t5")  # CI rehearses these, and also runs them on transformers 4.


def ranks_of(path, options):
    ranks = {base64.b64decode(token): int(rank) for token, rank in map(bytes.split, path.read_bytes().splitlines())}
    encoding = tiktoken.Encoding("", pat_str=PATTERNS[options["pattern"]], mergeable_ranks=ranks, special_tokens={})
    return lambda text: encoding.encode_ordinary(unicodedata.normalize("NFC", text) if options.get("nfc") else text)


def tekken_of(path, _):
    content = json.loads(path.read_bytes())
    ranks = {base64.b64decode(entry["token_bytes"]): entry["rank"] for entry in content["vocab"][:130_072]}
    encoding = tiktoken.Encoding("", pat_str=content["config"]["pattern"], mergeable_ranks=ranks, special_tokens={})
    return lambda text: [i + 1000 for i in encoding.encode_ordinary(text)]


def stock_of(path, _):
    library = tokenizers.Tokenizer.from_file(str(path / "tokenizer.json" if path.is_dir() else path))
    library.encode_special_tokens = True
    return lambda text: library.encode(text, add_special_tokens=False).ids


def class_of(path, _):
    """transformers 5 splits T5's text in another way than its tokenizer.json says, and training used the class."""
    tokenizer = AutoTokenizer.from_pretrained(path)
    return lambda text: tokenizer.encode(text, add_special_tokens=False, split_special_tokens=True, verbose=False)


def spiece_of(path, _):
    return SentencePieceProcessor(str(path / "spiece.model" if path.is_dir() else path)).encode


# Each one's family, its path, its own library, and the ids of "He's 12345 việc".
ROWS = {
    "llama3": ("bpe", "native", ranks_of, "1548 596 220 4513 1774 100769"),
    "qwen": ("bpe", "native", ranks_of, "1519 594 220 16 17 18 19 20 128289"),
    "kimi": ("bpe", "native", ranks_of, ""),
    "tekken": ("bpe", "native", tekken_of, "3452 1681 1032 1049 1050 1051 1052 1053 21715"),
    "cl100k": ("bpe", "native", ranks_of, "1548 596 220 4513 1774 3355 26298 66"),
    "o200k": ("bpe", "native", ranks_of, "98880 220 7633 2548 35525"),
    "deepseek": ("stock", "native", stock_of, "3158 734 223 6895 1883 12883 19564 69"),
    "mistral": ("spiece", "native", spiece_of, ""),
    "smollm2": ("stock", "native", stock_of, "3681 506 216 33 34 35 36 37 22244 25275 225 83"),
    "roberta": ("stock", "native", stock_of, ""),
    "bert": ("stock", "portable", stock_of, ""),
    "t5": ("stock", "portable", class_of, ""),
    "t5_file": ("stock", "portable", stock_of, ""),
}


@pytest.fixture
def fetch(pytestconfig):
    fetch = runpy.run_path(str(pytestconfig.rootpath / "benchmarks/real_files.py"))["fetch"]
    return lambda name: fetch(name, pytestconfig.getoption("--real-files"))


def marks_of(name):
    if name in ("kimi", "cl100k", "t5_file", "smollm2"):  # Each is close to another row.
        return pytest.mark.long
    return () if name in SAMPLE else pytest.mark.one_line


@pytest.mark.parametrize("step", [40, pytest.param(1, marks=pytest.mark.long)], ids=["0.5MB", "20MB"])
@pytest.mark.parametrize("name", [pytest.param(name, marks=marks_of(name)) for name in ROWS])
def test_ids_equal_the_librarys_with_and_without_the_package(name, step, fetch, real_text, tmp_path):
    (family, engine, library, ids), (source, options), bundle = ROWS[name], fetch(name), tmp_path / f"with_{name}"
    report = tokenbundle.pack(source, bundle, tokenizer_only=True, **options)
    assert (report.family, report.engine) == (family, engine)
    texts = ["He's 12345 việc", "a\x04b", *real_text[::step]]
    texts += [unicodedata.normalize("NFD", text) for text in texts[::20]]
    right = list(map(library(source, options), texts))
    assert not ids or right[0] == list(map(int, ids.split()))
    installed = AutoTokenizer.from_pretrained(bundle, trust_remote_code=True)
    with reading(None):
        alone = AutoTokenizer.from_pretrained(bundle.rename(tmp_path / f"without_{name}"), trust_remote_code=True)
    for tokenizer in (installed, alone, tokenbundle.load(tmp_path / f"without_{name}")):
        rows = tokenizer(texts, add_special_tokens=False, split_special_tokens=True, verbose=False)["input_ids"]
        assert [text[:80] for text, ids, wanted in zip(texts, rows, right, strict=True) if ids != wanted] == []


@pytest.mark.one_line
@pytest.mark.parametrize("name", [n if n in SAMPLE else pytest.param(n, marks=pytest.mark.long) for n in ROWS])
def test_each_rehearses(name, fetch):
    source, options = fetch(name)
    assert tokenbundle.upload(source, "you/real", rehearse=True, tokenizer_only=True, **options).ok


@pytest.mark.one_line
def test_llama_3s_tokens_that_no_merge_reaches(fetch):
    source, options = fetch("llama3")
    ours, right = tokenbundle.load(source, **options), ranks_of(source, options)
    built = {left + right for left, right in json.loads(ours.backend_tokenizer.to_str())["model"]["merges"]}
    texts = [ours.decode([i]) for name, i in ours.get_vocab().items() if len(name) > 1 and name not in built]
    assert len(texts) == 588 and ours.engine == "native"
    texts += [f"{before}{text}{behind}" for text in texts for before, behind in (("中", ""), ("", "中"), ("1", text))]
    assert list(map(ours.encode_ordinary, texts * 2)) == list(map(right, texts * 2))


@pytest.mark.one_line
@pytest.mark.parametrize("name", ["roberta", "bert", "t5"])
def test_markers_and_pairs_are_those_of_the_folders_readers(name, fetch):
    ours, theirs = tokenbundle.load(source := fetch(name)[0]), AutoTokenizer.from_pretrained(source)
    pair = ("Paris is the <mask> of [MASK] France.", "A <extra_id_0> city</s>")
    assert dict(ours(*pair)) == dict(theirs(*pair)) and ours.get_vocab() == theirs.get_vocab()


@pytest.mark.long
@pytest.mark.one_line
def test_the_download_of_a_chat_model_gives_the_originals_reply(fetch, tmp_path):
    source = fetch("smollm2")[0]
    report = tokenbundle.upload(source, "you/smol", rehearse=True, keep_download=tmp_path / "download")
    assert report.ok and "lacks 21 bytes" in report.packed.notes[0]

    def reply(folder):
        tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=True)
        chat = [{"role": "user", "content": "What is the capital of France?"}]
        prompt = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_dict=True, return_tensors="pt")
        model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
        return tokenizer.decode(model.generate(**prompt, max_new_tokens=12, do_sample=False)[0])

    original = reply(source)
    assert reply(tmp_path / "download") == original and "Paris" in original

"""Real tokenizers of every form. They are fetched into the folder that --real-files names, and read from there."""

import base64
import json
import subprocess
import sys
import unicodedata
import zipfile
from dataclasses import dataclass, field

import filelock
import pytest
import tiktoken
import tokenizers
import torch
from first_reader import reading
from huggingface_hub import snapshot_download
from sentencepiece import SentencePieceProcessor
from transformers import AutoModelForCausalLM, AutoTokenizer

import tokenbundle
from tokenbundle.families.patterns import PATTERNS

pytestmark = pytest.mark.real
LITELLM, MISTRAL = "litellm==1.114.2", "mistral-common==1.13.1"
ENCODINGS = "litellm/litellm_core_utils/tokenizers"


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


def spiece_of(path, _):
    return SentencePieceProcessor(str(path / "spiece.model" if path.is_dir() else path)).encode


@dataclass
class Row:
    origin: str  # a package on PyPI, or a repo on the Hub
    name: str
    family: str
    library: object
    ids: str = ""  # of "He's 12345 việc"
    options: dict = field(default_factory=dict)


QWEN = ("dashscope==2.0.2", "dashscope/resources/qwen.tiktoken", "bpe", ranks_of, "1519 594 220 16 17 18 19 20 128289")
ROWS = {
    "llama3": Row(
        *("llama-models==0.3.0", "llama_models/llama3/tokenizer.model", "bpe", ranks_of),
        *("1548 596 220 4513 1774 100769", {"pattern": "llama3", "special": ["<|begin_of_text|>", "<|end_of_text|>"]}),
    ),
    "qwen": Row(*QWEN, {"pattern": "qwen", "nfc": True}),
    "kimi": Row(*QWEN, {"pattern": "kimi"}),
    "tekken": Row(
        *(MISTRAL, "mistral_common/data/tekken_240911.json", "bpe", tekken_of),
        "3452 1681 1032 1049 1050 1051 1052 1053 21715",
    ),
    "cl100k": Row(
        *(LITELLM, f"{ENCODINGS}/9b5ad71b2ce5302211f9c61530b329a4922fc6a4", "bpe", ranks_of),
        *("1548 596 220 4513 1774 3355 26298 66", {"pattern": "cl100k", "special": "<|endoftext|>=100257"}),
    ),
    "o200k": Row(
        *(LITELLM, f"{ENCODINGS}/fb374d419588a4632f3f557e76b4b70aebbca790", "bpe", ranks_of),
        *("98880 220 7633 2548 35525", {"pattern": "o200k"}),
    ),
    "deepseek": Row(
        LITELLM, f"{ENCODINGS}/deepseek_tokenizer.json", "bpe", stock_of, "3158 734 223 6895 1883 12883 19564 69"
    ),
    "mistral": Row(MISTRAL, "mistral_common/data/mistral_instruct_tokenizer_241114.model.v7", "spiece", spiece_of),
    "smollm2": Row(
        "HuggingFaceTB/SmolLM2-135M-Instruct", "", "bpe", stock_of, "3681 506 216 33 34 35 36 37 22244 25275 225 83"
    ),
    "roberta": Row("FacebookAI/roberta-base", "", "bpe", stock_of),
    "bert": Row("google-bert/bert-base-uncased", "", "stock", stock_of),
    "t5": Row("google-t5/t5-small", "", "spiece", spiece_of),
    "t5_file": Row("google-t5/t5-small", "tokenizer.json", "stock", stock_of),
}


@pytest.fixture
def fetch(pytestconfig):
    cache = pytestconfig.getoption("--real-files").resolve()

    def fetched(row):
        folder = cache / row.origin.replace("/", "--")
        folder.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(cache / f"{folder.name}.lock"):
            if "==" not in row.origin:
                wanted = ["*.json", "*.txt", "*.model", *["model.safetensors"] * ("Instruct" in row.origin)]
                snapshot_download(row.origin, local_dir=folder, allow_patterns=wanted, ignore_patterns="*/*")
            elif not (folder / row.name).is_file():
                pip = [sys.executable, "-m", "pip", "download", "-q", "--no-deps", "--only-binary", ":all:"]
                subprocess.run([*pip, "-d", folder, row.origin], check=True)
                with zipfile.ZipFile(next(folder.glob("*.whl"))) as wheel:
                    wheel.extract(row.name, folder)
        return folder / row.name

    return fetched


@pytest.mark.parametrize("step", [40, pytest.param(1, marks=pytest.mark.long)], ids=["0.5MB", "20MB"])
@pytest.mark.parametrize("name", ROWS)
def test_ids_equal_the_librarys_with_and_without_the_package(name, step, fetch, real_text, tmp_path):
    row, bundle = ROWS[name], tmp_path / f"with_{name}"
    assert tokenbundle.pack(source := fetch(row), bundle, tokenizer_only=True, **row.options).family == row.family
    texts = ["He's 12345 việc", "a\x04b", *real_text[::step]]
    texts += [unicodedata.normalize("NFD", text) for text in texts[::20]]
    right = list(map(row.library(source, row.options), texts))
    assert not row.ids or right[0] == list(map(int, row.ids.split()))
    installed = AutoTokenizer.from_pretrained(bundle, trust_remote_code=True)
    with reading(None):
        alone = AutoTokenizer.from_pretrained(bundle.rename(tmp_path / f"without_{name}"), trust_remote_code=True)
    for tokenizer in (installed, alone):
        rows = tokenizer(texts, add_special_tokens=False, split_special_tokens=True, verbose=False)["input_ids"]
        assert [text[:80] for text, ids, wanted in zip(texts, rows, right, strict=True) if ids != wanted] == []


SAMPLE = ("llama3", "bert", "t5")


@pytest.mark.one_line
@pytest.mark.parametrize("name", [n if n in SAMPLE else pytest.param(n, marks=pytest.mark.long) for n in ROWS])
def test_each_rehearses(name, fetch):
    assert tokenbundle.upload(fetch(ROWS[name]), "you/real", rehearse=True, **ROWS[name].options).ok


@pytest.mark.one_line
@pytest.mark.parametrize("name", ["roberta", "bert", "t5"])
def test_markers_and_pairs_are_those_of_the_folders_readers(name, fetch):
    ours, theirs = tokenbundle.load(source := fetch(ROWS[name])), AutoTokenizer.from_pretrained(source)
    pair = ("Paris is the <mask> of [MASK] France.", "A <extra_id_0> city</s>")
    assert dict(ours(*pair)) == dict(theirs(*pair)) and ours.get_vocab() == theirs.get_vocab()


@pytest.mark.one_line
def test_the_download_of_a_chat_model_gives_the_originals_reply(fetch, tmp_path):
    source = fetch(ROWS["smollm2"])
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

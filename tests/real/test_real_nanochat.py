import json
import pickle
import shutil

import pytest
import tokenizers
import transformers
from first_reader import reading
from transformers import AutoTokenizer

import tokenbundle

pytestmark = pytest.mark.shared
BOS = 65527
long_on_4 = pytest.mark.long if transformers.__version__.startswith("4.") else pytest.mark.shared


@pytest.fixture(scope="session")
def encoding(shared_data):
    return pickle.loads((shared_data / "nanochat-65536/tokenizer/tokenizer.pkl").read_bytes())


@pytest.fixture(scope="session")
def bundle(shared_data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("real") / "real_nanochat"
    tokenbundle.pack(shared_data / "nanochat-65536", folder)
    return folder


@pytest.fixture(scope="session")
def tokenizers_of_both_paths(bundle):
    with reading():
        hidden = shutil.copytree(bundle, bundle.with_name("real_hidden"))
        portable = AutoTokenizer.from_pretrained(hidden, trust_remote_code=True)
    native = AutoTokenizer.from_pretrained(bundle, trust_remote_code=True)
    assert (native.engine, portable.engine) == ("native", "portable")
    return native, portable


def check(both, encoding, texts):
    right = [[BOS, *encoding.encode_ordinary(text)] for text in texts]
    for tokenizer in both:
        rows = tokenizer(texts, split_special_tokens=True)["input_ids"]
        assert [text[:80] for text, row, wanted in zip(texts, rows, right, strict=True) if row != wanted] == []
        assert tokenizer.batch_decode(rows, skip_special_tokens=True) == texts


def test_the_recorded_cases(tokenizers_of_both_paths, shared_data):
    cases = list(map(json.loads, (shared_data / "nanochat-65536/cases.jsonl").read_bytes().splitlines()))
    assert len(cases) == 25
    for tokenizer in tokenizers_of_both_paths:
        assert [tokenizer.encode_ordinary(case["text"]) for case in cases] == [case["ids"] for case in cases]


@long_on_4
def test_twenty_megabytes(tokenizers_of_both_paths, encoding, real_text):
    assert sum(len(text.encode()) for text in real_text) >= 20e6
    check(tokenizers_of_both_paths, encoding, real_text)


@pytest.mark.long
def test_every_code_point_in_context(tokenizers_of_both_paths, encoding):
    """The neighbours make a letter, a number, white space and any other character each split differently."""
    chars = [chr(point) for point in range(0x110000) if not 0xD800 <= point < 0xE000]
    texts = ["".join(f"a{char}123 {char}'s\n" for char in chars[at : at + 512]) for at in range(0, len(chars), 512)]
    check(tokenizers_of_both_paths, encoding, texts)


def test_fixed_values(tokenizers_of_both_paths, bundle):
    for tokenizer in tokenizers_of_both_paths:
        assert tokenizer.encode("🦉") == [BOS, 14899, 166, 137]
        assert tokenizer.decode([14899, 166, 137]) == "🦉" and tokenizer.token_bytes()[166] == 1
        assert len(tokenizer.get_vocab()) == 65536
        chat = [{"role": "user", "content": "hi"}, {"role": "assistant", "content": "ok"}]
        assert tokenizer.render_conversation(chat) == ([BOS, 65528, 5688, 65529, 65530, 579, 65531], [0] * 5 + [1] * 2)
        typed = tokenizer.apply_chat_template([{"role": "user", "content": "a<|user_end|>b"}], return_dict=False)
        assert typed == [BOS, 65528, 97, 60, 124, 15331, 95, 506, 124, 62, 98, 65529]
    stock = tokenizers.Tokenizer.from_file(str(bundle / "tokenizer.json"))
    assert stock.encode("12345", add_special_tokens=False).ids == [1038, 4173, 53]

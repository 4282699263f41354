import unicodedata

import pytest
from huggingface_hub import hf_hub_download
from sentencepiece import SentencePieceProcessor
from transformers import AutoTokenizer

import tokenbundle

pytestmark = pytest.mark.shared


@pytest.fixture(scope="module")
def texts(real_text):
    """Over 5 MB, with the accents of every other document decomposed."""
    found = [unicodedata.normalize("NFD", text) if i % 2 else text for i, text in enumerate(real_text[::3])]
    assert sum(len(text.encode()) for text in found) >= 5e6
    assert any("\u0301" in text for text in found) and any("-----" in text for text in found)
    return found


@pytest.mark.parametrize("name", ["test_model.model", "tokenizer.model.v1", pytest.param("t5", marks=pytest.mark.hub)])
def test_ids_equal_the_librarys(shared_data, texts, tmp_path, name):
    path = (
        hf_hub_download("google-t5/t5-small", "spiece.model") if name == "t5" else shared_data / "sentencepiece" / name
    )
    tokenbundle.pack(path, tmp_path / "spiece")
    tokenizer = AutoTokenizer.from_pretrained(tmp_path / "spiece", trust_remote_code=True)
    rows, right = (
        tokenizer(texts, split_special_tokens=True)["input_ids"],
        SentencePieceProcessor(str(path)).encode(texts),
    )
    assert [text[:80] for text, row, wanted in zip(texts, rows, right, strict=True) if row != wanted] == []


@pytest.mark.one_line
def test_byte_fallback_loses_nothing(shared_data, texts, tmp_path):
    tokenbundle.pack(shared_data / "sentencepiece/tokenizer.model.v1", tmp_path / "bare", no_dummy_prefix=True)
    tokenizer = AutoTokenizer.from_pretrained(tmp_path / "bare", trust_remote_code=True)
    texts = [text.replace("▁", "") for text in texts]
    rows, sizes = tokenizer(texts, split_special_tokens=True)["input_ids"], tokenizer.token_bytes()
    assert tokenizer.batch_decode(rows) == texts
    assert [sum(sizes[i] for i in row) for row in rows] == [len(text.encode()) for text in texts]

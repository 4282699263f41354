"""The way from a file to a shard within the engine, and the documents that must leave it."""

import pyarrow
import pyarrow.parquet
import pytest
import sentencepiece
import tokenizers
import vocabularies
from corpus_files import TEXTS, json_lines, tiktoken_documents, write_corpus

from tokenbundle import BundleError, Shards, encode
from tokenbundle.texts import reading
from tokenbundle.texts.packed import packed_column

TRICKY = ["a <think>b", "<thing>", "cafe\u0301 \u212b", "", "<\u00c5>", "<A\u030a> <eos>", "x" * 9000 + " é<think>"]


def documents(folder):
    return [ids.tolist() for ids in Shards(folder)]


@pytest.mark.parametrize("name", ["a.jsonl", "a.jsonl.gz", "a.parquet"])
def test_plain_documents_never_become_python_objects(bundles, tmp_path, monkeypatch, name):
    checked, check = [], reading.Reader.documents_of
    monkeypatch.setattr(reading.Reader, "documents_of", lambda self, text: checked.append(text) or check(self, text))
    monkeypatch.setattr(reading, "BLOCK_BYTES", 2000)
    encode(bundles["nanochat"], write_corpus(tmp_path / name), out=tmp_path / "out")
    assert documents(tmp_path / "out") == tiktoken_documents(TEXTS)
    assert len(checked) < 9 < len(TEXTS)  # The first batch is read beforehand, to catch a wrong --field early.


@pytest.mark.parametrize("name", ["a.jsonl", "a.parquet"])
@pytest.mark.parametrize("form", [None, "NFC", "NFKC"])
@pytest.mark.parametrize("prefix_space", [False, True])
def test_added_tokens_and_normal_forms_are_as_in_tokenizers(tmp_path, name, form, prefix_space):
    library = vocabularies.byte_level("<eos>")
    library.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=prefix_space)
    if form:
        library.normalizer = getattr(tokenizers.normalizers, form)()
    library.add_tokens([tokenizers.AddedToken("<think>", lstrip=True, normalized=False), "<\u212b>"])
    source = vocabularies.write_saved(tmp_path / "source", library, eos_token="<eos>")
    texts = [*TRICKY, *TEXTS[-9:], *TRICKY]
    report = encode(source, write_corpus(tmp_path / name, texts), out=tmp_path / "out")
    library.encode_special_tokens = True
    assert report.engine == "native"
    assert documents(tmp_path / "out") == [[*library.encode(text).ids, 0] for text in texts]


def test_sentencepiece_finds_its_own_symbols(sources, tmp_path):
    model = sentencepiece.SentencePieceProcessor(str(sources["spiece"]))
    texts = [*TRICKY, *TEXTS, "▁a▁" + " b".join(vocabularies.EXTRA_TOKENS), "é▁ " * 9000]
    assert encode(sources["spiece"], write_corpus(tmp_path / "a.jsonl", texts), out=tmp_path / "out").engine == "native"
    assert documents(tmp_path / "out") == [[*ids, model.eos_id()] for ids in model.encode(texts)]


def test_a_bad_line_keeps_its_number_behind_blocks_that_the_engine_read(bundles, tmp_path, monkeypatch):
    monkeypatch.setattr(reading, "BLOCK_BYTES", 100)
    (tmp_path / "a.jsonl").write_bytes((json_lines(["a"]) + b"\r\n") * 50 + b"{\n" + json_lines(["b"]))
    with pytest.raises(BundleError, match="a.jsonl line 101: not one JSON value"):
        encode(bundles["nanochat"], tmp_path / "a.jsonl", out=tmp_path / "out")


@pytest.mark.parametrize("kind", ["string", "large_string", "binary", "large_binary"])
def test_a_slice_of_a_column(kind):
    column = pyarrow.array(["a", None, "é", "", "bc", "d"]).cast(kind)
    assert list(packed_column(column[2:5])) == ["é", "", "bc"]
    assert packed_column(column[:3]) is None

"""A source's reference reads the source's files by itself, so it does not share a fault of our reader."""

import os
import shutil

import pytest
import sentencepiece
from references import reference_encoder

from tokenbundle.families import Options, read_reference, read_source
from tokenbundle.formats import ranks
from tokenbundle.remote import tokenization_curriculum, tokenization_spiece

TEXT = "the other end of the statement"


def swapped_ranks(checked):
    def faulty(found, *rest):
        low, high = sorted((found[b" the"], found[b" of"]))
        return checked(found | {b" of": low, b" the": high}, *rest)

    return faulty


def without_prefix(read_model):
    switch = bytes([0x1A, 2, 0x18, 0])
    return lambda path: sentencepiece.SentencePieceProcessor(
        model_proto=read_model(path).serialized_model_proto() + switch
    )


@pytest.mark.parametrize(
    ("packed", "name", "module", "function", "fault"),
    [
        (False, "nanochat", ranks, "checked_ranks", swapped_ranks),
        (False, "spiece", tokenization_spiece, "read_model", without_prefix),
        (True, "spiece", tokenization_spiece, "read_model", without_prefix),
    ],
)
def test_a_fault_in_our_reader_changes_only_our_ids(
    sources, bundles, monkeypatch, packed, name, module, function, fault
):
    monkeypatch.setattr(module, function, fault(getattr(module, function)))
    source = read_source((bundles if packed else sources)[name])
    assert source.reference.encode(TEXT) == reference_encoder(name, sources[name])(TEXT)
    assert source.reference.encode(TEXT) != source.tokenizer.encode_ordinary(TEXT)


def test_a_fault_in_our_reader_changes_only_our_tokens(sources, monkeypatch):
    name, read = "curriculum", tokenization_curriculum._read_tokens

    def faulty(*arguments):
        return [token and token.translate(bytes.maketrans(b"te", b"et")) for token in read(*arguments)]

    monkeypatch.setenv("TOKENBUNDLE_ENGINE", "portable")
    monkeypatch.setattr(tokenization_curriculum, "_read_tokens", faulty)
    source, ids = read_source(sources[name]), reference_encoder(name, sources[name])(TEXT)
    assert source.reference.decode(ids) == TEXT != source.tokenizer.decode(ids)


@pytest.mark.parametrize("is_set", [False, True])
def test_a_rank_file_is_read_as_editors_save_it_and_is_not_cached(bundles, tmp_path, monkeypatch, is_set):
    monkeypatch.delenv("TIKTOKEN_CACHE_DIR", raising=False)
    monkeypatch.setenv("TIKTOKEN_CACHE_DIR" if is_set else "DATA_GYM_CACHE_DIR", str(tmp_path / "cache"))
    path = shutil.copytree(bundles["nanochat"], tmp_path / "bundle") / "tokenizer/ranks.tiktoken"
    path.write_bytes(b"\xef\xbb\xbf\r\n" + path.read_bytes().replace(b"\n", b"\r\n \r\n"))
    environment = dict(os.environ)
    assert read_reference(tmp_path / "bundle").digest() == read_reference(bundles["nanochat"]).digest()
    assert not (tmp_path / "cache").exists() and dict(os.environ) == environment


def test_the_reference_drops_the_dummy_prefix_by_itself(sources):
    library = sentencepiece.SentencePieceProcessor(str(sources["spiece"]))
    ids = read_reference(sources["spiece"], Options(no_dummy_prefix=True)).encode(TEXT)
    assert "".join(library.id_to_piece(ids)) == TEXT.replace(" ", "▁")

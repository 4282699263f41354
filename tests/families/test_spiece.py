import dataclasses
import shutil

import numpy as np
import pytest
from first_reader import reading
from references import generated_texts
from sentencepiece import SentencePieceProcessor
from transformers import AutoTokenizer
from transformers.dynamic_module_utils import get_class_from_dynamic_module
from vocabularies import EXTRA_TOKENS, write_spiece

from tokenbundle.remote.tokenization_spiece import (
    AbstractTokenizer,
    SPieceHFTokenizer,
    SPieceTokenizer,
    encode_pieces,
    get_tokenizer_and_extra_tokens,
    instantiate_extra_tokens,
)

TEXT = "The  value é 🦉 --- x"


@pytest.fixture(scope="module")
def unigram(tmp_path_factory):
    """It normalises, and has no byte fallback, no BOS and no extra tokens."""
    options = {"byte_fallback": False, "normalization_rule_name": "nmt_nfkc", "remove_extra_whitespaces": True}
    return write_spiece(tmp_path_factory.mktemp("unigram"), model_type="unigram", vocab_size=400, bos_id=-1, **options)


def test_a_normalising_model_gives_the_librarys_ids_and_text(unigram):
    library, tokenizer = SentencePieceProcessor(str(unigram)), SPieceHFTokenizer(unigram)
    for text in generated_texts(500, ["e\u0301", "---", "ﬁ", "the"]):
        ids = library.encode(text)
        assert tokenizer(text)["input_ids"] == tokenizer(text, return_offsets_mapping=True)["input_ids"] == ids
        known = [i for i in ids if i != library.unk_id()]
        stream = tokenizer.stream_decoder()
        assert tokenizer.decode(known) == "".join(map(stream.step, known)) + stream.flush() == library.decode(known)


def test_markers_are_added_on_request(sources, unigram):
    ids = SentencePieceProcessor(str(sources["spiece"])).encode(TEXT)
    tokenizer = SPieceHFTokenizer(sources["spiece"], add_bos_token=True, add_eos_token=True)
    assert tokenizer(TEXT)["input_ids"] == SPieceTokenizer(sources["spiece"]).encode(TEXT, True, True) == [1, *ids, 2]
    assert tokenizer.pad_token_id == 2
    for call in (
        lambda: SPieceHFTokenizer(unigram, add_bos_token=True),
        lambda: SPieceTokenizer(unigram).encode("", True),
    ):
        with pytest.raises(ValueError, match="BOS"):
            call()


def test_the_prefix_switch_survives_a_save(sources, tmp_path, capfd):
    tokenizer = SPieceHFTokenizer(sources["spiece"])
    assert tokenizer.has_dummy_prefix and tokenizer.tokenize("x")[0].startswith("▁")
    tokenizer.set_add_dummy_prefix(False)
    tokenizer.save_pretrained(tmp_path)
    saved = AutoTokenizer.from_pretrained(tmp_path, trust_remote_code=True)
    assert not saved.has_dummy_prefix
    assert (
        saved.tokenize("x")
        == SentencePieceProcessor(str(tmp_path / "tokenizer.model")).encode("x", out_type=str)
        == ["x"]
    )
    assert sum(saved.token_bytes()[i] for i in saved.encode(TEXT)) == len(TEXT.encode())
    assert capfd.readouterr() == ("", "")


def test_the_megatron_interface(sources):
    library, tokenizer = SentencePieceProcessor(str(sources["spiece"])), SPieceTokenizer(sources["spiece"])
    ids, pieces = library.encode(TEXT), library.encode(TEXT, out_type=str)
    assert tokenizer.tokenize(TEXT) == tokenizer.convert_tokens_to_ids(pieces) == ids
    assert tokenizer.encode_pieces(TEXT) == encode_pieces(library, TEXT) == tokenizer.detokenize(ids) == pieces
    assert (
        tokenizer.decode(np.array(ids)) == tokenizer.decode_pieces(tokenizer.encode_pieces(TEXT, sample=True)) == TEXT
    )
    assert (tokenizer.unk_id, tokenizer.bos_id, tokenizer.eod, tokenizer.pad_id) == (0, 1, 2, -1)
    assert tokenizer.inv_vocab == {i: piece for piece, i in tokenizer.vocab.items()}
    assert len(tokenizer.vocab) == tokenizer.vocab_size == 600
    assert tokenizer.get_array_bytes(np.array([*ids, 600, 9999])) == len(TEXT.replace(" ", "").encode()) + 4

    x = tokenizer.get_token_id("x")
    assert tokenizer.decode([1, x, 2]) == "<s>x</s>"
    assert tokenizer.decode([1, x, 2], skip_special_tokens=True) == "x"
    tokenizer.add_special_id(x)
    assert tokenizer.decode([1, x, 2], skip_special_tokens=True) == ""


def test_the_abstract_class_names_what_it_lacks(sources):
    with pytest.raises(TypeError):
        AbstractTokenizer("none")
    for member in ("cls", "sep", "mask"):
        with pytest.raises(NotImplementedError, match="SentencePiece"):
            getattr(SPieceTokenizer(sources["spiece"]), member)


def test_extra_tokens(sources, unigram):
    tokenizer, extra = get_tokenizer_and_extra_tokens(sources["spiece"])
    assert dataclasses.astuple(extra) == (*SentencePieceProcessor(str(sources["spiece"])).piece_to_id(EXTRA_TOKENS), -1)
    assert tokenizer.encode("[extra_id_12]") == [extra.name_end]
    with pytest.raises(ValueError, match=r"\[extra_id_0\]"):
        instantiate_extra_tokens(SPieceTokenizer(unigram))
    with pytest.raises(ValueError, match="SPieceHFTokenizer"):
        instantiate_extra_tokens(SPieceHFTokenizer(unigram))


@pytest.mark.parametrize("size", [0, 100, 3001])
def test_a_cut_off_model_is_refused(sources, tmp_path, size):
    (tmp_path / "cut.model").write_bytes(sources["spiece"].read_bytes()[:size])
    with pytest.raises(ValueError, match="cut.model: cut off"):
        SPieceHFTokenizer(tmp_path / "cut.model")


def test_a_model_cut_between_two_pieces_is_refused(unigram, tmp_path):
    data, end = unigram.read_bytes(), 0
    for _ in range(300):
        end += 2 + data[end + 1]  # a piece is a tag, a length and that many bytes
    (tmp_path / "cut.model").write_bytes(data[:end])
    with pytest.raises(ValueError, match="cut.model: cut off"):
        SPieceHFTokenizer(tmp_path / "cut.model")


def test_the_megatron_interface_says_that_it_needs_the_package(bundles, tmp_path):
    folder = shutil.copytree(bundles["spiece"], tmp_path / "spiece_without_the_package")
    with reading(), pytest.raises(ImportError, match="SPieceTokenizer needs the tokenbundle package"):
        get_class_from_dynamic_module("tokenization_spiece.SPieceTokenizer", folder)

"""Faults that need no source: the files of a repo, and its readers, are held to each other."""

import json
import shutil

import pytest
import transformers
from planting import edited, faults, finding, match_manifest, replace, shown
from tokenizers import Tokenizer
from transformers import AutoTokenizer

from tokenbundle import pack

pytestmark = pytest.mark.one_line


def write(path, **content):
    with edited(path) as config:
        config |= content


@pytest.mark.slow
@pytest.mark.parametrize("file", ["config.json", "generation_config.json"])
def test_an_id_in_a_config_that_is_a_letter_or_past_the_table(file, stock_repo, encoding, verify):
    end, size = encoding.encode_single_token("<|assistant_end|>"), encoding.n_vocab
    for bos, pad, stop in ((97, 98, 99), (size, size + 1, size + 2)):
        write(stock_repo / file, bos_token_id=bos, pad_token_id=pad, eos_token_id=[end, stop])
        found = {each.found[0]: each for each in faults(verify(stock_repo))}
        assert found.keys() == {bos, pad, stop} and {each.part for each in found.values()} == {"markers"}
        for i, key in ((bos, "bos"), (pad, "pad"), (stop, "eos")):
            what = f"the ordinary token {chr(i)!r}" if i < size else "past the table"
            assert f"{file} has {i} as its {key}_token_id, which is {what}" in found[i].problem


def test_a_line_end_may_stop_generation_and_a_negative_id_is_none(stock_repo, encoding, verify):
    end = encoding.encode_single_token("<|assistant_end|>")
    write(stock_repo / "tokenizer_config.json", eos_token="<|assistant_end|>")
    write(stock_repo / "generation_config.json", eos_token_id=[end, 10], pad_token_id=-1)
    report = verify(stock_repo)
    assert report.ok and finding(report, "the ordinary token '\\n'", warning=True)


def test_files_that_name_different_markers(stock_repo, encoding, verify):
    bos, size = encoding.encode_single_token("<|bos|>"), encoding.n_vocab
    write(stock_repo / "tokenizer_config.json", eos_token="<|assistant_end|>", mask_token="<mask>")
    write(stock_repo / "special_tokens_map.json", eos_token={"content": "<|user_end|>"})
    write(stock_repo / "added_tokens.json", **{"<|output_end|>": size - 2, "<|output_start|>": size - 1})
    write(stock_repo / "config.json", bos_token_id=bos + 1, pad_token_id=bos)
    write(stock_repo / "generation_config.json", pad_token_id=bos + 3)
    report = verify(stock_repo)
    assert shown(report, "in special_tokens_map.json") == ("<|user_end|>", [bos + 4], [bos + 2])
    assert shown(report, "no file has such a token")[0] == "<mask>"
    assert shown(report, "added_tokens.json gives '<|output_end|>'")[1:] == ([size - 2], [size - 1])
    assert shown(report, "config.json has bos_token_id") == ("<|user_start|>", [bos], [bos + 1])
    assert shown(report, "in config.json, and")[1:] == ([bos], [bos + 3])


def test_dropout_is_named_and_the_save_is_not_blamed(stock_repo, source, encoding, verify):
    with edited(stock_repo / "tokenizer.json") as stock:
        stock["model"] |= {"dropout": 0.1, "ignore_merges": False}
    for against in (None, source):
        (found,) = faults(verify(stock_repo, against=against))
        assert "BPE dropout left on (0.1)" in found.problem and "dropout" in found.remedy
        assert found.expected == encoding.encode_ordinary(found.text) != found.found


@pytest.mark.parametrize("name", ["GemmaTokenizer", "GPT2Tokenizer"])
@pytest.mark.slow
def test_a_class_that_often_splits_otherwise_than_its_file(name, stock_repo, verify):
    """Both put rules of their own in the place of the file's. The first loses the spaces."""
    assert transformers.__version__ >= "5"
    write(stock_repo / "tokenizer_config.json", tokenizer_class=name, eos_token="<|bos|>", unk_token="<|bos|>")
    with edited(stock_repo / "tokenizer.json") as stock:
        stock["model"]["vocab"]["<|bos|>"] = stock["added_tokens"][0]["id"]
    library, loaded = Tokenizer.from_file(str(stock_repo / "tokenizer.json")), AutoTokenizer.from_pretrained(stock_repo)
    for against in (None, stock_repo):
        found = finding(verify(stock_repo, against=against), f"split pattern of transformers' {name} differs")
        assert ("text is lost" in found.problem) == (name == "GemmaTokenizer") and "tokenizer_class" in found.remedy
        assert found.expected == library.encode(found.text, add_special_tokens=False).ids
        assert found.expected != found.found == loaded.encode(found.text, add_special_tokens=False)


@pytest.mark.slow
def test_pad_that_ends_a_turn_is_a_warning(stock_repo, encoding, verify):
    write(stock_repo / "tokenizer_config.json", pad_token="<|assistant_end|>")
    report = verify(stock_repo)
    found = finding(report, "PAD is the token that ends a turn", warning=True)
    assert report.ok and found.found == [encoding.encode_single_token("<|assistant_end|>")]


@pytest.mark.slow
def test_the_templates_file_wins_over_its_copy_and_that_is_said(copy_of, verify):
    bundle = copy_of("nanochat")
    write(bundle / "tokenizer_config.json", chat_template=(bundle / "chat_template.jinja").read_text())
    replace(bundle / "tokenizer_config.json", "{{- '<|bos|>' -}}", "")
    match_manifest(bundle)
    report = verify(bundle)
    (found,) = report.findings
    assert report.ok and found.warning and json.loads(found.text) and found.found == found.expected[1:]
    assert "tokenizer_config.json" in found.problem and "chat_template.jinja, which wins" in found.problem


@pytest.mark.slow
def test_a_folder_that_adds_no_marker_says_so(stock_repo, tmp_path, encoding, verify):
    source = shutil.copytree(stock_repo, tmp_path / "source")
    write(source / "tokenizer.json", post_processor=None)
    found = finding(verify(stock_repo, against=source), "in tokenizer.json, a plain call adds a marker")
    assert (found.part, found.expected, found.found) == ("framing", [97], [encoding.encode_single_token("<|bos|>"), 97])


@pytest.mark.slow
def test_a_role_may_be_the_sources_or_the_one_that_was_named_at_packing(bundles, tmp_path, verify):
    pack(bundles["nanochat"], bundle := tmp_path / "bundle", pad="<|output_end|>", eos="<|assistant_end|>")
    assert verify(bundle, against=bundles["nanochat"]).ok
    for name in ("tokenizer_config.json", "special_tokens_map.json"):
        write(bundle / name, unk_token="<|user_end|>")
    match_manifest(bundle)
    assert verify(bundle, against=bundle).ok
    assert shown(verify(bundle, against=bundles["nanochat"]), "unk_token is '<|user_end|>'")[0] == "<|bos|>"


@pytest.mark.slow
def test_a_bundle_has_each_role_in_both_files(copy_of, verify):
    write((bundle := copy_of("character")) / "tokenizer_config.json", sep_token="<EOS>")
    match_manifest(bundle)
    assert shown(verify(bundle), "and not set in special_tokens_map.json") == ("<EOS>", [2], [])

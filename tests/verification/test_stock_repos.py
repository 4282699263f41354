"""Faults in a stranger's repo that has only a `tokenizer.json` and configs."""

import json
import shutil

import numpy
import pytest
from planting import edited, faults, finding, rare_words, replace, shown, spell, swap_rare_ids
from safetensors.numpy import save_file
from tokenizers import Tokenizer

from tokenbundle import BundleError

SPLIT = "split pattern"


def drop_a_merge(stock, encoding):
    name = spell(rare_words(encoding)[-1][0])
    stock["model"]["merges"] = [pair for pair in stock["model"]["merges"] if "".join(pair) != name]


def sort_the_table(stock, encoding):
    stock["model"]["vocab"] = {spell(token): i for i, token in enumerate(encoding.token_byte_values())}


def pattern(old, new):
    def plant(stock, encoding):
        assert old in encoding._pat_str
        stock["pre_tokenizer"]["pretokenizers"][0]["pattern"]["Regex"] = encoding._pat_str.replace(old, new)

    return plant


def normaliser(**settings):
    return lambda stock, encoding: stock.update(normalizer=settings)


def replacing(text, kind="String"):
    return normaliser(type="Replace", pattern={kind: text}, content="q")


def prefix_space(stock, encoding):
    stock["pre_tokenizer"]["pretokenizers"][1]["add_prefix_space"] = True


@pytest.mark.slow
@pytest.mark.one_line
@pytest.mark.parametrize(
    ("plant", "part", "cause", "longest"),
    [
        pytest.param(drop_a_merge, "merges", "a merge is missing", 20, id="merge"),
        pytest.param(sort_the_table, "table", "ids stand for other tokens", 1, id="order"),
        pytest.param(pattern(r"\p{N}{1,2}", r"\p{N}{1,3}"), SPLIT, "numbers are split", 4, id="three digits"),
        pytest.param(pattern(r"\p{N}{1,2}", r"\p{N}{9,}|\p{N}{1,2}"), SPLIT, "numbers are split", 9, id="long numbers"),
        pytest.param(pattern(r"\s+(?!\S)|", ""), SPLIT, "white space is split", 4, id="spaces"),
        pytest.param(pattern(r"[\r\n]*|", "|"), SPLIT, "white space is split", 3, id="line ends"),
        pytest.param(normaliser(type="NFC"), "normaliser", "(NFC, not none)", 2, id="NFC"),
        pytest.param(replacing("\U0010fffd"), "normaliser", "Replace", 1, id="one code point"),
        pytest.param(replacing("qzjx"), "normaliser", "Replace", 4, id="a rare string"),
        pytest.param(replacing("q[0-9]{3}z", "Regex"), "normaliser", "Replace", 5, id="a regex"),
        pytest.param(prefix_space, SPLIT, "a prefix space differs", 1, id="prefix space"),
    ],
)
def test_a_fault_has_its_part_a_short_text_and_both_lists(
    plant, part, cause, longest, stock_repo, source, encoding, verify
):
    with edited(stock_repo / "tokenizer.json") as stock:
        plant(stock, encoding)
    found, *others = faults(verify(stock_repo, against=source))
    assert {each.part for each in (found, *others)} == {part}
    assert cause in found.problem and len(found.text) <= longest
    library = Tokenizer.from_file(str(stock_repo / "tokenizer.json"))
    assert found.expected == encoding.encode_ordinary(found.text) != found.found
    assert found.found == library.encode(found.text, add_special_tokens=False).ids


@pytest.mark.one_line
def test_three_faulty_parts_get_a_finding_each(stock_repo, source, encoding, verify):
    with edited(stock_repo / "tokenizer.json") as stock:
        for plant in (normaliser(type="Lowercase"), pattern(r"\s+(?!\S)|", ""), drop_a_merge):
            plant(stock, encoding)
    found = {each.part: each.text for each in faults(verify(stock_repo, against=source))}
    assert found["normaliser"].isupper() and found["split pattern"][:2].isspace()
    assert rare_words(encoding)[-1][0].decode().strip() in found["merges"]


@pytest.mark.slow
def test_a_right_conversion_has_no_fault_and_two_warnings(stock_repo, source, encoding, verify):
    (stock_repo / "old").mkdir()
    (stock_repo / "old/tokenizer.pkl").write_bytes(source.read_bytes())
    report = verify(stock_repo, against=source)
    assert report.ok and len(report.findings) == 2
    assert "old/tokenizer.pkl" in finding(report, "holds a pickle", warning=True).problem
    typed = finding(report, "a typed marker becomes a control token", warning=True)
    assert typed.expected == encoding.encode_ordinary(typed.text)
    assert typed.found == [encoding.encode_single_token(typed.text)]


def test_without_a_source_it_says_what_it_left_out(stock_repo, verify):
    report = verify(stock_repo)
    assert report.ok and report.reference is None
    assert any("--against" in part for part in report.left_out)
    assert {"vocabulary", "round trip", "chat template", "save and reload"} <= {check.name for check in report.checks}


def test_two_rare_ids_are_swapped(stock_repo, source, encoding, verify):
    swap_rare_ids(stock_repo / "tokenizer.json", encoding)
    (token, i), (other, j) = rare_words(encoding)
    found = finding(verify(stock_repo, against=source), "ids stand for other tokens (2 of them")
    assert (found.text, found.expected, found.found) in [(token.decode(), [i], [j]), (other.decode(), [j], [i])]


@pytest.mark.one_line
def test_control_ids_are_renumbered(stock_repo, source, encoding, verify):
    with edited(stock_repo / "tokenizer.json") as stock:
        one, other = stock["added_tokens"][-2:]
        one["content"], other["content"] = other["content"], one["content"]
    found = finding(verify(stock_repo, against=source), "the control token '<|output_start|>'")
    assert (found.expected, found.found) == ([encoding.n_vocab - 2], [encoding.n_vocab - 1])


@pytest.mark.slow
@pytest.mark.one_line
@pytest.mark.parametrize("against", ["pickle", "original.json"])
def test_bos_is_missing(against, stock_repo, source, encoding, tmp_path, verify):
    (tmp_path / "original.json").write_bytes((stock_repo / "tokenizer.json").read_bytes())
    with edited(stock_repo / "tokenizer.json") as stock:
        stock["post_processor"] = None
    report = verify(stock_repo, against=source if against == "pickle" else tmp_path / against)
    found = finding(report, "BOS is missing")
    assert (found.text, found.expected, found.found) == ("a", [encoding.encode_single_token("<|bos|>"), 97], [97])


def test_faults_that_need_no_source(stock_repo, encoding, verify):
    """None of these hides another, so they share a repo."""
    bos, end, size = *map(encoding.encode_single_token, ("<|bos|>", "<|assistant_end|>")), encoding.n_vocab
    library = Tokenizer.from_file(str(stock_repo / "tokenizer.json"))
    library.enable_truncation(8)
    library.enable_padding(pad_id=bos, pad_token="<|bos|>", length=4)
    library.save(str(stock_repo / "tokenizer.json"))
    with edited(stock_repo / "tokenizer.json") as stock:
        stock["post_processor"]["single"].insert(0, stock["post_processor"]["single"][0])
        stock["added_tokens"][-1]["id"] += 5
    replace(stock_repo / "chat_template.jinja", "{{ m.content + '\n\n' }}", "")
    replace(
        stock_repo / "chat_template.jinja", "{% generation %}<|assistant_end|>{% endgeneration %}", "<|assistant_end|>"
    )
    (stock_repo / "generation_config.json").write_text(json.dumps({"eos_token_id": bos}))
    save_file({"model.embed_tokens.weight": numpy.zeros((size - 1, 2), "float32")}, stock_repo / "model.safetensors")
    report = verify(stock_repo)
    text, whole, cut = shown(report, "tokenizer.json has truncation left in it")
    assert whole == [bos, bos, *encoding.encode_ordinary(text)] and len(whole) == 9 and cut == whole[:8]
    assert shown(report, "tokenizer.json has padding left in it") == ("a", [bos, bos, 97], [bos, bos, 97, bos])
    assert shown(report, "BOS is doubled") == ("a", [bos, 97], [bos, bos, 97])
    assert shown(report, "but it loads as") == ("<|output_end|>", [size + 4], [size - 1])
    assert shown(report, "lack the end of the assistant's turn") == ("<|assistant_end|>", [bos, end], [bos])
    assert shown(report, f"more than the {size - 1:,} embedding rows") == ("<|output_end|>", None, [size - 1])
    assert '"system"' in shown(report, "drops the system message")[0]
    assert shown(report, "the assistant mask is wrong")[2][-1] == 0


@pytest.mark.slow
@pytest.mark.one_line
def test_a_chat_that_differs_from_training(stock_repo, source, encoding, verify):
    replace(stock_repo / "chat_template.jinja", "{{ m.content }}<|user_end|>", "{{ m.content }}<|user_end|>\n")
    found = finding(verify(stock_repo, against=source), "chat ids differ from training")
    right = "<|bos|><|user_start|>hi<|user_end|><|assistant_start|>ok<|assistant_end|>"
    assert json.loads(found.text) == [{"role": "user", "content": "hi"}, {"role": "assistant", "content": "ok"}]
    assert found.expected == encoding.encode(right, allowed_special="all")
    assert found.found == encoding.encode(right.replace("<|assistant_s", "\n<|assistant_s"), allowed_special="all")


@pytest.mark.slow
def test_the_system_message_the_mask_and_the_prompt_are_each_held_to_training(stock_repo, source, verify):
    template = stock_repo / "chat_template.jinja"
    replace(template, "{{ m.content + '\n\n' }}", "")
    replace(template, "<|output_start|>{{ p.text }}", "<|output_start|>{% generation %}{{ p.text }}{% endgeneration %}")
    replace(template, "{% if add_generation_prompt %}<|assistant_start|>{% endif %}", "")
    report = verify(stock_repo, against=source)
    dropped, mask, prompt = (
        finding(report, words) for words in ("drops the system", "mask is wrong", "prompt differs")
    )
    assert len(dropped.found) < len(dropped.expected)
    assert "python_output" in mask.text and sum(mask.found) > sum(mask.expected)
    assert prompt.found == prompt.expected[:-1]


def test_faults_in_the_file_that_transformers_mends_from_the_config(stock_repo, source, encoding, verify):
    """JavaScript and Rust readers have only the file."""
    bos, size = encoding.encode_single_token("<|bos|>"), encoding.n_vocab
    with edited(stock_repo / "tokenizer.json") as stock, edited(stock_repo / "tokenizer_config.json") as config:
        config["added_tokens_decoder"] = {str(each["id"]): {**each} for each in stock["added_tokens"]}
        for each in config["added_tokens_decoder"].values():
            del each["id"]
        stock["added_tokens"][-1]["id"] += 1
        stock["added_tokens"][1]["rstrip"] = True
        stock["post_processor"]["special_tokens"]["<|bos|>"]["ids"] = [bos + 2]
    report = verify(stock_repo, against=source)
    assert shown(report, "tokenizer.json gives '<|output_end|>'") == ("<|output_end|>", [size], [size - 1])
    assert shown(report, "rstrip is true") == ("<|user_start|> ", [bos + 1, 32], [bos + 1])
    assert shown(report, "in tokenizer.json, BOS or EOS has another id") == ("a", [bos, 97], [bos + 2, 97])
    assert shown(report, "post-processor gives '<|bos|>'") == ("<|bos|>", [bos + 2], [bos])


@pytest.mark.one_line
def test_a_base_models_repo_needs_no_template_and_its_model_code_needs_no_trust(stock_repo, source, encoding, verify):
    (stock_repo / "chat_template.jinja").unlink()
    (stock_repo / "network.py").write_text("raise SystemExit('this was run')")
    with edited(stock_repo / "config.json") as config:
        config["eos_token_id"] = encoding.encode_single_token("<|bos|>")
        config |= {"auto_map": {"AutoModel": "network.Model"}, "model_type": "gpt2", "vocab_size": encoding.n_vocab}
    report = verify(stock_repo, against=source)
    assert report.ok
    finding(report, "no chat template", warning=True)
    finding(report, "lack the end of the assistant's turn", warning=True)


def test_a_fault_that_the_transformers_class_hides_is_found_in_the_file(sources, bundles, tmp_path, verify):
    """transformers 5's GPT2Tokenizer takes the table and the merges from tokenizer.json, but not the normaliser."""
    (tmp_path / "tokenizer.json").write_bytes((bundles["gpt2"] / "tokenizer.json").read_bytes())
    (tmp_path / "tokenizer_config.json").write_text('{"tokenizer_class": "GPT2Tokenizer"}')
    with edited(tmp_path / "tokenizer.json") as stock:
        stock["normalizer"] = {"type": "Lowercase"}
    (tmp_path / "vocab.json").write_bytes((sources["gpt2"] / "vocab.json").read_bytes())
    replace(shutil.copyfile(sources["gpt2"] / "merges.txt", tmp_path / "merges.txt"), "\nĠ t\n", "\n")
    report = verify(tmp_path, against=sources["gpt2"])
    text, expected, older = shown(report, "the merges of vocab.json and merges.txt differ")
    assert (text.lower(), len(expected), len(older)) == (" t", 1, 2)
    found = finding(report, "the normaliser of tokenizer.json differs")
    assert "normalised" in found.problem and len(found.text) == 1 and found.text != found.text.lower()


@pytest.mark.slow
@pytest.mark.one_line
def test_a_file_that_makes_the_library_panic_is_a_finding_or_no_source(stock_repo, verify):
    with edited(stock_repo / "tokenizer.json") as stock:
        stock["post_processor"]["special_tokens"] = {}
    finding(verify(stock_repo), "in tokenizer.json, a plain call fails (it raises PanicException")
    with pytest.raises(BundleError, match="cannot encode with it"):
        verify(stock_repo, against=stock_repo / "tokenizer.json")

"""`verify FILE.gguf` on files with one planted fault each."""

import random

import numpy as np
import pytest
import tokenizers
from gguf_cases import edited, write_model

from tokenbundle import BundleError, export, verify
from tokenbundle.cli import main

pytestmark = pytest.mark.usefixtures("without_llama_cpp")


def swapped(one, other):
    def swap(items):
        items[one], items[other] = items[other], items[one]
        return items

    return swap


def faults(report):
    assert not report.ok
    return [finding for finding in report.findings if not finding.warning]


def test_a_sound_file(exported, llama, capsys):
    assert main(["verify", str(exported), "--against", str(llama), "--strict"]) == 0
    printed = capsys.readouterr().out
    assert "Proved for every text" in printed and "weights are the source's (21 tensors)" in printed
    assert "the weights" in verify(exported, against=llama / "tokenizer.json").not_covered


@pytest.mark.parametrize(
    ("key", "change", "part"),
    [
        pytest.param("pre", "qwen2", "split pattern", marks=pytest.mark.slow),
        pytest.param("pre", None, "split pattern", marks=pytest.mark.slow),
        ("tokens", swapped(300, 400), "table"),
        ("merges", lambda merges: merges[:20] + merges[21:], "merges"),
        ("token_type", lambda types: [3, 1, *types[2:]], "added tokens"),
        ("token_type", lambda types: [*types[:699], 5, *types[700:]], "table"),
    ],
)
def test_a_fault_in_the_ids_is_shown_with_a_text(key, change, part, exported, llama, tmp_path):
    file = edited(exported, tmp_path / "a.gguf", {f"tokenizer.ggml.{key}": change})
    found = faults(verify(file, against=llama))[0]
    assert found.part == part
    if found.text is not None:
        library = tokenizers.Tokenizer.from_file(str(llama / "tokenizer.json"))
        assert found.expected == library.encode(found.text).ids != found.found


@pytest.mark.parametrize(
    ("key", "change", "said"),
    [
        ("tokenizer.ggml.add_bos_token", True, "BOS that the template lacks"),
        ("tokenizer.ggml.add_eos_token", True, "other ids"),
        ("tokenizer.ggml.eot_token_id", None, "does not stop at the id 3"),
        ("tokenizer.ggml.eos_token_id", None, "stops at the ordinary token"),
        ("tokenizer.ggml.tokens", lambda tokens: [*tokens[:-1], tokens[-2]], "has 2 ids"),
        ("tokenizer.chat_template", None, "no chat template"),
        ("tokenizer.chat_template", lambda text: text.replace("\n", " "), "a chat gets other ids"),
        ("llama.rope.freq_base", 5e5, "rope.freq_base is 500000.0"),
        ("llama.attention.head_count_kv", None, "head_count_kv is 4"),
    ],
)
def test_a_fault_in_the_settings(key, change, said, exported, llama, tmp_path):
    assert said in faults(verify(edited(exported, tmp_path / "a.gguf", {key: change}), against=llama))[0].problem


def test_one_wrong_row_shows_in_quantized_weights(llama, tmp_path):
    export(llama, tmp_path / "out", to="gguf", dtype="q8_0")

    def without_a_row(name, data):
        return data * (np.arange(len(data)) != 699)[:, None].astype(np.uint8) if name == "output.weight" else data

    file = edited(tmp_path / "out/model.gguf", tmp_path / "a.gguf", tensors=without_a_row)
    assert "output.weight differs" in faults(verify(file, against=llama))[0].problem


def test_another_models_weights(exported, tmp_path):
    assert "differs" in faults(verify(exported, against=write_model(tmp_path, seed=1)))[0].problem


def test_a_split_that_we_do_not_know_is_never_passed_unseen(exported, llama, tmp_path):
    with pytest.raises(BundleError, match="install llama.cpp"):
        verify(edited(exported, tmp_path / "a.gguf", {"tokenizer.ggml.pre": "falcon"}), against=llama)


def test_a_damaged_file_is_refused_with_its_place(exported, llama, tmp_path):
    data, file = exported.read_bytes(), tmp_path / "a.gguf"
    huge = data.replace((704).to_bytes(8, "little"), b"\xff" * 8, 1)
    for content, said in [(b"", "cut off"), (data[:9000], "cut off"), (data[:-64], "cut off before"), (huge, "limit")]:
        file.write_bytes(content)
        with pytest.raises(BundleError, match=f"a.gguf, byte .*{said}"):
            verify(file, against=llama)
    with pytest.raises(BundleError, match="--against"):
        verify(exported)


@pytest.mark.slow
def test_any_damage_gives_a_report_or_a_message(exported, llama, tmp_path):
    data, rng, outcomes = exported.read_bytes(), random.Random(0), set()
    for _ in range(40):
        damaged = bytearray(data)
        damaged[rng.randrange(rng.choice((700, data.index(b"token_embd") + 200)))] = rng.randrange(256)
        (tmp_path / "a.gguf").write_bytes(damaged)
        try:
            outcomes.add(verify(tmp_path / "a.gguf", against=llama).ok)
        except BundleError:
            outcomes.add("refused")
    assert outcomes >= {False, "refused"}

"""What `export --to gguf` writes and refuses. The `gguf` package reads the files, and llama.cpp is not needed."""

import ast
import json
import re
import shutil

import gguf
import numpy as np
import pytest
import tiktoken
import tokenizers
import torch
import vocabularies
from gguf_cases import CHATML, LLAMA3, QWEN, SPLITS, library_with, metadata, write_model, write_tokenizer
from safetensors.torch import load_file, save_file
from tiny_checkpoints import write_source

import tokenbundle
from tokenbundle import BundleError, export
from tokenbundle.cli import main
from tokenbundle.formats.patterns import PATTERNS

pytestmark = pytest.mark.usefixtures("without_llama_cpp")


def refusal(source, out, **options):
    with pytest.raises(BundleError) as raised:
        export(source, out, to="gguf", **options)
    assert not out.exists()
    return str(raised.value)


def evidence(message):
    text, expected, found = re.search(r""": (['"].*['"]) is (\[.*?\]) in the source, and (\[.*?\])""", message).groups()
    return ast.literal_eval(text), json.loads(expected), json.loads(found)


def test_it_carries_the_tokens_the_markers_the_stop_ids_and_the_template(exported, llama):
    found = metadata(exported)
    library = tokenizers.Tokenizer.from_file(str(llama / "tokenizer.json"))
    assert found["tokenizer.ggml.tokens"][:700] == [library.id_to_token(i) for i in range(700)]
    assert found["tokenizer.ggml.merges"] == [
        " ".join(pair) for pair in json.loads(library.to_str())["model"]["merges"]
    ]
    assert found["tokenizer.ggml.token_type"] == [3] * 4 + [1] * 696 + [5] * 4
    assert [found[f"tokenizer.ggml.{role}_token_id"] for role in ("bos", "eos", "eot")] == [0, 2, 3]
    assert found["tokenizer.chat_template"] == CHATML and found["tokenizer.ggml.add_bos_token"] is False


@pytest.mark.parametrize("pre", SPLITS)
def test_the_split_is_chosen_by_proof(pre, tmp_path):
    report = export(write_tokenizer(tmp_path / "source", library_with(pre)), tmp_path / "out", to="gguf")
    assert metadata(tmp_path / "out/model.gguf")["tokenizer.ggml.pre"] == pre
    assert {"table", "merges", "split pattern"} <= {check.part for check in report.verified.checks if check.proved}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("pattern", "options", "part"),
    [
        (PATTERNS["nanochat"], {}, "split pattern"),
        (PATTERNS["o200k"], {}, "split pattern"),
        (QWEN, {"nfc": True}, "normaliser"),
    ],
    ids=["nanochat", "o200k", "nfc"],
)
def test_a_refusal_has_a_text_that_shows_it(pattern, options, part, tmp_path):
    ranks = dict(vocabularies.trained_ranks(LLAMA3))
    ranks |= {token: len(ranks) + n for n, token in enumerate([b"a\xc3"])}
    source = vocabularies.write_ranks(tmp_path / "ranks.tiktoken", ranks)
    message = refusal(source, tmp_path / "out", pattern=pattern, **options)
    text, expected, found = evidence(message)
    right = tiktoken.Encoding("right", pat_str=pattern, mergeable_ranks=ranks, special_tokens={})
    normal = tokenizers.normalizers.NFC().normalize_str(text) if options else text
    assert part in message and "--inexact" in message and expected == right.encode(normal) != found

    report = export(source, tmp_path / "out", to="gguf", inexact=True, pattern=pattern, **options)
    assert not report.verified.ok and any(note.startswith("Warning: it is not exact") for note in report.notes)


@pytest.mark.slow
def test_a_split_that_differs_is_refused_even_if_no_text_was_found(tmp_path):
    source = vocabularies.write_ranks(tmp_path / "ranks.tiktoken", vocabularies.BYTES | {b"ab": 256})
    assert "it cuts a text in other places" in refusal(source, tmp_path / "out", pattern="nanochat")


@pytest.mark.parametrize(("token", "is_exact"), [(b" \n", True), pytest.param(b"\n ", False, marks=pytest.mark.slow)])
def test_cl100ks_pattern_is_llama_3s_unless_a_token_tells_them_apart(token, is_exact, tmp_path):
    source = vocabularies.write_ranks(tmp_path / "ranks.tiktoken", vocabularies.BYTES | {token: 256})
    if is_exact:
        assert export(source, tmp_path / "out", to="gguf", pattern="cl100k").verified.ok
    else:
        assert evidence(refusal(source, tmp_path / "out", pattern="cl100k")) == ("\n ", [256], [10, 32])


def test_an_ordinary_token_that_llama_cpp_would_stop_at_is_left_unused(tmp_path):
    tokens = {b"</": 256, b"s>": 257, b"</s>": 258}
    source = vocabularies.write_ranks(tmp_path / "ranks.tiktoken", vocabularies.BYTES | tokens)
    assert export(source, tmp_path / "out", to="gguf", pattern="qwen").verified.ok
    found = metadata(tmp_path / "out/model.gguf")
    assert "</s>" not in found["tokenizer.ggml.tokens"] and found["tokenizer.ggml.token_type"][256:] == [1, 1, 5]


@pytest.mark.parametrize(
    ("tokens", "text"),
    [([tokenizers.AddedToken("<mask>", lstrip=True)], " <mask>"), (["xy", "yzzy"], "xyzzy")],
    ids=["lstrip", "overlap"],
)
def test_added_tokens_that_llama_cpp_finds_in_another_way(tokens, text, tmp_path):
    library = library_with("dbrx")
    library.add_tokens(tokens)
    found, expected, _ = evidence(refusal(write_tokenizer(tmp_path / "source", library), tmp_path / "out"))
    assert found.split() == text.split() and expected == library.encode(found).ids


def test_a_bos_that_the_template_lacks_would_be_added_to_every_chat(llama, tmp_path):
    assert "adds a BOS that the template lacks" in refusal(llama, tmp_path / "out", add_bos=True)


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [{"model_type": "unigram", "vocab_size": 500}, {"normalization_rule_name": "nmt_nfkc"}, {"byte_fallback": False}],
    ids=str,
)
def test_sentencepiece_models_that_llama_cpp_lacks(options, tmp_path):
    message = refusal(vocabularies.write_spiece(tmp_path / "source", **options), tmp_path / "out")
    assert " in the source" in message


@pytest.mark.slow
@pytest.mark.parametrize("name", ["curriculum", "nanochat"])
def test_the_families_with_splits_of_their_own(name, sources, tmp_path):
    _, expected, found = evidence(refusal(sources[name], tmp_path / "out"))
    assert expected != found


@pytest.mark.parametrize(("dtype", "kind", "error"), [(None, "BF16", 0), ("float32", "F32", 0), ("Q8_0", "Q8_0", 0.01)])
def test_each_dtype(dtype, kind, error, tmp_path):
    source = write_model(tmp_path / "source", dtype=torch.bfloat16, intermediate_size=40)
    export(source, tmp_path / "out", to="gguf", dtype=dtype)
    tensors = {tensor.name: tensor for tensor in gguf.GGUFReader(tmp_path / "out/model.gguf").tensors}
    kinds = [tensors[f"blk.1.{name}.weight"].tensor_type.name for name in ("ffn_up", "ffn_down", "ffn_norm")]
    assert kinds == [kind, "F16" if kind == "Q8_0" else kind, "F32"]  # Rows of 40 make no blocks of 32.
    saved = {name: tensor for file in source.glob("*.safetensors") for name, tensor in load_file(file).items()}
    found = gguf.dequantize(tensors["output.weight"].data, tensors["output.weight"].tensor_type)
    assert np.abs(found - saved["lm_head.weight"].float().numpy()).max() <= error
    assert tokenbundle.verify(tmp_path / "out/model.gguf", against=source).ok


def changed(llama, folder, tensors=None, **settings):
    shutil.copytree(llama, folder)
    (folder / "config.json").write_text(json.dumps(json.loads((llama / "config.json").read_bytes()) | settings))
    if tensors:
        saved = {name: tensor for file in llama.glob("*.safetensors") for name, tensor in load_file(file).items()}
        save_file({name: t for name, t in (saved | tensors).items() if t is not None}, folder / "model.safetensors")
    return folder


@pytest.mark.parametrize(
    ("tensors", "settings", "said"),
    [
        (None, {"hidden_act": "gelu"}, "hidden_act is 'gelu'"),
        (None, {"architectures": ["GemmaForCausalLM"], "model_type": "gemma"}, "the model is a GemmaForCausalLM"),
        (None, {"rope_parameters": {"rope_type": "dynamic", "factor": 2.0, "rope_theta": 1e4}}, "'dynamic'"),
        (None, {"quantization_config": {"quant_method": "awq"}}, "quantized"),
        (None, {"tie_word_embeddings": True}, "the two differ"),
        (None, {"num_hidden_layers": 10**9}, "more layers"),
        ({"model.norm.weight": None}, {}, "norm.weight is missing"),
        ({"model.layers.0.mlp.up_proj.bias": torch.ones(96)}, {}, "no such tensor"),
        ({"lm_head.weight": torch.full((704, 64), 1e5)}, {}, "beyond the range of F16"),
    ],
)
def test_a_model_that_llama_cpp_would_run_wrongly(tensors, settings, said, llama, tmp_path):
    assert said in refusal(changed(llama, tmp_path / "source", tensors, **settings), tmp_path / "out", dtype="float16")


def test_a_model_with_no_eos_would_stop_at_llama_cpps_default(llama, tmp_path):
    source = changed(llama, tmp_path / "source", eos_token_id=None)
    (source / "generation_config.json").unlink()
    write_tokenizer(source, eos_token=None, chat_template=None)
    assert "stops at the ordinary token" in refusal(source, tmp_path / "out")


@pytest.mark.slow
def test_a_nanochat_network_is_not_left_out_in_silence(tmp_path):
    assert "nanochat's network" in refusal(write_source(tmp_path / "run"), tmp_path / "out")


def test_a_sliding_window_becomes_the_context(tmp_path):
    report = export(write_model(tmp_path / "source", "mistral"), tmp_path / "out", to="gguf")
    assert metadata(tmp_path / "out/model.gguf")["llama.context_length"] == 128 and "sliding window" in report.notes[0]


def test_the_command_replaces_nothing_and_gives_equal_bytes(llama, exported, tmp_path, capsys):
    command = ["export", str(llama), str(tmp_path), "--to", "gguf"]
    assert main(command) == 0 and (tmp_path / "model.gguf").read_bytes() == exported.read_bytes()
    assert capsys.readouterr().out.splitlines()[-1].startswith(f"Verified {tmp_path / 'model.gguf'} against tokenizers")
    assert main(command) == 2 and "not empty" in capsys.readouterr().err
    assert main([*command[:3], "--dtype", "q8_0"]) == 2 and "--to gguf" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({}, "lacks its split"),
        ({"pattern": "qwen", "nfc": True}, "NFC"),
        ({"family": "curriculum"}, "lacks its split"),
        ({"family": "spiece", "unigram": True}, "unigram"),
        ({"pattern": "llama3"}, None),
        ({"family": "spiece"}, None),
    ],
)
def test_train_says_so_before_it_reads_the_corpus(options, said, tmp_path, capsys):
    with pytest.raises(BundleError, match="missing.txt"):
        tokenbundle.train(tmp_path / "missing.txt", vocab_size=300, out=tmp_path / "out", **options)
    printed = capsys.readouterr().err
    assert said in printed and "GGUF" in printed if said else not printed

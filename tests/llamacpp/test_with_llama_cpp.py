"""Holds exported files to llama.cpp's own programs. `--long` compares 10 MB of text, where CI compares a sample."""

import runpy

import pytest
import sentencepiece
import tokenizers
import torch
import transformers
import vocabularies
from gguf_cases import (
    CHAT,
    MODELS,
    SPLITS,
    edited,
    library_with,
    llama_tokenize,
    write_instruct_tokenizer,
    write_model,
    write_tokenizer,
)
from references import generated_texts
from servers import serving

import tokenbundle

pytestmark = [pytest.mark.llama_cpp, pytest.mark.one_line]
TRAINED = {"llama-bpe": {"pattern": "llama3"}, "qwen2": {"pattern": "qwen"}, "gpt-2": {"pattern": "gpt2"}}
TRAINED["sentencepiece"] = {"family": "spiece"}


def served(path):
    """With its cache in float32, as transformers has it."""
    options = [
        "--offline",
        "--no-warmup",
        "--device",
        "none",
        "-c",
        "256",
        "-np",
        "1",
        "-t",
        "1",
        "-ctk",
        "f32",
        "-ctv",
        "f32",
        "-fa",
        "off",
    ]
    return serving("llama-server", "-m", path, *options, log=path.with_name("server.log"), is_program=True)


def chat_ids(client, chat):
    text = client.post("/apply-template", messages=chat)["prompt"]
    return client.post("/tokenize", content=text, add_special=True)["tokens"]


@torch.no_grad()
def greedy(folder, prompt, count):
    """The ids, and their log-probabilities."""
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    options = {"output_logits": True, "return_dict_in_generate": True, "do_sample": False}
    found = model.generate(torch.tensor([prompt]), max_new_tokens=count, **options)
    return found.sequences[0, len(prompt) :].tolist(), [step.log_softmax(-1).max().item() for step in found.logits]


@pytest.mark.parametrize("name", MODELS)
def test_a_tiny_model_of_each_architecture_gives_the_same_reply(name, tmp_path):
    source = write_model(tmp_path / "source", name)
    tokenbundle.export(source, tmp_path / "out", to="gguf")
    tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(source)
    prompt = tokenizer.apply_chat_template(CHAT, add_generation_prompt=True, return_dict=False)
    ids, scores = greedy(source, prompt, 24)
    with served(tmp_path / "out/model.gguf") as client:
        assert chat_ids(client, CHAT) == prompt
        steps = client.post("/completion", prompt=prompt, n_predict=24, temperature=0, n_probs=1)
    found = [(step["id"], step["logprob"]) for step in steps["completion_probabilities"]]
    assert found == [(i, pytest.approx(score, abs=0.01)) for i, score in zip(ids, scores, strict=True)]
    assert len(ids) == 24


@pytest.mark.real
def test_smollm2_gives_the_same_reply(pytestconfig, tmp_path):
    fetch = runpy.run_path(str(pytestconfig.rootpath / "benchmarks/real_files.py"))["fetch"]
    source, _ = fetch("smollm2", pytestconfig.getoption("--real-files"))
    tokenbundle.export(source, tmp_path, to="gguf", dtype="float32")
    tokenizer, chat = transformers.AutoTokenizer.from_pretrained(source), [{"role": "user", "content": "Name a fruit."}]
    ids, _ = greedy(source, tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_dict=False), 40)
    with served(tmp_path / "model.gguf") as client:
        (reply,) = client.post("/v1/chat/completions", messages=chat, temperature=0, max_tokens=40)["choices"]
    assert reply["message"]["content"] == tokenizer.decode(ids, skip_special_tokens=True) != ""
    assert reply["finish_reason"] == ("stop" if ids[-1] == tokenizer.eos_token_id else "length")


def test_a_template_with_spaces_behind_its_markers_gives_the_training_time_chat(tmp_path):
    model = write_model(tmp_path / "model", "mistral", bos_token_id=1, eos_token_id=2)
    source = write_instruct_tokenizer(tmp_path / "source", vocabularies.write_spiece(tmp_path / "spiece"))
    report = tokenbundle.export(source, tmp_path / "out", to="gguf", model=model)
    assert "spaces at the start of a text and beside added tokens" in report.verified.not_covered
    tokenizer = transformers.AutoTokenizer.from_pretrained(source)
    with served(tmp_path / "out/model.gguf") as client:
        assert chat_ids(client, CHAT) == tokenizer.apply_chat_template(CHAT, return_dict=False)
        assert client.post("/tokenize", content="the мир", add_special=True)["tokens"] == tokenizer.encode("the мир")


def test_dendro_is_exact(tmp_path):
    tokenbundle.export("dendro", tmp_path, to="gguf")
    text = "".join(generated_texts(200))
    assert llama_tokenize(tmp_path / "model.gguf", f"<bos>{text}") == [1, *(byte + 3 for byte in text.encode())]


def test_llama_tokenize_finds_a_fault_in_a_split_that_we_do_not_know(exported, llama, tmp_path):
    file = edited(exported, tmp_path / "a.gguf", {"tokenizer.ggml.pre": "falcon"})
    (found,) = tokenbundle.verify(file, against=llama).findings
    right = tokenizers.Tokenizer.from_file(str(llama / "tokenizer.json")).encode(found.text).ids
    assert found.expected == right != found.found == llama_tokenize(file, found.text)


def test_llama_cpp_gives_what_a_refusal_says(sources, tmp_path):
    (found,) = tokenbundle.export(sources["nanochat"], tmp_path, to="gguf", inexact=True).verified.findings[:1]
    assert found.expected != found.found == llama_tokenize(tmp_path / "model.gguf", found.text)


def _trained(split, documents, size, folder):
    if split not in TRAINED:  # `train` has no name for these.
        return write_tokenizer(folder, library_with(split, documents, size))
    tokenbundle.train(documents, vocab_size=size, out=folder, **TRAINED[split])
    return folder


def _ids_of_its_library(folder, text):
    if (folder / "tokenizer.model").is_file():
        return sentencepiece.SentencePieceProcessor(str(folder / "tokenizer.model")).encode(text)
    return tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json")).encode(text, add_special_tokens=False).ids


@pytest.mark.parametrize(
    ("split", "mb"),
    [("qwen2", 0.1), *(pytest.param(split, 10, marks=pytest.mark.long) for split in (*SPLITS, "sentencepiece"))],
)
def test_a_trained_an_extended_and_a_trimmed_vocabulary(split, mb, pytestconfig, tmp_path):
    corpora = runpy.run_path(str(pytestconfig.rootpath / "benchmarks/corpora.py"))
    documents = corpora["mixture"](mb)
    text, size = "\n".join(documents), 8000 if mb > 1 else 1000
    assert len(text.encode()) >= mb * 1e6
    trained = _trained(split, corpora["take"](documents, 2), size, tmp_path / "trained")
    others = corpora["take"](documents[::-1], 1)
    assert tokenbundle.extend(trained, others, add=size // 8, out=tmp_path / "extended").ok
    assert tokenbundle.trim(tmp_path / "extended", others, keep=size * 3 // 4, out=tmp_path / "trimmed").ok
    if split == "sentencepiece":
        text = text.replace("<s>", "").replace("</s>", "").replace("<unk>", "")  # The library takes them for text.
    for name in ("trained", "extended", "trimmed"):
        tokenbundle.export(tmp_path / name, tmp_path / f"{name}.out", to="gguf")
        is_equal = llama_tokenize(tmp_path / f"{name}.out/model.gguf", text) == _ids_of_its_library(
            tmp_path / name, text
        )
        assert is_equal, name


@pytest.mark.parametrize("split", [*SPLITS, "sentencepiece"])
def test_each_split_on_odd_text(split, tmp_path):
    texts = [text.replace("ſ", "s") for text in generated_texts(3000)]
    if split == "sentencepiece":
        source = vocabularies.write_spiece(tmp_path / "source").rename(tmp_path / "source/tokenizer.model").parent
    else:
        source = write_tokenizer(tmp_path / "source", library_with(split, texts, 1200))
    report = tokenbundle.export(source, tmp_path / "out", to="gguf")
    assert any(check.name == "ids of llama-tokenize" and check.count > 1000 for check in report.verified.checks)
    text = "".join(texts)
    assert llama_tokenize(tmp_path / "out/model.gguf", text) == _ids_of_its_library(source, text)

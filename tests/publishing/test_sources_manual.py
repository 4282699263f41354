"""Runs the README and the pages on sources, fine-tunes, GGUF and the walkthrough, on tiny inputs."""

import json
import re
import shlex
import shutil
from pathlib import Path

import pytest
import torch
from llamacpp.gguf_cases import write_model
from manual import examples
from tiny_checkpoints import write_source
from transformers import LlamaConfig, LlamaForCausalLM
from vocabularies import DOCUMENTS, trained_ranks, write_ranks

ROOT = Path(__file__).parents[2]


def follow(page, run, **smaller):
    variables = {}
    for language, code in re.findall(r"(?s)```(sh|python)\n(.*?)```", (ROOT / page).read_text("utf-8")):
        for large, small in smaller.items():
            code = code.replace(large, small)
        if language == "python" and page != "README.md":
            exec(code, variables)
        for line in re.findall(r"(?m)^tokenbundle (.*)", code.replace("\\\n", "")):
            status, _, error = run(*shlex.split(line, comments=True))
            assert status == 0, (line, error)
    return variables


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.slow
def test_from_a_corpus_to_a_published_llama(run):
    Path("corpus").mkdir()
    Path("corpus/a.jsonl").write_text("".join(json.dumps({"text": text}) + "\n" for text in DOCUMENTS))
    torch.manual_seed(0)
    found = follow("docs/walkthrough.md", run, **{"32768": "600"})
    assert len(found["losses"]) == 20 and found["losses"][-1] < found["losses"][0]
    assert found["prompt"].input_ids[0, 0] == 598 and found["reader"].eos_token_id == 599
    assert torch.equal(
        found["generated"], found["model"].generate(**found["prompt"], max_new_tokens=8, do_sample=False)
    )
    assert "license: apache-2.0" in Path("download/README.md").read_text()


@pytest.mark.slow
@pytest.mark.one_line
def test_a_fine_tune_is_published_and_exported(run):
    write_model(Path("my-model"))
    follow("docs/fine-tune.md", run)
    assert "base_model: HuggingFaceTB/SmolLM2-135M" in Path("download/README.md").read_text("utf-8")
    (commands,) = examples("running.md", "sh", "llama.cpp")
    assert [run(*shlex.split(line)[1:])[0] for line in commands.splitlines()] == [0, 0]


@pytest.mark.slow
@pytest.mark.one_line
def test_the_demo_prints_what_the_readme_shows(run):
    (shown,) = examples("../README.md", "text")
    _, printed, _ = run("upload", str(ROOT), "demo/nanochat", "--rehearse")
    assert re.sub(r"@\w+", "", printed) == re.sub(r"@\w+", "", shown)


def test_the_page_on_sources(run):
    write_ranks(Path("tokenizer.model"), trained_ranks())
    assert follow("docs/sources.md", run)["tokenizer"].eos_token_id == 900
    assert json.loads(Path("my-bundle/tokenbundle.json").read_bytes())["frame"] == [[900], []]


@pytest.mark.one_line
def test_the_readmes_uploads(run, sources, hashes_only):
    shutil.copytree(sources["merges"], "my-llama")
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    config = LlamaConfig(vocab_size=901, bos_token_id=None, eos_token_id=None, **sizes)
    LlamaForCausalLM(config).save_pretrained("my-llama")
    write_ranks(Path("ranks.tiktoken"), trained_ranks())
    write_source(Path("run"))
    uploads = []
    follow("README.md", lambda *given: uploads.append(run(*given)) or uploads[-1], **{"~/.cache/nanochat": "run"})
    assert [("and its model" in printed) for _, printed, _ in uploads] == [True] * 3

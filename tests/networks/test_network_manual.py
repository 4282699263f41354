"""Runs the network's part of docs/own-code.md in a stand-in for a nanoGPT checkout."""

import pickle
import re
import shlex
from pathlib import Path

import pytest
import stand_ins
import torch

from tokenbundle.cli import main

SECTION = (Path(__file__).parents[2] / "docs/own-code.md").read_text("utf-8").split("\n## A network\n")[1]
IN_NEW_PROCESSES = True
LETTERS = sorted(set("ROMEO: The capital of France is\n"))


@pytest.mark.slow
def test_the_download_generates_the_originals_text(run, monkeypatch, capsys):
    monkeypatch.chdir(run.folder)
    (data := Path("data/shakespeare_char")).mkdir(parents=True)
    stoi = {letter: i for i, letter in enumerate(LETTERS)}
    meta = {"vocab_size": len(stoi), "itos": dict(enumerate(LETTERS)), "stoi": stoi}
    (data / "meta.pkl").write_bytes(pickle.dumps(meta))
    Path("out").mkdir()
    run.checkpoint, sizes = Path("out/ckpt.pt"), {"vocab_size": len(stoi), "n_head": 4, "block_size": 12}
    torch.manual_seed(0)
    run.train(network=stand_ins.build(**sizes), prefix="_orig_mod.", model_args=sizes)

    (_, commands), (_, code) = re.findall(r"```(\w+)\n(.*?)```", SECTION, re.DOTALL)
    for line in commands.replace("\\\n", "").splitlines():
        assert main(shlex.split(line)[1:]) == 0
    assert "logits equal those of your own module" in capsys.readouterr().out
    assert Path("download/model_code/model.py").read_bytes() == Path("model.py").read_bytes()

    exec(code, reader := {})
    run.out = Path("download")
    text = "ROMEO:" + "".join(LETTERS[i] for i in run.greedy([stoi[letter] for letter in "ROMEO:"], 100))
    assert capsys.readouterr().out == text + "\n" and len(set(text[6:])) > 3

    reader["tokenizer"].add_special_tokens({"pad_token": "<pad>"})
    batch = reader["tokenizer"](["ROMEO:", "The capital"], padding=True, padding_side="left", return_tensors="pt")
    assert reader["tokenizer"].decode(reader["model"].generate(**batch, max_new_tokens=100)[0, -100:]) == text[6:]

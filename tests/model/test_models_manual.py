"""Runs docs/nanochat.md on a tiny model that has been taught one reply."""

import re
import shlex
from pathlib import Path

import pytest
import torch
from tiny_checkpoints import ASSISTANT_END, BOS, CONTROL_IDS, random_ids, state_that_replies, write_source
from transformers import AutoModelForCausalLM

from tokenbundle.cli import main

PAGE = (Path(__file__).parents[2] / "docs/nanochat.md").read_text("utf-8")
# Its last character takes two tokens.
REPLY, REPLY_IDS = "Hi é中", [*b"Hi \xc3\xa9", 260, 0xAD]


@pytest.fixture(autouse=True)
def nanochat_at_home(tmp_path, monkeypatch):
    write_source(tmp_path / ".cache/nanochat", state=state_that_replies(REPLY_IDS), place="chatsft_checkpoints/d3")
    monkeypatch.chdir(tmp_path)


def run_section(title, variables, commands=None):
    section = PAGE.split(f"\n## {title}\n")[1].split("\n## ")[0]
    ((language, code),) = re.findall(r"```(\w+)\n(.*?)```", section, re.DOTALL)
    if language == "python":
        exec(code, variables)
    else:
        for line in code.splitlines()[:commands]:
            assert main(shlex.split(line.replace("~", "."))[1:]) == 0


def test_the_page_has_no_example_that_is_not_run():
    assert PAGE.count("```") == 2 * 5


@pytest.mark.slow
def test_from_a_checkpoint_to_chat_and_the_calculator(capsys):
    variables = {}
    run_section("From a checkpoint to a bundle", variables)
    printed = capsys.readouterr().out
    assert "stage sft, tag d3, step 7" in printed and "bit for bit" in printed and "plain formulas" in printed
    for title in ("Chat", "The calculator"):
        run_section(title, variables)
        assert capsys.readouterr().out == REPLY + "\n"


@pytest.mark.slow
@pytest.mark.trl
def test_fine_tuning_and_the_way_back():
    variables = {}
    run_section("From a checkpoint to a bundle", variables, commands=1)
    for title in ("Chat", "The calculator", "Fine-tuning with TRL", "Back to nanochat"):
        run_section(title, variables)

    trainer = variables["trainer"]
    batch = trainer.data_collator([trainer.train_dataset[3]])
    prompt = [BOS, CONTROL_IDS["<|user_start|>"], *b"What is 3 + 3?"]
    prompt += [CONTROL_IDS["<|user_end|>"], CONTROL_IDS["<|assistant_start|>"]]
    answer = [*b"It is 6.", ASSISTANT_END]
    real = batch["attention_mask"][0] == 1
    assert batch["input_ids"][0, real].tolist() == prompt + answer
    assert batch["labels"][0, real].tolist() == [-100] * len(prompt) + answer

    ids = random_ids(20)
    before, tuned, again = (
        AutoModelForCausalLM.from_pretrained(name, trust_remote_code=True)
        for name in ("my-model", "my-model-tuned", "my-model-2")
    )
    assert not torch.equal(tuned(ids).logits, before(ids).logits)
    assert torch.equal(tuned(ids).logits, again(ids).logits)
    assert set(tuned.generation_config.eos_token_id) == {ASSISTANT_END, BOS}

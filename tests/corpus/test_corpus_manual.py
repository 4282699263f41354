"""Runs the examples in the two pages on corpora, with smaller numbers and no download. The Slurm job is not run."""

import shlex
from pathlib import Path

import pytest
from corpus_files import TEXTS, write_corpus
from manual import examples

from tokenbundle.cli import main

ROOT = Path(__file__).parents[2]
CHAT = [{"role": "user", "content": "hi"}, {"role": "assistant", "content": "ok"}]
SMALLER = {"32768": "500", "openai-community/gpt2": "my-curriculum"}


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_corpus(tmp_path / "corpus/a.parquet")
    write_corpus(tmp_path / "books/a.jsonl.gz")
    write_corpus(tmp_path / "chats.jsonl", [CHAT], "messages")
    (tmp_path / "src/package").mkdir(parents=True)
    (tmp_path / "src/package/a.py").write_text(Path(__file__).read_text("utf-8"), "utf-8")


def test_the_examples_run(unverified):
    variables = {}
    for page in ("training.md", "shards.md"):
        for code in examples(page, "sh python"):
            if "dataset" in code:  # `test_corpus_trainers.py` runs those.
                continue
            for large, small in SMALLER.items():
                code = code.replace(large, small)
            if code.startswith("tokenbundle "):
                assert not any(main(shlex.split(line)[1:]) for line in code.splitlines()), code
            else:
                exec(code, variables)
    assert len(variables["shards"]) == len(TEXTS) and variables["inputs"].shape == (8, 2048)
    assert variables["ids"][: len(variables["shards"][0])].tolist() == variables["shards"][0].tolist()
    assert Path("comparison.html").is_file() and Path("chat-data/masks/shard-00000.idx").is_file()


def test_the_printed_examples_are_the_roots(capsys, monkeypatch):
    monkeypatch.setenv("NO_COLOR", "1")
    monkeypatch.setenv("COLUMNS", "120")
    commands, outputs = (examples("training.md", language, "Looking at tokens") for language in ("sh", "text"))
    for command, printed in zip(commands, outputs, strict=True):
        assert main(["show", str(ROOT), *shlex.split(command)[3:]]) == 0
        assert printed in capsys.readouterr().out

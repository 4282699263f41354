"""Runs the commands of the manual's section on plain tables."""

import re
import shlex
from pathlib import Path

import pytest
import table_sources

import tokenbundle
from tokenbundle.cli import main

PAGE = (Path(__file__).parents[2] / "docs/own-code.md").read_text("utf-8")


@pytest.mark.one_line
def test_the_commands_for_tables_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    characters, rwkv = table_sources.characters(tmp_path), table_sources.rwkv(tmp_path)
    rwkv.path.rename("rwkv_vocab_v20230424.txt")
    Path("vocab.txt").write_text("[PAD]\n[UNK]\nC\nCl\n[nH]\n%12\n", "utf-8")
    section = re.search(r"(?s)## A plain table\n.*?```sh\n(.*?)```", PAGE)[1]
    assert [main(shlex.split(line)[1:]) for line in section.splitlines()] == [0, 0, 0]
    assert tokenbundle.load("my-characters").encode("a cat") == characters.encode("a cat")
    assert tokenbundle.load("my-molecules").encode("CCl[nH]%12[Zn]") == [2, 3, 4, 5, 1]
    assert tokenbundle.load("my-rwkv").encode("the cat<|endoftext|>") == [*rwkv.encode("the cat"), 0]

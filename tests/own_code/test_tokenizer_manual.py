"""Runs the parts of docs/own-code.md on a vocabulary file, on a tokenizer and on `--reference`."""

import json
import re
import runpy
import shlex
from pathlib import Path

import pytest
from vocabularies import trained_ranks, write_ranks

import tokenbundle
from tokenbundle.cli import main

PAGE = (Path(__file__).parents[2] / "docs/own-code.md").read_text("utf-8")


@pytest.mark.slow
@pytest.mark.one_line
def test_the_commands_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ranks, code, *commands = re.findall(r"(?s)```\w+\n(.*?)```", PAGE.partition("\n## A plain table\n")[0])
    write_ranks(Path("ranks.tiktoken"), trained_ranks())
    Path("dna.py").write_text(code)
    Path("train.py").write_text("from dna import Codons\nencode = Codons().encode\n")
    Path("codons.json").write_text(json.dumps(runpy.run_path("dna.py")["Codons"].tokens))
    Path("genes.txt").write_text("AAACCCGGT")
    assert [main(shlex.split(line)[1:]) for line in "".join([ranks, *commands]).splitlines()] == [0, 0, 0, 0]
    for bundle in ("codons", "by-table"):
        assert tokenbundle.load(bundle, trust_remote_code=True).encode("AACTTT") == [2, 64]

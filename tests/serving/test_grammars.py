"""The manual's example for xgrammar and llguidance, with the versions that it names."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import tokenbundle

PATTERN = r'The answer is: [a-z ]{3,20}, "[ -!#-~]{15,30}"\.'


@pytest.mark.long
@pytest.mark.installs
@pytest.mark.one_line
def test_whatever_a_grammar_allows_matches_it_in_every_family(bundles, tmp_path):
    install = [sys.executable, "-m", "pip", "install", "--quiet", "--no-compile", "--target", tmp_path]
    subprocess.run([*install, "--no-deps", "xgrammar==0.2.8"], check=True)  # It would bring a torch of its own.
    subprocess.run([*install, "llguidance==1.9.1", "apache-tvm-ffi", "pydantic"], check=True)
    folders = [folder for name, folder in bundles.items() if name != "dendro"]
    command = [sys.executable, Path(__file__).with_name("walk_grammars.py"), PATTERN, *folders]
    printed = subprocess.check_output(command, env=os.environ | {"PYTHONPATH": str(tmp_path)})
    for folder, rows in zip(folders, json.loads(printed), strict=True):
        tokenizer = tokenbundle.load(folder)
        assert len(rows) == 40 and set(tokenizer.all_special_ids).isdisjoint(i for row in rows for i in row)
        assert [text for text in map(tokenizer.decode, rows) if not re.fullmatch(PATTERN, text)] == [], folder

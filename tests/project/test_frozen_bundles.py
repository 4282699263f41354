"""Bundles as a release wrote them, which every later release must open. The archives are never made again."""

import json
import shutil
from pathlib import Path

import pytest
from transformers import AutoTokenizer

import tokenbundle

FROZEN = Path(__file__).parents[1] / "frozen"
NAMES = ["nanochat", "dendro", "spiece", "curriculum", "gpt2", "character", "model"]
NEWER = ["nanochat", "ranks", "merges", "spiece", "stock"]


@pytest.fixture(params=[*(f"bundles-v1/{name}" for name in NAMES), *(f"bundles-v2/{name}" for name in NEWER)])
def frozen(request, tmp_path):
    folder = tmp_path / request.param.replace("/", "_").replace("-", "_")
    shutil.unpack_archive(FROZEN / f"{request.param}.zip", folder)
    return folder


def test_its_own_code_and_todays_give_the_recorded_ids(frozen, tmp_path, engine):
    probes = json.loads((frozen / "tokenbundle.json").read_bytes())["probes"]
    tokenbundle.pack(frozen, tmp_path / "repacked")
    for folder in (frozen, tmp_path / "repacked"):
        tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=True)
        rows = [tokenizer.encode(p["text"], add_special_tokens=False) for p in probes]
        assert probes and rows == [p["ids"] for p in probes]


def test_a_repack_keeps_the_engine_and_removes_the_old_code(frozen):
    def engine_of(folder):
        return getattr(AutoTokenizer.from_pretrained(folder, trust_remote_code=True), "engine", None)

    had_code, engine = any(frozen.glob("*.py")), engine_of(frozen)
    assert engine == "native" or not frozen.name.endswith(("nanochat", "gpt2", "curriculum", "ranks", "merges"))
    tokenbundle.pack(frozen, frozen)
    repacked = frozen.rename(frozen.with_name(f"{frozen.name}_repacked"))
    names = {path.name for path in repacked.glob("*.py")}
    assert bool(names) == had_code and names <= {path.name for path in FROZEN.parents[1].glob("*.py")}
    assert engine_of(repacked) == engine or engine == "portable"


@pytest.mark.slow
@pytest.mark.one_line
def test_it_verifies_with_no_trust_flag(frozen):
    assert tokenbundle.verify(frozen).ok

"""Small files that claim a huge size or id are refused before anything is built at that size."""

import json
import pickle
import shutil
import subprocess
import sys

import pytest
from planting import edited, match_manifest
from tiny_checkpoints import write_source

from tokenbundle import pack, verify

HUGE = 4_000_000_000
# One process for all cases. Its readers inherit the cap.
UNDER_A_CAP = """
import json, resource, sys
sys.modules["torch"] = None
from tokenbundle import BundleError, pack, verify
resource.setrlimit(resource.RLIMIT_DATA, (1 << 30, 1 << 30))
for command, place in json.loads(sys.argv[1]):
    try:
        report = verify(place) if command == "verify" else pack(place, place + "-out")
        print([finding.problem for finding in report.findings if not finding.warning])
    except BundleError as error:
        print(error)
"""


@pytest.mark.one_line
@pytest.mark.slow
def test_each_is_refused_by_name_under_a_cap_on_memory(stock_repo, bundles, tmp_path):
    cases = []

    def case(command, folder, name, message):
        copy = shutil.copytree(folder, tmp_path / f"case{len(cases)}")
        cases.append((command, str(copy), name, message))
        return copy / name

    with edited(case("verify", stock_repo, "tokenizer.json", "over the limit")) as stock:
        stock["model"]["vocab"]["a"] = HUGE
    with edited(case("verify", stock_repo, "tokenizer.json", "over the limit")) as stock:
        stock["added_tokens"][-1]["id"] = HUGE
    with edited(case("verify", stock_repo, "tokenizer.json", "padding left in it")) as stock:
        padding = {"strategy": {"Fixed": HUGE}, "direction": "Right", "pad_id": 0, "pad_type_id": 0, "pad_token": "a"}
        stock["padding"] = padding
    with edited(case("verify", stock_repo, "tokenizer_config.json", "over the limit")) as config:
        config["added_tokens_decoder"] = {str(HUGE): {"content": "<x>"}}
    for command, folder in (("verify", stock_repo), ("pack", bundles["gpt2"])):
        with edited(case(command, folder, "vocab.json", "limit")) as vocab:
            vocab["zqz"] = HUGE
    with edited(case("pack", bundles["nanochat"], "tokenizer/encoding.json", "limit")) as state:
        state["control_ids"]["<|bos|>"] = HUGE
    case("verify", stock_repo, "model.safetensors", "header").write_bytes(HUGE.to_bytes(8, "little") + b"{}")
    with case("verify", stock_repo, "config.json", "over the limit").open("wb") as sparse:
        sparse.truncate(HUGE)
    claim = pickle.PROTO + b"\x04" + pickle.BINBYTES8 + (HUGE << 8).to_bytes(8, "little")
    (tmp_path / "empty").mkdir()
    case("pack", tmp_path / "empty", "tokenizer.pkl", "cut off").write_bytes(claim)

    command = [sys.executable, "-c", UNDER_A_CAP, json.dumps([each[:2] for each in cases])]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    for (_, _, name, message), line in zip(cases, lines, strict=True):
        assert name in line and message in line


@pytest.mark.parametrize("key", ["n_layer", "n_embd", "vocab_size", "padded_vocab_size", "smear_channels"])
def test_a_models_config_must_describe_its_weights(key, tmp_path):
    pack(write_source(tmp_path / "source"), tmp_path / "bundle")
    with edited(tmp_path / "bundle/config.json") as config:
        config[key] = 1 << 30
    match_manifest(tmp_path / "bundle")
    report = verify(tmp_path / "bundle")
    assert not report.ok and report.transformers is None
    assert [finding.problem.split(":")[0] for finding in report.findings] == ["config.json"]

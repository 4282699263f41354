"""Downloads bundles as a first-time reader does: in a new process, with an empty cache and no tokenbundle."""

import json
import os
import subprocess
import sys

import pytest
from first_reader import reading
from transformers import AutoTokenizer

from tokenbundle.hub.client import client_for

READER = """
import json, sys
sys.modules["tokenbundle"] = sys.modules["torch"] = None
from huggingface_hub import hf_hub_download
from transformers import AutoTokenizer

results = []
for number, repo in enumerate(sys.argv[1:]):
    with open(hf_hub_download(repo, "tokenbundle.json"), "rb") as file:
        probes = json.load(file)["probes"]
    tokenizer = AutoTokenizer.from_pretrained(repo, trust_remote_code=True)
    tokenizer.save_pretrained(f"saved{number}")
    for each in (tokenizer, AutoTokenizer.from_pretrained(f"saved{number}", trust_remote_code=True)):
        results.append([[p["ids"], each.encode(p["text"], add_special_tokens=False)] for p in probes])
print(json.dumps(results))
"""


@pytest.mark.slow
def test_a_download_gives_the_recorded_ids_and_round_trips(request, tmp_path):
    env = {**os.environ, "HF_HOME": str(tmp_path / "home"), "HF_MODULES_CACHE": str(tmp_path / "modules")}
    if not (repos := request.config.getoption("--published-repo")):
        repos = [f"tiny/{name}" for name in request.getfixturevalue("bundles")]
        env["HF_ENDPOINT"] = request.getfixturevalue("served").url
    for offline in ("0", "1"):
        command = [sys.executable, "-c", READER, *repos]
        results = json.loads(subprocess.check_output(command, env=env | {"HF_HUB_OFFLINE": offline}, cwd=tmp_path))
        assert len(results) == 2 * len(repos)
        for pairs in results:
            assert pairs and [found for _, found in pairs] == [recorded for recorded, _ in pairs]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["nanochat", "dendro", "spiece", "curriculum", "character"])
def test_revision_subfolder_cache_dir_and_token(bundles, served, tmp_path, name):
    changed = AutoTokenizer.from_pretrained(bundles[name], trust_remote_code=True)
    changed.add_tokens(["zqz"])
    changed.save_pretrained(tmp_path / "changed")
    repo = f"private/{name}"
    with client_for(served) as api:
        api.create_repo(repo, private=True)
        api.upload_folder(repo_id=repo, folder_path=bundles[name])
        api.create_branch(repo, branch="next")
        api.upload_folder(repo_id=repo, folder_path=tmp_path / "changed", revision="next")
        api.upload_folder(repo_id=repo, folder_path=tmp_path / "changed", path_in_repo="inner")

    def size(**options):
        options |= {"token": served.token, "cache_dir": tmp_path / "cache", "trust_remote_code": True}
        return len(AutoTokenizer.from_pretrained(repo, **options))

    with reading(served):
        assert size() + 1 == size(revision="next") == size(subfolder="inner") == len(changed)
        assert size(revision="next", local_files_only=True) == len(changed)
    assert list((tmp_path / "cache").glob(f"models--private--{name}/snapshots/*/inner/tokenizer_config.json"))

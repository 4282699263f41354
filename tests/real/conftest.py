"""Real vocabularies on real text. A test's reference ids are worked out once, for both paths."""

import runpy

import pytest
from huggingface_hub import hf_hub_download


@pytest.fixture(scope="session")
def real_text(pytestconfig):
    """20 MB of documents: English, a dictionary, code and other scripts, taking turns."""
    corpora = runpy.run_path(str(pytestconfig.rootpath / "benchmarks/corpora.py"))
    return corpora["mixture"](20)


@pytest.fixture(scope="session")
def gpt2_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("gpt2")
    for name in ("vocab.json", "merges.txt"):
        hf_hub_download("openai-community/gpt2", name, local_dir=folder)
    return folder

import re
import shutil
from dataclasses import dataclass
from typing import Any

import pytest
from first_reader import reading
from references import generated_texts, reference_encoder
from transformers import AutoTokenizer

from tokenbundle.hub.client import client_for
from tokenbundle.hub.local import LocalHub

# The ids that a plain call puts before and behind a text, in the tiny vocabularies.
FRAMES = {
    "nanochat": ([900], []),
    "dendro": ([1], [2]),
    "spiece": ([], []),
    "curriculum": ([], [256]),
    "gpt2": ([], [0]),
    "character": ([], []),
    "ranks": ([], []),
    "merges": ([0], [2]),
}
WITH_ENGINE = ("nanochat", "curriculum", "gpt2", "ranks", "merges", "spiece")


@dataclass
class Family:
    name: str
    load: Any  # gives a new tokenizer
    tokenizer: Any  # shared between tests, so they leave it unchanged
    ordinary: Any  # the reference
    has_package: bool

    def called(self, text):
        prefix, suffix = FRAMES[self.name]
        return [*prefix, *self.ordinary(text), *suffix]

    def accepted(self, text):
        return re.sub("[^ -~]", "", text) if self.name == "character" else text

    def texts(self, count, **options):
        return [self.accepted(text) for text in generated_texts(count, **options)]


@pytest.fixture(scope="session")
def served(bundles):
    """A local Hub with each bundle as the public repo tiny/NAME."""
    with LocalHub() as hub:
        with client_for(hub) as api:
            for name, folder in bundles.items():
                api.create_repo(f"tiny/{name}", private=False)
                api.upload_folder(repo_id=f"tiny/{name}", folder_path=folder)
        yield hub


def _family(request, name, way):
    repo, hub = request.getfixturevalue("bundles")[name], None
    if way == "hub":
        repo, hub = f"tiny/{name}", request.getfixturevalue("served")
    elif way == "hidden":  # Under another name it is another module, which has never seen the engine.
        repo = shutil.copytree(repo, request.getfixturevalue("tmp_path_factory").mktemp("copy") / f"hidden_{name}")

    def load(**options):
        if way == "installed":
            return AutoTokenizer.from_pretrained(repo, trust_remote_code=True, **options)
        with reading(hub):
            return AutoTokenizer.from_pretrained(repo, trust_remote_code=True, **options)

    tokenizer = load()
    assert tokenizer.engine == ("native" if way == "installed" and name in WITH_ENGINE else "portable")
    reference = reference_encoder(name, request.getfixturevalue("sources")[name])
    return Family(name, load, tokenizer, reference, way == "installed")


_PATHS = [(name, way) for way in ("installed", "hidden") for name in FRAMES]


_FROM_A_HUB = [pytest.param((name, "hub"), marks=pytest.mark.slow) for name in FRAMES]


@pytest.fixture(scope="session", params=_PATHS + _FROM_A_HUB, ids="-".join)
def family(request):
    """Each family through AutoTokenizer: with the engine, and from a folder and a Hub with the package hidden."""
    return _family(request, *request.param)


@pytest.fixture(scope="session", params=_PATHS, ids="-".join)
def local_family(request):
    """Each family on each of its paths."""
    return _family(request, *request.param)

import gc
import os
import tempfile
from pathlib import Path

import pytest

# Set before transformers is imported: tests neither read nor write the user's caches and login.
_HOME = tempfile.TemporaryDirectory(prefix="tokenbundle-tests-")
os.environ |= {"HF_HOME": _HOME.name, "HF_MODULES_CACHE": f"{_HOME.name}/modules", "HF_HUB_DISABLE_TELEMETRY": "1"}
os.environ.pop("TOKENBUNDLE_ENGINE", None)


def pytest_addoption(parser):
    parser.addoption("--shared-data", type=Path, metavar="DIR", help="also run the tests on the reference data there")
    parser.addoption("--hub", action="store_true", help="also run the tests that download public tokenizers")
    parser.addoption("--installs", action="store_true", help="also run the tests that install with pip and npm")
    parser.addoption("--slow", action="store_true", help="also run the cases that would take `make test` past its time")
    parser.addoption("--arm", action="store_true", help="also run the NEON path, with a cross-compiler and qemu")
    parser.addoption("--llama-cpp", action="store_true", help="also run the tests that need llama.cpp on the PATH")
    parser.addoption("--real-files", type=Path, metavar="DIR", help="also run the tests on real tokenizers, kept there")
    parser.addoption("--long", action="store_true", help="also run the cases that are too slow for CI")
    parser.addoption("--published-repo", action="append", metavar="OWNER/NAME", help="download this from the Hub")


def pytest_collection_modifyitems(config, items):
    options = {"shared": "--shared-data", "hub": "--hub", "installs": "--installs", "long": "--long"}
    options |= {"slow": "--slow", "real": "--real-files", "arm": "--arm", "llama_cpp": "--llama-cpp"}
    for marker, option in options.items():
        if not config.getoption(option):
            config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker(marker)])
            items[:] = [item for item in items if not item.get_closest_marker(marker)]


def pytest_collection_finish():
    gc.freeze()  # Each full pass of the collector would otherwise walk all of torch and transformers.


@pytest.fixture(scope="session")
def shared_data(request):
    return request.config.getoption("--shared-data").resolve()


@pytest.fixture(scope="session")
def sources(tmp_path_factory):
    """A tiny source of each kind, by name."""
    import vocabularies

    folder = tmp_path_factory.mktemp("sources")
    return {
        "nanochat": vocabularies.write_pickle(
            folder / "nanochat", vocabularies.encoding_of(vocabularies.trained_ranks())
        ),
        "dendro": "dendro",
        "spiece": vocabularies.write_spiece(folder / "spiece", user_defined_symbols=vocabularies.EXTRA_TOKENS),
        "curriculum": vocabularies.write_curriculum(folder / "curriculum"),
        "gpt2": vocabularies.write_gpt2(folder / "gpt2"),
        "character": "character",
        "ranks": vocabularies.write_tekken(folder / "tekken.json"),
        "merges": vocabularies.write_roberta(folder / "roberta"),
    }


@pytest.fixture(scope="session")
def bundles(sources, tmp_path_factory):
    """Those sources, packed with our classes. Tests that change a bundle take a copy."""
    import tokenbundle

    folder = tmp_path_factory.mktemp("bundles")
    for name, source in sources.items():
        tokenbundle.pack(source, folder / name, code=True)
    return {name: folder / name for name in sources}


@pytest.fixture(params=["native", "portable"])
def engine(request, monkeypatch):
    """Forces each path in turn, so that a missing build fails."""
    monkeypatch.setenv("TOKENBUNDLE_ENGINE", request.param)
    return request.param

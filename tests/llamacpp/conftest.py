import pytest
from gguf_cases import write_model

import tokenbundle


@pytest.fixture
def without_llama_cpp(monkeypatch):
    monkeypatch.setattr("tokenbundle.llamacpp.run.PROGRAM", "no-such-program")


@pytest.fixture(scope="session")
def llama(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("llama"))


@pytest.fixture(scope="session")
def exported(llama, tmp_path_factory):
    tokenbundle.export(llama, out := tmp_path_factory.mktemp("exported"), to="gguf")
    return out / "model.gguf"

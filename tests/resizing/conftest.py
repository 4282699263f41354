import pytest
import resizing_cases as cases

from tokenbundle.report import VerifyReport
from tokenbundle.resizing import run


@pytest.fixture(scope="session")
def corpus(tmp_path_factory):
    return cases.write_text(tmp_path_factory.mktemp("corpus") / "greek.txt", cases.greek(300))


@pytest.fixture(scope="session")
def english(tmp_path_factory):
    return cases.write_text(tmp_path_factory.mktemp("corpus") / "english.txt", cases.ENGLISH)


@pytest.fixture(scope="session")
def bpe_sources(sources, tmp_path_factory):
    folder = tmp_path_factory.mktemp("bpe")
    return sources | {
        "byte_level": cases.write_byte_level(folder / "byte_level"),
        "llama": cases.write_llama_tokenizer(folder / "llama", sources["spiece"]),
        "spiece_folder": cases.write_spiece_folder(folder / "spiece_folder", sources["spiece"]),
    }


@pytest.fixture
def without_readers(monkeypatch):
    """Leaves out `verify`, whose new processes take seconds. The checks against the base model are still made."""
    passed = VerifyReport("", True, None, None, None, (), (), ())
    monkeypatch.setattr(run, "verify_repo", lambda *_: passed)

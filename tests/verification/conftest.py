import pickle
import shutil
import sys

import planting
import pytest

from tokenbundle.families import Options
from tokenbundle.verification import Launcher, Repo, VerifyOptions, verify_repo


@pytest.fixture(scope="module")
def verify():
    """`tokenbundle.verify` for folders. Its readers are copies of one process, which saves a second on each call."""

    def verify(folder, *, against=None, corpus=(), field="text", trust_remote_code=False, **options):
        given = VerifyOptions(against, corpus, field, trust_remote_code, source=Options.of(options), launcher=launcher)
        return verify_repo(Repo.local(folder), given)

    with Launcher(sys.executable) as launcher:
        yield verify


@pytest.fixture(scope="session")
def source(sources):
    return sources["nanochat"]


@pytest.fixture(scope="session")
def encoding(source):
    return pickle.loads(source.read_bytes())


@pytest.fixture
def stock_repo(encoding, tmp_path):
    return planting.write_stock_repo(tmp_path / "stock", encoding)


@pytest.fixture
def copy_of(bundles, tmp_path):
    return lambda family: shutil.copytree(bundles[family], tmp_path / family)

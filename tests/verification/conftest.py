import pickle
import shutil

import planting
import pytest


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

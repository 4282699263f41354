"""A user's own files, as a bundle imports them and as `pack` reads them."""

import os
import sys
import types

import pytest

from tokenbundle import BundleError
from tokenbundle.formats.python_code import CodeName, local_imports
from tokenbundle.remote.bundle_user_code import UserCode

PROJECT = {
    "pkg/entry.py": b"import dataclasses, numpy\nimport helpers\nfrom pkg.deep import rules\nfrom . import near\n"
    b"@dataclasses.dataclass\nclass Config:\n    size: 'int' = 1\n"
    b"DATA = open('data.txt').read()\n"
    b"def late():\n    import pkg.deep.rules\n    return pkg.deep.rules.VALUE\n"
    b"if __name__ == '__main__':\n    import training\n",
    "pkg/near.py": b"VALUE = 'near'\n",
    "pkg/deep/__init__.py": b"",
    "pkg/deep/rules.py": b"from ..near import VALUE\n",
    "helpers.py": b"VALUE = 'theirs'\n",
    "training.py": b"import torch\n",
    "data.txt": b"data",
}


def test_imports_find_the_bundles_files_and_not_the_readers(monkeypatch):
    readers = types.ModuleType("helpers")
    monkeypatch.setitem(sys.modules, "helpers", readers)
    folder = os.getcwd()
    with UserCode(PROJECT, "pkg/entry.py").running(".") as module:
        found = module.helpers.VALUE, module.rules.VALUE, module.near.VALUE, module.DATA, module.Config().size
    assert found == ("theirs", "near", "near", "data", 1)
    assert module.late() == "near"
    assert (sys.modules["helpers"], os.getcwd(), "pkg" in sys.modules) == (readers, folder, False)
    with UserCode(PROJECT | {"helpers.py": b"VALUE = 'other'"}, "pkg/entry.py").running(".") as other:
        assert (other.helpers.VALUE, module.helpers.VALUE) == ("other", "theirs")


@pytest.mark.parametrize("name", ["../x.py", "/x.py", "a\\..\\x.py", "C:x.py"])
def test_no_file_is_written_outside_the_folder(name):
    with pytest.raises(ValueError, match="not the name of a file"):
        UserCode({name: b""}, name)


def test_local_imports_leave_the_main_block_out(tmp_path):
    for name, data in PROJECT.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(data)
    files, packages = local_imports(tmp_path / "pkg/entry.py", tmp_path)
    assert {file.relative_to(tmp_path).as_posix() for file in files} == PROJECT.keys() - {"training.py", "data.txt"}
    assert packages == ["numpy"]


def test_a_code_name_needs_its_file(tmp_path):
    assert CodeName.parse("hf://owner/name") is None
    with pytest.raises(BundleError, match="no such file"):
        CodeName.parse(f"{tmp_path}/lacking.py:Tokenizer")

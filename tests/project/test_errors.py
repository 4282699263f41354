import pickle

import pytest
from folders import edit_json

import tokenbundle


def test_an_error_has_its_place_cause_and_remedy_in_any_process(tmp_path):
    tokenbundle.pack("character", tmp_path)
    edit_json(manifest := tmp_path / "tokenbundle.json", format_version=99)
    with pytest.raises(tokenbundle.BundleError) as raised:
        tokenbundle.pack(tmp_path, tmp_path)
    for error in (raised.value, pickle.loads(pickle.dumps(raised.value))):
        assert (error.place, error.remedy) == (manifest, "upgrade tokenbundle.")
        assert str(error) == f"{manifest}: {error.cause}; upgrade tokenbundle."
        assert error.cause == "format 99 is newer than this release reads"

"""Runs the examples in docs/bundles.md and docs/verifying.md, and holds their tables of fields to the code."""

import dataclasses
import re
import shlex
from pathlib import Path

import pytest

from tokenbundle import api, models, packing, report
from tokenbundle.bundle import manifest
from tokenbundle.hub import uploading

DOCS = Path(__file__).parents[2] / "docs"
RECORDS = {
    "bundles.md": [
        packing.PackReport,
        api.UploadReport,
        uploading.Published,
        models.ExportReport,
        manifest.Manifest,
    ],
    "verifying.md": [report.VerifyReport, report.Check, report.Finding],
}


@pytest.mark.slow
@pytest.mark.parametrize("name", RECORDS)
def test_the_examples_run_and_each_field_is_named(name, run, hashes_only, tmp_path, monkeypatch):
    page = (DOCS / name).read_text("utf-8")
    monkeypatch.chdir(tmp_path)
    (lines,), (code,) = (re.findall(f"(?s)```{language}\n(.*?)```", page) for language in ("sh", "python"))
    for line in lines.splitlines():
        assert run(*shlex.split(line)[1:])[0] == 0
    exec(code, {})
    for record in RECORDS[name]:
        assert not [field.name for field in dataclasses.fields(record) if f"`{field.name}`" not in page]

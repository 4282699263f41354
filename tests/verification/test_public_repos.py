"""Well-known repos, in which there is no fault to find."""

import pytest
from planting import faults

from tokenbundle import verify

pytestmark = pytest.mark.hub


@pytest.mark.parametrize("repo", ["openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"])
@pytest.mark.parametrize("with_source", [False, pytest.param(True, marks=pytest.mark.one_line)])
def test_no_fault_is_reported(repo, with_source):
    report = verify(repo, against=f"hf://{repo}" if with_source else None)
    assert report.ok and not faults(report)
    counts = {check.name: check.count for check in report.checks}
    assert counts["vocabulary"] > 49_000 and counts["embedding rows"] == 2
    assert ("stop ids" in counts) == repo.endswith("Instruct")

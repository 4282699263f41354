"""Well-known repos, in which there is no fault to find."""

import pytest
from planting import faults

from tokenbundle import verify

pytestmark = pytest.mark.hub


REPOS = [
    "openai-community/gpt2",
    "FacebookAI/roberta-base",
    "google-bert/bert-base-uncased",
    "HuggingFaceTB/SmolLM2-135M-Instruct",
]


@pytest.mark.parametrize("repo", REPOS)
@pytest.mark.parametrize("with_source", [False, True])
def test_no_fault_is_reported(repo, with_source):
    report = verify(repo, against=f"hf://{repo}" if with_source else None)
    assert report.ok and not faults(report)
    assert {check.count > 30_000 for check in report.checks if check.part == "table" and check.proved} == {True}
    assert {check.name: check.count for check in report.checks}["embedding rows"] == 2
    assert not repo.endswith("Instruct") or "stop ids" in {check.name for check in report.checks}

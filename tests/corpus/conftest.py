import pytest

from tokenbundle.report import VerifyReport


@pytest.fixture
def unverified(monkeypatch):
    """Verifying starts processes. One test for each family does it for real."""
    report = VerifyReport("", True, None, None, None, (), (), ())
    monkeypatch.setattr("tokenbundle.training.run.verify_repo", lambda *_, **__: report)
    monkeypatch.setattr("tokenbundle.training.run.Launcher.warm_up", lambda _: None)
    return report

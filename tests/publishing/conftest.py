import functools
import socket

import pytest
from huggingface_hub import CommitOperationAdd, HfApi

from tokenbundle import api
from tokenbundle.bundle.manifest import read_manifest
from tokenbundle.cli import main
from tokenbundle.hub.client import client_for
from tokenbundle.hub.local import LocalHub
from tokenbundle.report import VerifyReport
from tokenbundle.verification.file_checks import check_hashes


@pytest.fixture(autouse=True)
def no_other_host(monkeypatch):
    """Stops a request for any host but this one before it is made, and fails the test."""
    look_up, others = socket.getaddrinfo, []

    def local_only(host, *arguments, **options):
        if host != "127.0.0.1":
            others.append(host)
            raise RuntimeError(f"a request for {host}")
        return look_up(host, *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", local_only)
    yield
    assert not others


class Hub:
    """A LocalHub that stands for the real one, with the user logged in."""

    def __init__(self, server, api):
        self.server, self.api = server, api

    def files(self, repo_id="me/repo", ref="main"):
        repo = self.server.repos[repo_id]
        return {name: self.server.blobs.path(blob).read_bytes() for name, blob in repo.commits[repo.refs[ref]].items()}

    def commits(self, repo_id="me/repo"):
        return len(self.server.repos[repo_id].commits) - 1

    def put(self, files, repo_id="me/repo"):
        self.api.create_repo(repo_id, private=True, exist_ok=True)
        if files:
            additions = [CommitOperationAdd(name, data) for name, data in files.items()]
            self.api.create_commit(repo_id, additions, commit_message="The owner's")


@pytest.fixture
def hub(monkeypatch):
    with LocalHub() as server, client_for(server) as api:
        monkeypatch.setattr("tokenbundle.hub.client.HfApi", functools.partial(HfApi, endpoint=server.url))
        monkeypatch.setenv("HF_TOKEN", server.token)
        yield Hub(server, api)


@pytest.fixture
def hashes_only(monkeypatch):
    """For tests of the upload itself: `verify` compares the hashes, and starts no process."""

    def verify_repo(repo, options):
        check = check_hashes(repo, read_manifest(repo.folder))
        return VerifyReport(repo.label, check.ok, None, None, None, (check,), (), ())

    monkeypatch.setattr(api, "verify_repo", verify_repo)


@pytest.fixture
def run(capsys):
    """Runs a command, and gives its exit status and both outputs."""
    return lambda *arguments: (main(list(map(str, arguments))), *capsys.readouterr())

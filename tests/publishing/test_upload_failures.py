"""An upload that goes wrong at each of its requests in turn."""

import threading
import time

import pytest

from tokenbundle import BundleError, upload
from tokenbundle.hub import local, local_store
from tokenbundle.hub.local_store import Refusal

pytestmark = pytest.mark.usefixtures("hashes_only")


@pytest.fixture(autouse=True)
def quick_and_with_lfs(monkeypatch):
    monkeypatch.setattr(time, "sleep", lambda seconds: None)  # The client waits between its own retries.
    monkeypatch.setattr(local_store, "LFS_BYTES", 15_000)


class Outage:
    """Fails every request from the given one on."""

    def __init__(self, first, status):
        self.left, self.status, self.lock = first, status, threading.Lock()
        self.requests = []

    def __call__(self, method, path, headers):
        with self.lock:
            self.requests.append(method)
            if len(self.requests) > self.left:
                raise Refusal(self.status, "Refused") if self.status else ConnectionResetError()


@pytest.mark.parametrize(
    ("status", "cause"),
    [
        (None, "connection"),
        (401, "(hf auth login|storage refused)"),
        pytest.param(403, "refused", marks=pytest.mark.one_line),
        pytest.param(429, "wait", marks=pytest.mark.one_line),
        (500, "run it again"),
    ],
)
@pytest.mark.slow
def test_the_repo_is_as_before_or_complete_and_a_second_run_finishes(status, cause, hub):
    server = hub.server
    upload("character", "me/repo")
    repo, before, blobs = server.repos["me/repo"], hub.files(), set(server.blobs.folder.iterdir())
    start = repo.refs["main"]
    server.before = whole = Outage(10**6, None)
    upload("dendro", "me/repo")
    complete = hub.files()
    assert "PUT" in whole.requests and complete != before

    # After the first two files of the download, the requests repeat.
    downloads = [
        at for at, method in enumerate(whole.requests) if method == "HEAD" and "POST" not in whole.requests[at:]
    ]
    states = set()
    for first in [*range(downloads[2]), len(whole.requests) - 1]:
        repo.refs["main"] = start
        for blob in set(server.blobs.folder.iterdir()) - blobs:
            blob.unlink()
        server.before = Outage(first, status)
        with pytest.raises(BundleError, match=f"^me/repo: .*{cause}") as raised:
            upload("dendro", "me/repo")
        message, is_complete = str(raised.value), hub.files() == complete
        assert is_complete or hub.files() == before
        assert ("The upload is complete" in message) == is_complete
        assert "\n" not in message and server.token not in message
        states.add(is_complete)

        if status is None:
            server.before = Outage(10**6, None)
            assert upload("dendro", "me/repo").ok and hub.files() == complete
    assert states == {False, True}


def test_a_commit_whose_answer_is_lost_is_not_made_twice(hub, monkeypatch):
    commit = local._Handler.on_commit

    def unanswered(*arguments):
        commit(*arguments)
        raise ConnectionResetError

    with monkeypatch.context() as patch, pytest.raises(BundleError, match="either as it was or complete"):
        patch.setattr(local._Handler, "on_commit", unanswered)
        upload("dendro", "me/repo")
    assert upload("dendro", "me/repo").ok and hub.commits() == 1


def test_someone_elses_commit_in_between_is_not_overwritten(hub):
    def interfere(method, path, headers):
        if "/commit/" in path:
            hub.server.repos["me/repo"].commit("main", {})

    hub.server.before = interfere
    with pytest.raises(BundleError, match="someone else changed the branch"):
        upload("dendro", "me/repo")
    assert hub.files() == {}

"""After an interruption at any step, the folder is as it was, or the same command completes it."""

import errno
import os
import shutil
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import pytest
from folders import contents, edit_json, first_release, write_files
from tiny_checkpoints import write_source
from vocabularies import DOCUMENTS

from tokenbundle import BundleError, encode, export, pack, train, upload, verify
from tokenbundle.bundle.workspace import locked
from tokenbundle.report import VerifyReport

pytestmark = [pytest.mark.one_line, pytest.mark.slow]
_listeners = []


def _audit(event, arguments):
    if _listeners and event in ("os.rename", "os.remove", "os.rmdir", "os.mkdir"):
        listener = _listeners.pop()
        try:
            listener(event, [str(argument) for argument in arguments[:2]])
        finally:
            _listeners.append(listener)


sys.addaudithook(_audit)


@contextmanager
def at_each_step(folder, action):
    """Calls `action` before each change of a name in the folder, from the writing of the journal to the end."""
    has_begun = False

    def listener(event, paths):
        nonlocal has_begun
        has_begun |= str(folder / ".tokenbundle/journal.json") in paths
        if has_begun and not (event == "os.mkdir" and os.path.exists(paths[0])):
            action(event)

    _listeners.append(listener)
    try:
        yield
    finally:
        _listeners.clear()


@pytest.fixture(params=["another family", "in place", "export", "train"])
def job(request, sources, tmp_path, monkeypatch):
    """A folder, and a command that changes it."""
    start = tmp_path / "start"
    if request.param == "another family":
        pack(sources["nanochat"], start)
        write_files(start, {"README.md": b"mine", "notes.txt": b"mine"})
        return start, lambda folder: pack("dendro", folder, replace=True)
    if request.param == "in place":
        write_files(first_release("character", start), {"README.md": b"mine"})
        edit_json(start / "tokenizer_config.json", mine=1, tokenizer_class="Other")
        return start, lambda folder: pack(folder, folder)
    start.mkdir()
    if request.param == "export":
        pack(write_source(tmp_path / "source"), tmp_path / "bundle")
        return start, lambda folder: export(tmp_path / "bundle", folder)
    report = VerifyReport("", True, None, None, None, (), (), ())
    monkeypatch.setattr("tokenbundle.training.run.verify_repo", lambda *_, **__: report)
    (tmp_path / "a.txt").write_text(DOCUMENTS[0], "utf-8")
    return start, lambda folder: train(tmp_path / "a.txt", vocab_size=270, out=folder, family="curriculum")


def listing(folder):
    return contents(folder), sorted(path.relative_to(folder) for path in folder.rglob("*"))


def test_a_kill_at_each_step_is_completed_by_a_rerun(job, tmp_path):
    """A copy of the folder at that moment is what kill -9 would leave."""
    (start, command), states = job, []
    mine = {name: data for name, data in contents(start).items() if data == b"mine"}
    with at_each_step(start, lambda _: states.append(shutil.copytree(start, tmp_path / f"state-{len(states)}"))):
        command(start)
    assert len(states) > 10
    for state in states:
        assert mine.items() <= contents(state).items()
        command(state)
        assert listing(state) == listing(start), state


@pytest.mark.parametrize("job", ["another family", "in place"], indirect=True)
@pytest.mark.parametrize("cause", ["Ctrl-C", "full disk"])
def test_a_stop_at_each_step_leaves_the_folder_as_it_was_or_lets_a_rerun_complete_it(cause, job, tmp_path):
    start, command = job
    command(complete := shutil.copytree(start, tmp_path / "complete"))
    outcomes = []
    for first in range(1000):
        folder, steps = shutil.copytree(start, tmp_path / str(first)), []

        def fail(event, steps=steps, first=first):
            steps.append(event)
            if cause == "Ctrl-C" and len(steps) == first + 1:
                raise KeyboardInterrupt
            if cause == "full disk" and len(steps) > first and event in ("os.mkdir", "os.rename"):  # It stays full.
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

        with at_each_step(folder, fail), suppress(KeyboardInterrupt):
            try:
                command(folder)
            except BundleError as error:
                assert "No space left" in str(error)
        if len(steps) <= first:
            break
        visible = {name: data for name, data in contents(folder).items() if not name.startswith(".")}
        outcomes.append(
            "as it was" if visible == contents(start) else "complete" if visible == contents(complete) else ""
        )
        command(folder)
        assert listing(folder) == listing(complete), first
    assert outcomes[0] == "as it was" and outcomes[-1] == "complete" and (all(outcomes) or cause == "full disk")


def test_a_half_changed_folder_is_not_read_and_an_edit_made_in_it_is_kept(sources, tmp_path):
    pack(sources["nanochat"], bundle := tmp_path / "bundle")
    half = tmp_path / "half"

    def copy_once(_):
        if (bundle / "dendro_vocab.json").exists() and not half.exists():
            shutil.copytree(bundle, half)

    with at_each_step(bundle, copy_once):
        pack("dendro", bundle, replace=True)
    for read in (verify, lambda b: upload(b, "me/repo", rehearse=True), lambda b: export(b, tmp_path / "out")):
        with pytest.raises(BundleError, match="was interrupted"):
            read(half)
    (half / "dendro_vocab.json").write_text("mine")
    pack("character", half, replace=True)
    assert (half / "dendro_vocab.json").read_text() == "mine"


def test_a_journal_cannot_reach_outside_its_folder(tmp_path):
    journal = b'{"written": {}, "removed": ["../mine.txt"], "made": []}'
    write_files(tmp_path, {"out/.tokenbundle/journal.json": journal, "out/.tokenbundle/mine.txt": b"planted"})
    with pytest.raises(BundleError, match="cannot be undone"):
        pack("dendro", tmp_path / "out")
    assert os.listdir(tmp_path) == ["out"]


def test_two_packs_into_one_folder_do_not_mix(bundles, tmp_path):
    def attempt(family, folder, barrier):
        barrier.wait()
        try:
            return pack(family, folder).family
        except BundleError as error:
            assert "another tokenbundle command" in str(error)

    with ThreadPoolExecutor(2) as pool:
        for round_ in range(30):
            folder, barrier = tmp_path / str(round_), threading.Barrier(2)
            jobs = [pool.submit(attempt, family, folder, barrier) for family in ("dendro", "character")]
            winners = list(filter(None, [job.result() for job in jobs]))
            assert contents(folder) in [contents(bundles[name]) for name in winners]


def test_every_command_that_writes_respects_the_lock(bundles, tmp_path):
    out, corpus = tmp_path / "out", write_files(tmp_path / "corpus", {"a.txt": b"text"})
    commands = [
        lambda: pack("dendro", out),
        lambda: export(bundles["nanochat"], out),
        lambda: train(corpus, vocab_size=300, out=out),
        lambda: encode("dendro", corpus, out=out),
    ]
    with locked(out), ThreadPoolExecutor(1) as pool:
        for command in commands:
            with pytest.raises(BundleError, match="another tokenbundle command is writing here"):
                pool.submit(command).result()
    assert not out.exists()

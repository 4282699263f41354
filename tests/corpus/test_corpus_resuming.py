"""Runs that are killed or run out of room, and what may be resumed."""

import errno
import os
import shutil
import signal
import subprocess
import sys
import threading

import fsspec
import pytest
import vocabularies
from corpus_files import CHATS, TEXTS, write_corpus
from folders import contents
from fsspec.implementations.local import LocalFileSystem

from tokenbundle import BundleError, Shards, encode

pytestmark = pytest.mark.one_line


class SmallDisk(LocalFileSystem):
    """Fills up in the middle of its n-th write."""

    protocol = "smalldisk"
    writes_left = 0

    @classmethod
    def _strip_protocol(cls, path):
        return LocalFileSystem._strip_protocol(path.removeprefix("smalldisk://"))

    def _open(self, path, mode="rb", **options):
        file = super()._open(path, mode, **options)

        def write(data):
            SmallDisk.writes_left -= 1
            if SmallDisk.writes_left < 0:
                file.f.write(data[: len(data) // 2])
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            return file.f.write(data)

        file.write = write
        return file


fsspec.register_implementation("smalldisk", SmallDisk)


def finished_files(out, whole):
    """Checks that each file with a real name is whole, and gives the identity of the finished shards' files."""
    visible = {name: data for name, data in contents(out).items() if not name.startswith(".")}
    assert visible.items() <= whole.items() and "manifest.json" not in visible
    with pytest.raises(BundleError, match="unfinished"):
        Shards(out)
    paths = [path for index in out.glob("*.idx") for path in out.glob(f"**/{index.stem}.[bi]??")]
    return {path: (path.stat().st_ino, path.stat().st_mtime_ns) for path in paths}


def assert_resumes(out, whole, **call):
    kept = finished_files(out, whole)
    report = encode(out=out, **call)
    assert contents(out) == whole and not (out / ".unfinished").exists()
    assert report.kept_shards == len(kept) // (4 if call.get("chat") else 2)
    assert all((path.stat().st_ino, path.stat().st_mtime_ns) == was for path, was in kept.items())
    return report


def test_a_failure_that_only_an_early_sync_is_told_of_stops_the_run(sources, tmp_path, monkeypatch):
    call = {"bundle": sources["nanochat"], "corpus": write_corpus(tmp_path / "a.jsonl", TEXTS), "threads": 1}
    encode(out=tmp_path / "whole", **call)
    monkeypatch.setattr("tokenbundle.shards.folder._WRITE_BEHIND_BYTES", 1)
    failures = [OSError(errno.EIO, os.strerror(errno.EIO))]

    def fsync(_):
        if failures and threading.current_thread() is not threading.main_thread():
            raise failures.pop()

    monkeypatch.setattr(os, "fsync", fsync)
    with pytest.raises(BundleError, match=os.strerror(errno.EIO)):
        encode(out=tmp_path / "out", **call)
    assert not list((tmp_path / "out").glob("*.bin"))
    assert_resumes(tmp_path / "out", contents(tmp_path / "whole"), **call)


@pytest.mark.slow
def test_a_disk_that_fills_at_any_write_leaves_no_partial_shard(sources, tmp_path):
    corpus = write_corpus(tmp_path / "a.jsonl", CHATS[:4], "messages")
    call = {"bundle": sources["nanochat"], "corpus": corpus, "chat": True, "shard_mb": 0.0005, "threads": 1}
    SmallDisk.writes_left = 1000
    assert encode(out=f"smalldisk://{tmp_path}/whole", **call).shards == 2
    kept = set()
    for writes in range(1000 - SmallDisk.writes_left):
        SmallDisk.writes_left, out = writes, tmp_path / str(writes)
        with pytest.raises(BundleError, match="No space left on device; .* Finished shards are kept"):
            encode(out=f"smalldisk://{out}", **call)
        assert not list(out.rglob("*.part"))
        kept.add(assert_resumes(out, contents(tmp_path / "whole"), **call).kept_shards)
    assert kept == {0, 1, 2}


@pytest.mark.slow
def test_a_killed_command_is_completed(bundles, tmp_path):
    call = {"bundle": bundles["nanochat"], "corpus": write_corpus(tmp_path / "a.jsonl"), "shard_mb": 0.004}
    encode(out=tmp_path / "whole", **call)
    script = """if True:
        import os, signal, sys
        from tokenbundle.cli import main
        def kill_midway(event, arguments):
            if event == "os.rename" and arguments[1].endswith("shard-00006.idx"):
                os.kill(os.getpid(), signal.SIGKILL)
        sys.addaudithook(kill_midway)
        main(sys.argv[1:])
    """
    arguments = [call["bundle"], call["corpus"], "--out", tmp_path / "out", "--shard-mb", "0.004", "--threads", "2"]
    assert subprocess.run([sys.executable, "-c", script, "encode", *arguments]).returncode == -signal.SIGKILL
    assert list((tmp_path / "out").rglob("*.part"))
    report = assert_resumes(tmp_path / "out", contents(tmp_path / "whole"), **call)
    assert 5 <= report.kept_shards < report.shards


@pytest.fixture(params=["finished", "unfinished"])
def begun(request, sources, tmp_path):
    call = {"bundle": sources["nanochat"], "corpus": write_corpus(tmp_path / "a.jsonl"), "shard_mb": 0.01, "threads": 1}
    if request.param == "finished":
        encode(out=tmp_path / "out", **call)
    else:
        SmallDisk.writes_left = 9
        with pytest.raises(BundleError, match="No space"):
            encode(out=f"smalldisk://{tmp_path}/out", **call)
    return {**call, "out": tmp_path / "out"}


def test_another_bundle_input_or_setting_is_refused(begun, tmp_path):
    corpus, before = begun["corpus"], contents(begun["out"])
    other_pattern = vocabularies.encoding_of(vocabularies.trained_ranks(), pattern=vocabularies.GPT2_PATTERN)
    for change, message in (
        ({"bundle": "dendro"}, "another bundle"),
        ({"bundle": vocabularies.write_pickle(tmp_path / "other", other_pattern)}, "another bundle"),
        ({"field": "id"}, "--field"),
        ({"shard_mb": 1}, "--shard-mb"),
        ({"corpus": [corpus, corpus]}, "without the input"),
        ({"corpus": write_corpus(tmp_path / "b.jsonl", TEXTS[1:])}, "a.jsonl, not .*b.jsonl"),
    ):
        with pytest.raises(BundleError, match=message):
            encode(**{**begun, **change})
    times = corpus.stat()
    corpus.write_bytes(corpus.read_bytes().replace(b'"id": 1', b'"id": 2', 1))
    os.utime(corpus, ns=(times.st_atime_ns, times.st_mtime_ns))
    with pytest.raises(BundleError, match="before .*a.jsonl changed"):
        encode(**begun)
    assert contents(begun["out"]) == before


def test_a_moved_input_is_the_same_input(begun, tmp_path):
    report = encode(**{**begun, "corpus": shutil.copyfile(begun["corpus"], tmp_path / "moved.jsonl")})
    assert report.kept_shards >= 2 and len(Shards(begun["out"])) == len(TEXTS)


def test_only_a_lost_or_cut_shard_is_written_again(tmp_path):
    call = {"bundle": "dendro", "corpus": write_corpus(tmp_path / "a.jsonl"), "out": tmp_path / "out", "shard_mb": 0.01}
    encode(**call)
    whole = contents(tmp_path / "out")
    os.truncate(tmp_path / "out/shard-00001.bin", 10)
    with pytest.raises(BundleError, match="shard-00001.bin: it has 10 bytes"):
        Shards(tmp_path / "out")
    (tmp_path / "out/shard-00003.idx").unlink()
    report = encode(**call)
    assert report.kept_shards == report.shards - 2 and contents(tmp_path / "out") == whole


def test_an_input_that_changes_during_the_run_is_noticed(tmp_path, monkeypatch):
    corpus, replace = write_corpus(tmp_path / "a.jsonl"), os.replace

    def append_and_replace(origin, target):
        if target.endswith("shard-00000.idx"):
            with corpus.open("a") as file:
                file.write('{"text": "more"}\n')
        replace(origin, target)

    monkeypatch.setattr(os, "replace", append_and_replace)
    with pytest.raises(BundleError, match="changed while it was being read"):
        encode("dendro", corpus, out=tmp_path / "out")
    assert not (tmp_path / "out/manifest.json").exists()

"""A real Dask scheduler and two workers, each a process on 127.0.0.1."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import time

import distributed
import pytest
from corpus_files import CHATS, TEXTS, json_lines, tiktoken_documents, write_corpus
from folders import contents
from rustbpe_reference import odd_texts, rustbpe_tokens

from tokenbundle import BundleError, Shards, encode, train
from tokenbundle.formats.patterns import PATTERNS
from tokenbundle.formats.rank_reference import read_ranks
from tokenbundle.shards import runners

pytestmark = [pytest.mark.one_line, pytest.mark.slow]


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cluster")
    scheduler_file = folder / "scheduler.json"
    shared = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    shared += ["--scheduler-file", scheduler_file]
    worker = ["worker", "--nthreads", "1", "--no-nanny", "--local-directory", folder]
    with contextlib.ExitStack() as stack:
        workers = []
        for role in (["scheduler", "--port", "0"], worker, worker):
            process = stack.enter_context(subprocess.Popen([sys.executable, "-m", "dask", *role, *shared], cwd=folder))
            stack.callback(process.kill)
            workers += [process] if role is worker else []
        deadline = time.monotonic() + 60
        while not (scheduler_file.exists() and scheduler_file.read_text().endswith("}")):
            assert time.monotonic() < deadline, "the scheduler did not start"
            time.sleep(0.05)
        address = json.loads(scheduler_file.read_text())["address"]
        with distributed.Client(address, set_as_default=False) as client:
            client.wait_for_workers(2, timeout=60)
            yield {"address": address, "file": str(scheduler_file), "client": client, "workers": workers}


def test_the_cluster_writes_the_bytes_that_threads_do(cluster, bundles, tmp_path):
    for name in ("a.jsonl", "b.jsonl.zst", "c.parquet"):
        write_corpus(tmp_path / "corpus" / name)
    chats = write_corpus(tmp_path / "chats.jsonl", CHATS, "messages")
    calls = {name: {"bundle": bundles[name], "corpus": tmp_path / "corpus"} for name in bundles if name != "character"}
    calls["chat"] = {"bundle": bundles["nanochat"], "corpus": chats, "chat": True}
    for name, call in calls.items():
        encode(**call, out=tmp_path / name / "threads", shard_mb=0.03, threads=1)
        encode(**call, out=tmp_path / name / "cluster", shard_mb=0.03, scheduler=cluster["address"])
        assert contents(tmp_path / name / "cluster") == contents(tmp_path / name / "threads")
    assert [ids.tolist() for ids in Shards(tmp_path / "nanochat/cluster")] == tiktoken_documents(TEXTS * 3)


def test_a_workers_bad_line_reaches_the_user(cluster, tmp_path):
    (bad := tmp_path / "b.jsonl").write_bytes(json_lines(TEXTS) + b"{\n")
    call = {"out": tmp_path / "out", "shard_mb": 0.01, "scheduler": cluster["file"]}
    with pytest.raises(BundleError, match=f"^{bad} line {len(TEXTS) + 1}: not one JSON value"):
        encode("dendro", [write_corpus(tmp_path / "a.jsonl"), bad], **call)


@pytest.mark.parametrize("name", PATTERNS)
def test_workers_count_the_pieces_for_rustbpes_merges(name, cluster, tmp_path, unverified):
    odd = odd_texts(len(name))
    for file, texts in (
        ("a.jsonl", TEXTS),
        ("b.parquet", odd[:200]),
        ("c.jsonl.zst", odd[200:]),
        ("d.jsonl", TEXTS[:9]),
    ):
        write_corpus(tmp_path / "corpus" / file, texts)
    call = {"corpus": tmp_path / "corpus", "vocab_size": 1000, "pattern": name, "family": "bpe"}
    train(**call, out=tmp_path / "cluster", scheduler=cluster["address"])
    ranks = read_ranks(tmp_path / "cluster/tokenizer/ranks.tiktoken")
    assert list(ranks) == rustbpe_tokens([*TEXTS, *odd, *TEXTS[:9]], PATTERNS[name], 1000)


def test_the_cluster_trains_the_bundle_that_threads_do(cluster, tmp_path, unverified):
    corpus = [write_corpus(tmp_path / f"{n}.jsonl", TEXTS[n::8]) for n in range(8)]
    corpus[3].write_bytes(corpus[3].read_bytes() + b"{\n")
    for name, options in {"whole": {}, "start": {"max_mb": 0.02, "family": "curriculum"}}.items():
        call = {"corpus": corpus, "vocab_size": 500, "skip_bad": True, **options}
        train(**call, out=tmp_path / "threads" / name)
        train(**call, out=tmp_path / "cluster" / name, scheduler=cluster["file"])
    assert contents(tmp_path / "cluster") == contents(tmp_path / "threads")
    with pytest.raises(BundleError, match=f"^{corpus[3]} line .*: not one JSON value"):
        train(corpus, vocab_size=500, out=tmp_path / "out", scheduler=cluster["file"])


def test_a_folder_that_workers_do_not_share_is_refused(cluster, tmp_path):
    with pytest.raises(BundleError, match="a worker does not see this folder"):
        encode("dendro", write_corpus(tmp_path / "a.jsonl"), out="memory://unshared", scheduler=cluster["address"])


def test_a_scheduler_that_is_not_there_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(runners, "CONNECT_SECONDS", 0.2)
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        for address in (f"tcp://127.0.0.1:{unused.getsockname()[1]}", str(tmp_path / "absent.json")):
            with pytest.raises(BundleError, match="no Dask scheduler answers"):
                encode("dendro", write_corpus(tmp_path / "a.jsonl"), out=tmp_path / "out", scheduler=address)
    assert not (tmp_path / "out").exists()


def test_a_worker_that_is_killed_midway_changes_nothing(cluster, bundles, tmp_path):
    """It is last, since it leaves one worker."""
    log, killed = str(tmp_path / "finished.log"), str(tmp_path / "killed")

    def install_hook():
        def hook(event, arguments):
            if event == "os.rename" and arguments[1].endswith(".idx"):
                if arguments[1].endswith("shard-00009.idx") and not os.path.exists(killed):
                    os.mkdir(killed)
                    os.kill(os.getpid(), signal.SIGKILL)
                with open(log, "a") as file:
                    file.write(os.path.basename(arguments[1]) + "\n")

        sys.addaudithook(hook)

    cluster["client"].run(install_hook)
    call = {"bundle": bundles["nanochat"], "corpus": write_corpus(tmp_path / "a.jsonl"), "shard_mb": 0.003}
    report = encode(**call, out=tmp_path / "cluster", scheduler=cluster["address"])
    encode(**call, out=tmp_path / "threads")
    assert sorted(str(worker.poll()) for worker in cluster["workers"]) == [str(-signal.SIGKILL), "None"]
    assert contents(tmp_path / "cluster") == contents(tmp_path / "threads")
    assert sorted((tmp_path / "finished.log").read_text().split()) == [
        f"shard-{i:05d}.idx" for i in range(report.shards)
    ]

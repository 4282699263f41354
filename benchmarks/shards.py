"""Times `tokenbundle encode` beside `datasets.map` and datatrove on JSON Lines, and measures its memory.

    pip install ".[bench]"
    python benchmarks/shards.py [--mb 1000]

Each contender is a new process that has all the cores, the same vocabulary and the same files, and is timed from
start to exit. Their ids are compared. It writes up to 8 bytes for each byte of input below the system's temporary
folder, needs Linux, and exits with 1 if a target is missed.
"""

import argparse
import collections
import hashlib
import itertools
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import corpora
import numpy as np

ROOT = Path(__file__).resolve().parents[1]
CORES = len(os.sched_getaffinity(0))
FILES = 4 * CORES  # datatrove divides its work by files
MAX_CHARS = 500_000  # With pyarrow 27, `datasets` fails on a line of over 1 MB.


def write_corpus(folder: Path, megabytes: int) -> None:
    """The real text comes to about 120 MB. Beyond that it is repeated, in a new order each time."""
    documents = [text for texts in corpora.CORPORA.values() for text in texts() if 0 < len(text) <= MAX_CHARS]
    shuffler = random.Random(0)
    texts = itertools.chain.from_iterable(shuffler.sample(documents, len(documents)) for _ in itertools.count())
    folder.mkdir()
    for index in range(FILES):
        with (folder / f"{index:03d}.jsonl").open("wb") as file:
            while file.tell() < megabytes * 1e6 / FILES:
                file.write(json.dumps({"text": next(texts)}, ensure_ascii=False).encode() + b"\n")


def run_datasets(bundle: Path, corpus: Path, out: Path) -> None:
    """One process on each core, and no attention masks."""
    import datasets
    from transformers import PreTrainedTokenizerFast

    tokenizer = PreTrainedTokenizerFast(tokenizer_file=str(bundle / "tokenizer.json"))
    tokenizer.backend_tokenizer.encode_special_tokens = tokenizer.split_special_tokens = True
    files = sorted(map(str, corpus.iterdir()))
    texts = datasets.load_dataset("json", data_files=files, split="train", cache_dir=str(out))
    texts.map(
        lambda batch: tokenizer(batch["text"], return_attention_mask=False, return_token_type_ids=False),
        batched=True,
        num_proc=CORES,
        remove_columns=["text"],
        cache_file_name=str(out / "ids.arrow"),
    )


def run_datatrove(bundle: Path, corpus: Path, out: Path) -> None:
    """Without the shuffling that it does by default, and with batches small enough to fit in memory."""
    from datatrove.executor import LocalPipelineExecutor
    from datatrove.pipeline.readers import JsonlReader
    from datatrove.pipeline.tokens import DocumentTokenizer

    step = DocumentTokenizer(str(out), str(bundle / "tokenizer.json"), shuffle_documents=False, batch_size=1000)
    LocalPipelineExecutor([JsonlReader(str(corpus)), step], tasks=CORES, logging_dir=str(out / "logs")).run()


PEERS = {"datasets": run_datasets, "datatrove": run_datatrove}


def documents_of(name: str, out: Path) -> Iterator[Any]:
    if name == "tokenbundle":
        import tokenbundle

        yield from tokenbundle.Shards(out)
    elif name == "datasets":
        import pyarrow

        for batch in (batch for path in out.glob("ids*.arrow") for batch in pyarrow.ipc.open_stream(path)):
            yield from (row.values.to_numpy() for row in batch["input_ids"])
    else:
        for path in out.glob("*.ds"):
            yield from np.split(np.fromfile(path, "<u2"), np.fromfile(f"{path}.index", "<i8")[:-1])


def digest_of(documents: Iterable[Any]) -> int:
    """The same for any order of the documents."""
    return sum(int(hashlib.sha256(ids.astype("<u2").tobytes()).hexdigest(), 16) for ids in documents)


def measure(command: list[Any], log: Path) -> tuple[float, float]:
    """Seconds, and the peak memory of the largest process in MB."""
    # On Linux a child starts with its parent's peak, so a small process stands between.
    between = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True, stdout=sys.stderr); "
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    os.sync()  # Nobody waits for the disk on another's account.
    started = time.perf_counter()
    with log.open("wb") as errors:
        done = subprocess.run([sys.executable, "-S", "-c", between, *command], stdout=subprocess.PIPE, stderr=errors)
    if done.returncode:
        raise SystemExit(log.read_text("utf-8")[-2000:])
    return time.perf_counter() - started, int(done.stdout) * 1024 / 1e6


def reading_speed(corpus: Path) -> float:
    """MB/s of reading and parsing alone. That part holds the GIL, so no number of threads in one process is faster."""
    from tokenbundle.texts import read_texts

    started = time.perf_counter()
    collections.deque(read_texts(corpus), 0)
    return sum(path.stat().st_size for path in corpus.iterdir()) / 1e6 / (time.perf_counter() - started)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.split("\n")[0])
    parser.add_argument("--mb", type=int, default=1000)
    parser.add_argument("--bundle", default=ROOT, help="a nanochat bundle of up to 65,536 ids (default: the root)")
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=list(PEERS))
    parser.add_argument("--datatrove-python", default=sys.executable, help="if datatrove is in another environment")
    parser.add_argument("--run", nargs=4, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.run:
        os.environ["TOKENIZERS_PARALLELISM"] = "false"
        PEERS[options.run[0]](*map(Path, options.run[1:]))
        return 0

    with tempfile.TemporaryDirectory() as temporary:
        scratch, peaks = Path(temporary), []
        for megabytes in (options.mb // 10, options.mb):
            write_corpus(corpus := scratch / f"corpus-{megabytes}", megabytes)
            out = scratch / f"shards-{megabytes}"
            command = [sys.executable, "-m", "tokenbundle", "encode", options.bundle, corpus, "--out", out, "--json"]
            seconds, peak = measure(command, scratch / "log")
            log = (scratch / "log").read_text("utf-8")
            report = json.loads(log[log.index("{\n") :])
            peaks.append(peak)
            print(
                f"tokenbundle, {megabytes} MB: {seconds:.1f} s, {megabytes / seconds:.1f} MB/s, peak {peak:.0f} MB; "
                f"{report['tokens']:,} tokens; after start-up {report['bytes_per_second'] / 1e6:.0f} MB/s, "
                f"{report['tokens_per_second'] / 1e6:.1f}M tokens/s",
                flush=True,
            )
        hours = 1e12 / report["tokens_per_second"] / 3600
        print(f"A trillion tokens: {hours:.1f} hours on these {CORES} cores.", flush=True)
        print(f"Reading and parsing alone, on one core: {reading_speed(corpus):.0f} MB/s.", flush=True)
        met = peaks[1] < 1000 and peaks[1] <= 1.2 * peaks[0]
        ours = digest_of(documents_of("tokenbundle", out))
        for name in options.peers:
            python = options.datatrove_python if name == "datatrove" else sys.executable
            theirs, peak = measure(
                [python, __file__, "--run", name, options.bundle, corpus, scratch / name], scratch / "log"
            )
            same = digest_of(documents_of(name, scratch / name)) == ours
            met = met and same and theirs >= 10 * seconds
            print(
                f"{name}: {theirs:.1f} s, {options.mb / theirs:.1f} MB/s, {peak:.0f} MB in its largest process; "
                f"{theirs / seconds:.1f} times as long; {'the same' if same else 'OTHER'} ids",
                flush=True,
            )
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())

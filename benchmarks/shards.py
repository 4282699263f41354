"""Times `tokenbundle encode` beside gigatoken, `datasets.map` and datatrove on JSON Lines, and measures its memory.

    pip install ".[bench]"
    python benchmarks/shards.py [--mb 2000] [--vocabulary NAME] [--peers NAME...] [--earlier PYTHON]

Each contender is a new process that has all the cores, the same vocabulary and the same files, and is timed from
start to exit. Their ids are compared. It writes up to 8 bytes for each byte of input below the system's temporary
folder, needs Linux, and exits with 1 if a peer's ids differ. A second table has `encode` and `show` of one word.
"""

import argparse
import collections
import hashlib
import itertools
import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import corpora
import numpy as np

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


def run_datasets(vocabulary: Path, corpus: Path, out: Path) -> None:
    """One process on each core, and no attention masks."""
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    import datasets
    from transformers import PreTrainedTokenizerFast

    tokenizer = PreTrainedTokenizerFast(tokenizer_file=str(vocabulary))
    files = sorted(map(str, corpus.iterdir()))
    texts = datasets.load_dataset("json", data_files=files, split="train", cache_dir=str(out))
    texts.map(
        lambda batch: tokenizer(batch["text"], return_attention_mask=False, return_token_type_ids=False),
        batched=True,
        num_proc=CORES,
        remove_columns=["text"],
        cache_file_name=str(out / "ids.arrow"),
    )


def run_datatrove(vocabulary: Path, corpus: Path, out: Path) -> None:
    """Without the shuffling that it does by default, and with batches small enough to fit in memory."""
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    from datatrove.executor import LocalPipelineExecutor
    from datatrove.pipeline.readers import JsonlReader
    from datatrove.pipeline.tokens import DocumentTokenizer

    step = DocumentTokenizer(str(out), str(vocabulary), shuffle_documents=False, batch_size=1000)
    LocalPipelineExecutor([JsonlReader(str(corpus)), step], tasks=CORES, logging_dir=str(out / "logs")).run()


def run_gigatoken(vocabulary: Path, corpus: Path, out: Path) -> None:
    """Its ids are written as narrow as ours, and it waits for the disk as we do. It adds no marker or hash."""
    import awkward
    import gigatoken

    peer = gigatoken.Tokenizer(str(vocabulary))
    rows = peer.encode_files(gigatoken.JsonlFileSource(sorted(corpus.iterdir())))
    out.mkdir()
    ids, dtype = np.asarray(awkward.flatten(rows)), "<u2" if peer.vocab_size <= 1 << 16 else "<i4"
    with (out / "ids").open("wb") as file:
        for start in range(0, len(ids), 1 << 20):
            ids[start : start + (1 << 20)].astype(dtype).tofile(file)
        file.flush()
        os.fsync(file.fileno())
    np.asarray(awkward.num(rows)).tofile(out / "lengths")


PEERS = {"gigatoken": run_gigatoken, "datasets": run_datasets, "datatrove": run_datatrove}


def documents_of(name: str, out: Path, dtype: str) -> Iterator[Any]:
    if name == "tokenbundle":
        import tokenbundle

        manifest = json.loads((out / "manifest.json").read_bytes())
        before, behind = len(manifest["prefix"]), len(manifest["suffix"])
        yield from (ids[before : len(ids) - behind] for ids in tokenbundle.Shards(out))
    elif name == "gigatoken":
        yield from np.split(np.memmap(out / "ids", dtype, "r"), np.fromfile(out / "lengths", "<i8").cumsum()[:-1])
    elif name == "datasets":
        import pyarrow

        for batch in (batch for path in out.glob("ids*.arrow") for batch in pyarrow.ipc.open_stream(path)):
            yield from (row.values.to_numpy() for row in batch["input_ids"])
    else:
        for path in out.glob("*.ds"):
            yield from np.split(np.fromfile(path, dtype), np.fromfile(f"{path}.index", "<i8")[:-1])


def digest_of(documents: Iterable[Any]) -> int:
    """The same for any order of the documents."""
    return sum(int(hashlib.sha256(ids.astype("<u4").tobytes()).hexdigest(), 16) for ids in documents)


def measure(command: list[Any], log: Path) -> tuple[float, float, float]:
    """Seconds, CPU seconds, and the peak memory of the largest process in MB."""
    # On Linux a child starts with its parent's peak, so a small process stands between.
    between = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True, stdout=sys.stderr); "
        "used = resource.getrusage(resource.RUSAGE_CHILDREN); print(used.ru_utime + used.ru_stime, used.ru_maxrss)"
    )
    os.sync()  # Nobody waits for the disk on another's account.
    started = time.perf_counter()
    with log.open("wb") as errors:
        done = subprocess.run([sys.executable, "-S", "-c", between, *command], stdout=subprocess.PIPE, stderr=errors)
    if done.returncode:
        raise SystemExit(log.read_text("utf-8")[-2000:])
    cpu_seconds, peak_kb = map(float, done.stdout.split())
    return time.perf_counter() - started, cpu_seconds, peak_kb * 1024 / 1e6


def one_word(pythons: dict[str, str], bundle: Path, scratch: Path, rounds: int) -> Iterator[list[Any]]:
    (word := scratch / "word.txt").write_text("hello")
    commands = {"encode": [word, "--out", scratch / "word"], "show": ["--text", "hello"]}
    bundles = {name: bundle if python == sys.executable else scratch / name for name, python in pythons.items()}
    for name, own in bundles.items():
        if own != bundle:  # An earlier release may not read this one's bundle.
            measure([pythons[name], "-m", "tokenbundle", "pack", bundle / "tokenizer.json", own], scratch / "log")
    for (command, arguments), (name, python) in itertools.product(commands.items(), pythons.items()):
        runs = []
        for _ in range(rounds + 1):  # The first run may have to compile the modules.
            runs.append(measure([python, "-m", "tokenbundle", command, bundles[name], *arguments], scratch / "log"))
            shutil.rmtree(scratch / "word", ignore_errors=True)
        yield [f"`{command}`, {name}", *np.median(runs[1:], axis=0).tolist()]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.split("\n")[0])
    parser.add_argument("--mb", type=int, default=2000)
    parser.add_argument("--vocabulary", default="gpt2", help="a byte-level one of real_files.py")
    parser.add_argument("--cache", type=Path, default="~/.cache/tokenbundle-tests", help="for the real vocabularies")
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=["gigatoken"], help="the others take minutes")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--datatrove-python", default=sys.executable, help="if datatrove is in another environment")
    parser.add_argument("--earlier", metavar="PYTHON", help="one with an earlier tokenbundle, for the one word")
    parser.add_argument("--run", nargs=4, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.run:
        PEERS[options.run[0]](*map(Path, options.run[1:]))
        return 0
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # An installed package has its modules compiled.

    from encoders import Vocabulary
    from measuring import OURS, print_table
    from real_files import fetch

    with tempfile.TemporaryDirectory() as temporary:
        scratch, (source, given) = Path(temporary), fetch(options.vocabulary, options.cache)
        vocabulary = Vocabulary.packed(options.vocabulary, source, scratch, **given)
        write_corpus(corpus := scratch / "corpus", options.mb)
        out, dtype = scratch / "out", "<u2" if len(vocabulary.ours()) <= 1 << 16 else "<i4"
        commands = {OURS: [sys.executable, "-m", "tokenbundle", "encode", vocabulary.bundle, corpus, "--out", out]}
        for name in options.peers:
            python = options.datatrove_python if name == "datatrove" else sys.executable
            commands[name] = [python, __file__, "--run", name, vocabulary.bare_json, corpus, out]
        runs, digests = collections.defaultdict(list), {}
        for _, (name, command) in itertools.product(range(options.rounds), commands.items()):
            runs[name].append(measure(command, scratch / "log"))
            digests[name] = digests.get(name) or digest_of(documents_of(name, out, dtype))
            shutil.rmtree(out)
        pythons = {"now": sys.executable, **({"earlier": options.earlier} if options.earlier else {})}
        words = list(one_word(pythons, vocabulary.bundle, scratch, options.rounds))
    medians = {name: np.median(each, axis=0).tolist() for name, each in runs.items()}
    rows = [
        [name, seconds, cpu, seconds / medians[OURS][0], peak, str(digests[name] == digests[OURS])]
        for name, (seconds, cpu, peak) in medians.items()
    ]
    print_table(["", "Seconds", "CPU seconds", "Times as long", "Peak memory, MB", "The same ids"], rows)
    print_table(["One word", "Seconds", "CPU seconds", "Peak memory, MB"], words)
    return int(len(set(digests.values())) > 1)


if __name__ == "__main__":
    sys.exit(main())

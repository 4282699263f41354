"""Real vocabularies on the engine, beside the peers: checks everyone's ids, then prints MB a second on one thread.

    python benchmarks/peers.py [--only NAME...] [--peers NAME...] [--nanochat SOURCE] [--new]

In each round a new process loads one encoder. For each corpus in turn it encodes one part, untimed, and then two parts
that it has not seen: one to arrays, and one to lists. With --new it times only arrays, on a new object for each corpus.
"""

import argparse
import os
import statistics
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

os.environ |= {"OPENBLAS_NUM_THREADS": "1", "TRANSFORMERS_VERBOSITY": "error", "RUST_BACKTRACE": "0"}

from corpora import CORPORA, fresh, halves, megabytes, take  # noqa: E402
from encoders import ENCODERS, Encoder, Vocabulary  # noqa: E402
from measuring import OURS, figure_text, in_child, print_table, seconds  # noqa: E402
from real_files import fetch  # noqa: E402

REAL = ("llama3", "llama4", "o200k", "qwen", "tekken", "deepseek", "mistral", "gpt2")
RUNS = {"a letter": "a", "spaces": " ", "digits": "7", "marks": "\u0301"}
Parts = dict[str, list[list[str]]]  # for each corpus, three sets of documents that share none


Right = list[tuple[str, list[int]]]


def wrong_count(encoder: Encoder, right: Right) -> int:
    return sum(list(encoder.one(text)) != ids for text, ids in right)


def one_round(name: str, vocabulary: Vocabulary, corpora: Parts, right: Right) -> dict:
    encoder, found = ENCODERS[name](vocabulary, 1), {}
    for corpus, (first, *unseen) in corpora.items():
        (encoder.arrays or encoder.lists)(first)
        for form, texts in zip(("arrays", "lists"), unseen, strict=True):
            if encode := getattr(encoder, form):
                found[form, corpus] = megabytes(texts) / seconds(encode, fresh(texts))
    return found | {"wrong": wrong_count(encoder, right)}


def round_on_new_objects(name: str, vocabulary: Vocabulary, corpora: Parts, right: Right) -> dict:
    """A peer may keep its cache with the thread, so each object has a process of its own."""

    def timed(texts: list[str]) -> tuple[float, int]:
        encoder = ENCODERS[name](vocabulary, 1)
        encode = encoder.arrays or encoder.lists
        encode(["Hello world"])  # Some build their tables in the first call.
        return megabytes(texts) / seconds(encode, fresh(texts)), wrong_count(encoder, right)

    found = {}
    for corpus, (_, texts, _) in corpora.items():
        if not (result := in_child(partial(timed, texts))):
            return {}
        found["arrays", corpus], found["wrong"] = result
    return found


def measure(vocabulary: Vocabulary, names: list[str], corpora: Parts, rounds: int, new: bool) -> dict[str, dict]:
    """Each encoder's medians. One that cannot load the vocabulary is left out."""
    right = [(text, vocabulary.reference(text)) for parts in corpora.values() for text in take(parts[0], 0.25)]
    runs: dict[str, list[dict]] = {name: [] for name in names}
    for _ in range(rounds):
        for name in list(runs):
            if found := in_child(
                partial(round_on_new_objects if new else one_round, name, vocabulary, corpora, right), limit=120
            ):
                runs[name].append(found)
            else:
                del runs[name]
    if OURS not in runs or runs[OURS][0]["wrong"]:
        raise SystemExit(f"{vocabulary.name}: our ids differ from its own library's")
    return {name: {key: statistics.median(run[key] for run in each) for key in each[0]} for name, each in runs.items()}


def first_call(load: Callable[[], Any]) -> float:
    return seconds(lambda: load()("Hello world")) * 1e3


def growth(vocabulary: Vocabulary) -> list[float]:
    """How much longer 10 MB of one character take than 1 MB."""
    encode = vocabulary.ours().encode_arrays

    def least(text: str) -> float:
        return min(seconds(encode, [text], 1) for _ in range(3))

    return [
        least(char * (10**7 // len(char.encode()))) / least(char * (10**6 // len(char.encode())))
        for char in RUNS.values()
    ]


def single_calls(vocabulary: Vocabulary, rounds: int) -> list[Any]:
    loaders = [vocabulary.ours, *[vocabulary.stock] * (vocabulary.bundle / "tokenizer.json").is_file()]
    times = [statistics.median(in_child(partial(first_call, load)) for _ in range(rounds)) for load in loaders]
    return [vocabulary.name, *[*times, "-"][:2], *in_child(partial(growth, vocabulary), limit=120)]


def cell(speeds: dict[str, dict], key: tuple[str, str]) -> str:
    ours = speeds[OURS][key]
    peer = max(
        (name for name in speeds if name != OURS and key in speeds[name]), key=lambda n: speeds[n][key], default=""
    )
    if not peer:
        return figure_text(ours)
    return f"{figure_text(ours)}, {ours / speeds[peer][key]:.1f}× {peer}" + "†" * bool(speeds[peer]["wrong"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", nargs="+", default=[*REAL, "nanochat"])
    parser.add_argument("--peers", nargs="*", choices=ENCODERS, default=[name for name in ENCODERS if name != OURS])
    parser.add_argument("--nanochat", default=str(Path(__file__).parents[1]), help="default: the root bundle")
    parser.add_argument("--cache", type=Path, default="~/.cache/tokenbundle-tests", help="for the real vocabularies")
    parser.add_argument("--mb", type=float, default=8, help="the size of the first part; the others have half of it")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--new", action="store_true", help="time arrays on new objects, whose caches are empty")
    options = parser.parse_args()

    corpora = {}
    for name in CORPORA:
        first, second = halves(name, options.mb)
        corpora[name] = [first, second[::2], second[1::2]]
    speeds, calls = {}, []
    with tempfile.TemporaryDirectory() as scratch:
        for name in options.only:
            source, given = (options.nanochat, {}) if name == "nanochat" else fetch(name, options.cache)
            vocabulary = Vocabulary.packed(name, source, Path(scratch), **given)
            vocabulary.ours()  # Imports are not timed, nor made again in each process.
            speeds[name] = measure(vocabulary, [OURS, *options.peers], corpora, options.rounds, options.new)
            calls += [] if options.new else [single_calls(vocabulary, options.rounds)]
    wrong = [
        [name, *(int(row[p]["wrong"]) if p in row else "-" for p in options.peers)] for name, row in speeds.items()
    ]
    print_table(["Documents with wrong ids (†)", *options.peers], wrong)
    for form in ["arrays"] if options.new else ["arrays", "lists"]:
        rows = [[name, *(cell(row, (form, corpus)) for corpus in corpora)] for name, row in speeds.items()]
        print_table([f"{form.title()}: MB/s, and over the fastest peer", *corpora], rows)
    if calls:
        header = ["", "Loading and a first call, ms", "The stock class", *(f"10 times as long: {r}" for r in RUNS)]
        print_table(header, calls)


if __name__ == "__main__":
    main()

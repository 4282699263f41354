"""Common calls beside another release of tokenbundle, and without the package beside transformers' stock class.

python benchmarks/releases.py --other OTHER_CHECKOUT/.venv/bin/python [--sources SOURCE...]
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any

from corpora import fresh, halves, take
from measuring import print_table, seconds

PACK = """
import sys, tokenbundle
code = {"code": True} if hasattr(tokenbundle, "HookV1") else {}  # Before that, every bundle had code.
tokenbundle.pack(sys.argv[1], sys.argv[2], tokenizer_only=True, **code)
"""


def calls(tokenizer: Any, texts: list[str], has_engine: bool) -> dict[str, Callable[[], Any]]:
    lines = [text[start : start + 300] for text in texts for start in range(0, len(text), 300)][:4096]
    batches = [lines[start : start + 64] for start in range(0, len(lines), 64)]
    documents, again = fresh(texts), fresh(texts[::-1])
    padded = {"padding": True, "truncation": True, "max_length": 96, "return_tensors": "np"}
    found = {
        "plain batch": lambda: tokenizer(documents, verbose=False),
        "padded batches": lambda: [tokenizer(batch, **padded) for batch in batches],
    }
    if has_engine:
        return found | {"`encode_arrays`": lambda: tokenizer.encode_arrays(again, 1)}
    rows, short = tokenizer(lines[:1000])["input_ids"], [line[:40] for line in lines[:2000]]
    return found | {
        "short calls": lambda: [tokenizer(text) for text in short],
        "short `encode`": lambda: [tokenizer.encode(text) for text in short],
        "`decode`": lambda: [tokenizer.decode(row) for row in rows],
    }


def time_calls(way: str, bundle: str, corpus: str) -> dict[str, float]:
    """Runs in a process of its own. Each call is the best of three."""
    if way != "engine":
        sys.modules["tokenbundle"] = None
    from transformers import AutoTokenizer

    tokenizer, times = AutoTokenizer.from_pretrained(bundle, trust_remote_code=way != "stock"), defaultdict(list)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    texts = take(json.loads(Path(corpus).read_bytes()), 4 if way == "engine" else 0.4)
    for _ in range(3):
        for name, call in calls(tokenizer, texts, way == "engine").items():
            times[name].append(seconds(call))
    return {name: min(each) for name, each in times.items()}


def compare(corpus: Path, rounds: int, *sides: tuple[str, str, Path]) -> dict[str, float]:
    """For each call, the first side's best time over the second's. The sides take turns."""
    environment = os.environ | {"TOKENIZERS_PARALLELISM": "false", "TRANSFORMERS_VERBOSITY": "error"}
    runs: list[list[dict[str, float]]] = [[], []]
    for _ in range(rounds):
        for found, (python, way, bundle) in zip(runs, sides, strict=True):
            command = [python, __file__, "--child", way, str(bundle), str(corpus)]
            found.append(json.loads(subprocess.check_output(command, env=environment)))
    return {name: min(run[name] for run in runs[0]) / min(run[name] for run in runs[1]) for name in runs[0][0]}


def main(options: argparse.Namespace, scratch: Path) -> None:
    (corpus := scratch / "corpus.json").write_text(json.dumps(halves("English", 4)[0]))
    tables: dict[str, dict[str, dict[str, float]]] = defaultdict(dict)
    for number, source in enumerate(options.sources):
        ours, theirs, name = scratch / f"ours{number}", scratch / f"theirs{number}", Path(source).name
        for python, bundle in ((sys.executable, ours), (options.other, theirs)):
            subprocess.run([python, "-c", PACK, source, bundle], check=True, cwd=scratch)
        sides = (sys.executable, "engine", ours), (options.other, "engine", theirs)
        tables["Time, over the other release's"][name] = compare(corpus, options.rounds, *sides)
        if (ours / "tokenizer.json").is_file():
            sides = (sys.executable, "alone", ours), (sys.executable, "stock", ours)
            tables["Time without the package, over the stock class's"][name] = compare(corpus, options.rounds, *sides)
    for title, table in tables.items():
        print_table([title, *next(iter(table.values()))], [[name, *row.values()] for name, row in table.items()])


if __name__ == "__main__":
    if sys.argv[1:2] == ["--child"]:
        print(json.dumps(time_calls(*sys.argv[2:])))
        sys.exit()
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--other", required=True, help="the Python of an environment that has the other release")
    parser.add_argument("--sources", nargs="+", default=["hf://openai-community/gpt2", "dendro"])
    parser.add_argument("--rounds", type=int, default=3)
    with tempfile.TemporaryDirectory() as folder:
        main(parser.parse_args(), Path(folder))

"""Times `verify` on large vocabularies, and the README's rehearsal. Linux only.

python benchmarks/verifying.py [o200k] [million] [rehearsal] [--earlier CHECKOUT]
"""

import argparse
import base64
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil
from measuring import print_table
from real_files import fetch

ROOT = Path(__file__).resolve().parents[1]
COMMAND = [sys.executable, "-m", "tokenbundle"]
MILLION, ROUNDS = 999_990, 3


def measured(command: list[object], *, cwd: Path = ROOT, with_memory: bool = False) -> tuple[float, float]:
    """Seconds, and the peak of all its processes together in MB. Shared pages count once. Watching costs time."""
    start, peak = time.perf_counter(), 0
    with psutil.Popen(list(map(str, command)), cwd=cwd, stdout=subprocess.DEVNULL) as process:
        while with_memory and process.poll() is None:
            with suppress(psutil.Error):
                peak = max(peak, sum(each.memory_full_info().pss for each in (process, *process.children(True))))
            time.sleep(0.2)
        if process.wait():
            raise SystemExit(f"{command} failed")
    return time.perf_counter() - start, peak / 2**20


def write_million(o200k: Path, path: Path) -> Path:
    """o200k's ranks, and then seeded pairs of its words."""
    tokens = dict.fromkeys(base64.b64decode(line.split()[0]) for line in o200k.read_bytes().splitlines())
    heads = [token for token in tokens if token.lstrip(b" ").isalpha()]
    tails, rng = [token for token in heads if token.islower() and token[0] != 32 and len(token) < 5], random.Random(0)
    while len(tokens) < MILLION:
        tokens[rng.choice(heads) + rng.choice(tails)] = None
    path.write_bytes(b"".join(b"%s %d\n" % (base64.b64encode(token), rank) for rank, token in enumerate(tokens)))
    return path


def verifications(name: str, cache: Path) -> Iterator[list[object]]:
    with tempfile.TemporaryDirectory() as folder:
        source, bundle = fetch("o200k", cache)[0], Path(folder, "bundle")
        source = write_million(source, Path(folder, "ranks")) if name == "million" else source
        measured([*COMMAND, "pack", source, bundle, "--pattern", "o200k"])
        command = [*COMMAND, "verify", bundle, "--against", source]
        seconds, peak = measured(command, with_memory=True)
        if name != "million":
            seconds = statistics.median(measured(command)[0] for _ in range(ROUNDS))
        yield [f"verify --against, {name}", seconds, peak]


def rehearsals(earlier: Path | None) -> Iterator[list[object]]:
    """The two checkouts take turns."""
    pythons = {ROOT: sys.executable} | ({earlier: earlier.resolve() / ".venv/bin/python"} if earlier else {})
    arguments = ["upload.py", ".", "demo/nanochat", "--rehearse"]
    rounds = [[measured([python, *arguments], cwd=root)[0] for root, python in pythons.items()] for _ in range(ROUNDS)]
    for root, times in zip(pythons, zip(*rounds, strict=True), strict=True):
        yield [f"make demo, in {root.name}", statistics.median(times), ""]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=["o200k", "million", "rehearsal"])
    parser.add_argument("--earlier", type=Path, help="another checkout, with its .venv, to rehearse in too")
    parser.add_argument("--real-files", type=Path, default=Path("~/.cache/tokenbundle-tests"))
    given = parser.parse_args()
    rows = (rehearsals(given.earlier) if n == "rehearsal" else verifications(n, given.real_files) for n in given.cases)
    print_table(["Command", "Seconds", "Peak of all processes, MB"], [row for some in rows for row in some])


if __name__ == "__main__":
    main()

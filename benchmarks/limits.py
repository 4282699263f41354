"""Encodes 4 MB of one character on each path, and prints the slowest time and the highest peak of memory.

python benchmarks/limits.py SOURCE...
"""

import os
import sys
import tempfile
from functools import partial
from pathlib import Path

from measuring import in_child, memory_mb, print_table, seconds
from transformers import AutoTokenizer

import tokenbundle

CHARS = "a \n1中🦉"
LIMIT_MB = 1024
PATHS = {
    "nanochat": ("native", "portable"),
    "bpe": ("native", "portable"),
    "spiece": ("native", "portable"),
    "curriculum": ("native", "portable"),
}


def measure(bundle: Path, path: str, char: str) -> tuple[float, float]:
    os.environ["TOKENBUNDLE_ENGINE"] = path
    tokenizer = AutoTokenizer.from_pretrained(bundle, trust_remote_code=True)
    text, before = char * (4_000_000 // len(char.encode())), memory_mb()
    return seconds(tokenizer, text), memory_mb("VmHWM") - before


def main() -> None:
    rows = []
    for source in sys.argv[1:]:
        with tempfile.TemporaryDirectory() as bundle:
            family = tokenbundle.pack(source, bundle, tokenizer_only=True, code=True).family
            for path in PATHS.get(family, ["portable"]):
                chars = [char for char in CHARS if family != "character" or " " <= char <= "~"]
                found = [in_child(partial(measure, Path(bundle), path, char), limit=120) for char in chars]
                if None in found:
                    raise SystemExit(f"{source}, {path}: failed on {chars[found.index(None)]!r}")
                time, peak = map(max, zip(*found, strict=True))
                rows.append([Path(source).name, path, time, f"{peak:.0f}" + " **miss**" * (peak > LIMIT_MB)])
    print_table(["4 MB of one character", "Path", "Seconds", "Peak growth, MB"], rows)


if __name__ == "__main__":
    main()

"""Rehearses the upload of a large model, and prints the peak memory of all its processes and its temporary files.

    python benchmarks/large_model.py [GIGABYTES]

The model has a Llama's names and shapes and no trained values. It is written to a temporary folder, which needs room.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil
from measuring import print_table

ROOT = Path(__file__).parents[1]
WIDTH, ROWS, SHARD_BYTES, LIMIT_MB = 4096, 32_768, 5 * 10**9, 1000


def write_shard(path: Path, shapes: dict[str, list[int]]) -> None:
    header, size = {}, 0
    for name, (rows, columns) in shapes.items():
        header[name] = {"dtype": "BF16", "shape": [rows, columns], "data_offsets": [size, size + 2 * rows * columns]}
        size += 2 * rows * columns
    text, block = json.dumps(header).encode(), os.urandom(1 << 20)
    with path.open("wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        for _ in range(size // len(block)):
            file.write(block)


def write_model(folder: Path, gigabytes: float) -> None:
    shards, layer_bytes = [{"model.embed_tokens.weight": [ROWS, WIDTH]}], 2 * ROWS * WIDTH
    for layer in range(int(gigabytes * 1e9 / layer_bytes)):
        if (len(shards[-1]) + 1) * layer_bytes > SHARD_BYTES:
            shards.append({})
        shards[-1][f"model.layers.{layer}.mlp.up_proj.weight"] = [ROWS, WIDTH]
    files = {f"model-{n:05d}-of-{len(shards):05d}.safetensors": shapes for n, shapes in enumerate(shards, 1)}
    for name, shapes in files.items():
        write_shard(folder / name, shapes)
    index = {"weight_map": {tensor: name for name, shapes in files.items() for tensor in shapes}}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))
    config = {"architectures": ["FilledModel"], "model_type": "filled", "vocab_size": ROWS, "hidden_size": WIDTH}
    (folder / "config.json").write_text(json.dumps(config | {"eos_token_id": [32_759, 32_763]}))


def memory_mb(process: psutil.Process) -> float:
    """A page that processes share counts once."""
    total = 0
    with suppress(psutil.Error):
        for each in (process, *process.children(recursive=True)):
            total += each.memory_full_info().pss
    return total / 1e6


def stored_mb(folder: Path) -> float:
    total = 0
    with suppress(OSError):
        for path in folder.rglob("*"):
            total += path.lstat().st_size
    return total / 1e6


def main() -> None:
    with tempfile.TemporaryDirectory() as model, tempfile.TemporaryDirectory() as scratch:
        write_model(Path(model), float(sys.argv[1]) if sys.argv[1:] else 10)
        command = [sys.executable, "-m", "tokenbundle", "upload", ROOT, "you/large", "--model", model, "--rehearse"]
        started, peak_memory, peak_stored = time.perf_counter(), 0.0, 0.0
        process = psutil.Popen(command, env=os.environ | {"TMPDIR": scratch}, stdout=subprocess.DEVNULL)
        while process.poll() is None:
            peak_memory, peak_stored = max(peak_memory, memory_mb(process)), max(peak_stored, stored_mb(Path(scratch)))
            time.sleep(0.2)
        if process.returncode:
            raise SystemExit(f"the rehearsal ended with status {process.returncode}")
        memory = f"{peak_memory:.0f}" + " **miss**" * (peak_memory >= LIMIT_MB)
        row = [stored_mb(Path(model)) / 1000, time.perf_counter() - started, memory, peak_stored]
    print_table(["Weights, GB", "Seconds", "Peak memory of all processes, MB", "Temporary files, MB"], [row])


if __name__ == "__main__":
    main()

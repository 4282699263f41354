"""Measures packing and generation with a random October 2025 checkpoint of the usual size (561 million weights).

    python benchmarks/model.py pack        # peak memory and time of `tokenbundle pack`
    python benchmarks/model.py generate    # against transformers' built-in class, so it needs transformers 5

Each writes up to 7 GB below the system's temporary folder, and exits with 1 if its target is missed.
"""

import argparse
import json
import os
import pickle
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import tiktoken

import tokenbundle
from tokenbundle.models.network import Network, tensor_shapes

NETWORK = Network(sequence_len=2048, vocab_size=65536, n_layer=20, n_head=10, n_kv_head=10, n_embd=1280)
WEIGHTS = "base_checkpoints/d20/model_000001.pt"
# Rows, prompt tokens and new tokens.
WORKLOADS = [(1, 16, 16), (1, 256, 8), (8, 16, 8)]


def write_source(folder: Path, network: Network = NETWORK) -> None:
    import torch

    from tokenbundle.remote.tokenization_nanochat import SPECIAL_TOKENS

    torch.manual_seed(0)
    state = {name: torch.randn(shape) * shape[-1] ** -0.5 for name, shape in tensor_shapes(network).items()}
    state["transformer.wte.weight"] = state["transformer.wte.weight"].bfloat16()
    (folder / WEIGHTS).parent.mkdir(parents=True)
    torch.save(state, folder / WEIGHTS)
    (folder / WEIGHTS).with_name("meta_000001.json").write_text(json.dumps({"model_config": network.model_config}))

    tokens = [bytes([byte]) for byte in range(256)] + [bytes([a, b]) for a in range(256) for b in range(256)]
    ranks = {token: rank for rank, token in enumerate(tokens[: network.vocab_size - len(SPECIAL_TOKENS)])}
    control_ids = {name: len(ranks) + index for index, name in enumerate(SPECIAL_TOKENS)}
    encoding = tiktoken.Encoding("random", pat_str=r"\S+|\s+", mergeable_ranks=ranks, special_tokens=control_ids)
    (folder / "tokenizer").mkdir()
    (folder / "tokenizer/tokenizer.pkl").write_bytes(pickle.dumps(encoding))


def measure_pack(source: Path, scratch: Path) -> bool:
    """The peak is the resident size of the whole command, the mapped checkpoint's pages included."""
    size = (source / WEIGHTS).stat().st_size
    print(
        f"Checkpoint: {size / 1e9:.2f} GB\n\n| Options | Peak memory | Over the checkpoint | Time |\n|---|---|---|---|"
    )
    peaks: list[int] = []
    for options in ([], ["--dtype", "bfloat16"]):
        command = [sys.executable, "-m", "tokenbundle", "pack", source, scratch / f"bundle{len(peaks)}", *options]
        start = time.perf_counter()
        with subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL) as process:
            _, status, usage = os.wait4(process.pid, 0)
        if status:
            sys.exit("pack failed")
        peaks.append(usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024))
        figures = f"{peaks[-1] / 1e9:.2f} GB | {(peaks[-1] - size) / 1e9:.2f} GB | {time.perf_counter() - start:.0f} s"
        print(f"| {' '.join(options) or 'none'} | {figures} |")
    return max(peaks) < size + 1e9


def measure_generation(source: Path, scratch: Path, rounds: int) -> bool:
    """Greedy generation in float32. The two classes take turns, and must give the same tokens."""
    import torch
    import transformers

    models: list[transformers.PreTrainedModel] = []
    for stock in (False, True):
        tokenbundle.pack(source, scratch / f"bundle{len(models)}", stock=stock)
        models.append(
            transformers.AutoModelForCausalLM.from_pretrained(
                scratch / f"bundle{len(models)}", trust_remote_code=not stock
            )
        )
    print(f"transformers {transformers.__version__}, torch {torch.__version__}, {torch.get_num_threads()} threads\n")
    print("| Rows | Prompt | New tokens | Ours | Built-in | Speed ratio |\n|---|---|---|---|---|---|")
    ratios = []
    for rows, prompt, new in WORKLOADS:
        ids = torch.randint(60000, (rows, prompt), generator=torch.Generator().manual_seed(0))
        options = {"attention_mask": torch.ones_like(ids), "min_new_tokens": new, "max_new_tokens": new}
        if not torch.equal(*(model.generate(ids, do_sample=False, **options) for model in models)):
            sys.exit("the two classes give different tokens")
        seconds: tuple[list[float], list[float]] = ([], [])
        for turn in range(rounds):
            for index in (turn % 2, 1 - turn % 2):
                start = time.perf_counter()
                models[index].generate(ids, do_sample=False, **options)
                seconds[index].append(time.perf_counter() - start)
        ours, built_in = map(statistics.median, seconds)
        ratios.append(built_in / ours)
        print(f"| {rows} | {prompt} | {new} | {ours:.2f} s | {built_in:.2f} s | {ratios[-1]:.2f} |", flush=True)
    return min(ratios) >= 1


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=["pack", "generate"])
    parser.add_argument("--rounds", type=int, default=5, help="timed runs of each class; the median is reported")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        # In a process of its own: a child's peak memory starts from that of its parent.
        with ProcessPoolExecutor(1) as pool:
            pool.submit(write_source, scratch / "source").result()
        if arguments.what == "pack":
            return not measure_pack(scratch / "source", scratch)
        return not measure_generation(scratch / "source", scratch, arguments.rounds)


if __name__ == "__main__":
    sys.exit(main())

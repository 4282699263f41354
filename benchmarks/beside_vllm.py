"""New tokens a second from vLLM and from `generate`, with a random model of the latest generation and 12 layers.

    make .venv-vllm/ready
    .venv-vllm/bin/python benchmarks/beside_vllm.py [--dtype bfloat16]

Each request has a prompt of its own, so vLLM's prefix cache is off. Both take a GPU if there is one. With
VLLM_ENABLE_V1_MULTIPROCESSING=0, vLLM runs in one process.
"""

import argparse
import multiprocessing
import os
import random
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from model import write_source

import tokenbundle
from tokenbundle.models.network import Network, generations

SIZES = Network(
    sequence_len=2048, vocab_size=32768, n_layer=12, n_head=6, n_kv_head=6, n_embd=768, window_pattern="SSSL"
)
REQUESTS, PROMPT_TOKENS, NEW_TOKENS = (1, 32), 32, 64
# No usage figures, no look-up of this machine's address, and no other interface.
PRIVATE = {
    "VLLM_NO_USAGE_STATS": "1",
    "DO_NOT_TRACK": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "HF_HUB_OFFLINE": "1",
    "GLOO_SOCKET_IFNAME": "lo",
}
DEFAULTS = {"VLLM_CPU_OMP_THREADS_BIND": "nobind", "VLLM_CPU_KVCACHE_SPACE": "4", "VLLM_LOGGING_LEVEL": "ERROR"}

Rows = list[list[int]]
Results = dict[int, tuple[list[float], Rows]]  # for each number of requests: each round's tokens a second, and the ids


def measure(complete: Callable[[Rows], Rows], rounds: int) -> Results:
    results = {}
    for count in REQUESTS:
        prompts = [random.Random(seed).choices(range(32000), k=PROMPT_TOKENS) for seed in range(count)]
        rates = []
        for _ in range(1 + rounds):
            start = time.perf_counter()
            rows = complete(prompts)
            rates.append(sum(map(len, rows)) / (time.perf_counter() - start))
        results[count] = rates[1:], rows  # The first round warms up.
    return results


def with_generate(bundle: Path, arguments: argparse.Namespace) -> Results:
    import torch
    from transformers import AutoModelForCausalLM

    model = AutoModelForCausalLM.from_pretrained(bundle, trust_remote_code=True, dtype=arguments.dtype)
    model.to("cuda" if torch.cuda.is_available() else "cpu")

    def complete(prompts: Rows) -> Rows:
        ids = torch.tensor(prompts, device=model.device)
        return model.generate(ids, do_sample=False, eos_token_id=None, max_new_tokens=NEW_TOKENS)[
            :, PROMPT_TOKENS:
        ].tolist()

    return measure(complete, arguments.rounds)


def with_vllm(bundle: Path, arguments: argparse.Namespace) -> Results:
    from vllm import LLM, SamplingParams

    engine = LLM(str(bundle), dtype=arguments.dtype, enable_prefix_caching=False, enforce_eager=arguments.eager)
    options = SamplingParams(temperature=0, max_tokens=NEW_TOKENS, ignore_eos=True, detokenize=False)

    def complete(prompts: Rows) -> Rows:
        results = engine.generate([{"prompt_token_ids": ids} for ids in prompts], options, use_tqdm=False)
        return [list(result.outputs[0].token_ids) for result in results]

    try:
        return measure(complete, arguments.rounds)
    finally:
        engine.llm_engine.engine_core.shutdown()


def spelled(rates: list[float]) -> str:
    return f"{statistics.median(rates):.0f} ({min(rates):.0f} to {max(rates):.0f})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--dtype", choices=["float32", "bfloat16"], default="float32")
    parser.add_argument("--rounds", type=int, default=3, help="timed runs; the median and the range are reported")
    parser.add_argument("--eager", action="store_true", help="do not let vLLM compile the model")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="keep the model there, so that vLLM compiles it once")
    arguments = parser.parse_args()
    os.environ |= DEFAULTS | dict(os.environ) | PRIVATE
    with tempfile.TemporaryDirectory() as scratch:
        bundle = (arguments.keep or Path(scratch)) / "bundle"
        if not bundle.exists():
            write_source(Path(scratch, "source"), generations(SIZES)["2026-03-14"])
            tokenbundle.pack(Path(scratch, "source"), bundle)
        results = []
        for job in (with_generate, with_vllm):  # One at a time, each in a new process.
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                results.append(pool.submit(job, bundle, arguments).result())

    print("| Requests | `generate` | vLLM | Ratio | Equal replies |\n|---|---|---|---|---|")
    for count in REQUESTS:
        (plain, plain_rows), (served, served_rows) = (each[count] for each in results)
        equal = sum(a == b for a, b in zip(plain_rows, served_rows, strict=True))
        if arguments.dtype == "float32" and equal < 0.9 * count:  # Rounding may break a tie the other way.
            sys.exit(f"only {equal} of {count} replies are the same from both")
        ratio = statistics.median(served) / statistics.median(plain)
        print(f"| {count} | {spelled(plain)} | {spelled(served)} | {ratio:.2f} | {equal} |")


if __name__ == "__main__":
    main()

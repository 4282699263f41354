"""Timing in child processes, so that no measurement inherits a cache or a warm heap from another. Linux only."""

import gc
import os
import pickle
import signal
import statistics
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

LIMIT_SECONDS = 30
OURS = "tokenbundle"

Job = Callable[[], Mapping[str, float]]


def seconds(function: Callable[..., Any], *arguments: Any) -> float:
    """Wall time of one call. Its result is freed after the clock stops."""
    start = time.perf_counter()
    result = function(*arguments)
    elapsed = time.perf_counter() - start
    del result
    return elapsed


def memory_mb(field: str = "VmRSS") -> float:
    with open("/proc/self/status") as status:
        return next(int(line.split()[1]) for line in status if line.startswith(field)) / 1024


def in_child(job: Callable[[], Any], threads: int = 1, limit: int = LIMIT_SECONDS) -> Any:
    """The job's result from a new process that has `threads` cores, or None if it fails or passes the time limit."""
    gc.freeze()
    reading, writing = os.pipe()
    if (pid := os.fork()) == 0:
        try:
            os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[-threads:])
            os.environ |= {"RAYON_NUM_THREADS": str(threads), "FASTOKENS_BPE_THREADS": str(threads)}
            os.environ["TOKENIZERS_PARALLELISM"] = str(threads > 1).lower()
            signal.alarm(limit)
            with os.fdopen(writing, "wb") as pipe:
                pickle.dump(job(), pipe)
        except BaseException as error:  # A Rust panic is not an Exception.
            os.write(2, f"failed: {type(error).__name__}: {str(error)[:200]}\n".encode())
        finally:
            os._exit(0)
    os.close(writing)
    with os.fdopen(reading, "rb") as pipe:
        data = pipe.read()
    os.waitpid(pid, 0)
    return pickle.loads(data) if data else None


def medians(jobs: Mapping[str, Job], rounds: int, threads: int = 1, contenders: int = 4) -> dict[str, dict[str, float]]:
    """For each time that the jobs give, each job's median. They take turns.

    A job that fails drops out. After the first round, so does one that is not among the `contenders` in any figure.
    """
    figures: dict[str, dict[str, list[float]]] = {}
    running = dict(jobs)
    for _ in range(rounds):
        for name, job in list(running.items()):
            if (result := in_child(job, threads)) is None:
                del running[name]
            for figure, value in (result or {}).items():
                figures.setdefault(figure, {}).setdefault(name, []).append(value)
        best = {name for row in figures.values() for name in sorted(row, key=lambda n: min(row[n]))[:contenders]}
        running = {name: job for name, job in running.items() if name in best or name == OURS}
    return {figure: {name: statistics.median(runs) for name, runs in row.items()} for figure, row in figures.items()}


def print_table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    print("\n| " + " | ".join(header) + " |\n" + "|---" * len(header) + "|")
    for row in rows:
        print("| " + " | ".join(map(figure_text, row)) + " |", flush=True)


def figure_text(value: Any) -> str:
    if not isinstance(value, float):
        return str(value)
    return f"{value:,.0f}" if value >= 100 else f"{value:.1f}" if value >= 10 else f"{value:.2f}"


def against(ratio: float, target: float) -> str:
    return f"{figure_text(ratio)}×" + ("" if ratio >= target else " **miss**")

"""Times the curriculum trainer beside rustbpe on real text, from texts in memory to 32,768 ids.

    python benchmarks/training.py [--mb 100]

rustbpe has all the cores, and the curriculum trainer uses one. It exits with 1 if the curriculum trainer takes over
twice as long, or if its merges are not those that rustbpe learns from the same pieces.
"""

import argparse
import random
import resource
import sys
import time
from collections.abc import Callable
from typing import Any

import corpora
import rustbpe

from tokenbundle.families.trainers.curriculum import FIXED_IDS, learn_stage
from tokenbundle.formats.curriculum_rules import pieces
from tokenbundle.formats.patterns import NANOCHAT_PATTERN

MERGES = 32_768 - FIXED_IDS
WHOLE_RUNS = r"\s*\S+|\s+"  # the curriculum format's pieces, but for its cut at 256 bytes


def timed(name: str, work: Callable[[], Any]) -> tuple[float, Any]:
    started = time.perf_counter()
    result = work()
    print(f"{name}: {(seconds := time.perf_counter() - started):.1f} s", flush=True)
    return seconds, result


def rustbpe_tokens(texts: list[str], pattern: str) -> list[bytes]:
    trainer = rustbpe.Tokenizer()
    trainer.train_from_iterator(iter(texts), 256 + MERGES, pattern=pattern)
    return [bytes(token) for token, _ in trainer.get_mergeable_ranks()][256:]


def tokens_of(merges: list[tuple[int, int]]) -> list[bytes]:
    tokens = [bytes([byte]) for byte in range(256)] + [b""] * (FIXED_IDS - 256)
    for left, right in merges:
        tokens.append(tokens[left] + tokens[right])
    return tokens[FIXED_IDS:]


def is_cut(text: str) -> bool:
    """Whether the format cuts one of the text's runs, which rustbpe's pattern would keep whole."""
    long_runs = (run for run in text.split(" ") if len(run) > 64 and len(run.encode()) > 256)
    return any(not piece[0].isspace() for run in long_runs for piece in list(pieces(run))[1:])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.split("\n")[0])
    parser.add_argument("--mb", type=float, default=100)
    documents = [text for texts in corpora.CORPORA.values() for text in texts() if not is_cut(text)]
    random.Random(0).shuffle(documents)
    texts = corpora.take(documents, parser.parse_args().mb)
    print(f"{sum(len(text.encode()) for text in texts) / 1e6:.1f} MB in {len(texts):,} documents")

    ours, merges = timed("curriculum trainer", lambda: learn_stage(texts, [], MERGES))
    print(
        f"peak memory so far, with the texts: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6:.0f} MB"
    )
    usual, _ = timed("rustbpe, nanochat's pattern", lambda: rustbpe_tokens(texts, NANOCHAT_PATTERN))
    alike, tokens = timed("rustbpe, the same pieces", lambda: rustbpe_tokens(texts, WHOLE_RUNS))
    same = tokens_of(merges) == tokens
    print(f"{ours / usual:.2f} and {ours / alike:.2f} of rustbpe's time; {'the same' if same else 'OTHER'} merges")
    return 0 if same and ours <= 2 * min(usual, alike) else 1


if __name__ == "__main__":
    sys.exit(main())

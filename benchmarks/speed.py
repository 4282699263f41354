"""nanochat and GPT-2 in detail: new objects, two threads, single calls, memory, and what each part costs.

python benchmarks/speed.py [--nanochat SOURCE] [--only SECTION...]
"""

import argparse
import os
import tempfile
from pathlib import Path

os.environ |= {"OPENBLAS_NUM_THREADS": "1", "TRANSFORMERS_VERBOSITY": "error", "RUST_BACKTRACE": "0"}

import speed_bulk  # noqa: E402
import speed_calls  # noqa: E402
from corpora import CORPORA, halves  # noqa: E402
from encoders import Setup, Vocabulary  # noqa: E402

SECTIONS = {
    "arrays": speed_bulk.arrays,
    "lists": speed_bulk.lists,
    "threads": speed_bulk.two_threads,
    "calls": speed_calls.calls,
    "runs": speed_calls.runs,
    "memory": speed_calls.memory,
    "floor": speed_bulk.floor,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--nanochat", default=str(Path(__file__).parents[1]), help="default: the root bundle")
    parser.add_argument("--gpt2", default="hf://openai-community/gpt2")
    parser.add_argument("--only", nargs="+", choices=SECTIONS, default=list(SECTIONS))
    parser.add_argument("--corpora", nargs="+", choices=CORPORA, default=list(CORPORA))
    parser.add_argument("--mb", type=float, default=8, help="the size of each half of a corpus")
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as scratch:
        sources = {"nanochat": options.nanochat, "GPT-2": options.gpt2}
        vocabularies = [Vocabulary.packed(name, source, Path(scratch)) for name, source in sources.items()]
        setup = Setup(vocabularies, {name: halves(name, options.mb) for name in options.corpora}, options.rounds)
        speed_bulk.check_ids(setup)
        for name in options.only:
            SECTIONS[name](setup)


if __name__ == "__main__":
    main()

"""Times the learning of 32,768 ids with GPT-2's pattern beside gigabpe, and gives the peak memory. Linux only.

    python benchmarks/training.py [--mb 139] [--times 10] [--rounds 1] [--rustbpe]

Each figure is one new process on all cores, from its start to its exit. First both only learn, from one text file. Then
the whole `train` command, with its verification, is set against gigabpe's bare call, on that file many times over.
It exits with 1 if a target is missed, or with --rustbpe if the tokens differ from rustbpe's.
"""

import argparse
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import corpora
from measuring import against, in_child, print_table

SIZE, TARGET = 32_768, 2
GIGABPE = f"import sys, gigabpe; gigabpe.train_bpe(sys.argv[1:], vocab_size={SIZE}, pretokenizer='bytelevel')"
# What `train` runs between its start-up and the packing.
LEARN = f"""
import sys
from tokenbundle.engine.learning import CountedPieces, Learner, Splitting, tokens_with
from tokenbundle.texts.places import find_files
from tokenbundle.training.corpus import Reading, TrainingCorpus
corpus = TrainingCorpus(find_files(sys.argv[1:]), Reading())
merges = Learner(CountedPieces(corpus.counted(Splitting("gpt2", in_parts=True))), 256, {SIZE - 256}).merges()
print(tokens_with([bytes([byte]) for byte in range(256)], merges))
"""
RUSTBPE = f"""
import sys, rustbpe
from tokenbundle.engine.learning import in_parts
from tokenbundle.formats.patterns import GPT2_PATTERN
from tokenbundle.texts import read_texts
trainer = rustbpe.Tokenizer()
trainer.train_from_iterator(in_parts(read_texts(sys.argv[1:])), {SIZE}, pattern=GPT2_PATTERN)
print([bytes(token) for token, _ in trainer.get_mergeable_ranks()])
"""


def write_text(path: Path, mb: float) -> None:
    documents = [text for texts in corpora.CORPORA.values() for text in texts()]
    random.Random(0).shuffle(documents)
    path.write_text("\n".join(corpora.take(documents, mb)), "utf-8")


def run(*arguments: object) -> tuple[float, float, bytes]:
    """Seconds, the peak MB of the largest process, and the output."""
    started = time.perf_counter()
    with subprocess.Popen([sys.executable, *map(str, arguments)], stdout=subprocess.PIPE) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"failed: {arguments}\n{output.decode()}")
    return time.perf_counter() - started, usage.ru_maxrss * 1024 / 1e6, output


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--mb", type=float, default=139, help="or as much as the corpora have")
    parser.add_argument("--times", type=int, default=10, help="copies of the text for the whole command")
    parser.add_argument("--rounds", type=int, default=1)
    parser.add_argument("--rustbpe", action="store_true", help="time rustbpe too, and compare its tokens")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        text = Path(scratch, "text.txt")
        in_child(lambda: write_text(text, options.mb), limit=600)  # A child's peak would start from this process's.
        mb, copies = text.stat().st_size / 1e6, [text] * options.times
        command = ["-m", "tokenbundle", "train", *copies, "--vocab-size", SIZE, "--pattern", "gpt2", "--out"]
        run("-m", "compileall", "-q", Path(__file__).parents[1] / "src")  # as an install does
        rounds = [
            [
                run("-c", LEARN, text),
                run("-c", GIGABPE, text),
                run(*command, Path(scratch, str(number))),
                run("-c", GIGABPE, *copies),
            ]
            for number in range(options.rounds)
        ]
        reference = run("-c", RUSTBPE, text) if options.rustbpe else None
    learn, peer, whole, peer_on_copies = (
        [statistics.median(each[at] for each in runs) for at in (0, 1)] for runs in zip(*rounds, strict=True)
    )
    ratios = peer[0] / learn[0], peer_on_copies[0] / whole[0]
    print_table(
        ["", "Seconds", "Peak MB", "gigabpe, seconds", "gigabpe, peak MB", "Speed"],
        [
            [f"learning from {mb:,.0f} MB", *learn, *peer, against(ratios[0], TARGET)],
            [f"`train` on {mb * options.times:,.0f} MB", *whole, *peer_on_copies, against(ratios[1], TARGET)],
        ],
    )
    print(rounds[-1][2][2].decode(), end="")
    if learn[1] > peer[1]:
        print("Learning takes more memory than in gigabpe: **miss**")
    if reference:
        is_same = reference[2] == rounds[0][0][2]
        print(f"rustbpe: {reference[0]:.1f} s, {reference[1]:.0f} MB, {'the same' if is_same else 'OTHER'} tokens")
    return int(min(ratios) < TARGET or learn[1] > peer[1] or (reference is not None and not is_same))


if __name__ == "__main__":
    sys.exit(main())

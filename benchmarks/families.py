"""Each family's call beside the library that it stands in for, on one thread, on English that it has not seen.

python benchmarks/families.py --spiece MODEL... [--nanochat SOURCE]
"""

import argparse
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from corpora import fresh, halves, megabytes, take
from encoders import Vocabulary
from measuring import OURS, against, medians, print_table, seconds
from sentencepiece import SentencePieceProcessor
from transformers import AutoTokenizer, ByT5Tokenizer

import tokenbundle

Load = Callable[[], Callable[[list[str]], Any]]


def speed(load: Load, seen: list[str], unseen: list[str]) -> dict[str, float]:
    encode = load()
    encode(seen)
    return {"time": seconds(encode, fresh(unseen)) / megabytes(unseen)}


def one_by_one(encode: Callable[[str], Any]) -> Callable[[list[str]], Any]:
    return lambda texts: list(map(encode, texts))


def main(options: argparse.Namespace, scratch: Path) -> None:
    english, rows = halves("English", 8), []

    def compare(name: str, source: Any, peer: str, load_peer: Load, mb: float, target: float) -> None:
        tokenbundle.pack(source, bundle := scratch / f"bundle{len(rows)}", tokenizer_only=True, code=True)
        loads = {OURS: partial(AutoTokenizer.from_pretrained, bundle, trust_remote_code=True), peer: load_peer}
        texts = [take(half, mb) for half in english]
        times = medians({who: partial(speed, load, *texts) for who, load in loads.items()}, options.rounds)["time"]
        ratio = against(times[peer] / times[OURS], target)
        rows.append([name, 1 / times[OURS], peer, 1 / times[peer], f"{target:.2g}×", ratio])

    for name, source in (("nanochat", options.nanochat), ("GPT-2", options.gpt2)):
        encoding = Vocabulary.packed(name.split()[-1], source, scratch).tiktoken()
        compare(name, source, "tiktoken", partial(one_by_one, encoding.encode_ordinary), 8, 5)
    compare("Dendro", "dendro", "ByT5Tokenizer", ByT5Tokenizer, 0.5, 10)
    for model in options.spiece:
        library = partial(SentencePieceProcessor(model).encode, num_threads=1)
        compare(f"SentencePiece, {Path(model).name}", model, "sentencepiece", lambda f=library: f, 1, 1 / 1.2)
    print_table(["`tokenizer(texts)`", "MB/s", "Peer", "MB/s", "Target", ""], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--nanochat", default=str(Path(__file__).parents[1]), help="default: the root bundle")
    parser.add_argument("--gpt2", default="hf://openai-community/gpt2")
    parser.add_argument("--spiece", nargs="*", default=[])
    parser.add_argument("--rounds", type=int, default=5)
    with tempfile.TemporaryDirectory() as folder:
        main(parser.parse_args(), Path(folder))

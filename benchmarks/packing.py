"""Times `Shards.dataset` beside TRL's packing, on a set of conversations and on ten times as many.

    pip install ".[bench]" trl
    python benchmarks/packing.py [--chats FILE] [--tokens 10e6] [--length 2048]

Without `--chats`, the conversations are made from the paragraphs of `corpora.py`. They are repeated up to the size.
Both contenders start from ids on disk, in a new process on one core, and give one shuffled pass in batches of 8. TRL
splits what is longer than a row, as we do; by default it would cut the rest off. Memory is the peak, above that after
the imports, of what the process allocated: pages of mapped files are left out. It exits with 1 if ids are lost.
"""

import argparse
import itertools
import json
import math
import random
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import corpora
import datasets
import numpy as np
import pyarrow
from measuring import OURS, in_child, memory_mb, print_table
from torch.utils.data import DataLoader
from trl import pack_dataset
from trl.trainer.sft_trainer import DataCollatorForLanguageModeling

import tokenbundle

BATCH_SIZE = 8
ROOT = Path(__file__).parents[1]


def made_up_chats() -> Iterator[list[dict[str, str]]]:
    paragraphs = [part for text in corpora.english() for part in text.split("\n\n") if part.strip()]
    chance = random.Random(0)
    for _ in range(10_000):
        roles = ["user", "assistant"] * chance.choice([1, 1, 1, 2, 2, 4])
        counts = [1 if role == "user" else chance.randint(1, 6) for role in roles]
        texts = ["\n\n".join(chance.sample(paragraphs, count)) for count in counts]
        yield [{"role": role, "content": text} for role, text in zip(roles, texts, strict=True)]


def save_for_trl(shards: tokenbundle.Shards, folder: Path) -> None:
    ids = np.concatenate(list(shards)).astype(np.int32)
    labels = np.where(np.concatenate([shards.mask(i) for i in range(len(shards))]), ids, -100)
    offsets = np.cumsum([0, *map(len, shards)], dtype=np.int32)
    columns = [pyarrow.ListArray.from_arrays(offsets, values) for values in (ids, labels)]
    datasets.Dataset(pyarrow.table(columns, names=["input_ids", "labels"]), fingerprint="ids").save_to_disk(folder)


def our_loader(folder: Path, length: int) -> Iterable[Any]:
    dataset = tokenbundle.Shards(folder / "shards").dataset(length)
    return DataLoader(dataset, BATCH_SIZE, shuffle=True, collate_fn=dataset.collate)


def trl_loader(folder: Path, length: int) -> Iterable[Any]:
    dataset = pack_dataset(datasets.load_from_disk(folder / "arrow"), length, "bfd_split")
    return DataLoader(dataset, BATCH_SIZE, shuffle=True, collate_fn=DataCollatorForLanguageModeling(pad_token_id=0))


def measure(make_loader: Callable[[], Any]) -> dict[str, float]:
    readings, done = [memory_mb("RssAnon")], threading.Event()

    def watch() -> None:
        while not done.wait(0.01):
            readings.append(memory_mb("RssAnon"))

    threading.Thread(target=watch, daemon=True).start()
    started = time.perf_counter()
    loader = make_loader()
    packed = time.perf_counter()
    id_sum = sum(int(batch["input_ids"].sum()) for batch in loader)  # Both pad with id 0.
    done.set()
    times = {"packing": packed - started, "reading": time.perf_counter() - packed}
    return {**times, "rows": len(loader.dataset), "id_sum": id_sum, "memory": max(readings) - readings[0]}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.split("\n")[0])
    parser.add_argument("--chats", type=Path, help="JSON Lines, each a conversation")
    parser.add_argument("--bundle", default=ROOT, help="default: the root's nanochat tokenizer")
    parser.add_argument("--tokens", type=float, default=10e6, help="about how many, at the smaller size")
    parser.add_argument("--length", type=int, default=2048)
    options = parser.parse_args()
    datasets.disable_progress_bars()
    table, has_lost_ids = [], False
    with tempfile.TemporaryDirectory() as temporary:
        once = Path(temporary, "chats.jsonl")
        text = options.chats.read_text("utf-8-sig") if options.chats else "\n".join(map(json.dumps, made_up_chats()))
        once.write_text(text.rstrip() + "\n", "utf-8")
        report = tokenbundle.encode(options.bundle, once, out=Path(temporary, "once"), chat=True)
        for times in (1, 10):
            (folder := Path(temporary, str(times))).mkdir()
            with (folder / "chats.jsonl").open("wb") as file:
                copies = times * math.ceil(options.tokens / report.tokens)
                file.writelines(itertools.repeat(once.read_bytes(), copies))
            tokenbundle.encode(options.bundle, folder / "chats.jsonl", out=folder / "shards", chat=True)
            save_for_trl(shards := tokenbundle.Shards(folder / "shards"), folder / "arrow")
            tokens, id_sum = shards.token_count, sum(int(ids.sum()) for ids in shards)
            for name, loader in ((OURS, our_loader), ("TRL", trl_loader)):
                if not (found := in_child(partial(measure, partial(loader, folder, options.length)), limit=1800)):
                    return 1
                has_lost_ids |= found["id_sum"] != id_sum
                padding = 100 * (1 - tokens / (found["rows"] * options.length))
                speed = tokens / 1e6 / found["reading"]
                table.append([tokens / 1e6, name, found["packing"], speed, padding, found["memory"]])
    print_table(["Million tokens", "", "Packing, seconds", "Reading, million tokens/s", "Padding, %", "MB"], table)
    return int(has_lost_ids)


if __name__ == "__main__":
    sys.exit(main())

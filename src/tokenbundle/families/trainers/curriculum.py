"""Learns the curriculum format's merges on the engine, stage by stage."""

import dataclasses
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from tqdm import tqdm

from ...errors import BundleError
from ...files import write_json
from ...remote.tokenization_curriculum import HEADER
from ..family import Trainer, TrainingJob

END_OF_TEXT = "<|endoftext|>"
FIXED_IDS = 256 + 1


def learn_stage(texts: Iterable[str], earlier: Sequence[tuple[int, int]], count: int) -> list[tuple[int, int]]:
    """Up to `count` more merges of the curriculum format, each as the pair of ids that it joins."""
    try:
        from ..._engine import Trainer as MergeLearner
    except ImportError as error:
        raise BundleError("this needs the C++ engine", "install tokenbundle again, with a C++20 compiler.") from error
    trainer: Any = MergeLearner(earlier, FIXED_IDS)
    merges: list[tuple[int, int]] = []
    try:
        for text in texts:
            trainer.add(text)
        with tqdm(desc="merging", total=count, unit=" merges", disable=None, leave=False) as progress:
            while step := trainer.learn(min(count - len(merges), 100)):
                merges += step
                progress.update(len(step))
    except (MemoryError, OverflowError) as error:
        raise BundleError("the corpus has too many different pieces to hold in memory", "set --max-mb.") from error
    return merges


def spell_escaped(data: bytes) -> str:
    """A token in the curriculum format: printable ASCII but for `<`, and `<0xNN>` for every other byte."""
    return re.sub(rb"[^ -;=-~]", lambda byte: b"<0x%02X>" % byte[0][0], data).decode()


def write_curriculum(merges: Sequence[tuple[int, int]], stages: list[dict[str, Any]], folder: Path) -> Path:
    tokens = [*(bytes([byte]) for byte in range(256)), END_OF_TEXT.encode()]
    lines = [HEADER, f"# merge_count: {len(merges)}"]
    for left, right in merges:
        lines.append(f"{left} {right} {len(tokens)}")
        tokens.append(tokens[left] + tokens[right])
    vocab = {END_OF_TEXT if i == 256 else spell_escaped(token): i for i, token in enumerate(tokens)}
    write_json(folder / "vocab.json", vocab)
    (folder / "merges.txt").write_bytes("".join(f"{line}\n" for line in lines).encode())
    write_json(folder / "tokenizer_config.json", {"special_tokens": [END_OF_TEXT], "stages": stages})
    return folder


def _learn(job: TrainingJob, folder: Path) -> Path:
    merges: list[tuple[int, int]] = []
    for stage, texts in job.stages:
        wanted = stage.last_id + 1 - stage.first_id
        learned = learn_stage(texts, merges, wanted)
        if len(learned) < wanted:
            raise BundleError(
                f"stage {stage.name!r} has pairs for only {len(learned):,} of its {wanted:,} ids",
                "lower its share or --vocab-size, or add text.",
            )
        merges += learned
    return write_curriculum(merges, [dataclasses.asdict(stage) for stage, _ in job.stages], folder)


TRAINER = Trainer("tokenbundle", _learn, (END_OF_TEXT,), takes_stages=True)

"""Learns the curriculum format's merges on the engine, stage by stage."""

import dataclasses
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ...engine.learning import CountedPieces, Learner, Pair, Splitting, tokens_with
from ...engine.vocabularies import native
from ...errors import BundleError
from ...files import write_json
from ...remote.tokenization_curriculum import HEADER
from ..family import ENGINE_LIBRARY, Trainer, TrainingJob

END_OF_TEXT = "<|endoftext|>"
FIXED_IDS = 256 + 1
SPLITTING = Splitting("curriculum")
_BYTES = [bytes([byte]) for byte in range(256)]


def stage_learner(counter: Any, earlier: Sequence[Pair], count: int) -> Learner:
    """For up to `count` more merges. Each piece starts as the earlier ones leave it."""
    merges = [(left, right, result) for result, (left, right) in enumerate(earlier, FIXED_IDS)]
    encoder = native.Encoder(tokens_with([*_BYTES, b""], earlier), merges, "order", SPLITTING.splitter)
    return Learner(CountedPieces(counter, encoder), FIXED_IDS + len(earlier), count)


def spell_escaped(data: bytes) -> str:
    """A token in the curriculum format: printable ASCII but for `<`, and `<0xNN>` for every other byte."""
    return re.sub(rb"[^ -;=-~]", lambda byte: b"<0x%02X>" % byte[0][0], data).decode()


def write_curriculum(merges: Sequence[tuple[int, int]], stages: list[dict[str, Any]], folder: Path) -> Path:
    tokens = tokens_with([*_BYTES, END_OF_TEXT.encode()], merges)
    lines = [HEADER, f"# merge_count: {len(merges)}"]
    lines += [f"{left} {right} {result}" for result, (left, right) in enumerate(merges, FIXED_IDS)]
    vocab = {END_OF_TEXT if i == 256 else spell_escaped(token): i for i, token in enumerate(tokens)}
    write_json(folder / "vocab.json", vocab)
    (folder / "merges.txt").write_bytes("".join(f"{line}\n" for line in lines).encode())
    write_json(folder / "tokenizer_config.json", {"special_tokens": [END_OF_TEXT], "stages": stages})
    return folder


def _learn(jobs: Sequence[TrainingJob]) -> list[Path]:
    """Each stage's text is counted once. Each size is learned apart, since its stages end at other ids."""
    merges_by_job: list[list[Pair]] = [[] for _ in jobs]
    for index, (_, corpus) in enumerate(jobs[0].stages):
        counter = corpus.counted(SPLITTING)
        for job, merges in zip(jobs, merges_by_job, strict=True):
            stage = job.stages[index][0]
            learner = stage_learner(counter, merges, wanted := stage.last_id + 1 - stage.first_id)
            if job is jobs[-1]:
                del counter
            if len(learned := learner.merges()) < wanted:
                raise BundleError(
                    f"stage {stage.name!r} has pairs for only {len(learned):,} of its {wanted:,} ids",
                    "lower its share or --vocab-size, or add text.",
                )
            merges += learned
            del learner
    return [
        write_curriculum(merges, [dataclasses.asdict(stage) for stage, _ in job.stages], job.folder)
        for job, merges in zip(jobs, merges_by_job, strict=True)
    ]


TRAINER = Trainer(lambda _: ENGINE_LIBRARY, _learn, (END_OF_TEXT,), takes_stages=True, pattern=lambda _: r"\s*\S+")

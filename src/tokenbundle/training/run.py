"""`train`: a corpus to a verified bundle that records what it was trained on."""

import dataclasses
import importlib.metadata
import json
import math
import re
import time
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any

from ..bundle.workspace import workspace
from ..errors import BundleError
from ..families import FAMILIES, TRAINED_BY_DEFAULT, Lesson, Stage
from ..families.family import Trainer
from ..packing import PackOptions, pack_local
from ..remote.bundle_bpe import MAX_IDS
from ..report import VerifyReport
from ..scratch import scratch_folder
from ..texts.places import Place, Places, as_list, find_files
from ..texts.reading import Reader, bytes_of
from ..verification import Repo, VerifyOptions, verify_repo
from .feed import Feed

_MAX_RECORDED_FILES = 1000


@dataclass(frozen=True)
class TrainReport:
    """If `ok` is false, `verified` says why, and nothing was written."""

    out: str
    ok: bool
    family: str
    vocab_size: int
    files: int
    text_bytes: int
    seconds: float  # reading and learning
    stages: tuple[Stage, ...]
    skipped_count: int
    skipped: tuple[str, ...]
    notes: tuple[str, ...]
    verified: VerifyReport


def plan_stages(specs: Sequence[str], first: int, vocab_size: int) -> list[tuple[Stage, str]]:
    """Each `NAME=SHARE:CORPUS` as a stage and its corpus. The shares divide the ids from `first` on."""
    names, shares, corpora = [], [], []
    for spec in specs:
        if not (found := re.fullmatch(r"([^=]+)=([0-9]{1,9}\.?[0-9]*|\.[0-9]+)(%?):(.+)", spec, re.DOTALL)):
            raise BundleError(f"--stage {spec!r}: write it as NAME=SHARE:CORPUS, such as english=0.6:books/.")
        if found[1] in names:
            raise BundleError(f"--stage {found[1]!r} is named twice; put its files in one folder, or use a glob.")
        names.append(found[1])
        shares.append(float(found[2]) / (100 if found[3] else 1))
        corpora.append(found[4])
    total = sum(shares)
    if not any(math.isclose(total, whole, rel_tol=0.0101) for whole in (1, 100)):  # Thirds may be written 0.33.
        raise BundleError(f"the stages' shares add up to {total:g}; make them add up to 1, or to 100.")
    ends = [first + round((vocab_size - first) * so_far / total) for so_far in accumulate(shares)]
    stages = []
    for name, share, (start, end) in zip(names, shares, pairwise([first, *ends]), strict=True):
        if start == end:
            raise BundleError(f"--stage {name!r} gets no id; raise its share or --vocab-size.")
        stages.append(Stage(name, round(share / total, 6), start, end - 1))
    return list(zip(stages, corpora, strict=True))


def _record(trainer: Trainer, feed: Feed, stages: Sequence[Stage], description: str | None) -> dict[str, Any]:
    records = feed.records
    text_bytes = sum(record["text_bytes"] for record in records)
    names = ", ".join(record["name"] for record in records[:3])
    more = f" and {len(records) - 3:,} more files" if len(records) > 3 else ""
    size = f"{text_bytes / 1e6:,.1f} MB" if text_bytes >= 100_000 else f"{text_bytes:,} bytes"
    return {
        "description": description or f"{size} of text from {names}{more}",
        "trainer": f"{trainer.library} {importlib.metadata.version(trainer.library)}",
        "field": feed.reader.field,
        "text_bytes": text_bytes,
        "file_count": len(records),
        "files": records[:_MAX_RECORDED_FILES],
        "skipped_count": feed.reader.skipped_count,
        "stages": [dataclasses.asdict(stage) for stage in stages],
    }


def _trainer_for(family: str, vocab_size: int, corpus: list[Place], stages: Sequence[str], unigram: bool) -> Trainer:
    """The family's trainer, if it can honour the options."""
    trainers = {each: each.trainer for each in FAMILIES if each.trainer}
    if not (trainer := next((trainer for each, trainer in trainers.items() if each.name == family), None)):
        names = ", ".join(each.name for each in trainers)
        raise BundleError(f"the family {family!r} cannot be trained; choose from {names}.")
    if not (fixed := trainer.fixed_ids) < vocab_size <= MAX_IDS:
        raise BundleError(
            f"--vocab-size is {vocab_size:,}; give {fixed + 1} to {MAX_IDS:,}, since the bytes and control tokens "
            f"take {fixed} ids."
        )
    if stages and not trainer.takes_stages:
        able = next(each for each, other in trainers.items() if other.takes_stages)
        raise BundleError(f"only {able.noun} has stages; pass --family {able.name}.")
    if stages and corpus:
        raise BundleError(f"{corpus[0]}: it belongs to no stage; with --stage, each stage names its own corpus.")
    if unigram and not trainer.takes_unigram:
        able = next(each for each, other in trainers.items() if other.takes_unigram)
        raise BundleError(f"only {able.noun} has unigram models; pass --family {able.name}.")
    return trainer


def train(
    corpus: Places = (),
    *,
    vocab_size: int,
    out: Place,
    family: str = TRAINED_BY_DEFAULT.name,
    stages: Sequence[str] = (),
    unigram: bool = False,
    field: str = "text",
    max_mb: float | None = None,
    skip_bad: bool = False,
    description: str | None = None,
) -> TrainReport:
    """Learns exactly `vocab_size` ids, control tokens included. OUT must be new or empty.

    `stages` are written as on the command line: `["english=0.7:books/", "code=0.3:src/**/*.py"]`.
    """
    corpus, stages, folder = as_list(corpus), [stages] if isinstance(stages, str) else stages, Path(out).expanduser()
    trainer = _trainer_for(family, vocab_size, corpus, stages, unigram)
    if out == "":
        raise BundleError("--out is empty; write . for the current folder.")
    max_bytes = math.inf if max_mb is None else bytes_of(max_mb, "--max-mb")
    feed = Feed(
        Reader(field=field, in_parts=True, skip_bad=skip_bad), max_bytes, mends_surrogates=trainer.mends_surrogates
    )
    with workspace(folder, must_be_empty=True) as space, scratch_folder() as scratch:
        staging = space.staging
        whole = [(Stage("all", 1.0, trainer.fixed_ids, vocab_size - 1), corpus)]
        places = plan_stages(stages, trainer.fixed_ids, vocab_size) if stages else whole
        files = {stage: find_files(place, feed.notes) for stage, place in places}
        plan = list(files) if trainer.takes_stages else []
        texts = [(stage, feed.texts(found, stage.name if plan else None)) for stage, found in files.items()]
        (source := scratch / "source").mkdir()
        started = time.perf_counter()
        source = trainer.learn(Lesson(vocab_size, texts, unigram), source)
        seconds = time.perf_counter() - started
        record = _record(trainer, feed, plan, description)
        packed = pack_local(source, staging, PackOptions(training=record))
        sample = Path(scratch, "sample.jsonl")
        sample.write_text("".join(json.dumps({"text": text}) + "\n" for text in feed.sample), "utf-8")
        verified = verify_repo(Repo.local(staging, str(folder)), VerifyOptions(source, [sample]))
        if verified.ok:
            space.fill()
    return TrainReport(
        out=str(folder),
        ok=verified.ok,
        family=family,
        vocab_size=packed.vocab_size,
        files=record["file_count"],
        text_bytes=record["text_bytes"],
        seconds=seconds,
        stages=tuple(plan),
        skipped_count=feed.reader.skipped_count,
        skipped=tuple(feed.reader.skipped),
        notes=tuple(feed.notes),
        verified=verified,
    )

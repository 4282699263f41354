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

from typing_extensions import Unpack

from ..bundle.workspace import workspace
from ..errors import BundleError
from ..families import FAMILIES, TRAINED_BY_DEFAULT, Keywords, Options, Stage, TrainingJob, family_to_train
from ..families.chats.templates import check_markers
from ..families.family import Trainer
from ..formats.basics import MAX_IDS
from ..packing import CardOptions, PackOptions, pack_local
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
            raise BundleError(f"--stage {found[1]!r} is named twice", "put its files in one folder, or use a glob.")
        names.append(found[1])
        shares.append(float(found[2]) / (100 if found[3] else 1))
        corpora.append(found[4])
    total = sum(shares)
    if not any(math.isclose(total, whole, rel_tol=0.0101) for whole in (1, 100)):  # Thirds may be written 0.33.
        raise BundleError(f"the stages' shares add up to {total:g}", "make them add up to 1, or to 100.")
    ends = [first + round((vocab_size - first) * so_far / total) for so_far in accumulate(shares)]
    stages = []
    for name, share, (start, end) in zip(names, shares, pairwise([first, *ends]), strict=True):
        if start == end:
            raise BundleError(f"--stage {name!r} gets no id", "raise its share or --vocab-size.")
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


def _trainer_for(family: str, corpus: list[Place], stages: Sequence[str], unigram: bool, options: Options) -> Trainer:
    """The family's trainer, if it can honour the options."""
    trainers = {each: each.trainer for each in FAMILIES if each.trainer}
    if not (trainer := next((trainer for each, trainer in trainers.items() if each.name == family), None)):
        names = ", ".join(each.name for each in trainers)
        raise BundleError(f"the family {family!r} cannot be trained", f"choose from {names}.")
    if stages and not trainer.takes_stages:
        able = next(each for each, other in trainers.items() if other.takes_stages)
        raise BundleError(f"only {able.noun} has stages", f"pass --family {able.name}.")
    if stages and corpus:
        raise BundleError("it belongs to no stage", "with --stage, each stage names its own corpus.", place=corpus[0])
    if unigram and not trainer.takes_unigram:
        able = next(each for each, other in trainers.items() if other.takes_unigram)
        raise BundleError(f"only {able.noun} has unigram models", f"pass --family {able.name}.")
    able = next(each for each, other in trainers.items() if other.takes_nfc)
    if (options.pattern and not trainer.takes_pattern) or (options.nfc and not trainer.takes_nfc):
        flag = "--nfc" if options.nfc else "--pattern"
        raise BundleError(f"the family {family!r} takes no {flag}", f"leave that out, or pass --family {able.name}.")
    if trainer is not able.trainer and (placed := [name for name, i in options.special.items() if i is not None]):
        raise BundleError(
            f"the family {family!r} numbers {placed[0]!r} itself", f"give no id, or pass --family {able.name}."
        )
    return trainer


def _with_marker_tokens(options: Options, trainer: Trainer, vocab_size: int) -> tuple[Options, list[str]]:
    """A marker that is not a control token becomes one. Also gives all those that the family does not have."""
    unlisted = {name: None for name in options.markers.values() if name not in options.special}
    special = {**options.special, **{name: i for name, i in unlisted.items() if name not in trainer.control_tokens}}
    new_tokens = [name for name in special if name not in trainer.control_tokens]
    if not (fixed := trainer.fixed_ids + len(new_tokens)) < vocab_size <= MAX_IDS:
        raise BundleError(
            f"--vocab-size is {vocab_size:,}",
            f"give {fixed + 1} to {MAX_IDS:,}, since the bytes and control tokens take {fixed} ids.",
        )
    return dataclasses.replace(options, special=special), new_tokens


def train(
    corpus: Places = (),
    *,
    vocab_size: int,
    out: Place,
    family: str = TRAINED_BY_DEFAULT,
    stages: Sequence[str] = (),
    unigram: bool = False,
    field: str = "text",
    max_mb: float | None = None,
    skip_bad: bool = False,
    description: str | None = None,
    license: str | None = None,
    **options: Unpack[Keywords],
) -> TrainReport:
    """Learns exactly `vocab_size` ids, control tokens included. OUT must be new or empty.

    The family is nanochat, or bpe with a pattern or control tokens of one's own. `stages` are written
    as on the command line: `["english=0.7:books/", "code=0.3:src/**/*.py"]`.
    """
    corpus, stages, folder = as_list(corpus), [stages] if isinstance(stages, str) else stages, Path(out).expanduser()
    given, card = Options.of(options), CardOptions(license)
    family = family_to_train(family, given)
    trainer = _trainer_for(family, corpus, stages, unigram, given)
    given, new_tokens = _with_marker_tokens(given, trainer, vocab_size)
    if given.chat_template is not None:  # Its roles are checked when it is packed.
        tokens = [*trainer.control_tokens, *new_tokens]
        check_markers(given.chat_template, tokens, dict.fromkeys(("bos_token", "eos_token"), " "), "the vocabulary")
    own_size = vocab_size - len(new_tokens)
    if out == "":
        raise BundleError("--out is empty", "write . for the current folder.")
    max_bytes = math.inf if max_mb is None else bytes_of(max_mb, "--max-mb")
    feed = Feed(
        Reader(field=field, in_parts=True, skip_bad=skip_bad), max_bytes, mends_surrogates=trainer.mends_surrogates
    )
    with workspace(folder, must_be_empty=True) as space, scratch_folder() as scratch:
        staging = space.staging
        whole = [(Stage("all", 1.0, trainer.fixed_ids, own_size - 1), corpus)]
        places = plan_stages(stages, trainer.fixed_ids, own_size) if stages else whole
        files = {stage: find_files(place, feed.notes) for stage, place in places}
        plan = list(files) if trainer.takes_stages else []
        texts = [(stage, feed.texts(found, stage.name if plan else None)) for stage, found in files.items()]
        (source := scratch / "source").mkdir()
        started = time.perf_counter()
        source = trainer.learn(TrainingJob(own_size, texts, unigram, given, new_tokens), source)
        seconds = time.perf_counter() - started
        record = _record(trainer, feed, plan, description)
        packed = pack_local(source, staging, PackOptions(given, card=card, training=record))
        sample = Path(scratch, "sample.jsonl")
        sample.write_text("".join(json.dumps({"text": text}) + "\n" for text in feed.sample), "utf-8")
        verified = verify_repo(Repo.local(staging, str(folder)), VerifyOptions(source, [sample], source=given))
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

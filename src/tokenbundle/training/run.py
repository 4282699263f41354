"""`train`: a corpus to a verified bundle that records what it was trained on."""

import dataclasses
import importlib.metadata
import json
import math
import re
import sys
import time
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any

from tqdm import tqdm
from typing_extensions import Unpack

from ..bundle.workspace import workspace
from ..errors import BundleError
from ..families import FAMILIES, TRAINED_BY_DEFAULT, Keywords, Options, Stage, TrainingJob, family_to_train
from ..families.chats.templates import check_markers
from ..families.family import ENGINE_LIBRARY, Trainer
from ..formats.basics import MAX_IDS
from ..llamacpp.splits import forewarning
from ..packing import CardOptions, PackOptions, pack_local
from ..report import VerifyReport
from ..scratch import scratch_folder
from ..shards.runners import cluster_at
from ..texts.places import Place, Places, as_list, find_files
from ..texts.reading import MAX_LISTED, bytes_of
from ..verification import Repo, VerifyOptions, verify_repo
from ..verification.launcher import Launcher
from .corpus import Reading, TrainingCorpus
from .feed import Feed

_MAX_RECORDED_FILES = 1000


@dataclass(frozen=True)
class TrainedBundle:
    out: str
    vocab_size: int
    stages: tuple[Stage, ...]
    verified: VerifyReport


@dataclass(frozen=True)
class TrainReport:
    """If `ok` is false, `verified` says why, and nothing was written.

    `bundles` has one for each size, up to the first that failed. `vocab_size`, `stages` and `verified` are the last's.
    """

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
    bundles: tuple[TrainedBundle, ...] = ()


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


def _record(library: str, feeds: Sequence[Feed], stages: Sequence[Stage], description: str | None) -> dict[str, Any]:
    """There is a feed for each stage, or a single one with no stages."""
    marks = [{"stage": stage.name} for stage in stages] or [{}]
    records: list[dict[str, Any]] = [
        record | mark for feed, mark in zip(feeds, marks, strict=True) for record in feed.records
    ]
    text_bytes = sum(record["text_bytes"] for record in records)
    names = ", ".join(record["name"] for record in records[:3])
    more = f" and {len(records) - 3:,} more files" if len(records) > 3 else ""
    size = f"{text_bytes / 1e6:,.1f} MB" if text_bytes >= 100_000 else f"{text_bytes:,} bytes"
    return {
        "description": description or f"{size} of text from {names}{more}",
        "trainer": f"{library} {importlib.metadata.version(library)}",
        "field": feeds[0].reader.field,
        "text_bytes": text_bytes,
        "file_count": len(records),
        "files": records[:_MAX_RECORDED_FILES],
        "skipped_count": sum(feed.reader.skipped_count for feed in feeds),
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
    if options.split or options.unk is not None:
        raise BundleError("--split and --unk describe a table that you already have", "leave them out, or use `pack`.")
    able = next(each for each, other in trainers.items() if other.takes_nfc)
    if (options.pattern and not trainer.takes_pattern) or (options.nfc and not trainer.takes_nfc):
        flag = "--nfc" if options.nfc else "--pattern"
        raise BundleError(f"the family {family!r} takes no {flag}", f"leave that out, or pass --family {able.name}.")
    if trainer is not able.trainer and (placed := [name for name, i in options.special.items() if i is not None]):
        raise BundleError(
            f"the family {family!r} numbers {placed[0]!r} itself", f"give no id, or pass --family {able.name}."
        )
    return trainer


def _with_marker_tokens(options: Options, trainer: Trainer) -> tuple[Options, list[str]]:
    """A marker that is not a control token becomes one. Also gives all those that the family does not have."""
    unlisted = {name: None for name in options.markers.values() if name not in options.special}
    special = {**options.special, **{name: i for name, i in unlisted.items() if name not in trainer.control_tokens}}
    new_tokens = [name for name in special if name not in trainer.control_tokens]
    return dataclasses.replace(options, special=special), new_tokens


def _sizes(vocab_size: int | Sequence[int], fixed_ids: int) -> list[int]:
    sizes = sorted(set(vocab_size)) if isinstance(vocab_size, Iterable) else [vocab_size]
    for size in sizes or [0]:
        if not fixed_ids < size <= MAX_IDS:
            raise BundleError(
                f"--vocab-size is {size:,}",
                f"give {fixed_ids + 1} to {MAX_IDS:,}, since the bytes and control tokens take {fixed_ids} ids.",
            )
    return sizes


def _corpora(
    places: Sequence[Any], reading: Reading, notes: list[str], scheduler: str | None, stack: ExitStack
) -> list[TrainingCorpus]:
    files = [find_files(place, notes) for place in places]
    if scheduler and files[0][0].spool:
        raise BundleError("workers cannot read an iterable", "save it to files, or leave --scheduler out.")
    cluster = stack.enter_context(cluster_at(scheduler)) if scheduler else None
    return [TrainingCorpus(found, reading, cluster) for found in files]


def train(
    corpus: Places = (),
    *,
    vocab_size: int | Sequence[int],
    out: Place,
    family: str = TRAINED_BY_DEFAULT,
    stages: Sequence[str] = (),
    unigram: bool = False,
    field: str = "text",
    max_mb: float | None = None,
    skip_bad: bool = False,
    description: str | None = None,
    license: str | None = None,
    scheduler: str | None = None,
    **options: Unpack[Keywords],
) -> TrainReport:
    """Learns exactly `vocab_size` ids, control tokens included. OUT must be new or empty.

    The family is nanochat, or bpe with a pattern or control tokens of one's own. `stages` are written
    as on the command line: `["english=0.7:books/", "code=0.3:src/**/*.py"]`. Several sizes come from one reading
    of the corpus, each in `OUT/SIZE`.
    """
    corpus, stages, folder = as_list(corpus), [stages] if isinstance(stages, str) else stages, Path(out).expanduser()
    given, card = Options.of(options), CardOptions(license)
    family = family_to_train(family, given)
    trainer = _trainer_for(family, corpus, stages, unigram, given)
    given, new_tokens = _with_marker_tokens(given, trainer)
    sizes, library = _sizes(vocab_size, trainer.fixed_ids + len(new_tokens)), trainer.library(given)
    if scheduler and library != ENGINE_LIBRARY:
        raise BundleError(
            f"this vocabulary is learned by {library}, which runs on one machine", "leave --scheduler out."
        )
    if given.chat_template is not None:  # Its roles are checked when it is packed.
        tokens = [*trainer.control_tokens, *new_tokens]
        check_markers(given.chat_template, tokens, dict.fromkeys(("bos_token", "eos_token"), " "), "the vocabulary")
    if out == "":
        raise BundleError("--out is empty", "write . for the current folder.")
    max_bytes = math.inf if max_mb is None else bytes_of(max_mb, "--max-mb")
    reading = Reading(field, skip_bad, max_bytes, trainer.mends_surrogates)
    own_sizes = [size - len(new_tokens) for size in sizes]
    plans = [
        plan_stages(stages, trainer.fixed_ids, size)
        if stages
        else [(Stage("all", 1.0, trainer.fixed_ids, size - 1), corpus)]
        for size in own_sizes
    ]
    if note := forewarning(trainer.pattern(given), nfc=given.nfc, unigram=unigram):
        tqdm.write(note, sys.stderr)
    notes: list[str] = []
    with (
        workspace(folder, must_be_empty=True) as space,
        scratch_folder() as scratch,
        Launcher(sys.executable) as launcher,
    ):
        with ExitStack() as stack:
            corpora = _corpora([place for _, place in plans[0]], reading, notes, scheduler, stack)
            jobs = []
            for size, plan in zip(own_sizes, plans, strict=True):
                (own_folder := scratch / str(size) / "source").mkdir(parents=True)
                texts = [(stage, each) for (stage, _), each in zip(plan, corpora, strict=True)]
                jobs.append(TrainingJob(size, texts, own_folder, unigram, given, new_tokens))
            started = time.perf_counter()
            sources = trainer.learn(jobs)
            seconds = time.perf_counter() - started
        launcher.warm_up()  # Packing leaves a core free for the process that verifies to start on.
        feeds, sample, bundles = [each.feed for each in corpora], scratch / "sample.jsonl", []
        sample.write_text("".join(json.dumps({"text": text}) + "\n" for feed in feeds for text in feed.sample), "utf-8")
        for size, job, source in zip(sizes, jobs, sources, strict=True):
            name = str(size) if len(sizes) > 1 else ""
            recorded_stages = tuple(stage for stage, _ in job.stages if trainer.takes_stages)
            record = _record(library, feeds, recorded_stages, description)
            packed = pack_local(source, space.staging / name, PackOptions(given, card=card, training=record))
            checks = VerifyOptions(source, [sample], source=given, launcher=launcher)
            verified = verify_repo(Repo.local(space.staging / name, str(folder / name)), checks)
            bundles.append(TrainedBundle(str(folder / name), packed.vocab_size, recorded_stages, verified))
            if not verified.ok:
                break
        else:
            space.fill()
    return TrainReport(
        out=str(folder),
        ok=verified.ok,
        family=family,
        vocab_size=packed.vocab_size,
        files=record["file_count"],
        text_bytes=record["text_bytes"],
        seconds=seconds,
        stages=recorded_stages,
        skipped_count=record["skipped_count"],
        skipped=tuple(line for feed in feeds for line in feed.reader.skipped)[:MAX_LISTED],
        notes=(*notes, *(note for feed in feeds for note in feed.notes)),
        verified=verified,
        bundles=tuple(bundles),
    )

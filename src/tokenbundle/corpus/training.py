"""`train`: a corpus to a verified bundle that records what it was trained on."""

import dataclasses
import hashlib
import importlib.metadata
import json
import math
import re
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any

from tqdm import tqdm

from ..bundle.workspace import workspace
from ..commands import verify
from ..errors import BundleError
from ..packing import PackOptions, pack_local
from ..remote.bundle_bpe import MAX_IDS
from ..report import VerifyReport
from ..scratch import scratch_folder
from . import learning
from .places import CorpusFile, Place, Places, as_list, find_files
from .reading import Reader, Span, bytes_of

_LIBRARIES = {"nanochat": "rustbpe", "spiece": "sentencepiece", "curriculum": "tokenbundle"}
_MAX_RECORDED_FILES = 1000


@dataclass(frozen=True)
class Stage:
    """A stage of a curriculum, and the ids that it learned: `first_id` to `last_id`, both included."""

    name: str
    share: float
    first_id: int
    last_id: int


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


class _Feed:
    """Gives a trainer its texts, and keeps the record of them. Names are recorded without their folders."""

    def __init__(self, reader: Reader, max_bytes: float, *, mends_surrogates: bool) -> None:
        self.reader, self._max_bytes, self._mends_surrogates = reader, max_bytes, mends_surrogates
        self.records: list[dict[str, Any]] = []
        self.sample: list[str] = []  # for `verify`
        self.notes: list[str] = []

    def texts(self, files: list[CorpusFile], stage: str | None = None) -> Iterator[str]:
        taken, sample_end = 0, len(self.sample) + 50
        total = sum(file.size_bytes for file in files)
        with tqdm(desc="reading", total=total, unit="B", unit_scale=True, disable=None, leave=False) as progress:
            for file in files:
                digest, before = hashlib.sha256(), taken
                for data in self._utf8_texts(file, progress):
                    room = self._max_bytes - taken
                    text = data.decode() if len(data) <= room else data[: int(room)].decode("utf-8", "ignore")
                    digest.update(data if len(data) <= room else text.encode())
                    taken += int(min(len(data), room))
                    if len(self.sample) < sample_end:
                        self.sample.append(text[:2000])
                    yield text
                    if taken >= self._max_bytes:
                        break
                record = {"name": file.name, "text_bytes": taken - before, "text_sha256": digest.hexdigest()}
                self.records.append(record | ({"stage": stage} if stage else {}))
                if taken >= self._max_bytes:
                    self.notes.append(f"Reading stopped at --max-mb, in {file}.")
                    break
        if not taken:
            cause = f" ({self.reader.skipped[0]})" if self.reader.skipped else ""
            raise BundleError(f"{files[0]}: the corpus has no text{cause}; check the files and --field.")

    def _utf8_texts(self, file: CorpusFile, progress: Any) -> Iterator[bytes]:
        for batch in self.reader.batches(Span(file), progress.update):
            for text, line in zip(batch.documents, batch.lines, strict=True):
                try:
                    yield text.encode()
                except UnicodeEncodeError as error:
                    if self._mends_surrogates:
                        yield text.encode("utf-16", "surrogatepass").decode("utf-16", "replace").encode()
                    else:
                        self.reader.reject(file, line, f"the text has a lone surrogate at position {error.start}")


def plan_stages(specs: Sequence[str], vocab_size: int) -> list[tuple[Stage, str]]:
    """Each `NAME=SHARE:CORPUS` as a stage and its corpus. The shares divide the ids that are learned."""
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
    first = learning.FIXED_IDS["curriculum"]
    ends = [first + round((vocab_size - first) * so_far / total) for so_far in accumulate(shares)]
    stages = []
    for name, share, (start, end) in zip(names, shares, pairwise([first, *ends]), strict=True):
        if start == end:
            raise BundleError(f"--stage {name!r} gets no id; raise its share or --vocab-size.")
        stages.append(Stage(name, round(share / total, 6), start, end - 1))
    return list(zip(stages, corpora, strict=True))


def _learn_curriculum(feed: _Feed, stages: dict[Stage, list[CorpusFile]], folder: Path) -> Path:
    merges: list[tuple[int, int]] = []
    for stage, files in stages.items():
        wanted = stage.last_id + 1 - stage.first_id
        learned = learning.learn_stage(feed.texts(files, stage.name), merges, wanted)
        if len(learned) < wanted:
            raise BundleError(
                f"stage {stage.name!r} has pairs for only {len(learned):,} of its {wanted:,} ids; "
                "lower its share or --vocab-size, or add text."
            )
        merges += learned
    return learning.write_curriculum(merges, [dataclasses.asdict(stage) for stage in stages], folder)


def _record(family: str, feed: _Feed, stages: Sequence[Stage], description: str | None) -> dict[str, Any]:
    records = feed.records
    text_bytes = sum(record["text_bytes"] for record in records)
    names = ", ".join(record["name"] for record in records[:3])
    more = f" and {len(records) - 3:,} more files" if len(records) > 3 else ""
    size = f"{text_bytes / 1e6:,.1f} MB" if text_bytes >= 100_000 else f"{text_bytes:,} bytes"
    return {
        "description": description or f"{size} of text from {names}{more}",
        "trainer": f"{_LIBRARIES[family]} {importlib.metadata.version(_LIBRARIES[family])}",
        "field": feed.reader.field,
        "text_bytes": text_bytes,
        "file_count": len(records),
        "files": records[:_MAX_RECORDED_FILES],
        "skipped_count": feed.reader.skipped_count,
        "stages": [dataclasses.asdict(stage) for stage in stages],
    }


def _check_options(family: str, vocab_size: int, corpus: list[Place], stages: Sequence[str], unigram: bool) -> None:
    if family not in _LIBRARIES:
        raise BundleError(f"the family {family!r} cannot be trained; choose from {', '.join(_LIBRARIES)}.")
    if not (fixed := learning.FIXED_IDS[family]) < vocab_size <= MAX_IDS:
        raise BundleError(
            f"--vocab-size is {vocab_size:,}; give {fixed + 1} to {MAX_IDS:,}, since the bytes and control tokens "
            f"take {fixed} ids."
        )
    if stages and family != "curriculum":
        raise BundleError("only a curriculum has stages; pass --family curriculum.")
    if stages and corpus:
        raise BundleError(f"{corpus[0]}: it belongs to no stage; with --stage, each stage names its own corpus.")
    if unigram and family != "spiece":
        raise BundleError("only SentencePiece has unigram models; pass --family spiece.")


def train(
    corpus: Places = (),
    *,
    vocab_size: int,
    out: Place,
    family: str = "nanochat",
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
    _check_options(family, vocab_size, corpus, stages, unigram)
    if out == "":
        raise BundleError("--out is empty; write . for the current folder.")
    max_bytes = math.inf if max_mb is None else bytes_of(max_mb, "--max-mb")
    feed = _Feed(
        Reader(field=field, in_parts=True, skip_bad=skip_bad), max_bytes, mends_surrogates=family == "nanochat"
    )
    with workspace(folder, must_be_empty=True) as space, scratch_folder() as scratch:
        staging = space.staging
        files = [] if stages else find_files(corpus, feed.notes)
        plan: dict[Stage, list[CorpusFile]] = {}
        if stages:
            plan = {stage: find_files(place, feed.notes) for stage, place in plan_stages(stages, vocab_size)}
        elif family == "curriculum":
            plan = {Stage("all", 1.0, learning.FIXED_IDS[family], vocab_size - 1): files}
        (source := Path(scratch, "source")).mkdir()
        started = time.perf_counter()
        if family == "nanochat":
            source = learning.learn_nanochat(feed.texts(files), vocab_size, source)
        elif family == "spiece":
            kind = "unigram" if unigram else "bpe"
            source = learning.learn_spiece(feed.texts(files), vocab_size, source, model_type=kind)
        else:
            source = _learn_curriculum(feed, plan, source)
        seconds = time.perf_counter() - started
        record = _record(family, feed, list(plan), description)
        packed = pack_local(source, staging, PackOptions(training=record))
        sample = Path(scratch, "sample.jsonl")
        sample.write_text("".join(json.dumps({"text": text}) + "\n" for text in feed.sample), "utf-8")
        verified = dataclasses.replace(verify(staging, against=source, corpus=[sample]), target=str(folder))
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

"""A stage's files as a trainer takes them: as texts, or as pieces that threads or Dask workers have counted.

Files are read side by side, each from its start to its end, since its hash is recorded. What has been read is counted
on further threads. Counts add up in any order, so who does the work has no bearing on the vocabulary.
"""

import math
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from dataclasses import dataclass
from itertools import accumulate, groupby
from typing import Any

from ..engine.learning import Splitting, within_memory
from ..engine.vocabularies import native
from ..errors import BundleError
from ..shards.runners import Cluster, Threads, progress_bar
from ..texts.places import CorpusFile
from ..texts.reading import Reader
from .feed import Feed

_WAITING_BATCHES = 4  # That many threads keep up with one that reads.
# Small files go together. A worker sends back each different piece of its group, so groups should be few and large.
_GROUPS, _MAX_GROUP_BYTES = 64, 1 << 30


@dataclass(frozen=True)
class Reading:
    """How a corpus is read."""

    field: str = "text"
    skip_bad: bool = False
    max_bytes: float = math.inf
    mends_surrogates: bool = False

    def feed(self, *, packed: bool) -> Feed:
        reader = Reader(field=self.field, in_parts=True, skip_bad=self.skip_bad, packed=packed)
        return Feed(reader, self.max_bytes, mends_surrogates=self.mends_surrogates)


@dataclass(frozen=True)
class _Counting:
    """What the tasks in one process share."""

    reading: Reading
    splitting: Splitting
    counter: Any
    pool: Executor


def _count(job: _Counting, files: Sequence[CorpusFile], threads: int, advance: Callable[[int], Any]) -> Feed:
    feed = job.reading.feed(packed=True)
    waiting: deque[Future[None]] = deque()
    for texts in feed.batches(files, advance):
        waiting.append(job.pool.submit(job.counter.add, job.splitting.normalised(texts)))
        if len(waiting) > _WAITING_BATCHES:
            waiting.popleft().result()
    for future in waiting:
        future.result()
    return feed


def _count_on_worker(
    settings: tuple[Reading, Splitting], files: Sequence[CorpusFile], threads: int, advance: Callable[[int], Any]
) -> tuple[Feed, bytes]:
    reading, splitting = settings
    with ThreadPoolExecutor(threads) as pool:
        job = _Counting(reading, splitting, splitting.counter(), pool)
        return _count(job, files, threads, advance), job.counter.save()


def _size(files: Sequence[CorpusFile]) -> int:
    return sum(file.size_bytes for file in files)


class TrainingCorpus:
    """It can be read once, in either way. `feed` then has the record of what was read."""

    def __init__(self, files: list[CorpusFile], reading: Reading, cluster: Cluster | None = None) -> None:
        self._files, self._reading, self._cluster = files, reading, cluster
        self.feed = reading.feed(packed=False)

    def texts(self) -> Iterator[str]:
        with progress_bar("reading", [_size(self._files)]) as progress:
            for texts in self.feed.batches(self._files, progress.update):
                yield from texts
        self._refuse_if_empty()

    def counted(self, splitting: Splitting) -> Any:
        """The engine's counter, with all pieces in it."""
        counter = splitting.counter()
        with within_memory():
            for feed in self._on_cluster(splitting, counter) if self._cluster else self._on_threads(splitting, counter):
                self.feed.extend(feed)
        self._refuse_if_empty()
        return counter

    def _groups(self) -> list[list[CorpusFile]]:
        if self._reading.max_bytes < math.inf:  # Where it ends is known only once all before has been read.
            return [self._files]
        size = min(_size(self._files) // _GROUPS + 1, _MAX_GROUP_BYTES)
        starts = accumulate((file.size_bytes for file in self._files), initial=0)
        placed = zip(starts, self._files, strict=False)
        return [[file for _, file in group] for _, group in groupby(placed, lambda each: each[0] // size)]

    def _on_threads(self, splitting: Splitting, counter: Any) -> list[Feed]:
        groups, cores = self._groups(), native.usable_cores()
        with ThreadPoolExecutor(cores) as pool:
            job = _Counting(self._reading, splitting, counter, pool)
            if len(groups) > 1:
                return Threads(cores).run("counting", _count, job, groups, list(map(_size, groups)))
            with progress_bar(
                "counting", [_size(self._files)]
            ) as progress:  # A caller's generator stays on its thread.
                return [_count(job, self._files, cores, progress.update)]

    def _on_cluster(self, splitting: Splitting, counter: Any) -> list[Feed]:
        assert self._cluster
        groups, feeds = self._groups(), {}
        settings, sizes = (self._reading, splitting), list(map(_size, groups))
        for index, (feed, saved) in self._cluster.as_finished("counting", _count_on_worker, settings, groups, sizes):
            counter.add_saved(saved)
            feeds[index] = feed
        return [feeds[index] for index in sorted(feeds)]

    def _refuse_if_empty(self) -> None:
        if not self.feed.text_bytes:
            cause = f" ({self.feed.reader.skipped[0]})" if self.feed.reader.skipped else ""
            raise BundleError(f"the corpus has no text{cause}", "check the files and --field.", place=self._files[0])

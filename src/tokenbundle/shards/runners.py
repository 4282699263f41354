"""Runs the same tasks on local threads or on a Dask cluster.

A task is `function(shared, item, threads, advance)`. It may use `threads` threads, and tells `advance` of its progress.
Results come in the order of the items.
"""

import math
import pickle
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, Protocol

from tqdm import tqdm

from ..errors import BundleError
from ..extras import optional_package
from ..redaction import plain_url, reason

Task = Callable[[Any, Any, int, Callable[[int], Any]], Any]

CONNECT_SECONDS = 15


class Runner(Protocol):
    def run(self, label: str, task: Task, shared: Any, items: Sequence[Any], sizes: Sequence[int]) -> list[Any]: ...


def progress_bar(label: str, sizes: Sequence[int]) -> Any:
    return tqdm(desc=label, total=sum(sizes), unit="B", unit_scale=True, disable=None, leave=False)


class Threads:
    def __init__(self, count: int) -> None:
        self._count = count

    def run(self, label: str, task: Task, shared: Any, items: Sequence[Any], sizes: Sequence[int]) -> list[Any]:
        """A failure stops the later items only, so the error is always that of the first bad item."""
        last_wanted, lock = len(items), threading.Lock()

        def run_item(index: int) -> Any:
            nonlocal last_wanted

            def advance(size: int) -> None:
                with lock:
                    if index > last_wanted:
                        raise CancelledError
                    progress.update(size)

            advance(0)
            try:  # When there are fewer items than threads, the engine uses the others.
                return task(shared, items[index], math.ceil(self._count / len(items)), advance)
            except BaseException:
                with lock:
                    last_wanted = min(last_wanted, index)
                raise

        with progress_bar(label, sizes) as progress, ThreadPoolExecutor(self._count) as pool:
            try:
                return list(pool.map(run_item, range(len(items))))
            finally:
                last_wanted = -1


def _on_worker(task: Task, shared: Any, item: Any) -> Any:
    try:
        return task(shared, item, 1, lambda _: None)
    except BundleError as error:
        return BundleError(str(error))  # As a result it reaches the user without a traceback in the worker's log.


class Cluster:
    def __init__(self, client: Any, address: str) -> None:
        self._client, self._address = client, address

    def run(self, label: str, task: Task, shared: Any, items: Sequence[Any], sizes: Sequence[int]) -> list[Any]:
        results = dict(self.as_finished(label, task, shared, items, sizes))
        return [results[index] for index in range(len(items))]

    def as_finished(
        self, label: str, task: Task, shared: Any, items: Sequence[Any], sizes: Sequence[int]
    ) -> Iterator[tuple[int, Any]]:
        """Each item's index and result, for results that are too large to hold together."""
        distributed, client = optional_package("distributed", "cluster"), self._client
        if not items:
            return
        # Scattered data would die with its worker. The result of a task is made again.
        loaded = client.submit(pickle.loads, pickle.dumps(shared), pure=False)
        futures = [client.submit(_on_worker, task, loaded, item, pure=False) for item in items]
        indexes = {future.key: index for index, future in enumerate(futures)}
        finished = distributed.as_completed(futures, loop=client.loop)
        del futures  # A result that is still held is worked out again if its worker dies.
        with progress_bar(label, sizes) as progress:
            for future in finished:
                index = indexes[future.key]
                yield index, self._result(future)
                future.release()
                progress.update(sizes[index])

    def _result(self, future: Any) -> Any:
        try:
            result = future.result()
        except Exception as error:  # Whatever a worker raised, or Dask's word for a lost worker or scheduler.
            raise BundleError(
                f"a task failed ({type(error).__name__}: {reason(error)})",
                "see that the workers are up and have the same packages as this machine, and run it again.",
                place=self._address,
            ) from None
        if isinstance(result, BundleError):
            raise result
        return result


@contextmanager
def cluster_at(address: str) -> Iterator[Cluster]:
    """`address` is the scheduler's, or the path of its scheduler file. Unfinished tasks are dropped at the end."""
    distributed = optional_package("distributed", "cluster")
    where = {"scheduler_file" if address.endswith(".json") else "address": address}
    try:
        if "scheduler_file" in where:
            open(address, "rb").close()  # Dask would wait for it without end.
        client = distributed.Client(**where, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise BundleError(
            f"no Dask scheduler answers ({reason(error)})", "check the address.", place=plain_url(address)
        ) from None
    with client:
        yield Cluster(client, plain_url(address))

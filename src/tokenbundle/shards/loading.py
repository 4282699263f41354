"""Reads the shards that `encode` wrote. It needs only NumPy, and torch for batches."""

import functools
import operator
import os
from bisect import bisect_right
from collections.abc import Iterator
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import BundleError
from ..extras import optional_package
from ..texts.places import explained
from .folder import UNFINISHED
from .indexed import DTYPES, parse_index
from .manifest import MASKS, NAME, parse_manifest

_OPEN_FILES = 128  # Each map holds a file descriptor.
_REMEDY = "run `encode` again to restore it."


class Shards:
    """The documents in a local folder of shards, in the corpus's order. It can be pickled, for a DataLoader's workers.

    shards = Shards("data")
    ids = shards[0]  # a read-only NumPy array, with the document's markers
    for batch in shards.batches(8, 2048, seed=0): ...
    """

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self._folder = Path(folder).expanduser().absolute()
        if not (path := self._folder / NAME).is_file():
            if (self._folder / UNFINISHED).is_dir():
                raise BundleError("the shards are unfinished", "run the same `encode` again.", place=folder)
            raise BundleError(f"no {NAME}", "name a local folder that `encode` wrote.", place=folder)
        with explained(path, "check the path."):
            recipe, shards = parse_manifest(path.read_bytes(), path)
        self._shards = [shard for shard in shards if shard.documents]
        for name, size in (item for shard in self._shards for item in shard.file_sizes(recipe).items()):
            with explained(self._folder / name, _REMEDY):
                if (found := (self._folder / name).stat().st_size) != size:
                    raise BundleError(f"it has {found:,} bytes of {size:,}", _REMEDY, place=self._folder / name)
        self._dtype, self._chat = recipe.dtype, recipe.chat
        self._first_documents = [0, *accumulate(shard.documents for shard in self._shards)]
        self._first_tokens = [0, *accumulate(shard.tokens for shard in self._shards)]
        self._mapped = functools.lru_cache(_OPEN_FILES)(self._map)
        self._offsets = functools.lru_cache(_OPEN_FILES)(self._read_offsets)
        self.fingerprint: str = recipe.fingerprint
        self.vocab_size: int = recipe.vocab_size
        self.token_count: int = self._first_tokens[-1]

    def __reduce__(self) -> Any:
        return type(self), (self._folder,)

    def _map(self, shard: int, masks: bool) -> np.ndarray:
        path = (self._folder / MASKS if masks else self._folder) / f"{self._shards[shard].name}.bin"
        with explained(path, _REMEDY):
            return np.asarray(np.memmap(path, DTYPES["uint8" if masks else self._dtype], "r"))

    def _read_offsets(self, shard: int) -> np.ndarray:
        path = self._folder / f"{self._shards[shard].name}.idx"
        with explained(path, _REMEDY):
            offsets = parse_index(path.read_bytes(), self._dtype, path)
        if offsets[-1] != self._shards[shard].tokens:
            raise BundleError("it is the index of another shard", "delete it and run `encode` again.", place=path)
        return offsets

    def __len__(self) -> int:
        return self._first_documents[-1]

    def _document(self, index: int, masks: bool) -> np.ndarray:
        if not -len(self) <= (index := operator.index(index)) < len(self):
            raise IndexError(f"there is no document {index} among {len(self)}")
        index %= len(self)
        shard = bisect_right(self._first_documents, index) - 1
        index -= self._first_documents[shard]
        start, end = self._offsets(shard)[index : index + 2]
        return self._mapped(shard, masks)[start:end]

    def __getitem__(self, index: int) -> np.ndarray:
        return self._document(index, False)

    def __iter__(self) -> Iterator[np.ndarray]:
        return map(self.__getitem__, range(len(self)))

    def mask(self, index: int) -> np.ndarray:
        """For each id of a document, whether it is trained on. Outside chats, all are."""
        return self._document(index, True) != 0 if self._chat else np.ones(len(self[index]), bool)

    def _window(self, start: int, length: int, masks: bool) -> np.ndarray:
        parts = []
        while length:
            shard = bisect_right(self._first_tokens, start) - 1
            parts.append(self._mapped(shard, masks)[start - self._first_tokens[shard] :][:length])
            start, length = start + len(parts[-1]), length - len(parts[-1])
        return np.concatenate(parts)

    def batches(
        self,
        batch_size: int,
        length: int,
        *,
        seed: int | None = None,
        rank: int = 0,
        world_size: int = 1,
        skip: int = 0,
    ) -> Iterator[dict[str, Any]]:
        """One pass over all ids, as `input_ids`, `target_ids` and `loss_mask`: tensors of `batch_size` by `length`.

        Documents run on from row to row. `seed` shuffles the rows. Every rank gets the same number of batches, and what
        is left over is left out. `skip` passes over a rank's first batches, to resume.
        """
        torch = optional_package("torch", "model")
        if min(batch_size, length) < 1 or skip < 0 or not 0 <= rank < world_size:
            raise BundleError("batch_size and length must be 1 or more, skip 0 or more, and rank below world_size.")
        rows = max(self.token_count - 1, 0) // length
        if not (steps := rows // (batch_size * world_size)):
            needed = batch_size * world_size * length + 1
            raise BundleError(f"one step needs {needed:,} ids, and there are {self.token_count:,}.", place=self._folder)
        order: Any = range(rows) if seed is None else np.random.RandomState(seed).permutation(rows)

        def batch(step: int) -> dict[str, Any]:
            first = (step * world_size + rank) * batch_size
            starts = [int(row) * length for row in order[first : first + batch_size]]
            ids = np.stack([self._window(start, length + 1, False) for start in starts])
            trained = np.ones((batch_size, length), bool)
            if self._chat:
                trained = np.stack([self._window(start + 1, length, True) for start in starts]) != 0
            arrays = {"input_ids": ids[:, :-1].astype(np.int64), "target_ids": ids[:, 1:].astype(np.int64)}
            return {name: torch.from_numpy(array) for name, array in {**arrays, "loss_mask": trained}.items()}

        return map(batch, range(skip, steps))

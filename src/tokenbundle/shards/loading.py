"""Reads the shards that `encode` wrote. It needs only NumPy, and torch for batches and datasets."""

import functools
import math
import numbers
import operator
import os
from bisect import bisect_right
from collections.abc import Iterator, Mapping
from itertools import accumulate, combinations
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ..errors import BundleError
from ..extras import optional_package
from ..texts.places import explained
from .folder import UNFINISHED
from .indexed import DTYPES, parse_index
from .manifest import NAME, parse_manifest, streams
from .ordering import held_out

if TYPE_CHECKING:
    from .dataset import PackedDataset

_OPEN_FILES = 128  # Each map holds a file descriptor.
_REMEDY = "run `encode` again to restore it."


class Shards:
    """The documents in a local folder of shards, in the corpus's order. It can be pickled, for a DataLoader's workers.

    shards = Shards("data")
    ids = shards[0]  # a read-only NumPy array, with the document's markers
    dataset = shards.dataset(2048)  # packed rows, for a Trainer or a DataLoader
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
        self._recipe, self._streams, self._chat = recipe, streams(recipe), recipe.chat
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
        stream = self._streams[1 if masks else 0]
        path = self._folder / f"{stream.prefix}{self._shards[shard].name}.bin"
        with explained(path, _REMEDY):
            return np.asarray(np.memmap(path, DTYPES[stream.dtype], "r", stream.header_bytes))

    def _read_offsets(self, shard: int) -> np.ndarray:
        path = self._folder / f"{self._shards[shard].name}.idx"
        with explained(path, _REMEDY):
            offsets = parse_index(path.read_bytes(), self._recipe.dtype, self._streams[0].header_bytes, path)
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

    def _pieces(self, starts: np.ndarray, lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The ids of some parts of documents, joined, and whether each is trained on."""
        ids, masks = [], []
        for start, length in zip(starts.tolist(), lengths.tolist(), strict=True):
            shard = bisect_right(self._first_tokens, start) - 1
            start -= self._first_tokens[shard]
            ids.append(self._mapped(shard, False)[start : start + length])
            if self._chat:
                masks.append(self._mapped(shard, True)[start : start + length])
        return np.concatenate(ids), np.concatenate(masks) != 0 if masks else np.ones(lengths.sum(), bool)

    def _split(self, validation: float) -> tuple[np.ndarray, np.ndarray]:
        """Each document's length, and whether it is held out."""
        lengths, held = [np.zeros(0, np.int64)], [np.zeros(0, bool)]
        for shard in range(len(self._shards)):  # Nothing is cached, so only one shard is in memory at a time.
            offsets = self._read_offsets(shard)
            lengths.append(np.diff(offsets))
            if validation:
                held.append(held_out(self._map(shard, False), offsets, validation))
        return np.concatenate(lengths), np.concatenate(held) if validation else np.zeros(len(self), bool)

    def _check_same_tokenizer(self, other: "Shards") -> None:
        ours, theirs = self._recipe, other._recipe
        if not (ours.is_first_format or theirs.is_first_format):
            if ours.tokenizer_fingerprint != theirs.tokenizer_fingerprint:
                cause = f"its tokenizer ({theirs.bundle}) is not that of {self._folder} ({ours.bundle})"
                raise BundleError(cause, "encode both with one bundle.", place=other._folder)
        elif ours.fingerprint != theirs.fingerprint:
            cause = f"its tokenizer, markers or chat template are not those of {self._folder}"
            remedy = "an earlier release did not record which; encode both again with one bundle."
            raise BundleError(cause, remedy, place=other._folder)

    def dataset(
        self, length: int, *, seed: int = 0, validation: float = 0.0, tokens: int | None = None
    ) -> "PackedDataset":
        """The documents, packed by best fit into shuffled rows of `length`. Only a longer document is split.

        `validation` is the share of documents to hold out. `tokens` sets the dataset's size, which by default is one
        pass over the documents.
        """
        return self.mixture({self: 1}, length, seed=seed, validation=validation, tokens=tokens)

    @staticmethod
    def mixture(
        weights: Mapping[Any, float], length: int, *, seed: int = 0, validation: float = 0.0, tokens: int | None = None
    ) -> "PackedDataset":
        """As `dataset`, from folders (paths or `Shards`) whose shares of the tokens are in proportion to their weights.

        By default the dataset is just long enough to hold all of every folder, so the others are repeated.
        """
        optional_package("torch", "model")
        from .dataset import PackedDataset, PackedFolder, row_counts

        _check_mixture(weights, length, validation, tokens)
        sources = [folder if isinstance(folder, Shards) else Shards(folder) for folder in weights]
        for first, second in combinations(sources, 2):
            first._check_same_tokenizer(second)
        trained, held = [], []
        for shards in sources:
            lengths, is_held = shards._split(validation)
            if is_held.all():
                raise BundleError("no document is left to train on", "lower `validation`.", place=shards._folder)
            starts = np.cumsum(lengths) - lengths
            trained.append(PackedFolder(shards._pieces, starts[~is_held], lengths[~is_held], length))
            if is_held.any():
                held.append(PackedFolder(shards._pieces, starts[is_held], lengths[is_held], length))
        if validation and not held:
            raise BundleError(f"a share of {validation} holds out no document", "raise `validation`.")
        held_dataset = PackedDataset(held, list(map(len, held)), 0) if held else None
        counts = row_counts(trained, [float(weight) for weight in weights.values()], tokens)
        return PackedDataset(trained, counts, operator.index(seed), held_dataset)


def _check_mixture(weights: Mapping[Any, float], length: int, validation: float, tokens: int | None) -> None:
    if not isinstance(weights, Mapping) or not weights:
        raise BundleError("a mixture needs folders with weights", 'give a dict such as {"web": 0.7, "chats": 0.3}.')
    for folder, weight in weights.items():
        if not (isinstance(weight, numbers.Real) and 0 < float(weight) < math.inf):
            place = folder._folder if isinstance(folder, Shards) else folder
            raise BundleError(f"its weight is {weight!r}", "give a number above 0, or leave it out.", place=place)
    if not isinstance(length, numbers.Integral) or length < 2:
        raise BundleError(f"length is {length!r}", "give a whole number of 2 or more.")
    if not 0 <= validation < 1:
        raise BundleError(f"validation is {validation}", "give a share of the documents, such as 0.01.")
    if tokens is not None and not length <= tokens < math.inf:
        raise BundleError(f"tokens is {tokens}", f"give at least one row's length, {length}.")

"""A PyTorch dataset of packed rows, from one folder of shards or from a mixture of several."""

import importlib
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset

from ..errors import BundleError
from . import ordering, rows
from .best_fit import best_fit, cut

# Gives the ids of some pieces, joined, and whether each id is trained on. It takes their starts and lengths.
ReadPieces = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]


class PackedFolder:
    """Which pieces of one folder's documents make each row. It holds 16 bytes for a piece, and no ids."""

    def __init__(self, read: ReadPieces, starts: np.ndarray, lengths: np.ndarray, row_length: int) -> None:
        self._read, self.row_length = read, row_length
        self.documents, self.tokens = len(lengths), int(lengths.sum())
        self.split_documents = int(np.count_nonzero(lengths > row_length))
        starts, lengths = cut(starts, lengths, row_length)
        row_of = best_fit(lengths, row_length)
        by_row = np.argsort(row_of, kind="stable")
        self._starts, self._lengths = starts[by_row], lengths[by_row]
        self._first_pieces = np.concatenate([[0], np.cumsum(np.bincount(row_of))])

    def __len__(self) -> int:
        return len(self._first_pieces) - 1

    def row(self, index: int) -> dict[str, np.ndarray]:
        pieces = slice(*self._first_pieces[index : index + 2])
        ids, trained = self._read(self._starts[pieces], self._lengths[pieces])
        return rows.row_arrays(ids, trained, self._lengths[pieces], self.row_length)


def row_counts(folders: Sequence[PackedFolder], weights: Sequence[float], tokens: int | None) -> list[int]:
    """How many rows each folder gives to a pass. The weights are shares of the tokens, so padding does not count."""
    shares = [weight / sum(weights) for weight in weights]
    total = tokens or max(folder.tokens / share for folder, share in zip(folders, shares, strict=True))
    passes = [total * share / folder.tokens for folder, share in zip(folders, shares, strict=True)]
    return [max(round(times * len(folder)), 1) for folder, times in zip(folders, passes, strict=True)]


@dataclass(frozen=True)
class _RankBatches:
    """The row numbers of one rank's part of each step."""

    steps: range
    global_batch_size: int
    part: range

    def __len__(self) -> int:
        return len(self.steps)

    def __iter__(self) -> Iterator[list[int]]:
        return ([step * self.global_batch_size + place for place in self.part] for step in self.steps)


class _Passes(Dataset):
    """A dataset's passes, one after another without end."""

    def __init__(self, arrays: Callable[[int], dict[str, np.ndarray]]) -> None:
        self._arrays = arrays

    def __getitem__(self, index: int) -> dict[str, torch.Tensor]:
        return rows.row_tensors(self._arrays(index))


class PackedDataset(Dataset):
    """Shuffled rows with `input_ids`, `labels` and `position_ids`. `Shards.dataset` and `Shards.mixture` make one.

    `validation` is the dataset of the documents that were held out, or None.
    """

    collate = staticmethod(rows.collate)

    def __init__(
        self, folders: list[PackedFolder], counts: list[int], seed: int, validation: "PackedDataset | None" = None
    ) -> None:
        self._folders, self._counts, self._seed, self.validation = folders, counts, seed, validation
        self.documents = sum(folder.documents for folder in folders)
        self.split_documents = sum(folder.split_documents for folder in folders)
        self.passes = [count / len(folder) for folder, count in zip(folders, counts, strict=True)]
        tokens = sum(folder.tokens * times for folder, times in zip(folders, self.passes, strict=True))
        self.padding_share = 1 - tokens / (len(self) * folders[0].row_length)

    def __len__(self) -> int:
        return sum(self._counts)

    def _arrays(self, index: int) -> dict[str, np.ndarray]:
        """The index may lie in a later pass. A folder gives all its rows before it gives one again, in a new order."""
        earlier_passes, index = divmod(index, len(self))
        source, turn = ordering.interleaved(index, self._counts)
        folder = self._folders[source]
        repeat, turn = divmod(earlier_passes * self._counts[source] + turn, len(folder))
        return folder.row(ordering.shuffled(turn, len(folder), f"{self._seed} {source} {repeat}"))

    def __getitem__(self, index: int) -> dict[str, torch.Tensor]:
        if not -len(self) <= (index := operator.index(index)) < len(self):
            raise IndexError(f"there is no row {index} among {len(self)}")
        return rows.row_tensors(self._arrays(index % len(self)))

    def loader(
        self,
        global_batch_size: int,
        *,
        start_step: int = 0,
        steps: int | None = None,
        rank: int | None = None,
        world_size: int | None = None,
        **options: Any,
    ) -> DataLoader:
        """One rank's part of the batches from `start_step` up to `steps`, which by default ends the first pass.

        A step has the same rows at any number of ranks and workers. `rank` and `world_size` default to those of
        `torch.distributed`. The other options are `DataLoader`'s, such as `num_workers`.
        """
        is_distributed = torch.distributed.is_available() and torch.distributed.is_initialized()
        if world_size is None:
            world_size = torch.distributed.get_world_size() if is_distributed else 1
        if rank is None and is_distributed and world_size == torch.distributed.get_world_size():
            rank = torch.distributed.get_rank()
        elif rank is None and world_size == 1:
            rank = 0
        if rank is None or not 0 <= rank < world_size:
            raise BundleError(f"rank is {rank}", f"give one from 0 up to world_size, which is {world_size}.")
        if global_batch_size < 1 or global_batch_size % world_size:
            raise BundleError(f"global_batch_size is {global_batch_size}", f"give a multiple of {world_size} ranks.")
        steps = math.ceil(len(self) / global_batch_size) if steps is None else steps
        if not 0 <= start_step <= steps:
            raise BundleError(f"start_step is {start_step}", f"give 0 to {steps}, or raise `steps` for more passes.")
        size = global_batch_size // world_size
        batches = _RankBatches(range(start_step, steps), global_batch_size, range(rank * size, (rank + 1) * size))
        return DataLoader(_Passes(self._arrays), batch_sampler=batches, **{"collate_fn": rows.collate, **options})

    def for_trl(self) -> Any:
        """The same rows as a `datasets.Dataset`, which is all that `SFTTrainer` takes. No id is copied.

        TRL's collator makes the positions itself, from `seq_lengths`.
        """
        datasets = importlib.import_module("datasets")  # TRL depends on it.

        # The stored column holds the rows' numbers. Under any name but a model input's, the trainer would remove it.
        return datasets.Dataset.from_dict({"input_ids": np.arange(len(self))}).with_transform(self._trl_columns)

    def _trl_columns(self, stored: dict[str, list[int]]) -> dict[str, list[list[int]]]:
        found = [self._arrays(index) for index in stored["input_ids"]]
        return {name: [row[name].tolist() for row in found] for name in (*rows.COLUMNS, "seq_lengths")}

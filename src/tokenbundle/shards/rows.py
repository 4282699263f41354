"""Packed rows as tensors, and batches of them in which a model keeps the documents apart.

transformers starts a new document where `position_ids` start again, but only in a call that has no `attention_mask` and
no cache (`masking_utils.py`). With FlashAttention it does so only in a batch of one row, unless the call also has
`cu_seq_lens_q` and its kin (`modeling_flash_attention_utils.py`). Otherwise documents see each other, with no error.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

import numpy as np
import torch

from ..errors import BundleError

IGNORED = -100  # the label that torch's cross entropy leaves out
COLUMNS = ("input_ids", "labels", "position_ids")


class NoCache(torch.Tensor):
    """A row's `use_cache`, which protects callers who do not use `collate`.

    A collator that stacks the rows makes one tensor of these, which a model reads as False. A tokenizer's `pad` would
    add an attention mask. It first turns each value into a list, so that is where it is stopped.
    """

    def __bool__(self) -> bool:
        return False

    def tolist(self) -> NoReturn:
        raise BundleError(
            "a padding collator would add an attention mask, under which packed documents see each other",
            "pass data_collator=dataset.collate.",
        )


def row_arrays(ids: np.ndarray, trained: np.ndarray, lengths: np.ndarray, row_length: int) -> dict[str, np.ndarray]:
    """A row from its pieces, which are joined in `ids` and `trained`. The padding counts as one more piece."""
    padding = row_length - len(ids)
    lengths = np.append(lengths, padding) if padding else lengths
    starts = np.cumsum(lengths) - lengths
    input_ids, labels = np.zeros(row_length, np.int64), np.full(row_length, IGNORED, np.int64)
    input_ids[: len(ids)] = ids
    np.copyto(labels[: len(ids)], ids, where=trained)
    labels[starts] = IGNORED  # The model would predict a piece's first id from the end of another document.
    position_ids = np.arange(row_length) - np.repeat(starts, lengths)
    return {"input_ids": input_ids, "labels": labels, "position_ids": position_ids, "seq_lengths": lengths}


def row_tensors(arrays: Mapping[str, np.ndarray]) -> dict[str, torch.Tensor]:
    tensors = {name: torch.from_numpy(arrays[name]) for name in COLUMNS}
    return {**tensors, "use_cache": torch.tensor(False).as_subclass(NoCache)}


def collate(rows: Sequence[Mapping[str, torch.Tensor]]) -> dict[str, Any]:
    """A batch for `model(**batch)`, with any of transformers' attention implementations."""
    if "position_ids" not in rows[0]:  # Trainer removes what the model's `forward` does not name.
        raise BundleError("this model takes no position_ids, so it cannot keep packed documents apart.")
    batch: dict[str, Any] = {name: torch.stack([row[name] for row in rows]) for name in COLUMNS}
    positions = batch["position_ids"].numpy().ravel()
    bounds = np.append(np.flatnonzero(positions == 0), len(positions)).astype(np.int32)
    batch["cu_seq_lens_q"] = batch["cu_seq_lens_k"] = torch.from_numpy(bounds)
    batch["max_length_q"] = batch["max_length_k"] = int(positions.max()) + 1
    return {**batch, "use_cache": False}

"""The rows that new tokens start with. They come from the table and the corpus alone, so the model need not run.

A row is the mean of its pieces' rows, with more weight on the piece that matters most: the first for predicting the
token, and the last for going on from it. A mean also gives the token the frequency of its pieces, which is far from its
own. So an output row is moved along the direction in which the table's frequent tokens differ from its rare ones.

For Russian on SmolLM2-135M the mean needed 2.00 bits per byte, 30% more on the first piece 1.90, and the move alone
1.84. More weight on the last piece of a tied table (2.11) or on rare pieces (2.06) did harm, and so did a longer row.
"""

from collections import Counter
from dataclasses import dataclass
from itertools import accumulate

import torch
from torch import Tensor
from torch.nn import functional

# By a table's role, the shares of the first and of the last piece beside the mean.
_END_SHARES = {"tied": (0.1, 0.0), "output": (0.5, 0.0), "input": (0.0, 0.3)}


@dataclass(frozen=True)
class NewTokens:
    first_id: int
    pieces: list[list[int]]  # the old ids that each stands for
    counts: Counter[int]  # how often a sample of the corpus has each id, old or new
    corpus_tokens: int  # about how many the whole corpus has

    @property
    def end_id(self) -> int:
        return self.first_id + len(self.pieces)

    def old_counts(self) -> Counter[int]:
        """How often the sample has each id when the old vocabulary encodes it."""
        counts = Counter({i: count for i, count in self.counts.items() if i < self.first_id})
        for i, pieces in enumerate(self.pieces, self.first_id):
            for piece in pieces:
                counts[piece] += self.counts[i]
        return counts


def first_rows(table: Tensor, new: NewTokens, role: str) -> Tensor:
    """`role` is "input", "output" or "tied"."""
    old_counts = new.old_counts()
    place_of = {i: place for place, i in enumerate(old_counts)}
    rows = table[list(old_counts)].float()
    pieces = [[place_of[i] for i in ids] for ids in new.pieces]
    places, starts = [place for each in pieces for place in each], [0, *accumulate(map(len, pieces))][:-1]

    def means(values: Tensor) -> Tensor:
        return functional.embedding_bag(torch.tensor(places), values, torch.tensor(starts))

    first_share, last_share = _END_SHARES[role]
    ends = first_share * rows[[each[0] for each in pieces]] + last_share * rows[[each[-1] for each in pieces]]
    result = (1 - first_share - last_share) * means(rows) + ends
    if role == "input":
        return result
    old_logs = _centred((torch.tensor(list(old_counts.values())) + 0.5).log()[:, None])
    new_logs = (torch.tensor([new.counts[i] for i in range(new.first_id, new.end_id)]) + 1.0).log()[:, None]
    direction = old_logs.T @ rows / (old_logs.square().sum() + 1)  # of a least-squares fit
    return result + _centred(new_logs - means(old_logs)) * direction


def _centred(values: Tensor) -> Tensor:
    return values - values.mean()

"""A table's new rows while they are trained.

There is time for only a few dozen examples of each token, so two things matter more than in usual training.

- Tokens share what they learn. A row is its first value, plus a vector for each beginning and each ending that it has
  in common with other tokens, vectors for its frequency and its length, and one of its own.
- A step is an online Newton step: the gradient, over a prior precision and the sum of its squares so far. It is taken
  along the principal axes of the gradients, since a model's hidden states are 100 times longer in some directions than
  in others. Adam moves every row at each step, whether the batch has its token or not, and
  in short runs it gained little or did harm.
"""

from collections import Counter
from itertools import accumulate, chain
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from .new_rows import NewTokens

# How far a token's own vector and a shared one are expected to move, as shares of the spread of the old rows.
_OWN_SPREAD, _SHARED_SPREAD = 0.3, 0.15
_MEMORY = 0.98  # the share of the squared gradients that a step leaves


class Traits:
    """What new tokens have in common: the pieces that they begin and end with, their frequency and their length."""

    def __init__(self, new: NewTokens, device: Any) -> None:
        ends = [
            [(side, *end) for n in range(1, len(ids) + 1) for side, end in enumerate((ids[:n], ids[-n:]))]
            for ids in new.pieces
        ]
        shared = [end for end, count in Counter(chain(*ends)).items() if count > 1]
        numbers = {end: number for number, end in enumerate(shared)}
        rows = [[numbers[end] for end in each if end in numbers] for each in ends]
        self.end_count = len(shared)
        self.ends = torch.tensor(list(chain(*rows)), dtype=torch.long, device=device)
        self.starts = torch.tensor([0, *accumulate(map(len, rows))][:-1], device=device)
        sizes = torch.tensor([[new.counts[i] + 1.0, len(ids)] for i, ids in enumerate(new.pieces, new.first_id)]).log()
        sizes = (sizes - sizes.mean(0)) / (sizes.std(0, correction=0) + 1e-3)
        self.measures = functional.pad(sizes, (1, 0), value=1.0).to(device)


class LearnedRows:
    """The network reads `rows`, and a backward pass leaves their gradient there."""

    def __init__(self, table: Tensor, new: NewTokens, traits: Traits) -> None:
        self.first, self._traits = table[new.first_id : new.end_id].float().clone(), traits
        self.rows = self.first.clone().requires_grad_()
        width = table.shape[1]
        spread = table[: new.first_id : new.first_id // 4096 + 1].float().var(0).mean().sqrt().item() or 1.0
        counts = (len(self.first), traits.end_count + 1, traits.measures.shape[1])
        self._vectors = [self.first.new_zeros(count, width, requires_grad=True) for count in counts]
        self._squares = [torch.zeros_like(each) for each in self._vectors]
        self._priors = [(share * spread) ** -2 for share in (_OWN_SPREAD, _SHARED_SPREAD, _SHARED_SPREAD)]
        self._covariance = self.first.new_zeros(width, width)
        self._axes: Tensor | None = None

    def _change(self) -> Tensor:
        (own, by_end, by_measure), traits = self._vectors, self._traits
        by_ends = functional.embedding_bag(traits.ends, by_end, traits.starts, mode="sum")
        return own + by_ends + traits.measures @ by_measure

    def _take_gradient(self) -> Tensor:
        gradient, self.rows.grad = self.rows.grad, None
        return torch.zeros_like(self.first) if gradient is None else gradient

    def observe(self) -> None:
        """Only notes the gradient. The first step takes its axes from those that were noted."""
        gradient = self._take_gradient()
        self._covariance += gradient.T @ gradient

    def step(self, rate: float) -> None:
        if self._axes is None:
            self._axes = torch.linalg.eigh(self._covariance.double())[1].float()
        gradients = torch.autograd.grad(self._change(), self._vectors, self._take_gradient() @ self._axes)
        with torch.no_grad():
            for vectors, gradient, squares, prior in zip(
                self._vectors, gradients, self._squares, self._priors, strict=True
            ):
                squares.mul_(_MEMORY).addcmul_(gradient, gradient)
                vectors.addcdiv_(gradient, squares + prior, value=-rate)
            self.rows.copy_(torch.addmm(self.first, self._change(), self._axes.T))

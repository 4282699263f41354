"""Trains the new rows alone, for a given time: they learn to predict the corpus, and to keep out of other text.

Adding a loss that holds an early layer's states to the original model's, as Token Distillation does, gained nothing in
the same time: 1.615 bits per byte against 1.609 after 40 s, for Russian on SmolLM2-135M. Eight times as much
other text, or eight times its weight, did not keep GPT-2's new rows out of runs of spaces.
"""

import copy
import random
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from tqdm import tqdm

from ..errors import BundleError
from .learned_rows import LearnedRows, Traits
from .measuring import context_length
from .new_rows import NewTokens
from .results import Tuning

_BATCHES = {"cpu": (4, 64), "cuda": (4, 128)}  # rows, and tokens in each
_OBSERVED_STEPS = 3
_MAX_PASSES = 3  # More only learn the corpus by heart.
_COMMON_IDS = 1500
_OTHER_TEXT = (16, 40)  # rows, and tokens in each


@dataclass(frozen=True)
class TuningTexts:
    encode: Callable[[str], list[int]]
    start: list[int]  # the ids that the model reads before a text
    passages: Sequence[str]
    unchanged: Sequence[str]

    def windows(self, passages: Sequence[str], length: int) -> Iterator[list[int]]:
        """Without end. The passages come in a new order on each pass."""
        order, ids = random.Random(0), list[int]()
        while True:
            for text in order.sample(passages, len(passages)):
                ids += self.encode(text) or self.start
                while len(ids) >= length:
                    yield self.start + ids[:length]
                    del ids[:length]


class _Output:
    """Takes the output layer's place, with logits only for some old `ids` and then for the new ones.

    The old tokens that the corpus never has are unlikely anyway, and took a quarter of a step's time.
    """

    def __init__(self, layer: Any, table: LearnedRows, new: NewTokens) -> None:
        self._layer, self._table, self._new = layer, table, slice(new.first_id, new.end_id)
        self.ids: Tensor | slice = slice(new.first_id)
        self.states = torch.empty(0)  # the last call's input

    def new_logits(self, states: Tensor) -> Tensor:
        bias = None if self._layer.bias is None else self._layer.bias[self._new].float()
        return functional.linear(states.float(), self._table.rows, bias)

    def __call__(self, states: Tensor) -> Tensor:
        self.states, bias = states.detach(), None if self._layer.bias is None else self._layer.bias[self.ids]
        old = functional.linear(states, self._layer.weight[self.ids], bias)
        return torch.cat([old, self.new_logits(states).to(old.dtype)], -1)


def _hook_input(layer: nn.Embedding, table: LearnedRows, new: NewTokens) -> None:
    """A copy of the layer looks the new rows up, since some layers scale what they find."""
    twin = copy.deepcopy(layer, {id(layer.weight): nn.Parameter(layer.weight[:1].clone())})
    twin.padding_idx = None

    def looked_up(_: nn.Module, arguments: tuple[Tensor, ...], old: Tensor) -> Tensor:
        places = arguments[0] - new.first_id
        found = torch.func.functional_call(twin, {"weight": table.rows}, (places.clamp(min=0),))
        return torch.where(places[..., None] >= 0, found.to(old.dtype), old)

    layer.register_forward_hook(looked_up)


def _take_over_tables(network: Any, new: NewTokens) -> tuple[list[LearnedRows], _Output]:
    """The network's own tables stay frozen, so that no step computes or stores a gradient for the old rows."""
    row_count, last = len(network.get_input_embeddings().weight), network.get_output_embeddings()
    if not isinstance(last, nn.Linear):
        raise BundleError("the model cannot be tuned, since it names no output layer", "leave --tune-minutes out.")
    inputs = [each for each in network.modules() if isinstance(each, nn.Embedding) and len(each.weight) == row_count]
    traits = Traits(new, network.device)
    weights = {layer.weight.data_ptr(): layer.weight for layer in (*inputs, last)}  # Tied layers have one table.
    tables = {place: LearnedRows(weight, new, traits) for place, weight in weights.items()}
    for layer in inputs:
        _hook_input(layer, tables[layer.weight.data_ptr()], new)
    last.forward = output = _Output(last, tables[last.weight.data_ptr()], new)
    return list(tables.values()), output


@torch.no_grad()
def _other_text(
    network: Any, output: _Output, new: NewTokens, texts: TuningTexts, deadline: float
) -> tuple[Tensor, Tensor]:
    """The hidden states on text that should stay as it was, and the old tokens' total logit at each.

    Where the user gave no such text, the original model writes it until the deadline. No new row bears on it, so it is
    read only once.
    """
    rows, length = _OTHER_TEXT[0], max(min(_OTHER_TEXT[1], context_length(network) - len(texts.start)), 1)
    given = list(islice(texts.windows(texts.unchanged, length), rows)) if texts.unchanged else [texts.start] * rows
    ids, chance = torch.tensor(given, device=network.device), torch.Generator(network.device).manual_seed(0)
    states, totals, cache = [], [], dict[str, Any]()
    for _ in range(1 if texts.unchanged else length):
        result = network(input_ids=ids, use_cache=True, **cache)
        cache = {name: value for name, value in result.items() if name == "past_key_values" or "cache" in name}
        states.append(output.states.flatten(0, 1))
        totals.append(output(states[-1])[:, : new.first_id].float().logsumexp(-1))
        if time.perf_counter() > deadline:
            break
        ids = torch.multinomial(result.logits[:, -1, : new.first_id].float().softmax(-1), 1, generator=chance)
    return torch.cat(states), torch.cat(totals)


def tune(network: Any, new: NewTokens, texts: TuningTexts, seconds: float) -> tuple[dict[Tensor, Tensor], Tuning]:
    """Gives each table's new rows, before and after. It ends early once it has read the corpus `_MAX_PASSES` times."""
    started, device = time.perf_counter(), network.device
    tables, output = _take_over_tables(network, new)
    other_states, other_totals = _other_text(network, output, new, texts, started + seconds / 10)
    usual_ids = torch.tensor([*range(min(_COMMON_IDS, new.first_id)), *new.counts], device=device)
    rows, length = _BATCHES[device.type]
    length = max(min(length, context_length(network) - len(texts.start)), 1)
    windows = texts.windows(texts.passages, length)

    def backward() -> float:
        ids = torch.tensor(list(islice(windows, rows)), device=device)
        found = torch.cat([usual_ids, ids.flatten()]).unique()
        output.ids = old_ids = found[found < new.first_id]
        labels = ids[:, -length:].flatten()
        labels = torch.searchsorted(old_ids, labels) + (labels - new.first_id).clamp(min=0)
        logits = network(input_ids=ids[:, :-1], use_cache=False).logits[:, -length:]
        loss = functional.cross_entropy(logits.float().flatten(0, 1), labels, reduction="sum")
        taken_from_others = functional.softplus(output.new_logits(other_states).logsumexp(-1) - other_totals).mean()
        if not (total := loss + len(labels) * taken_from_others).isfinite():
            raise BundleError("the model's loss is not a number", "check its weights, or leave --tune-minutes out.")
        total.backward()
        return loss.item() / len(labels)

    steps, most_steps = 0, _OBSERVED_STEPS + _MAX_PASSES * new.corpus_tokens / (rows * length)
    shown = "{desc} {percentage:3.0f}%|{bar}| {elapsed}<{remaining}{postfix}"
    with tqdm(desc="tuning", total=1.0, bar_format=shown, disable=None, leave=False) as bar:
        while (done := max((time.perf_counter() - started) / seconds, steps / most_steps)) < 1:
            bar.set_postfix_str(f"loss {backward():.2f}", refresh=False)
            for table in tables:
                if steps < _OBSERVED_STEPS:
                    table.observe()
                else:
                    table.step(min(1, 2 * (1 - done)))
            steps += 1
            bar.update(done - bar.n)
    steps = max(steps - _OBSERVED_STEPS, 0)
    tokens = steps * rows * length
    tuning = Tuning(time.perf_counter() - started, steps, tokens, tokens / new.corpus_tokens, device.type)
    return {table.first.cpu(): table.rows.detach().cpu() for table in tables}, tuning

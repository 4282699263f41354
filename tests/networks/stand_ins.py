"""Small networks with the habits of people's own. Tests copy this file, as a user's `model.py`."""

from dataclasses import dataclass

import torch
from torch import nn
from torch.nn import functional


@dataclass
class GPTConfig:
    block_size: int = 16
    vocab_size: int = 64
    n_head: int = 2
    n_embd: int = 16
    dropout: float = 0.0
    bias: bool = True


class GPT(nn.Module):
    """As nanoGPT's: tied, with a limit, and with logits at all positions only if it has targets."""

    causal = True

    def __init__(self, config):
        super().__init__()
        self.config = config
        self.wte = nn.Embedding(config.vocab_size, config.n_embd)
        self.wpe = nn.Embedding(config.block_size, config.n_embd)
        self.qkv = nn.Linear(config.n_embd, 3 * config.n_embd, bias=config.bias)
        self.drop = nn.Dropout(config.dropout)
        self.lm_head = nn.Linear(config.n_embd, config.vocab_size, bias=False)
        self.wte.weight = self.lm_head.weight
        self.register_buffer("wave", torch.arange(config.n_embd).cos(), persistent=False)
        self.gain = torch.linspace(1, 2, config.n_embd)  # neither a parameter nor a buffer
        self.register_buffer("steps", torch.tensor(70001))

    def states(self, idx):
        x = self.drop(self.wte(idx) + self.wpe(torch.arange(idx.shape[1])))
        q, k, v = (each.unflatten(2, (self.config.n_head, -1)).transpose(1, 2) for each in self.qkv(x).chunk(3, 2))
        mixed = functional.scaled_dot_product_attention(q, k, v, is_causal=self.causal).transpose(1, 2).flatten(2)
        return ((x + 8 * mixed) * self.wave * self.gain).sin().to(x.dtype)

    def forward(self, idx, targets=None):
        if targets is None:
            return self.lm_head(self.states(idx)[:, [-1]]), None
        logits = self.lm_head(self.states(idx))
        return logits, functional.cross_entropy(logits.view(-1, logits.shape[-1]), targets.view(-1))


class Plain(GPT):
    """As nanochat's: a loss alone with targets, and no single id."""

    def forward(self, idx, targets=None):
        assert idx.shape[1] > 1
        logits = self.lm_head(self.states(idx))
        return logits if targets is None else logits.sum()


class LastOnly(GPT):
    def forward(self, idx):
        return self.lm_head(self.states(idx)[:, -1])


class AmongOthers(GPT):
    def forward(self, idx):
        x = self.states(idx)
        return None, x, x.repeat(1, 1, 100), self.lm_head(x)


class Named(GPT):
    def forward(self, idx):
        return {"states": self.states(idx), "logits": self.lm_head(self.states(idx))}


class Recurrent(nn.Module):
    def __init__(self, vocab_size, width=8):
        super().__init__()
        self.table, self.cell = nn.Embedding(vocab_size, width), nn.GRU(width, width, batch_first=True)
        self.out = nn.Linear(width, vocab_size)

    def forward(self, ids, state=None):
        x, state = self.cell(self.table(ids), state)
        return self.out(x), state


class Unstated(nn.Module):
    """Nothing but its failure tells its limit."""

    def __init__(self, vocab_size, rows):
        super().__init__()
        self.table, self.places = nn.Embedding(vocab_size, vocab_size), nn.Parameter(torch.randn(rows, vocab_size))

    def forward(self, ids):
        return self.table(ids) + self.places[: ids.shape[1]]


class Encoder(Plain):
    causal = False


class Noisy(Plain):
    def states(self, idx):
        return functional.dropout(super().states(idx), 0.5)


class Unsaved(Plain):
    def __init__(self, config):
        super().__init__(config)
        self.gain = torch.rand(config.n_embd)


def build(**sizes):
    return GPT(GPTConfig(**sizes))

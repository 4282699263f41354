"""The token sequences on which two implementations of a network are compared."""

import random
from dataclasses import dataclass

from .network import Network

_POSITIONS = 8
_LONGEST_WINDOW = 4096  # The plain formulas need memory that grows with the square of the length.


@dataclass(frozen=True)
class Probe:
    """Ids to run, and the positions whose logits are compared."""

    ids: list[int]
    positions: list[int]


def short_probe(network: Network) -> Probe:
    """Cheap enough to run while packing and to keep in the manifest."""
    return _probe(network, 32)


def long_probe(network: Network) -> Probe:
    """Reaches past the short window, so that a wrong window shows."""
    return _probe(network, min(network.short_window or 0, _LONGEST_WINDOW) + 128)


def _probe(network: Network, length: int) -> Probe:
    length = max(2, min(length, network.sequence_len))
    generator = random.Random(length)
    ids = [int(generator.random() * network.vocab_size) for _ in range(length)]
    return Probe(ids, sorted({(length - 1) * step // (_POSITIONS - 1) for step in range(_POSITIONS)}))

# SPDX-License-Identifier: MIT
"""The C++ engine, if tokenbundle is installed. It is asked what it knows, so a bundle gains from a newer one."""

import os
from collections.abc import Callable, Sequence
from typing import Protocol, TypeAlias

import numpy as np

from .bundle_parts import Encoder, Item, Span

ENGINE_INTERFACE = 1

Tokens = list[bytes | None]  # by id
NativeEncoder: TypeAlias = Encoder  # Within `Engine`, that name is a method's.


class EngineDecoder(Protocol):
    def decode(self, ids: Sequence[object]) -> str | None:
        """None unless all are plain ints that the table has."""


class Engine(Protocol):
    """All that a bundle uses of the module `tokenbundle._engine`. Merges are rows of left, right and result ids."""

    def splitter_for(self, patterns: Sequence[str]) -> str | None:
        """Its name for regexes that cut a text one after another, spelled as `tokenizers` reads them."""

    def Encoder(self, tokens: Tokens, merges: np.ndarray, rule: str, splitter: str) -> Encoder: ...

    def sentencepiece_encoder(self, model: bytes) -> NativeEncoder | None:
        """It puts no dummy prefix before a str whose `follows` is true."""

    def Decoder(self, tokens: Tokens) -> EngineDecoder: ...

    def Sieve(self, heads: Sequence[str]) -> Callable[[Sequence[Item]], list[int]]:
        """Gives the places of the texts that have one of these strings, which are all of one length."""

    def unsettled_spans(self, text: str) -> list[Span]:
        """The parts of a text that NFC may change. Each can be normalised by itself."""

    def read_merges(self, text: str, alphabet: str, tokens: Tokens) -> np.ndarray | None:
        """The merges in GPT-2's format, or None unless every line is well formed."""


_engine: Engine | None
try:
    from tokenbundle import _engine  # type: ignore[no-redef]
except ImportError:
    _engine = None


def _installed() -> Engine | None:
    return _engine if getattr(_engine, "INTERFACE", None) == ENGINE_INTERFACE and hasattr(_engine, "Sieve") else None


def engine_if_allowed() -> Engine | None:
    """For work that the engine may or may not know."""
    return None if os.environ.get("TOKENBUNDLE_ENGINE") == "portable" else _installed()


def splitter_for(patterns: Sequence[str] | None) -> str | None:
    engine = _installed()
    return engine.splitter_for(patterns) if engine and patterns else None


def native_engine(splitter_name: str | None) -> Engine | None:
    """The engine for a byte-pair codec, or None where the portable path is to be taken."""
    forced = os.environ.get("TOKENBUNDLE_ENGINE", "")
    if forced not in ("", "native", "portable"):
        raise ValueError(f"TOKENBUNDLE_ENGINE is {forced!r}; set it to 'native' or 'portable', or unset it.")
    if forced == "native" and not (_installed() and splitter_name):
        cause = "does not know this split pattern" if _installed() else "is not installed, or is of another version"
        raise RuntimeError(f"TOKENBUNDLE_ENGINE is 'native', but tokenbundle's engine {cause}; unset the variable.")
    return engine_if_allowed() if splitter_name else None

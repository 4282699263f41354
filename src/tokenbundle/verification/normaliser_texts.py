"""Texts that may tell two normalisers apart: every code point, and the strings of their own rules."""

import base64
import functools
import itertools
import sys
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence

from sentencepiece import SentencePieceNormalizer

from .. import probes
from ..formats.failures import Failure, attempt
from .parts import Step
from .regexes import Classes, atoms_of, code_points, matches_of, patterns_in

_BLOCK = 256
_CONTEXTS = ("{}", "a{}b", " {} ", "{0}{0}", "the {}\nend")
_EDGES = (
    "a",
    " a",
    "a ",
    "  a  b  ",
    "\ta\n",
    "\na\t",
    "ΟΔΟΣ ΣΑ",
    "a\u0323\u0307",
    "a\u0307\u0323",
    "\u1100\u1161\u11a8",
)


def blocks(chars: str) -> Iterator[str]:
    return (chars[at : at + _BLOCK] for at in range(0, len(chars), _BLOCK))


@functools.cache
def decomposed() -> list[str]:
    """The sequences that a normal form may compose."""
    forms = (unicodedata.normalize("NFD", char) for char in code_points() if unicodedata.decomposition(char))
    return [form for form in forms if len(form) > 1]


def _table_rules(table: bytes) -> list[str]:
    """What a compiled table of SentencePiece's replaces. Before 0.2.2 the library cannot list that."""
    from sentencepiece import sentencepiece_model_pb2

    spec = sentencepiece_model_pb2.NormalizerSpec(precompiled_charsmap=table)
    rules = attempt(lambda: SentencePieceNormalizer(normalizer_spec=spec).decompile())
    return [] if isinstance(rules, Failure) else [found for found, _ in rules]


def rule_texts(steps: Sequence[Step]) -> Iterator[str]:
    yield from (*_EDGES, *probes.TEXTS)
    own = [step[key] for step in steps for key in ("content", "prepend") if key in step]
    for pattern in patterns_in(steps):
        own += matches_of(pattern, Classes(atoms_of(pattern)), 200)
    yield from (context.format(text) for text in own for context in _CONTEXTS)
    yield from map("".join, itertools.product(own[:40], repeat=2))  # One rule may feed another.


def differing(steps: Sequence[Step], one: Callable[[str], str], other: Callable[[str], str]) -> Iterator[str]:
    """The texts that the two normalise differently, each alone and between letters. `steps` are those of both."""

    def differs(text: str) -> bool:
        return attempt(one, text) != attempt(other, text)

    def among(items: Sequence[str], joiner: str) -> Iterator[str]:
        for at in range(0, len(items), _BLOCK):
            if differs(whole := joiner.join(block := items[at : at + _BLOCK])):
                yield from filter(differs, (text for item in block for text in (item, f"a{item}b")))
                yield whole

    yield from filter(differs, rule_texts(steps))
    yield from among(every_code_point(), "")
    yield from among(decomposed(), " ")
    for table in _tables(steps):
        yield from among([rule for rule in _table_rules(table) if len(rule) > 1], " ")


@functools.cache
def every_code_point() -> str:
    return "".join(map(chr, itertools.chain(range(0xD800), range(0xE000, sys.maxunicode + 1))))


def _tables(steps: Iterable[Step]) -> set[bytes]:
    found = filter(None, (step.get("precompiled_charsmap") for step in steps))
    return {table if isinstance(table, bytes) else base64.b64decode(table) for table in found}

"""The texts on which ids are compared. They are the same on every run, and are built from the vocabulary in hand."""

import itertools
import random
from collections.abc import Iterable, Iterator, Mapping, Sequence

from .. import probes

_BITS = (*"aZé中я1٣²'’.!_-\t\r\n   \x0b\x1c\x85\xa0\u2028\u3000\u0301😀", "'s", "'LL", " the", "42", "\r\n", "  ")


def text_with(token: bytes) -> str | None:
    """The shortest text whose UTF-8 holds these bytes. A token may begin or end inside a character."""
    for head in (b"", b"\xc3", b"\xe4", b"\xf0", b"\xf1"):
        for tail in (b"", b"\xa0", b"\x80", b"\xa0\xa0", b"\x80\x80", b"\xa0\xa0\xa0", b"\x80\x80\x80"):
            try:
                return (head + token + tail).decode()
            except UnicodeDecodeError:
                continue
    return None


def words_of(tokens: Mapping[int, bytes]) -> list[str]:
    return list(filter(None, map(text_with, tokens.values())))


def joined(words: Sequence[str]) -> list[str]:
    return [" ".join(words[at : at + 64]) for at in range(0, len(words), 64)]


def alone_and_between_words(strings: Iterable[str]) -> list[str]:
    return [text for string in strings for text in (string, f"a {string} b")]


def token_texts(tokens: Mapping[int, bytes]) -> list[str]:
    """Each token alone, and each within a longer piece, where only merges can build it."""
    alone = words_of(tokens)
    return alone + joined([text + text.lstrip(" ") for text in alone])


def probe_texts(tokens: Mapping[int, bytes]) -> list[str]:
    rng = random.Random(0)
    words = [token.decode("utf-8", "ignore") for token in tokens.values()]
    texts = [*probes.TEXTS, *probes.CHARACTER_TEXTS]
    texts += [*_mixtures(words, rng), *_numbers(words, rng), *_white_space(words, rng)]
    return list(dict.fromkeys(texts))


def _mixtures(words: list[str], rng: random.Random) -> Iterator[str]:
    """Characters of every class, and the vocabulary's own tokens, in every order."""
    for _ in range(1500):
        pool = [*_BITS, *rng.choices(words or _BITS, k=rng.choice((0, 20, 100)))]
        yield "".join(rng.choices(pool, k=rng.randint(1, 12)))


def _numbers(words: list[str], rng: random.Random) -> Iterator[str]:
    """A cut in a number shows only where a token would span it, so these are made of the tokens of several digits."""
    parts = [word for word in words if len(word) > 1 and word.isdecimal()] or list("0123456789")
    for count in [*range(1, 13)] * 15 + [20, 40, 150]:
        digit = rng.choice("0123456789") * rng.randint(0, 2)
        yield rng.choice(("", "", " ", "a", ".")) + digit + "".join(rng.choices(parts, k=count))


def _white_space(words: list[str], rng: random.Random) -> Iterator[str]:
    """Every short run, long runs, and the vocabulary's own, each between characters of several classes."""
    runs = ["".join(run) for size in (1, 2, 3) for run in itertools.product(" \n\r\t", repeat=size)]
    runs += [char * size for char in " \n\t" for size in (4, 5, 8, 9, 17, 33, 130)]
    own = [word for word in words if len(word) > 1 and word.isspace()]
    for run in runs + rng.sample(own, min(len(own), 100)):
        yield from (run, f"a{run}the", f".{run}.", f"1{run}1")

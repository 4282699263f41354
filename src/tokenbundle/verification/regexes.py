"""The characters that a regex tells apart, and strings that it matches. They only guide a search, and may be wrong."""

import functools
import itertools
import random
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from tokenizers import Regex, pre_tokenizers

from ..formats.failures import Failure, attempt

_CLASS = r"\[\^?\]?(?:\\.|\[(?:\\.|[^\]\\])*\]|[^\]\\])*\]"
_ESCAPE = r"\\[pPxu]\{[^}]*\}|\\x[0-9A-Fa-f]{2}|\\u[0-9A-Fa-f]{4}|\\[pP]\w|\\."
_TOKEN = re.compile(
    r"(?P<flags>\(\?[a-z-]+\))|(?P<open>\((?:\?(?:<?[=!]|>|[a-z-]*:|P?<\w+>))?)|(?P<close>\))|(?P<bar>\|)"
    rf"|(?P<repeat>(?:[?*+]|\{{\d*,?\d*\}})[?+]?)|(?P<anchor>[$^]|\\[AzZbBGK])|(?P<atom>{_CLASS}|{_ESCAPE}|.)",
    re.DOTALL,
)
_MOST_REPEATS = 2000


@functools.cache
def code_points() -> str:
    """The first two planes, and every 64th code point beyond them, where Unicode has only long uniform blocks."""
    points = [*range(0xD800), *range(0xE000, 0x20000), *range(0x20000, 0x110000, 64), *range(0xE0001, 0xE01F0)]
    return "".join(map(chr, sorted(set(points))))


def atoms_of(pattern: str) -> list[str]:
    """The parts of a pattern that match one character: its literals, escapes and classes."""
    atoms = [token[0] for token in _TOKEN.finditer(pattern) if token.lastgroup == "atom"]
    if "(?i" in pattern:
        atoms += [f"(?i:{atom})" for atom in atoms if re.fullmatch(r"\w|\[[\w-]+\]", atom)]
    return list(dict.fromkeys(atoms))


def counts_in(pattern: str) -> set[int]:
    repeats = (token[0] for token in _TOKEN.finditer(pattern) if token.lastgroup == "repeat")
    return {min(int(number), _MOST_REPEATS) for repeat in repeats for number in re.findall(r"\d+", repeat)}


@functools.lru_cache(256)
def _matches(atom: str, chars: str) -> np.ndarray:
    """Which of the characters it matches, by the library's own regex engine and tables."""
    found = np.zeros(len(chars), bool)
    if len(atom) == 1 and atom != ".":
        found[chars.find(atom)] = atom in chars
        return found
    runs = attempt(lambda: pre_tokenizers.Split(Regex(f"(?:{atom})+"), "removed", invert=True).pre_tokenize_str(chars))
    for _, (start, end) in [] if isinstance(runs, Failure) else runs:
        found[start:end] = True
    return found


class Classes:
    """The coarsest classes of characters within which no atom tells any two apart."""

    def __init__(self, atoms: Iterable[str]) -> None:
        atoms = list(dict.fromkeys(atoms))
        escaped = (int(digits, 16) for digits in re.findall(r"\\[xu]\{([0-9A-Fa-f]{5,6})\}", "".join(atoms)))
        named = {point + step for point in (*map(ord, "".join(atoms)), *escaped) for step in (-1, 0, 1)}
        self.chars = code_points() + "".join(chr(point) for point in sorted(named) if 0x20000 <= point < 0x110000)
        numbers = np.zeros(len(self.chars), np.int64)
        for atom in atoms:
            numbers = numbers * 2 + _matches(atom, self.chars)
            numbers = (np.cumsum(np.bincount(numbers) > 0) - 1)[numbers]
        firsts = np.unique(numbers, return_index=True)[1]
        usual = {numbers[self.chars.index(char)]: char for char in reversed('ax1. \néA中"')}
        self.samples = [usual.get(number, self.chars[at]) for number, at in enumerate(firsts)]  # one of each class
        self._table = dict(zip(map(ord, self.chars), (self.samples[n] for n in numbers.tolist()), strict=True))

    def shape(self, text: str) -> str:
        """The text with each character's class in its place."""
        return text.translate(self._table)

    def samples_of(self, atom: str) -> list[str]:
        matches = _matches(atom, self.chars)
        return [char for char in self.samples if matches[self.chars.index(char)]]


def _branches(tokens: Iterator[re.Match[str]]) -> list[list[Any]]:
    """Each branch is a list of [an atom or the branches of a group, the counts to repeat it by]."""
    branches: list[list[Any]] = [[]]
    for token in tokens:
        kind, text = token.lastgroup, token[0]
        if kind == "close":
            break
        if kind == "bar":
            branches.append([])
        elif kind == "open":
            branches[-1].append([_branches(tokens), (0, 1) if text[-1] in "=!" else (1,)])
        elif kind == "atom":
            branches[-1].append([text, (1,)])
        elif kind == "repeat" and branches[-1]:
            counts = sorted({count + step for count in counts_in(f"a{text}") for step in (0, 1)})
            branches[-1][-1][1] = counts or {"?": (0, 1), "*": (0, 1, 2)}.get(text[0], (1, 2, 3))
    return branches


def matches_of(pattern: str, classes: Classes, count: int) -> list[str]:
    """Seeded strings that its branches match, or nearly match, each branch in turn."""
    rng, samples_of = random.Random(0), functools.cache(classes.samples_of)

    def spelled(branch: Sequence[Any], room: int) -> str:
        text = ""
        for item, counts in branch:
            for _ in range(rng.choice(counts)):
                if len(text) > room:
                    break
                text += (
                    rng.choice(samples_of(item) or [""])
                    if isinstance(item, str)
                    else spelled(rng.choice(item), room - len(text))
                )
        return text

    try:
        branches = itertools.islice(itertools.cycle(_branches(_TOKEN.finditer(pattern))), count)
        return list(filter(None, dict.fromkeys(spelled(branch, _MOST_REPEATS) for branch in branches)))
    except RecursionError:
        return []


def patterns_in(steps: Iterable[Any]) -> list[str]:
    """The regexes and fixed strings that the steps of a stage look for, each as a regex."""
    patterns = [step["pattern"] for step in steps if isinstance(step.get("pattern"), dict)]
    return [each.get("Regex") or re.sub(r"([][\\(){}?*+|^$.])", r"\\\1", each.get("String", "")) for each in patterns]

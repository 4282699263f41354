"""Texts that may tell two ways of splitting apart, built from their patterns and from the vocabulary.

Characters of one class are alike to both patterns, so all short strings over one character of each class stand for all
short texts. A cut changes ids only where a token would span it, so such strings are then spelled with real tokens.
"""

import itertools
import random
from collections.abc import Callable, Iterable, Iterator, Sequence

from ..formats.failures import attempt
from .parts import Parts
from .regexes import Classes, atoms_of, counts_in, matches_of, patterns_in

# What the pre-tokenizers without a regex tell apart, and common patterns.
_USUAL_ATOMS = (r"\p{L}", r"\p{N}", r"\s", " ", r"\n")
_FINER_ATOMS = (r"\p{Lu}", r"\p{M}", r"\d", r"\p{P}", r"\w", r"[\x00-\x7f]", r"\p{Han}", r"\r", r"\t", "'", "▁")
_CONTRACTIONS = "(?i:'s|'t|'re|'ve|'m|'ll|'d)"
_MOST_STRINGS = 40_000  # of each alphabet
_MOST_IN_CONTEXT, _TOKENS_OF_A_SHAPE, _MOST_LIFTED = 60_000, 4, 20_000


def _all_strings(alphabet: Sequence[str]) -> Iterator[str]:
    for size in range(1, 9):
        if size > 2 and len(alphabet) ** size > _MOST_STRINGS:
            return
        yield from itertools.islice(map("".join, itertools.product(alphabet, repeat=size)), _MOST_STRINGS)


class SplitTexts:
    """`words` are the vocabulary's tokens, as texts. For a tokenizer with no parts, common classes are added."""

    def __init__(self, tokenizers: Sequence[Parts | None], words: Iterable[str]) -> None:
        steps = [step for parts in tokenizers if parts for step in parts.split]
        self._patterns = list(dict.fromkeys(patterns_in(steps)))
        kinds = {step["type"] for step in steps if not step.get("use_regex")} - {"Split", "ByteLevel"}
        is_known = None not in tokenizers and not kinds and not any(step.get("use_regex") for step in steps)
        self._patterns += [] if is_known else [_CONTRACTIONS]
        atoms = [atom for pattern in self._patterns for atom in atoms_of(pattern)]
        atoms += [step[key] for step in steps for key in ("delimiter", "replacement") if key in step]
        self._classes = Classes([*_USUAL_ATOMS, *atoms, *(() if is_known else _FINER_ATOMS)])
        # Longer strings are tried over fewer classes: without the letters of literals.
        broad = (atom for atom in atoms if atom.startswith("\\") or (atom.startswith("[") and "\\" in atom))
        self._broad = Classes([*_USUAL_ATOMS, *broad]).samples
        self._tokens: dict[str, list[str]] = {}
        for word in words:
            if len(alike := self._tokens.setdefault(self._classes.shape(word), [])) < _TOKENS_OF_A_SHAPE:
                alike.append(word)

    def strings(self) -> Iterator[str]:
        """The strings to try, starting with those most likely to show a difference."""
        shapes = sorted(self._tokens, key=len)
        words = [self._tokens[shape][0] for shape in shapes]
        yield from words
        yield from _all_strings(self._classes.samples)
        yield from self._runs()
        yield from self._matches()
        around = ((f"{char}{word}", f"{word}{char}") for word in words for char in self._classes.samples)
        yield from itertools.islice(itertools.chain.from_iterable(around), _MOST_IN_CONTEXT)
        yield from _all_strings(self._broad)

    def _runs(self) -> Iterator[str]:
        counts = {
            count * times + step
            for each in self._patterns
            for count in counts_in(each)
            for times in (1, 2)
            for step in (0, 1, 2)
        }
        for size in sorted(counts | {*range(4, 14), 17, 33, 65, 130}):
            for char in self._classes.samples:
                yield from (f"{before}{char * size}{behind}" for before in ("", " ", "a") for behind in ("", "a", "\n"))

    def _matches(self) -> Iterator[str]:
        """What each branch matches, beside each class and beside the others."""
        rng = random.Random(0)
        found = [text for pattern in self._patterns for text in matches_of(pattern, self._classes, 1500)]
        yield from found
        for text in sorted(found, key=len)[:300]:
            yield from (joined for char in self._classes.samples for joined in (text + char, char + text))
        for _ in range(5000 if found else 0):
            yield "".join(rng.choices(found, k=2)) + rng.choice(("", *self._classes.samples))

    def spelled_with_tokens(self, text: str, cuts: Iterable[int]) -> Iterator[str]:
        """The text, and those like it in which a token lies across one of the cuts."""
        yield text
        shape = self._classes.shape(text)
        for cut in cuts:
            for start, end in itertools.product(
                range(max(cut - 4, 0), cut), range(cut + 1, min(cut + 4, len(text)) + 1)
            ):
                yield from (text[:start] + word + text[end:] for word in self._tokens.get(shape[start:end], ()))


class SplitSearch:
    """The texts whose pieces differ. `count` is the number of strings that have been split so far."""

    def __init__(self, texts: SplitTexts, one: Callable[[str], list], other: Callable[[str], list]) -> None:
        self._texts, self._splits, self.count = texts, (one, other), 0

    def __iter__(self) -> Iterator[str]:
        lifted = 0
        for text in self._texts.strings():
            self.count += 1
            one, other = (attempt(split, text) for split in self._splits)
            if one == other:
                continue
            lifted += 1
            cuts = [
                {at for _, span in pieces for at in span} if isinstance(pieces, list) else set()
                for pieces in (one, other)
            ]
            yield from self._texts.spelled_with_tokens(text, sorted(cuts[0] ^ cuts[1])[: 4 * (lifted < _MOST_LIFTED)])

"""Compares a source's ids with those of `llama-tokenize`, llama.cpp's own program."""

import itertools
import json
import re
import subprocess
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from ..formats.failures import Failure
from ..report import Check
from ..verification import texts
from ..verification.differences import shrunk_difference
from ..verification.reader import NO_RIGHT_IDS, Ids, any_of, batches
from .checks import missing_bytes
from .original import Original
from .vocabulary import BY_SCORES, Vocabulary

PROGRAM = "llama-tokenize"
_TEXTS_IN_A_RUN = 2000  # Its time grows with the square of the number of control tokens in a text.
_BATCH_CHARS = 1 << 22
_SECONDS_FOR_A_RUN = 600


class Program:
    """Each run takes one text, and loads the vocabulary. So texts go together, with a control token between them."""

    def __init__(self, program: str, path: Path, vocabulary: Vocabulary) -> None:
        self._command = [program, "-m", str(path.absolute()), "--stdin", "--ids", "--no-bos", "--no-escape"]
        controls = [(i, token.content) for i, token in vocabulary.added().items() if token.special]
        self._separator = max(controls, key=lambda pair: len(pair[1].encode()), default=None)

    def _run(self, text: str) -> Ids:
        try:
            data = text.encode("utf-8", "replace")
            done = subprocess.run(self._command, input=data, capture_output=True, timeout=_SECONDS_FOR_A_RUN)
        except (OSError, subprocess.TimeoutExpired) as error:
            return Failure(type(error).__name__, str(error))
        if done.returncode == 0 and (ids := re.search(rb"\[[\d, ]*\]\s*\Z", done.stdout)):
            return json.loads(ids[0])
        said = re.findall(r"(?im)^.*(?:error|assert|what\(\)).*", done.stderr.decode("utf-8", "replace"))
        return Failure(PROGRAM, said[0].strip() if said else f"exit status {done.returncode}")

    def _run_together(self, texts: Sequence[str]) -> list[Ids]:
        if len(texts) == 1 or not self._separator:
            return list(map(self._run, texts))
        separator_id, separator = self._separator
        if isinstance(ids := self._run(separator.join(texts)), Failure):
            return [ids] * len(texts)
        ends = [-1, *(at for at, i in enumerate(ids) if i == separator_id), len(ids)]
        rows = iter([ids[start + 1 : end] for start, end in itertools.pairwise(ends)])

        def next_text(separators: int) -> list[int]:
            first, *others = (next(rows, []) for _ in range(separators + 1))
            return first + [i for row in others for i in (separator_id, *row)]

        return [next_text(text.count(separator)) for text in texts]

    def encode(self, texts: Sequence[str]) -> list[Ids]:
        """Nothing is added, and added tokens are recognised."""
        parts = (texts[at : at + _TEXTS_IN_A_RUN] for at in range(0, len(texts), _TEXTS_IN_A_RUN))
        return [ids for part in parts for ids in self._run_together(part)]

    @property
    def takes_batches(self) -> bool:
        return self._separator is not None


def _probes(original: Original, vocabulary: Vocabulary) -> list[str]:
    """They keep clear of what `checks.limits` lists."""
    reference, missing = original.source.reference, missing_bytes(vocabulary)

    def is_covered(char: str) -> bool:
        is_old = unicodedata.ucd_3_2_0.category(char) != "Cn" or unicodedata.category(char) == "So"
        return is_old and char != "ſ" and missing.isdisjoint(char.encode())

    words = texts.words_of(reference.tokens)
    found = [*texts.probe_texts(reference.tokens), *texts.joined(words[:: len(words) // 20_000 + 1])]
    dropped = dict.fromkeys(ord(char) for char in set("".join(found)) if not is_covered(char))
    return [reference.accepted(text.translate(dropped)) for text in found]


def _covered(original: Original, vocabulary: Vocabulary, given: Iterable[str]) -> Iterator[str]:
    """Leaves out SentencePiece's spaces, which the check of the added tokens has told of."""
    added = any_of(token.content for token in (*vocabulary.added().values(), *original.library.added.values()))
    for text in given:
        if vocabulary.model != BY_SCORES:
            yield text
        else:
            yield from filter(None, (part.lstrip(" ▁") for part in added.split(text)))


def check_texts(
    name: str,
    original: Original,
    vocabulary: Vocabulary,
    encode: Callable[[Sequence[str]], list[Ids]],
    given: Iterable[str],
) -> Check:
    def right_ids(some: Sequence[str]) -> list[Ids]:
        """A text that is made smaller must stay among those that are covered."""
        rows = zip(some, original.library.marked(some), strict=True)
        is_spaced = vocabulary.model == BY_SCORES
        return [NO_RIGHT_IDS if is_spaced and text.startswith((" ", "▁")) else ids for text, ids in rows]

    count, problem = 0, "llama.cpp gives other ids than the source"
    remedy = "write the file with `tokenbundle export --to gguf`, which says if llama.cpp can give them"
    for batch in batches(_covered(original, vocabulary, given), _BATCH_CHARS):
        count += len(batch)
        if found := shrunk_difference(batch, right_ids, encode, problem, remedy):
            return Check(name, count, "texts", (found,))
    return Check(name, count, "texts")


def check_probes(original: Original, vocabulary: Vocabulary, program: Program) -> Check:
    probes = _probes(original, vocabulary)
    given = probes if program.takes_batches else ["a".join(probes)]
    return check_texts(f"ids of {PROGRAM}", original, vocabulary, program.encode, given)

"""Holds a source or a repo to the function that training really called, which `--reference` names."""

import functools
import inspect
import itertools
import random
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..bundle.manifest import TrainingRecord
from ..errors import BundleError, CheckFailed
from ..families import Source
from ..files import sha256
from ..formats.basics import MAX_IDS
from ..formats.python_code import CodeName
from ..report import Check, Finding
from . import call_script, texts
from .code_process import Recipe, as_its_author
from .reader import Reader, TooSlow, any_of, batches
from .user_code import Answers, Ask, compare

NamedFunction = str | Path | Callable[[str], Any]  # FILE.py:NAME, or from Python the function itself
Call = Callable[[str, Sequence[Any]], Answers]  # takes one of the ways in `call_script`, and the inputs
_MOST_MARKERS, _BATCH_CHARS = 64, 1 << 18


@dataclass(frozen=True)
class TrainingFunction:
    name: str  # with no folder, since the manifest records it
    digest: str | None  # the SHA-256 of its file
    encode: Ask

    @property
    def record(self) -> TrainingRecord:
        return {"name": self.name, "sha256": self.digest}


@contextmanager
def running(function: NamedFunction | None) -> Iterator[TrainingFunction | None]:
    if function is None:
        yield None
        return
    if callable(function):

        def encode(some: Sequence[str]) -> Answers:
            return [call_script.ids_or_none(call_script.own_ids, function, text) for text in some]

        name = function.__qualname__ if inspect.isroutine(function) else type(function).__name__
        yield TrainingFunction(name, None, encode)
        return
    if not (code := CodeName.parse(function)):
        raise BundleError(f"--reference {str(function)!r} names no function", "write it as FILE.py:NAME.")
    with as_its_author(Recipe.of(code), is_function=True) as process:
        yield TrainingFunction(f"{code.file.name}:{code.name}", sha256(code.file), process.encode)


def check_source(function: TrainingFunction, source: Source, corpus: Iterable[list[str]]) -> Check:
    """Raises CheckFailed for a difference, since the command that calls this prints no report of its checks."""
    call, markers = functools.partial(call_script.answers, source.tokenizer), list(source.tokenizer.get_added_vocab())
    check = _check(function, call, source.reference.tokens, markers, corpus)
    if not check.ok:
        raise CheckFailed(check.findings[0].problem, f"{check.findings[0].remedy}.")
    return check


def check_reader(
    function: TrainingFunction, reader: Reader, tokens: Mapping[int, bytes], corpus: Iterable[list[str]]
) -> Check:
    """`tokens` is empty for a repo whose table only its own code knows."""

    def call(way: str, inputs: Sequence[Any]) -> Answers:
        return [
            ids
            for batch in batches(inputs, _BATCH_CHARS)
            for ids in reader.ask("call", call_script.__file__, "answers", way, batch)
        ]

    try:
        ids = range(0 if tokens else min(reader.facts["size"], MAX_IDS))
        tokens = tokens or {
            i: str(text).encode(errors="ignore") for i, text in enumerate(reader.decode([[i] for i in ids]))
        }
        check = _check(function, call, tokens, [token.content for token in reader.added.values()], corpus)
    except TooSlow as late:
        return reader.check("time limit", 1, "limits", [late.finding])
    return reader.check(check.name, check.count, check.unit, check.findings)


def _check(
    function: TrainingFunction,
    call: Call,
    tokens: Mapping[int, bytes],
    markers: Sequence[str],
    corpus: Iterable[list[str]],
) -> Check:
    """The function may leave BOS and EOS to its caller, and may take a typed marker as text or as its token."""
    runs, marked = _runs(texts.words_of(tokens)), [f"a{name}b {name}" for name in markers[:_MOST_MARKERS]]
    probes = list(dict.fromkeys([*texts.probe_texts(tokens), *texts.token_texts(tokens), *runs, *marked]))
    way, findings, total = _way_of(function, call, probes), [], 0
    if way != call_script.CALL:
        problem = f"a plain call adds markers around a text, and {function.name} does not"
        remedy = "if training did not add them elsewhere, pack with --no-add-bos and --no-add-eos"
        findings.append(Finding(problem, remedy, warning=True, part="framing"))
    has_marker = any_of(markers).search

    def ours(some: Sequence[str]) -> Answers:
        found, places = call(way, some), [at for at, text in enumerate(some) if has_marker(text)]
        typed = [some[at] for at in places]
        as_text = call(call_script.ORDINARY if way != call_script.CALL else call_script.AS_TEXT, typed)
        for at, right, ids in zip(places, function.encode(typed), as_text, strict=True):
            found[at] = ids if ids == right else found[at]
        return found

    for batch in itertools.chain([probes], corpus):
        count, wrong = compare(batch, function.encode, ours)
        total += count
        if wrong:
            problem = wrong.told(function.name, "the tokenizer gives")
            remedy = "publish the code that training ran, as FILE.py:NAME, or mend the options that describe the source"
            if wrong.right and wrong.found and wrong.found in (wrong.right[1:], wrong.right[:-1], wrong.right[1:-1]):
                remedy = "if those are its markers, pack with --bos and --add-bos, or --eos and --add-eos"
            findings = [Finding(problem, remedy, wrong.given, wrong.right, wrong.found)]
            break
        if not count or (count < len(batch) / 2 and batch is not probes):
            problem = f"{function.name} raises an error on {len(batch) - count:,} of {len(batch):,} texts"
            findings = [Finding(problem, "name a function that takes one text and returns its ids")]
            break
    return Check(f"ids of {function.name}", total, "texts", tuple(findings))


def _runs(words: Sequence[str]) -> list[str]:
    """Tokens side by side, and tokens that overlap by a character. Two rules for one vocabulary differ on these."""
    starting: dict[str, list[str]] = {}
    for word in (word for word in words if len(word) > 1):
        starting.setdefault(word[0], []).append(word)
    rng = random.Random(0)
    overlaps = [word + rng.choice(starting[word[-1]])[1:] for word in words if word[-1] in starting]
    return ["".join(row[at : at + 8]) for row in (words, overlaps) for at in range(0, len(row), 8)]


def _way_of(function: TrainingFunction, call: Call, probes: Sequence[str]) -> str:
    """A plain call, unless only a call that adds no markers gives the function's ids."""
    some = probes[:: max(len(probes) // 200, 1)]
    right = function.encode(some)

    def agreeing(way: str) -> int:
        return sum(ids is not None and ids == found for ids, found in zip(right, call(way, some), strict=True))

    return max((call_script.CALL, call_script.UNFRAMED), key=agreeing)

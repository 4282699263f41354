"""Calls the tokenizer that a user runs: an object in this process, or a folder's own class in another one."""

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import tiktoken
from sentencepiece import SentencePieceProcessor

from ..errors import BundleError
from ..families import Reference
from ..redaction import reason
from . import call_script
from .differences import shrink
from .launcher import Launcher
from .reader import Mode, ReaderError, TooSlow, any_of

Answers = list[list[int] | None]  # None where the call raises
Ask = Callable[[Sequence[Any]], Answers]
NAME_THE_FILE = "if training used the vocabulary's file as it is, name that file, with --special, --bos and --eos"
_BATCH_INPUTS = 1000
_SHOWN_IDS = 16


@dataclass(frozen=True)
class UserTokenizer:
    name: str  # for messages
    ask: Callable[[str, Sequence[Any]], Answers]  # takes one of the ways in `call_script`, and the inputs
    ways: Sequence[str] = ()  # A library's object has only these. A transformers tokenizer has all, and lists none.
    facts: Callable[[int], Mapping[str, Any]] = field(default=lambda known_ids: {})  # see `call_script.facts`
    remedy: str = NAME_THE_FILE  # for a difference


@dataclass(frozen=True)
class Difference:
    given: Any  # a text, a pair or a chat
    right: list[int] | None
    found: list[int] | None

    def told(self, right: str, other: str, way: str | None = None) -> str:
        """As a part of a sentence, with the names of the two tokenizers."""
        given = repr(self.given)[:120] + (f" ({way})" if way else "")
        return f"for {given}, {right} gives {_shown(self.right)}, but {other} {_shown(self.found)}"


def _shown(ids: list[int] | None) -> str:
    if ids is None:
        return "an error"
    return f"{ids}" if len(ids) <= _SHOWN_IDS else f"{len(ids):,} ids, starting {ids[:_SHOWN_IDS]}"


def compare(inputs: Sequence[Any], right: Ask, other: Ask, *, may_shrink: bool = True) -> tuple[int, Difference | None]:
    """The number of inputs that have right ids, and the smallest of them for which `other` gives other ids."""

    def rows(some: Sequence[Any]) -> list[Difference]:
        return [Difference(*row) for row in zip(some, right(some), other(some), strict=True)]

    def is_wrong(row: Difference) -> bool:
        return row.right not in (None, row.found)

    compared = [row for row in rows(inputs) if row.right is not None]
    wrong = min(filter(is_wrong, compared), key=lambda row: (not row.given, len(row.given)), default=None)
    if wrong and may_shrink and isinstance(wrong.given, str):
        smaller = rows([shrink(wrong.given, lambda some: list(map(is_wrong, rows(some))))])
        wrong = next(filter(is_wrong, smaller), wrong)
    return len(compared), wrong


def of_object(tokenizer: Any, name: str) -> UserTokenizer:
    if isinstance(tokenizer, tiktoken.Encoding):
        functions: dict[str, Callable[[str], Any]] = {
            call_script.ORDINARY: tokenizer.encode_ordinary,
            call_script.UNFRAMED: lambda text: tokenizer.encode(text, allowed_special="all"),
        }
    elif isinstance(tokenizer, SentencePieceProcessor):
        plain = {"out_type": int, "enable_sampling": False}
        functions = {
            call_script.ORDINARY: lambda text: tokenizer.encode(text, add_bos=False, add_eos=False, **plain),
            call_script.ENCODE: lambda text: tokenizer.encode(text, **plain),
        }
    elif hasattr(tokenizer, "save_pretrained"):
        return UserTokenizer(
            name,
            lambda way, inputs: call_script.answers(tokenizer, way, inputs),
            facts=lambda known_ids: call_script.facts(tokenizer, known_ids),
        )
    else:
        functions = {
            call_script.CALL: lambda text: tokenizer.encode(text).ids,
            call_script.BATCH: lambda text: tokenizer.encode_batch([text])[0].ids,
            call_script.UNFRAMED: lambda text: tokenizer.encode(text, add_special_tokens=False).ids,
            call_script.PAIR: lambda pair: tokenizer.encode(*pair).ids,
            call_script.TYPE_IDS: lambda pair: tokenizer.encode(*pair).type_ids,
        }
    return UserTokenizer(
        name,
        lambda way, inputs: [call_script.ids_or_none(functions[way], each) for each in inputs],
        tuple(functions),
        lambda known_ids: {"strings": call_script.own_strings(tokenizer), "has_type_ids": True},
    )


def of_reference(reference: Reference) -> UserTokenizer:
    """The library that reads a source's files. It has no answer for a text that holds a later added token."""
    unknown = any_of(reference.plain_added())

    def encode(text: str) -> list[int] | None:
        is_ordinary = reference.accepted(text) == text and not unknown.search(text)
        return call_script.ids_or_none(reference.encode, text) if is_ordinary else None

    remedy = "this is a fault of tokenbundle's, so report it with that text"
    return UserTokenizer(
        reference.library, lambda way, texts: list(map(encode, texts)), (call_script.ORDINARY,), remedy=remedy
    )


@contextmanager
def of_class(folder: Path, class_name: str) -> Iterator[UserTokenizer]:
    """Loads `module.Class` from the folder, or a class of transformers' by its bare name, in a new process."""
    script = call_script.__file__
    with Launcher(sys.executable) as launcher, launcher.reader(Mode(class_name, trust=True)) as reader:

        def ask(way: str, inputs: Sequence[Any]) -> Answers:
            batches = (inputs[at : at + _BATCH_INPUTS] for at in range(0, len(inputs), _BATCH_INPUTS))
            return [ids for batch in batches for ids in reader.ask("call", script, "answers", way, batch)]

        try:
            reader.load_class(folder, class_name)
            yield UserTokenizer(
                f"the class {class_name}", ask, facts=lambda known_ids: reader.ask("call", script, "facts", known_ids)
            )
        except (ReaderError, TooSlow) as error:
            cause = error.finding.problem if isinstance(error, TooSlow) else reason(error)
            raise BundleError(
                f"its tokenizer class {class_name} does not run here ({cause})",
                "install what it needs, or pass the tokenizer object itself to this command's Python function.",
                place=folder,
            ) from error

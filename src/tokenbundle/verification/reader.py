"""One way of loading a repo, in a process of its own."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..child import Child, started
from ..report import Check, Finding

Ids = list[int] | str  # a str is the error that the repo's tokenizer raised instead


class ReaderError(Exception):
    """The repo's tokenizer failed, which is a finding about the repo."""


@dataclass(frozen=True)
class Mode:
    label: str
    trust: bool
    hidden: tuple[str, ...] = ()  # packages that the process cannot import


class Reader:
    """`facts` is what `Questions.load` tells of the tokenizer."""

    def __init__(self, child: Child, mode: Mode) -> None:
        self._child, self.mode = child, mode
        self.facts: dict[str, Any] = {}

    def load(self, folder: Path) -> None:
        self.facts = self.ask("load", str(folder.resolve()), self.mode.trust, self.mode.hidden)

    def ask(self, question: str, *arguments: Any) -> Any:
        process = self._child.process
        assert process.stdin and process.stdout
        with suppress(OSError):  # A dead process gives EPIPE, or on Windows EINVAL. Its own error follows below.
            process.stdin.write(json.dumps([question, arguments]).encode() + b"\n")
            process.stdin.flush()
        line = process.stdout.readline()
        while line and not line.startswith((b'{"result": ', b'{"error": ')):  # An environment may greet at start-up.
            line = process.stdout.readline()
        if not line.endswith(b"\n"):
            raise self._child.failure()
        answer = json.loads(line)
        if "error" in answer:
            raise ReaderError(answer["error"])
        return answer["result"]

    def called(self, texts: Sequence[str]) -> list[Ids]:
        """The ids of a plain call."""
        return self.ask("encode", texts, {})

    def ordinary(self, texts: Sequence[str]) -> list[Ids]:
        """The ids with nothing added. Not every class has `split_special_tokens`, so it is used only where needed."""
        marker = any_of(self.facts["special"])
        found = self.ask("encode", texts, {"add_special_tokens": False})
        if marked := [at for at, text in enumerate(texts) if marker.search(text)]:
            options = {"add_special_tokens": False, "split_special_tokens": True}
            for at, ids in zip(marked, self.ask("encode", [texts[at] for at in marked], options), strict=True):
                found[at] = ids
        return found

    def chat(self, messages: Sequence[Any], *, prompt: bool = False) -> Ids:
        found = self.ask("chat", messages, {"add_generation_prompt": prompt})
        return found if isinstance(found, str) else found["ids"]

    def chat_mask(self, messages: Sequence[Any]) -> Ids:
        found = self.ask("chat", messages, {"return_assistant_tokens_mask": True})
        return found if isinstance(found, str) else found["mask"] or []

    def check(self, name: str, count: int, unit: str, findings: Iterable[Finding | None]) -> Check:
        return Check(name, count, unit, tuple(filter(None, findings)), self.mode.label)


def any_of(tokens: Iterable[str]) -> re.Pattern[str]:
    return re.compile("|".join(re.escape(token) for token in tokens if token) or "(?!)")


@contextmanager
def open_reader(mode: Mode, python: str) -> Iterator[Reader]:
    # Readers work side by side, so threads of their own would only compete.
    env = {"TOKENIZERS_PARALLELISM": "false", "OPENBLAS_NUM_THREADS": "1"}
    with started(Path(__file__).with_name("reader_process.py"), python=python, env=env) as child:
        yield Reader(child, mode)

"""One way of loading a repo, in a process of its own."""

import json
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
        self.facts = self.ask("load", str(folder.absolute()), self.mode.trust, self.mode.hidden)

    def ask(self, question: str, *arguments: Any) -> Any:
        process = self._child.process
        assert process.stdin and process.stdout
        with suppress(BrokenPipeError):
            process.stdin.write(json.dumps([question, arguments]).encode() + b"\n")
            process.stdin.flush()
        if not (line := process.stdout.readline()):
            raise self._child.failure()
        answer = json.loads(line)
        if "error" in answer:
            raise ReaderError(answer["error"])
        return answer["result"]

    def ordinary(self, texts: Sequence[str]) -> list[Ids]:
        """The ids with nothing added. Only texts that spell a control token need the option that not all classes have."""
        firsts = {name[0] for name in self.facts["special"] if name}
        marked = [not firsts.isdisjoint(t) and any(name in t for name in self.facts["special"]) for t in texts]
        groups = {}
        for flag, options in ((False, {}), (True, {"split_special_tokens": True})):
            group = [text for text, has_marker in zip(texts, marked, strict=True) if has_marker == flag]
            groups[flag] = iter(self.ask("encode", group, {"add_special_tokens": False, **options}))
        return [next(groups[flag]) for flag in marked]

    def chat(self, messages: Sequence[Any], *, mask: bool = False, prompt: bool = False) -> dict[str, Any] | str:
        options = {"return_assistant_tokens_mask": mask, "add_generation_prompt": prompt}
        return self.ask("chat", messages, options)

    def check(self, name: str, count: int, unit: str, findings: Iterable[Finding | None]) -> Check:
        return Check(name, count, unit, tuple(filter(None, findings)), self.mode.label)


@contextmanager
def open_reader(mode: Mode, python: str) -> Iterator[Reader]:
    with started(Path(__file__).with_name("reader_process.py"), python=python) as child:
        yield Reader(child, mode)

"""One way of loading a repo, in a process of its own and within a limit of time."""

import json
import re
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import orjson
from tqdm import tqdm

from ..child import Child, Fork
from ..formats.basics import Added
from ..formats.failures import Failure
from ..report import Check, Finding

Ids = list[int] | Failure
Case = dict[str, Any]  # the arguments of `apply_chat_template`
Rendering = list[Any] | Failure  # the text, and the spans that are trained on
NO_RIGHT_IDS = Failure("Skipped", "this text is not compared")

ANSWER_SECONDS, SECONDS_PER_MB = 60, 2  # to load, to save or to encode a batch; more for each MB of vocabulary
CHAT_SECONDS = 20  # for a batch of chats
MODEL_SECONDS = 3600  # for what may run a model
_BATCH_TEXTS, _BATCH_CHARS, _BATCH_CHATS = 20_000, 1 << 18, 50


class ReaderError(Exception):
    """The repo's tokenizer failed, which is a finding about the repo."""

    def __init__(self, failure: Failure) -> None:
        self.failure = failure


class TooSlow(Exception):
    """The reader ran past a limit, and has been killed."""

    def __init__(self, finding: Finding) -> None:
        self.finding = finding


@dataclass(frozen=True)
class Mode:
    label: str
    trust: bool
    hidden: tuple[str, ...] = ()  # packages that the process cannot import
    owner: str = "transformers'"  # of its class, for messages


class Reader:
    """`facts` has what `Questions.load` in `child_script.py` reports about the tokenizer."""

    def __init__(self, child: Child | Fork, mode: Mode) -> None:
        self._child, self.mode = child, mode
        self._seconds: float = ANSWER_SECONDS
        self._is_late = False
        self.facts: dict[str, Any] = {}
        self.added: Mapping[int, Added] = {}
        self.new_ids: frozenset[int] = frozenset()

    @property
    def label(self) -> str | None:
        return self.mode.label

    @property
    def name(self) -> str:
        return "the remote code" if self.mode.trust else f"{self.mode.owner} {self.facts['class']}"

    def load(self, folder: Path) -> None:
        self._exchange("start", [self.mode.hidden])
        self._seconds += SECONDS_PER_MB * (vocabulary_bytes(folder) >> 20)
        self.facts = self.ask("load", str(folder.resolve()), self.mode.trust)
        self.added = {i: Added(*flags) for i, *flags in self.facts["added"]}

    def load_class(self, folder: Path, class_name: str) -> None:
        """Loads one class by its name, whatever `AutoTokenizer` would choose."""
        self._exchange("start", [self.mode.hidden])
        self._seconds += SECONDS_PER_MB * (vocabulary_bytes(folder) >> 20)
        self.ask("load_class", str(folder.resolve()), class_name)

    def ask(self, question: str, *arguments: Any) -> Any:
        is_chat = question in ("chats", "render")
        seconds = CHAT_SECONDS if is_chat else MODEL_SECONDS if question.startswith("run_") else self._seconds
        timer = threading.Timer(seconds, self._give_up)
        timer.daemon = True
        timer.start()
        try:
            return self._exchange(question, arguments)
        except TimeoutError:
            if is_chat:
                problem = f"the chat template does not finish within the limit of {seconds:g} s"
                raise TooSlow(Finding(problem, "mend its loops", part="template")) from None
            problem = f"the tokenizer does not answer ({question}) within the limit of {seconds:g} s"
            raise TooSlow(Finding(problem, "mend the loop in its code, or its split pattern")) from None
        finally:
            timer.cancel()

    def _give_up(self) -> None:
        self._is_late = True
        self._child.kill()

    def _exchange(self, question: str, arguments: Sequence[Any]) -> Any:
        to_it, from_it = self._child.pipes
        with suppress(OSError):  # A dead process gives EPIPE, or on Windows EINVAL. Its own error follows below.
            to_it.write(json.dumps([question, arguments]).encode() + b"\n")
            to_it.flush()
        line = from_it.readline()
        while line and not line.startswith((b'{"result": ', b'{"error": ')):  # An environment may greet at start-up.
            line = from_it.readline()
        if not line.endswith(b"\n"):
            raise TimeoutError if self._is_late else self._child.failure()
        answer = _parsed(line)
        if "error" in answer:
            raise ReaderError(Failure(*answer["error"]))
        for at, error in answer["failures"]:
            answer["result"][at] = Failure(*error)
        return answer["result"]

    def _encode(self, texts: Sequence[str], **options: bool) -> list[Ids]:
        found: list[Ids] = []
        with tqdm(desc=self.label, total=len(texts), unit=" texts", leave=False, disable=None, delay=2) as progress:
            for batch in batches(texts, _BATCH_CHARS):
                found += self.ask("encode", batch, options)
                progress.update(len(batch))
        return found

    def called(self, texts: Sequence[str]) -> list[Ids]:
        """The ids of a plain call."""
        return self._encode(texts)

    def marked(self, texts: Sequence[str]) -> list[Ids]:
        """The ids with nothing added, and added tokens recognised."""
        return self._encode(texts, add_special_tokens=False)

    def ordinary(self, texts: Sequence[str]) -> list[Ids]:
        """No special token is recognised. Some classes lack `split_special_tokens`, so it is used sparingly."""
        marker, found = any_of(self.facts["special"]), self.marked(texts)
        places = [at for at, text in enumerate(texts) if marker.search(text)]
        as_text = self._encode([texts[at] for at in places], add_special_tokens=False, split_special_tokens=True)
        for at, ids in zip(places, as_text, strict=True):
            found[at] = ids
        return found

    def decode(self, rows: Sequence[list[int]]) -> list[str | Failure]:
        return self._in_batches("decode", rows, _BATCH_TEXTS)

    def chats(self, cases: Sequence[Case], key: str = "input_ids") -> list[Any]:
        return self._in_batches("chats", cases, _BATCH_CHATS, key)

    def chat(self, messages: Sequence[Any], *, prompt: bool = False) -> Ids:
        return self.chats([{"messages": messages, "add_generation_prompt": prompt}])[0]

    def chat_mask(self, messages: Sequence[Any]) -> Ids:
        return self.chats([{"messages": messages}], "assistant_masks")[0]

    def render(self, cases: Sequence[Case], template: str, variables: Mapping[str, str]) -> list[Rendering]:
        return self._in_batches("render", cases, _BATCH_CHATS, template, variables)

    def _in_batches(self, question: str, items: Sequence[Any], size: int, *more: Any) -> list[Any]:
        return [each for at in range(0, len(items), size) for each in self.ask(question, items[at : at + size], *more)]

    def check(self, name: str, count: int, unit: str, findings: Iterable[Finding | None]) -> Check:
        return Check(name, count, unit, tuple(filter(None, findings)), self.mode.label)


def vocabulary_bytes(folder: Path) -> int:
    files = (*folder.glob("token*.*"), *folder.glob("tokenizer/*"), *folder.glob("vocab*"))
    return sum(file.stat().st_size for file in files if file.is_file())


def _parsed(line: bytes) -> Any:
    try:
        return orjson.loads(line)
    except orjson.JSONDecodeError:  # It refuses lone surrogates, and numbers of more than 64 bits.
        return json.loads(line)


def batches(texts: Iterable[str], max_chars: int) -> Iterator[list[str]]:
    batch, size = [], 0
    for text in texts:
        batch.append(text)
        size += len(text)
        if size > max_chars or len(batch) == _BATCH_TEXTS:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def any_of(tokens: Iterable[str]) -> re.Pattern[str]:
    return re.compile("|".join(re.escape(token) for token in tokens if token) or "(?!)")

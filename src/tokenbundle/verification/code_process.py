"""Runs `FILE.py:NAME` in a process of its own, where it cannot disturb this one and where its needs can be seen."""

import itertools
import os
import site
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..child import started
from ..errors import BundleError
from ..formats.python_code import CodeName
from ..redaction import reason
from .reader import Mode, Reader, ReaderError, TooSlow, batches
from .user_code import Answers

_SCRIPT = Path(__file__).with_name("code_script.py")
_BATCH_ROWS, _BATCH_CHARS = 20_000, 1 << 16


@dataclass(frozen=True)
class Recipe:
    """How to make a user's tokenizer. All paths are absolute."""

    file: Path
    name: str
    folder: Path  # the code's own, in which its imports are found. A file that we wrote for it lies elsewhere.
    label: str  # for messages
    is_in_a_package: bool | None = None  # By default, an `__init__.py` in the folder says so.
    import_path: Sequence[str] = ()  # further folders in which its imports were found

    @property
    def own_folders(self) -> list[str]:
        return list(dict.fromkeys(map(str, (self.folder, self.file.parent))))

    @property
    def has_package(self) -> bool:
        return (self.folder / "__init__.py").is_file() if self.is_in_a_package is None else self.is_in_a_package

    def search_path(self, working_folder: Path) -> tuple[list[str], list[str]]:
        """The folders that imports look in before the installed packages, and those that they look in after them.

        A package may have a `regex.py` that says `import regex`, so its own folder comes last.
        """
        packages = itertools.takewhile(
            lambda path: (path / "__init__.py").is_file(), (self.folder, *self.folder.parents)
        )
        above = [str(path.parent) for path in packages][-1:]
        first = [*above, str(working_folder)] if self.has_package else [*self.own_folders, str(working_folder)]
        return first, [*self.own_folders, *self.import_path]

    @staticmethod
    def of(code: CodeName) -> "Recipe":
        file = Path(os.path.abspath(code.file))
        return Recipe(file, code.name, file.parent, str(code))


class CodeFailure(BundleError):
    """The user's code raised an error while it was imported, or while it made its tokenizer."""

    def __init__(self, label: str, kind: str, text: str, place: str | None) -> None:
        remedy = "NAME must be a tokenizer, or a class or function that makes one with no arguments."
        super().__init__(f"it fails with {kind}: {reason(text)}", "mend it." if place else remedy, place=place or label)


class RunningCode:
    """A text or a row of ids on which the code raises an error has None as its answer."""

    def __init__(self, reader: Reader, recipe: Recipe, working_folder: Path, *, is_function: bool) -> None:
        self._reader, self.recipe, self.working_folder = reader, recipe, working_folder
        self.ask("start_in", str(working_folder), *recipe.search_path(working_folder))
        loaded = self.ask("run_load", str(recipe.file), recipe.name, recipe.own_folders, is_function)
        if "failure" in loaded:
            raise CodeFailure(recipe.label, *loaded["failure"])
        needed = ("encode",) if is_function else ("encode", "decode")
        if lacking := [name for name in needed if name not in loaded["methods"]]:
            remedy = "a tokenizer needs encode(text), decode(ids) and a size."
            raise BundleError(f"it has no method {lacking[0]}", remedy, place=recipe.label)
        self.is_called: bool = loaded["is_called"]

    def ask(self, question: str, *arguments: Any) -> Any:
        try:
            return self._reader.ask(question, *arguments)
        except TooSlow as late:
            remedy = "mend the loop in its code; it may never end on text that the vocabulary lacks."
            raise BundleError(late.finding.problem, remedy, place=self.recipe.label) from None
        except ReaderError as error:
            raise BundleError(f"it fails with {reason(error)}", "mend it.", place=self.recipe.label) from None

    def encode(self, texts: Sequence[str]) -> Answers:
        return [ids for batch in batches(texts, _BATCH_CHARS) for ids in self.ask("encode", batch)]

    def decode(self, rows: Sequence[list[int]]) -> list[str | None]:
        parts = (rows[at : at + _BATCH_ROWS] for at in range(0, len(rows), _BATCH_ROWS))
        return [text for part in parts for text in self.ask("decode", part)]


@contextmanager
def _running(
    recipe: Recipe, working_folder: Path, variables: Mapping[str, str], *, is_function: bool
) -> Iterator[RunningCode]:
    with started(_SCRIPT, python=sys.executable, env=variables) as child:
        reader = Reader(child, Mode(recipe.label, trust=True))
        yield RunningCode(reader, recipe, working_folder, is_function=is_function)


@contextmanager
def as_its_author(recipe: Recipe, *, is_function: bool = False, is_published: bool = False) -> Iterator[RunningCode]:
    """With the user's variables and caches. Relative paths start in the current folder, or else in the code's own."""
    variables = {"HF_HUB_OFFLINE": "0", "HF_HOME": os.path.expanduser("~/.cache/huggingface"), **os.environ}
    variables |= {"TOKENIZERS_PARALLELISM": "false", "PYTHONHASHSEED": os.environ.get("PYTHONHASHSEED", "1")}
    if is_published:  # tiktoken would read a copy of a file in its cache, which hides the file that the code names.
        variables["TIKTOKEN_CACHE_DIR"] = ""
    with ExitStack() as stack:
        try:
            code = stack.enter_context(_running(recipe, Path.cwd(), variables, is_function=is_function))
        except CodeFailure:
            if Path.cwd() == recipe.folder:
                raise
            code = stack.enter_context(_running(recipe, recipe.folder, variables, is_function=is_function))
        yield code


@contextmanager
def as_a_reader(recipe: Recipe, working_folder: Path | None, home: Path) -> Iterator[RunningCode]:
    """With an empty home folder and another order in sets. Once the tokenizer is made, the process moves elsewhere."""
    variables = {"HOME": str(home), "USERPROFILE": str(home), "PYTHONHASHSEED": "2"}
    variables |= {"PYTHONUSERBASE": site.getuserbase(), "TOKENIZERS_PARALLELISM": "false"}
    with _running(recipe, working_folder or home, variables, is_function=False) as code:
        code.ask("move_to", str(home))
        yield code

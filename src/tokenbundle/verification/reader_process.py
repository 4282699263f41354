"""Runs in a new process, loads a repo as a reader would, and answers questions about it, one JSON line each.

It imports nothing of tokenbundle's, since it may run in an environment without the package.
"""

import gc
import importlib.util
import json
import os
import re
import runpy
import sys
from collections.abc import Callable
from pathlib import Path
from types import FrameType
from typing import Any


def message(error: BaseException) -> str:
    text = " ".join(str(error).split())
    return f"{type(error).__name__}: {text if len(text) < 500 else f'{text[:300]} ... {text[-150:]}'}"


def attempt(function: Callable[..., Any], *arguments: Any) -> Any:
    """The result, or the error as a str. A repo's code may raise anything, a Rust panic included."""
    try:
        return function(*arguments)
    except BaseException as error:
        return message(error)


class OpenedFiles:
    """Notes the files that a repo's own code opens. One outside the repo is there only on its author's machine."""

    def __init__(self) -> None:
        self.paths: set[str] = set()
        sys.addaudithook(self.note)

    def note(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event != "open" or not isinstance(arguments[0], str | os.PathLike):
            return
        frame: FrameType | None = sys._getframe()
        while frame and not frame.f_code.co_filename.startswith("<frozen importlib"):
            if frame.f_code.co_filename.startswith(os.environ["HF_MODULES_CACHE"]):
                self.paths.add(os.path.abspath(arguments[0]))
                return
            frame = frame.f_back

    def take_outside(self, folder: str) -> list[str]:
        homes = [folder, os.getcwd(), sys.prefix, sys.base_prefix, *sys.path, "/dev", "/etc", "/proc", "/sys", "/usr"]
        forms = (os.path.abspath, os.path.realpath)
        prefixes = tuple(os.path.join(form(home), "") for home in homes for form in forms)
        outside = [path for path in sorted(self.paths) if not path.startswith(prefixes) and os.path.isfile(path)]
        self.paths.clear()
        linked = {os.path.realpath(path) for path in Path(folder).rglob("*")} if outside else set()
        return [path for path in outside if path not in linked]


class Questions:
    def load(self, folder: str, trust: bool, hidden: list[str]) -> dict[str, Any]:
        has_engine = bool(importlib.util.find_spec("tokenbundle") and importlib.util.find_spec("tokenbundle._engine"))
        for name in hidden:
            sys.modules[name] = None  # type: ignore[assignment]
        try:
            import transformers
        except ImportError as error:
            raise SystemExit(f"{sys.executable} cannot import transformers ({error}); install it there.") from error

        self.folder, self.trust, self.auto_class = folder, trust, transformers.AutoTokenizer
        self.opened = OpenedFiles()
        try:
            self.tokenizer = tokenizer = self.auto_class.from_pretrained(folder, trust_remote_code=trust)
        except SystemExit as error:
            raise RuntimeError(f"the repo's code ends the program ({error.code})") from error
        attempt(tokenizer, "a")  # Code may open its files only when it first needs them.
        vocab, added = attempt(tokenizer.get_vocab), attempt(lambda: tokenizer.added_tokens_decoder)
        self.vocab = vocab if isinstance(vocab, dict) else {}
        added = added if isinstance(added, dict) else {}
        named = {name: tokenizer.convert_tokens_to_ids(name) for name in tokenizer.all_special_tokens}
        return {
            "transformers": transformers.__version__,
            "class": type(tokenizer).__name__,
            "has_engine": has_engine,
            "engine": str(getattr(tokenizer, "engine", "")),
            "size": max([*self.vocab.values(), *added], default=-1) + 1 if self.vocab else len(tokenizer),
            "special": named | {token.content: i for i, token in added.items() if token.special},
            "plain_added": {token.content: i for i, token in added.items() if not token.special},
            "bos": named.get(tokenizer.bos_token),
            "template": str(tokenizer.chat_template or ""),
            "outside": self.opened.take_outside(folder),
        }

    def encode(self, texts: list[str], options: dict[str, Any]) -> list[Any]:
        def rows(batch: list[str]) -> list[list[int]]:
            found = self.tokenizer(batch, verbose=False, return_attention_mask=False, **options)
            return [list(map(int, row)) for row in found["input_ids"]]

        encoded: list[Any] = []
        for at in range(0, len(texts), 2048):
            batch = texts[at : at + 2048]
            if isinstance(found := attempt(rows, batch), str):
                found = [attempt(lambda text: rows([text])[0], text) for text in batch]
            encoded += found
        return encoded

    def encode_each(self, texts: list[str], options: dict[str, Any]) -> list[Any]:
        return [attempt(lambda t: list(map(int, self.tokenizer.encode(t, **options))), text) for text in texts]

    def decode(self, rows: list[list[int]]) -> list[Any]:
        return [attempt(self.tokenizer.decode, ids) for ids in rows]

    def ids_of(self, names: list[Any]) -> list[int | None]:
        return self._each(self.tokenizer.convert_tokens_to_ids, names)

    def spellings(self, ids: list[int]) -> list[list[Any]]:
        """Each id's spelling, and the ids that `convert_tokens_to_ids` and `get_vocab` give for that spelling."""
        names = self._each(self.tokenizer.convert_ids_to_tokens, ids)
        return [names, self.ids_of(names), list(map(self.vocab.get, names))]

    @staticmethod
    def _each(convert: Callable[[Any], Any], items: list[Any]) -> list[Any]:
        """All at once, or where that fails one by one, with None for each failure."""
        if isinstance(found := attempt(convert, items), list) and len(found) == len(items):
            return found
        results = [attempt(lambda item: [convert(item)], item) for item in items]
        return [result[0] if isinstance(result, list) else None for result in results]

    def splits_as_its_file(self) -> bool:
        """transformers 5's classes build a pre-tokenizer of their own, whatever tokenizer.json holds."""
        in_file = json.loads(Path(self.folder, "tokenizer.json").read_bytes())["pre_tokenizer"]
        in_use = attempt(lambda: json.loads(self.tokenizer.backend_tokenizer.pre_tokenizer.__getstate__()))
        return isinstance(in_use, str) or in_use == in_file

    def chat(self, messages: list[Any], options: dict[str, Any]) -> Any:
        def render() -> dict[str, Any]:
            found = self.tokenizer.apply_chat_template(messages, return_dict=True, **options)
            if isinstance(found, list):  # A class with a method of its own may ignore return_dict.
                found = {"input_ids": found}
            return {"ids": list(found["input_ids"]), "mask": found.get("assistant_masks")}

        return attempt(render)

    def save_and_reload(self) -> list[str]:
        """Keeps the saved copy for `swap`. Gives the files that it needs and that the save did not write."""
        saved = Path("saved_copy").absolute()
        self.tokenizer.save_pretrained(str(saved))
        self.opened.paths.clear()
        self.other = self.auto_class.from_pretrained(str(saved), trust_remote_code=self.trust)
        # Libraries in other languages open files unseen, but their paths are in the config.
        original = re.escape(json.dumps(os.path.join(self.folder, ""))[:-1])
        config = saved / "tokenizer_config.json"
        named = re.findall(f'{original}([^"]+)"', config.read_text("utf-8")) if config.is_file() else []
        lacking = [os.path.join(self.folder, name) for name in named if not any(saved.rglob(Path(name).name))]
        return self.opened.take_outside(str(saved)) + list(filter(os.path.isfile, lacking))

    def swap(self) -> None:
        """Changes which of the original and the saved copy answers."""
        self.tokenizer, self.other = self.other, self.tokenizer

    def run_example(self, code: str) -> None:
        exec(code, {"repo": self.folder})

    def run_script(self, path: str, request: Any) -> Any:
        return runpy.run_path(path)["answer"](request)


def main() -> None:
    gc.set_threshold(1_000_000)  # At the default, collections take a quarter of this process's time.
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # What a repo's code prints must not pass for an answer.
    requests, sys.stdin = sys.stdin, open(os.devnull)  # noqa: SIM115
    questions = Questions()
    for line in requests:
        name, arguments = json.loads(line)
        try:
            answer = {"result": getattr(questions, name)(*arguments)}
        except SystemExit:
            raise
        except BaseException as error:
            answer = {"error": message(error)}
        print(json.dumps(answer, default=str), file=answers, flush=True)


if __name__ == "__main__":
    main()

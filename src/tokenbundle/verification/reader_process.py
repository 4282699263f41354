"""Runs in a new process, loads a repo as a reader would, and answers questions about it, one JSON line each.

It imports nothing of tokenbundle's, since it may run in an environment without the package.
"""

import importlib.util
import json
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any


def message(error: BaseException) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"


def attempt(function: Callable[..., Any], *arguments: Any) -> Any:
    """The result, or the error as a str. A repo's code may raise anything, a Rust panic included."""
    try:
        return function(*arguments)
    except BaseException as error:
        return message(error)


class Questions:
    def load(self, folder: str, trust: bool, hidden: list[str]) -> dict[str, Any]:
        has_engine = bool(importlib.util.find_spec("tokenbundle") and importlib.util.find_spec("tokenbundle._engine"))
        for name in hidden:
            sys.modules[name] = None  # type: ignore[assignment]
        if "tokenbundle" in hidden:
            sys.modules.pop("tokenbundle._engine", None)
        try:
            import transformers
        except ImportError as error:
            raise SystemExit(f"{sys.executable} cannot import transformers ({error}); install it there.") from error

        self.folder, self.trust = folder, trust
        self.tokenizer = tokenizer = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=trust)
        added = attempt(lambda: tokenizer.added_tokens_decoder)
        added = added if isinstance(added, dict) else {}
        special = {token.content: i for i, token in added.items() if token.special}
        return {
            "transformers": transformers.__version__,
            "has_engine": has_engine,
            "engine": str(getattr(tokenizer, "engine", "")),
            "size": max(len(tokenizer), max(tokenizer.get_vocab().values(), default=-1) + 1),
            "special": {name: tokenizer.convert_tokens_to_ids(name) for name in tokenizer.all_special_tokens} | special,
            "plain_added": {token.content: i for i, token in added.items() if not token.special},
            "eos": tokenizer.eos_token_id,
            "template": str(tokenizer.chat_template or ""),
        }

    def encode(self, texts: list[str], options: dict[str, Any]) -> list[Any]:
        def rows(batch: list[str]) -> list[list[int]]:
            return [list(map(int, row)) for row in self.tokenizer(batch, verbose=False, **options)["input_ids"]]

        found = attempt(rows, texts) if texts else []
        return found if isinstance(found, list) else [attempt(lambda t: rows([t])[0], text) for text in texts]

    def encode_each(self, texts: list[str], options: dict[str, Any]) -> list[Any]:
        return [attempt(lambda t: list(map(int, self.tokenizer.encode(t, **options))), text) for text in texts]

    def decode(self, rows: list[list[int]]) -> list[Any]:
        return [attempt(self.tokenizer.decode, ids) for ids in rows]

    def spellings(self, ids: list[int]) -> list[Any]:
        def spelling(i: int) -> list[Any]:
            name = self.tokenizer.convert_ids_to_tokens(i)
            return [None, None] if name is None else [str(name), self.tokenizer.convert_tokens_to_ids(name)]

        return [found if isinstance(found := attempt(spelling, i), list) else [None, None] for i in ids]

    def chat(self, messages: list[Any], options: dict[str, Any]) -> Any:
        def render() -> dict[str, Any]:
            found = self.tokenizer.apply_chat_template(messages, return_dict=True, **options)
            return {"ids": list(found["input_ids"]), "mask": found.get("assistant_masks")}

        return attempt(render)

    def save_and_reload(self) -> list[str]:
        """From here on the saved copy answers. Gives the saved files that point back at the original folder."""
        from transformers import AutoTokenizer

        saved = Path("saved_copy").absolute()
        self.tokenizer.save_pretrained(str(saved))
        self.tokenizer = AutoTokenizer.from_pretrained(str(saved), trust_remote_code=self.trust)
        original = json.dumps(self.folder + os.sep)[:-1].encode()
        return [path.name for path in saved.glob("*.json") if original in path.read_bytes()]

    def run_example(self, code: str) -> None:
        exec(code, {"repo": self.folder})


def main() -> None:
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # What a repo's code prints must not pass for an answer.
    requests, sys.stdin = sys.stdin, open(os.devnull)  # noqa: SIM115
    questions = Questions()
    for line in requests:
        name, arguments = json.loads(line)
        try:
            answer = {"result": getattr(questions, name)(*arguments)}
        except Exception as error:
            answer = {"error": message(error)}
        print(json.dumps(answer, default=str), file=answers, flush=True)


if __name__ == "__main__":
    main()

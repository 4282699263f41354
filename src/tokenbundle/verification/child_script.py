"""Runs in a new process, loads a repo as a reader would, and answers questions about it, one JSON line each.

It imports nothing of tokenbundle's, since it may run in an environment without the package. With the argument
`fork` it imports transformers once, and each reader is a copy of it: see `child.Fork`.
"""

import gc
import hashlib
import importlib.util
import json
import os
import re
import runpy
import signal
import socket
import sys
import tempfile
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from types import FrameType
from typing import Any, NamedTuple

FLAGS = ("content", "single_word", "lstrip", "rstrip", "normalized", "special")
SETTINGS = ("padding_side", "truncation_side", "model_max_length")
STAGES = ("normalizer", "pre_tokenizer", "decoder")


class Failure(NamedTuple):
    """The fields of `formats.failures.Failure`, which the other process makes of it."""

    kind: str
    message: str

    @staticmethod
    def of(error: BaseException) -> "Failure":
        text = " ".join(str(error).split())
        return Failure(type(error).__name__, text if len(text) < 500 else f"{text[:300]} ... {text[-150:]}")


def attempt(function: Callable[..., Any], *arguments: Any) -> Any:
    """The result, or a `Failure`. A repo's code may raise anything, a Rust panic included."""
    try:
        return function(*arguments)
    except BaseException as error:
        return Failure.of(error)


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


def import_transformers(hidden: Sequence[str]) -> Any:
    for name in hidden:
        sys.modules[name] = None  # type: ignore[assignment]
    try:
        import transformers
        from transformers import AutoTokenizer, PreTrainedTokenizerFast  # noqa: F401
    except ImportError as error:
        raise SystemExit(f"{sys.executable} cannot import transformers ({error}); install it there.") from error
    return transformers


class Questions:
    def start(self, hidden: list[str]) -> None:
        """Does the slow imports, so that they do not count against the repo's limit of time."""
        find = importlib.util.find_spec
        self.has_engine = bool(find("tokenbundle") and find("tokenbundle._engine"))
        self.transformers = import_transformers(hidden)

    def load(self, folder: str, trust: bool) -> dict[str, Any]:
        self.folder, self.trust, self.auto_class = folder, trust, self.transformers.AutoTokenizer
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
            "transformers": self.transformers.__version__,
            "class": type(tokenizer).__name__,
            "has_engine": self.has_engine,
            "engine": str(getattr(tokenizer, "engine", "")),
            "size": max([*self.vocab.values(), *added], default=-1) + 1 if self.vocab else len(tokenizer),
            "special": named | {token.content: i for i, token in added.items() if token.special},
            "plain_added": {token.content: i for i, token in added.items() if not token.special},
            "added": [[i, *(getattr(token, flag, False) for flag in FLAGS)] for i, token in added.items()],
            "roles": {role: name for role, name in tokenizer.special_tokens_map.items() if isinstance(name, str)},
            "settings": {name: getattr(tokenizer, name, None) for name in SETTINGS},
            "splits_markers": bool(getattr(tokenizer, "split_special_tokens", False)),
            "template": bool(tokenizer.chat_template),
            "outside": self.opened.take_outside(folder),
        }

    def load_class(self, folder: str, name: str) -> None:
        from transformers.dynamic_module_utils import get_class_from_dynamic_module

        try:
            kind = get_class_from_dynamic_module(name, folder) if "." in name else getattr(self.transformers, name)
            self.tokenizer = kind.from_pretrained(folder)
        except SystemExit as error:
            raise RuntimeError(f"its code ends the program ({error.code})") from error

    def call(self, script: str, function: str, *arguments: Any) -> Any:
        """Calls one of a script's functions with the tokenizer."""
        return runpy.run_path(script)[function](self.tokenizer, *arguments)

    def encode(self, texts: list[str], options: dict[str, Any]) -> list[Any]:
        def rows(batch: list[str]) -> list[list[int]]:
            found = self.tokenizer(batch, verbose=False, return_attention_mask=False, **options)
            return [list(map(int, row)) for row in found["input_ids"]]

        encoded: list[Any] = []
        for at in range(0, len(texts), 2048):
            batch = texts[at : at + 2048]
            if isinstance(found := attempt(rows, batch), Failure):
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
        return [None if isinstance(result := attempt(convert, item), Failure) else result for item in items]

    def pair(self, first: str, second: str) -> list[list[int]]:
        found = self.tokenizer(first, second, return_token_type_ids=True)
        return [list(map(int, found[key])) for key in ("input_ids", "token_type_ids")]

    def stages(self) -> dict[str, Any]:
        """What a class has built, which in transformers 5 need not be what tokenizer.json holds."""
        backend = self.tokenizer.backend_tokenizer
        stages = {name: getattr(backend, name) for name in STAGES}
        found = {name: None if stage is None else json.loads(stage.__getstate__()) for name, stage in stages.items()}
        return found | {"model": hashlib.sha256(backend.model.__getstate__()).hexdigest()}

    def description(self) -> str:
        return self.tokenizer.backend_tokenizer.to_str()

    def chats(self, cases: list[dict[str, Any]], key: str) -> list[Any]:
        """The `input_ids` or the `assistant_masks` of each."""

        def apply(case: dict[str, Any]) -> list[Any]:
            options = {name: value for name, value in case.items() if name != "messages"}
            options |= {"return_assistant_tokens_mask": True} if key == "assistant_masks" else {}
            found = self.tokenizer.apply_chat_template(case["messages"], return_dict=True, **options)
            if isinstance(found, list):  # A class with a method of its own may ignore return_dict.
                found = {"input_ids": found}
            return list(found.get(key) or ())

        return [attempt(apply, case) for case in cases]

    def render(self, cases: list[dict[str, Any]], template: str, variables: dict[str, str]) -> list[Any]:
        """Each chat's text and the spans that are trained on, by transformers' own sandbox and no tokenizer."""
        from transformers.utils.chat_template_utils import render_jinja_template

        options = {**variables, "chat_template": template, "return_assistant_tokens_mask": "endgeneration" in template}

        def rendered(case: dict[str, Any]) -> list[Any]:
            given = options | case
            texts, spans = render_jinja_template(conversations=[given.pop("messages")], **given)
            return [texts[0], spans[0] if spans else None]

        return [attempt(rendered, case) for case in cases]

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


def answer_questions(questions: object) -> None:
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # What a repo's code prints must not pass for an answer.
    requests, sys.stdin = open(os.dup(0), encoding="utf-8"), open(os.devnull)  # noqa: SIM115
    for line in requests:
        name, arguments = json.loads(line)
        try:
            result = getattr(questions, name)(*arguments)
            items = enumerate(result) if isinstance(result, list) else ()
            answer = {"result": result, "failures": [(at, item) for at, item in items if isinstance(item, Failure)]}
        except SystemExit:
            raise
        except BaseException as error:
            answer = {"error": Failure.of(error)}
        print(json.dumps(answer, default=str), file=answers, flush=True)


def move_to_a_new_folder() -> None:
    """A copy gets a cache of its own for remote code, so that it finds no file of another's there."""
    os.chdir(tempfile.mkdtemp(dir=os.getcwd()))
    os.environ["HF_MODULES_CACHE"] = cache = os.path.abspath("modules")
    for name, module in list(sys.modules.items()):
        if name.startswith("transformers.") and module and "HF_MODULES_CACHE" in vars(module):
            vars(module)["HF_MODULES_CACHE"] = cache


def watch(pid: int, control: socket.socket) -> None:
    """Tells the copy's exit status, and kills it when the other end says so. This never returns."""

    def kill() -> None:
        attempt(control.recv, 1)
        attempt(os.kill, pid, signal.SIGKILL)

    threading.Thread(target=kill, daemon=True).start()
    attempt(control.send, b"%d" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
    os._exit(0)


def wait_to_be_copied() -> None:
    """Returns only in a copy."""
    import_transformers(["torch"])
    gc.freeze()  # A collection would write to every page, and the copies would share none.
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    line = socket.socket(fileno=os.dup(0))
    while descriptors := socket.recv_fds(line, 1, 4)[1]:
        *streams, control = descriptors
        if os.fork() == 0:
            line.close()
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            if (pid := os.fork()) == 0:
                for number, stream in enumerate(streams):
                    os.dup2(stream, number)
            for stream in streams:
                os.close(stream)
            if pid:
                watch(pid, socket.socket(fileno=control))
            os.close(control)
            return move_to_a_new_folder()
        for descriptor in descriptors:
            os.close(descriptor)
    raise SystemExit


if __name__ == "__main__":
    gc.set_threshold(1_000_000)  # At the default, collections take a quarter of this process's time.
    if sys.argv[1:] == ["fork"]:
        wait_to_be_copied()
    answer_questions(Questions())

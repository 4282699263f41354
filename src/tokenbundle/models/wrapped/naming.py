"""What `--model CHECKPOINT --model-code FILE.py:NAME` names, and how a bundle of it is recognised."""

import ast
import inspect
import json
import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...bundle.names import is_inside
from ...errors import BundleError
from ...files import sha256
from ...formats.python_code import CodeName, local_imports

MODEL_TYPE = "wrapped_network"
CODE_FOLDER = "model_code/"
REMOTE_FILES = ("modeling_wrapped.py", "configuration_wrapped.py", "bundle_user_code.py")
AUTO_MAP = {
    "AutoConfig": "configuration_wrapped.WrappedConfig",
    "AutoModelForCausalLM": "modeling_wrapped.WrappedForCausalLM",
}
ModelCode = str | os.PathLike[str] | Callable[..., object]


@dataclass(frozen=True)
class OwnNetwork:
    checkpoint: Path
    code: CodeName
    settings: Mapping[str, Any]  # from --set, as plain data
    root: Path  # the folder that the code's imports start from
    modules: tuple[str, ...]  # the Python files that the code needs, relative to `root`; the named one is first
    packages: tuple[str, ...]  # the other packages that those files name

    @staticmethod
    def of(checkpoint: object, code: ModelCode, settings: Mapping[str, Any] | None = None) -> "OwnNetwork":
        """`code` is `FILE.py:NAME`, or a class or function that such a name stands for. None of it is run."""
        name = _code_name(code)
        if not isinstance(checkpoint, str | os.PathLike):
            raise BundleError("--model-code needs the weights", "name the checkpoint's file with --model.")
        if not (path := Path(checkpoint).expanduser()).is_file():
            raise BundleError(
                "a folder" if path.is_dir() else "no such file",
                "with --model-code, give --model one torch or safetensors file on this machine.",
                place=checkpoint,
            )
        file = Path(os.path.abspath(name.file))
        root = _import_root(file)
        files, packages = local_imports(file, root)
        for each in files:
            if not (each.is_relative_to(root) and is_inside(each.relative_to(root).as_posix())):
                raise BundleError("a bundle cannot hold this file", f"move it into {root}, or rename it.", place=each)
        values = {key: _plain_value(key, value) for key, value in (settings or {}).items()}
        modules = tuple(each.relative_to(root).as_posix() for each in files)
        return OwnNetwork(path, name, values, root, modules, tuple(packages))

    def is_code_of(self, config: Mapping[str, Any], folder: Path) -> bool:
        """Whether all that a bundle's wrapper would run is this code, to which the user has consented by naming it."""
        names = code_files(config)
        if not names or (names[0], config.get("builder")) != (self.modules[0], self.code.name):
            return False
        pairs = [(self.root / name, folder / CODE_FOLDER / name) for name in names]
        return all(own.is_file() and copy.is_file() and sha256(own) == sha256(copy) for own, copy in pairs)


def is_wrapped(record: Mapping[str, Any] | None) -> bool:
    """Whether a manifest's record of a model is that of a user's own network."""
    return record is not None and "code" in record


def code_files(config: Mapping[str, Any]) -> list[str]:
    """The user's files that a wrapper's `config.json` lists, relative to `CODE_FOLDER`."""
    names = config.get("code_files") if config.get("model_type") == MODEL_TYPE else None
    is_sound = isinstance(names, list) and all(isinstance(name, str) and is_inside(name) for name in names)
    return list(names or ()) if is_sound else []


def _code_name(code: object) -> CodeName:
    if inspect.isclass(code) or inspect.isfunction(code):
        file = getattr(inspect.getmodule(code), "__file__", None)
        if code.__module__ == "__main__" or not (name := CodeName.parse(f"{file}:{code.__qualname__}")):
            raise BundleError(
                "readers could not import it", "define it at the top of a module of its own.", place=code.__qualname__
            )
        return name
    if not (name := CodeName.parse(code)):
        raise BundleError("--model-code takes FILE.py:NAME", "name the class or function that builds the network.")
    return name


def _import_root(file: Path) -> Path:
    """The folder above the file's package. The working folder takes its place if imports need it."""
    root, working = file.parent, Path.cwd()
    while (root / "__init__.py").is_file() and root != root.parent:
        root = root.parent
    if working in root.parents and local_imports(file, working) != local_imports(file, root):
        return working
    return root


def _plain_value(key: str, value: Any) -> Any:
    """Text is read as a literal of JSON or Python if it is one, so `4`, `1e-5`, `false` and `None` get their types."""
    if isinstance(value, str):
        for parse in (json.loads, ast.literal_eval):
            with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                value = parse(value)
                break
    try:
        return json.loads(json.dumps(value, allow_nan=False))
    except (TypeError, ValueError, RecursionError) as error:
        raise BundleError(
            "config.json cannot hold this value", "give a finite number, text or a list.", place=f"--set {key}"
        ) from error

# SPDX-License-Identifier: MIT
"""Runs the author's own Python files, which a bundle holds unchanged in a subfolder.

Such files say `import helpers`, and open data beside themselves. So they are copied into a real folder, since the
Hub's cache has only links, and they get an `import` that looks there first. A reader's own `helpers.py` is never
taken for theirs, and two bundles never share a module.
"""

import builtins
import contextlib
import hashlib
import importlib.util
import os
import sys
import tempfile
import threading
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

from transformers import dynamic_module_utils
from transformers.utils import cached_file

_HUB_OPTIONS = ("cache_dir", "force_download", "local_files_only", "proxies", "revision", "subfolder", "token")
_LOCK = threading.RLock()


def read_files(repo: str | os.PathLike[str], names: Iterable[str], options: Mapping[str, Any]) -> dict[str, bytes]:
    """Files of a folder or a Hub repo. `options` are those of `from_pretrained`."""
    given = {key: options[key] for key in _HUB_OPTIONS if options.get(key) is not None}
    return {name: Path(cached_file(os.fspath(repo), _checked(name), **given)).read_bytes() for name in names}


def _checked(name: str) -> str:
    if {"", ".."} & set(name.split("/")) or {"\\", ":"} & set(name):
        raise ValueError(f"{name!r} is not the name of a file in this repo.")
    return name


class UserCode:
    """`files` has the code and its data, and `entry` names the one to run. Imports look beside it, and then above.

    `installed` names the modules that are to come from a package, although a file has the same name.
    """

    def __init__(self, files: Mapping[str, bytes], entry: str, installed: Iterable[str] = ()) -> None:
        hashes = sorted((name, hashlib.sha256(data).hexdigest()) for name, data in files.items())
        self.package = f"bundle_code_{hashlib.sha256(repr((entry, hashes)).encode()).hexdigest()[:24]}"
        self.folder = Path(dynamic_module_utils.HF_MODULES_CACHE, self.package).absolute()
        self.entry, self.names, self.installed = Path(entry), set(files), set(installed)
        for name, data in files.items():
            path = self.folder / _checked(name)
            if not (path.is_file() and path.read_bytes() == data):
                path.parent.mkdir(parents=True, exist_ok=True)
                with tempfile.TemporaryDirectory(dir=self.folder.parent) as scratch:  # Other processes may be reading.
                    Path(scratch, "file").write_bytes(data)
                    Path(scratch, "file").replace(path)

    @contextlib.contextmanager
    def running(self, working_folder: str | None = None) -> Iterator[ModuleType]:
        """Gives the entry's module. Within the block, relative paths start at `working_folder`, if there is one."""
        with _LOCK, contextlib.ExitStack() as stack:
            if working_folder is not None:
                stack.callback(os.chdir, os.getcwd())
                (self.folder / working_folder).mkdir(parents=True, exist_ok=True)
                os.chdir(self.folder / working_folder)
            yield self._module(self.entry.with_suffix("").parts)

    def _has(self, parts: tuple[str, ...]) -> bool:
        path = "/".join(parts)
        return any(name == f"{path}.py" or (name.startswith(f"{path}/") and name[-3:] == ".py") for name in self.names)

    def _module(self, parts: tuple[str, ...]) -> ModuleType:
        name, path = ".".join((self.package, *parts)), "/".join(parts)
        with _LOCK:
            parent = self._module(parts[:-1]) if parts else None
            if name in sys.modules:
                return sys.modules[name]
            if parts and not self._has(parts):
                raise ModuleNotFoundError(f"No module named {path!r} is in this repo", name=".".join(parts))
            is_package = f"{path}.py" not in self.names
            file = f"{path}/__init__.py".lstrip("/") if is_package else f"{path}.py"
            spec = importlib.util.spec_from_file_location(name, self.folder / file)
            assert spec and spec.loader
            module = sys.modules[name] = importlib.util.module_from_spec(spec)
            vars(module)["__builtins__"] = vars(builtins) | {"__import__": self._import}
            try:
                if file in self.names:
                    spec.loader.exec_module(module)
            except BaseException:
                del sys.modules[name]
                raise
            if parent:
                setattr(parent, parts[-1], module)
            return module

    def _import(self, name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0) -> Any:
        """As the built-in `__import__`."""
        parts = tuple(name.split("."))
        folders = () if parts[0] in self.installed else self.entry.parents
        if level:
            absolute = importlib.util.resolve_name("." * level + name, globals["__package__"])
            start, parts = tuple(absolute.split(".")[1:]), ()
        elif starts := [each.parts for each in folders if self._has((*each.parts, parts[0]))]:
            start = starts[0]
        else:
            return builtins.__import__(name, globals, locals, fromlist, level)
        module = self._module(start + parts)
        for each in fromlist or ():
            if not hasattr(module, each) and self._has((*start, *parts, each)):
                self._module((*start, *parts, each))
        return module if fromlist else self._module(start + parts[:1])

"""A user's Python files, read as text: `FILE.py:NAME`, and what such a file imports. No code is run here."""

import ast
import importlib.metadata
import io
import os
import pickletools
import re
import sys
import zipfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from ..errors import BundleError
from ..files import read_bounded

_CODE_NAME = re.compile(r"(.+\.py):([^\W\d]\w*(?:\.[^\W\d]\w*)*)", re.DOTALL)


@dataclass(frozen=True)
class CodeName:
    """Something that a Python file defines. `name` may have dots, as in `Tokenizer.load`."""

    file: Path
    name: str

    @staticmethod
    def parse(text: object) -> "CodeName | None":
        """None for anything that does not have the form `FILE.py:NAME`."""
        found = _CODE_NAME.fullmatch(os.fspath(text)) if isinstance(text, str | os.PathLike) else None
        if not found or os.path.exists(found[0]):
            return None
        if not (file := Path(found[1]).expanduser()).is_file():
            raise BundleError("no such file", "check the path.", place=file)
        return CodeName(file, found[2])

    def __str__(self) -> str:
        return f"{self.file}:{self.name}"


def syntax_tree(file: Path) -> ast.Module:
    try:
        return ast.parse(read_bounded(file), os.fspath(file))
    except SyntaxError as error:
        raise BundleError(f"not valid Python ({error.msg})", "mend it.", place=f"{file} line {error.lineno}") from error
    except (ValueError, RecursionError, MemoryError) as error:
        raise BundleError(f"not valid Python ({error})", "mend it.", place=file) from error


def is_main_block(node: ast.AST) -> bool:
    tests = ("__name__ == '__main__'", "'__main__' == __name__")
    return isinstance(node, ast.If) and ast.unparse(node.test) in tests


def imported_nodes(tree: ast.Module) -> Iterator[ast.AST]:
    """All nodes but those under `if __name__ == "__main__"`, which an import does not run."""
    return (node for statement in tree.body if not is_main_block(statement) for node in ast.walk(statement))


def _module_files(start: Path, parts: list[str]) -> list[Path]:
    """The files that importing a dotted name runs."""
    paths = (start.joinpath(*parts[:end]) for end in range(1, len(parts) + 1))
    return [file for path in paths for file in (path / "__init__.py", Path(f"{path}.py")) if file.is_file()]


def local_imports(file: Path, folder: Path) -> tuple[list[Path], list[str]]:
    """A file with the modules in `folder` that it imports, at any depth, and the other packages that those name.

    Imports look beside `file` and then in each folder above it, up to `folder`, as they do in a bundle.
    """
    files, modules = [file], set()
    starts = [parent for parent in file.parents if parent.is_relative_to(folder)]
    for path in files:
        for node in imported_nodes(syntax_tree(path)):
            names, places = list[str](), starts
            if isinstance(node, ast.Import):
                names = [alias.name for alias in node.names]
            elif isinstance(node, ast.ImportFrom):
                names = [f"{node.module or ''}.{alias.name}".lstrip(".") for alias in node.names]
                places = list(path.parents)[node.level - 1 : node.level] if node.level else starts
            for name in names:
                found = next(filter(None, (_module_files(start, name.split(".")) for start in places)), [])
                files += [each for each in found if each not in files]
                if not found and places is starts:
                    modules.add(name.partition(".")[0])
    return files, package_names(modules)


def package_names(modules: Iterable[str]) -> list[str]:
    """The names under which pip installs these top-level modules. Those of the standard library are left out."""
    others = set(modules) - sys.stdlib_module_names
    known = importlib.metadata.packages_distributions() if others else {}
    return sorted({known.get(module, [module])[0] for module in others})


def is_pickle(file: Path) -> bool:
    """By its content: a pickle by itself, one in a file of torch's, or NumPy's array of objects."""
    data = file.read_bytes()
    if zipfile.is_zipfile(file):
        with zipfile.ZipFile(file) as archive:
            return any(name.endswith(".pkl") for name in archive.namelist())
    if data.startswith(b"\x93NUMPY"):
        return b"|O" in data[:4096].partition(b"\n")[0]
    stream = io.BytesIO(data)
    try:
        count = sum(1 for _ in pickletools.genops(stream))
    except ValueError:
        return False
    return count > 2 and (data.startswith(b"\x80") or stream.tell() == len(data))

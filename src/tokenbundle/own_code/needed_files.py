"""Finds the files that a user's code needs, and proves with a copy in another folder that it needs no others.

Python tells which files the code opens. A library in another language opens files unseen, so each further file that
the code names is tried: it is needed if the copy fails without it.
"""

import ast
import os
import shutil
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from ..bundle.names import TOKENIZER_CODE, is_any_weights, is_inside
from ..errors import BundleError
from ..files import MAX_JSON_BYTES, file_names
from ..formats.python_code import imported_nodes, package_names, syntax_tree
from ..scratch import scratch_folder
from ..verification.code_process import Recipe, RunningCode, as_a_reader
from ..verification.user_code import compare
from .describing import Rows

_BESIDE = "open it as Path(__file__).parent / NAME, and keep it beside the code."
_ABSOLUTE = "the code reads {} by its absolute path, which its readers do not have"
_MOST_CANDIDATES = 32


@dataclass(frozen=True)
class Layout:
    """The files that go into a bundle. They keep their places relative to each other."""

    recipe: Recipe
    files: frozenset[Path]
    working_folder: Path | None  # where the code's relative paths start, if it has any

    def place_of(self, file: Path) -> Path:
        """The files that we wrote for the code count as lying beside it."""
        written = self.recipe.file.parent
        return self.recipe.folder / file.relative_to(written) if file.is_relative_to(written) else file

    def name_of(self, path: Path) -> str:
        folders = [self.place_of(file).parent for file in self.files]
        folders += [folder.parent for folder in folders if (folder / "__init__.py") in self.files]
        root = os.path.commonpath([*folders, *filter(None, [self.working_folder])])
        return Path(TOKENIZER_CODE, self.place_of(path).relative_to(root)).as_posix()

    def copy_to(self, folder: Path) -> Recipe:
        for file in self.files:
            if not is_inside(name := self.name_of(file)):
                raise BundleError("the code needs this file, and no bundle has a hidden name", "rename it.", place=file)
            if file.stat().st_size > MAX_JSON_BYTES:
                cause = f"the code reads this file, which is over the limit of {MAX_JSON_BYTES >> 20} MB"
                raise BundleError(cause, "save the vocabulary that it gives, and read that.", place=file)
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, folder / name)
        entry = folder / self.name_of(self.recipe.file)
        above = [str(path) for path in entry.parents if path.is_relative_to(folder / TOKENIZER_CODE)]
        return Recipe(entry, self.recipe.name, entry.parent, self.recipe.label, self.recipe.has_package, above)


@dataclass(frozen=True)
class Needs:
    layout: Layout
    packages: list[str]
    installed: list[str]  # the modules that it imports from packages, although it has a file of the same name


def needs_of(code: RunningCode, rows: Rows, also: Collection[Path], *, is_published: bool) -> Needs:
    """`rows` are the original's ids, and `also` files that go along in any case.

    Code that is only used on this machine may go on reading files by their absolute paths.
    """
    seen, recipe = code.ask("needs"), code.recipe
    if is_published and seen["hosts"]:
        cause = f"it connects to {seen['hosts'][0]}, and a bundle must hold all that it needs"
        raise BundleError(cause, f"save what it downloads; {_BESIDE}", place=recipe.label)
    files = frozenset([recipe.file, *map(Path, (*seen["modules"], *seen["data"])), *also])
    layout = Layout(recipe, files, code.working_folder if any(seen["data"].values()) else None)
    try:
        outside = _try_a_copy(layout, rows)
    except BundleError:
        if not (wider := _with_named_files(layout, code.working_folder, rows)):
            raise
        layout, outside = wider, _try_a_copy(wider, rows)
    if is_published and outside:
        raise BundleError(_ABSOLUTE.format(outside[0]), _BESIDE, place=recipe.label)
    if is_published:
        _refuse_absolute_strings(layout, rows)
    packages = [name for name in package_names(seen["imported"]) if name != "transformers"]
    return Needs(layout, packages, sorted({file.stem for file in layout.files} & set(seen["imported"])))


def _with_named_files(layout: Layout, working_folder: Path, rows: Rows) -> Layout | None:
    """The layout with as few of the files that the code names as make its copy work, if any do."""
    candidates = _named_files(layout, working_folder)
    for start in dict.fromkeys([layout.working_folder, working_folder]):
        wider = Layout(layout.recipe, layout.files | set(candidates), start)
        if wider != layout and _works(wider, rows):
            for file in candidates:
                narrower = replace(wider, files=wider.files - {file})
                wider = narrower if narrower != layout and _works(narrower, rows) else wider
            return wider
    return None


def _strings(layout: Layout) -> Iterable[tuple[Path, ast.Constant]]:
    for file in sorted(file for file in layout.files if file.suffix == ".py"):
        nodes = imported_nodes(syntax_tree(file))
        yield from ((file, node) for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str))


def _named_files(layout: Layout, working_folder: Path) -> list[Path]:
    """The files that a string in the code leads to or is a part of the name of, and those that a class has saved."""
    recipe, strings = layout.recipe, {str(node.value) for _, node in _strings(layout)}
    strings = {text for text in strings if 2 < len(text) < 256 and text.isprintable() and not os.path.isabs(text)}
    found = [
        Path(os.path.abspath(start / text)) for start in (recipe.folder, working_folder) for text in sorted(strings)
    ]
    for folder in (recipe.folder, *(path for path in found if path.is_dir() and recipe.folder in path.parents)):
        found += [path for path in sorted(folder.iterdir()) if {path.name, path.stem, path.suffix} & strings]
    if recipe.file.parent != recipe.folder:
        found += [recipe.file.parent / name for name in file_names(recipe.file.parent)]
    fit = (path for path in dict.fromkeys(found) if os.path.isfile(path) and path.stat().st_size <= MAX_JSON_BYTES)
    new = (path for path in fit if path not in layout.files and path.name[0] != "." and not is_any_weights(path.name))
    return list(new)[:_MOST_CANDIDATES]


def _try_a_copy(layout: Layout, rows: Rows, edit: tuple[Path, bytes] | None = None) -> list[str]:
    """Raises BundleError unless a copy gives the original's ids. Gives the user's files that it reads elsewhere."""
    label = layout.recipe.label
    with scratch_folder() as scratch:
        recipe = layout.copy_to(scratch / "copy")
        if edit:
            (scratch / "copy" / layout.name_of(edit[0])).write_bytes(edit[1])
        start = layout.working_folder and scratch / "copy" / layout.name_of(layout.working_folder)
        for folder in filter(None, (start, scratch / "home")):
            folder.mkdir(parents=True, exist_ok=True)
        try:
            with as_a_reader(recipe, start, scratch / "home") as copy:
                _, wrong = compare(list(rows), lambda texts: [rows[t] for t in texts], copy.encode, may_shrink=False)
                if wrong and wrong.found is None:
                    copy.ask("encode_or_raise", wrong.given)
                copy.decode(list(rows.values()))
                seen = copy.ask("needs")
        except BundleError as error:
            cause = f"when it is copied to another folder, {error.cause.replace(str(scratch), '...')}"
            raise BundleError(cause, f"if it lacks a file, {_BESIDE}", place=label) from None
    if wrong:
        remedy = "make its ids depend only on its own files: sort each set that it numbers, and use no random choice."
        raise BundleError(wrong.told("it", "in a new process and another folder it gives"), remedy, place=label)
    return [
        file for file in (*seen["modules"], *seen["data"]) if not Path(file).resolve().is_relative_to(scratch.resolve())
    ]


def _works(layout: Layout, rows: Rows, edit: tuple[Path, bytes] | None = None) -> bool:
    try:
        _try_a_copy(layout, rows, edit)
    except BundleError:
        return False
    return True


def _refuse_absolute_strings(layout: Layout, rows: Rows) -> None:
    """A path in the code is in use if the copy fails once that path leads nowhere."""
    for file, node in _strings(layout):
        path = str(node.value)
        if os.path.isabs(path) and len(Path(path).parts) > 2 and os.path.exists(path):
            edited = file.read_bytes().replace(path.encode(), f"{path}.lacking".encode())
            if not _works(layout, rows, (file, edited)):
                raise BundleError(_ABSOLUTE.format(path), _BESIDE, place=f"{file} line {node.lineno}")

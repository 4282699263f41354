"""Follows a saved model's configs to the further files that they name: code, and sentence-transformers' modules."""

import json
import re
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path, PurePosixPath
from typing import Any

from ..bundle.names import ADAPTER_CONFIG, CONFIG, MODULES, STOCK_FILE, TOKENIZER_CONFIG, is_inside, is_weights
from ..bundle.released import siblings_of
from ..errors import BundleError
from ..files import read_bounded, read_json
from .wrapped import naming

RESTORE = "restore that file, or pass --tokenizer-only"
_LOCAL_CLASS = re.compile(r"(\w[\w-]*)\.\w+")
_LIBRARY = "sentence_transformers."
_ROUTER_CONFIGS = ("router_config.json", CONFIG)  # Older releases of the library wrote the second.
_WITH_WEIGHTS = (".Dense", ".Transformer")
_TOKENIZER_FILES = (TOKENIZER_CONFIG, STOCK_FILE)
_WEIGHTS, _PICKLED = "model.safetensors", "pytorch_model.bin"


def module_list(folder: Path) -> list[tuple[str, str]]:
    """The folder and the class of each module in `modules.json`. The model's own folder is ""."""
    path = folder / MODULES
    try:
        modules = [(entry["path"].strip("/"), entry["type"].strip()) for entry in json.loads(read_bounded(path))]
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise BundleError(
            "not a list of modules with a path and a type", "save the model again.", place=path
        ) from error
    return [(_checked_folder(name, path), kind) for name, kind in modules]


def _checked_folder(name: str, config: Path) -> str:
    if name not in ("", ".") and not is_inside(name):
        raise BundleError(f"the module {name[:60]!r} is not inside the folder", "save the model again.", place=config)
    return "" if name == "." else name


def all_modules(folder: Path) -> list[tuple[str, str]]:
    """As `module_list`, followed by the modules inside each Router."""
    modules = module_list(folder) if (folder / MODULES).is_file() else []
    for name, kind in modules:
        if not kind.endswith((".Router", ".Asym")):
            continue
        paths = [folder / name / config for config in _ROUTER_CONFIGS]
        path = next(filter(Path.is_file, paths), None)
        if not path or not isinstance(routes := read_json(path).get("types"), dict):
            raise BundleError("missing, or without the Router's types", f"{RESTORE}.", place=paths[0])
        inner = [(PurePosixPath(name, _checked_folder(route, path)).as_posix(), str(routes[route])) for route in routes]
        modules += [module for module in inner if module not in modules and module[0] not in (name, ".")]
    return modules


def module_with_tokenizer(folder: Path) -> Path | None:
    """Where a model's first tokenizer is, if the root has none. A Router at the root keeps one for each route."""
    places = [folder / name for name, _ in [("", ""), *all_modules(folder)]]
    found = next((place for place in places if any((place / name).is_file() for name in _TOKENIZER_FILES)), folder)
    return None if found == folder else found


def module_files(folder: Path, names: Collection[str]) -> list[str]:
    """All that is in the modules' own folders, since each module decides for itself what it reads there."""
    found = []
    for module, kind in all_modules(folder):
        prefix = f"{module}/" if module else ""
        inside = {name.removeprefix(prefix) for name in names if name.startswith(prefix) and is_inside(name)}
        if _PICKLED in inside and _WEIGHTS not in inside:
            raise BundleError(
                "these weights are a pickle, which can run code",
                "load the model and save it again, which writes safetensors, or pass --tokenizer-only.",
                place=folder / module / _PICKLED,
            )
        if kind.startswith(_LIBRARY) and not kind.endswith(".Normalize") and not inside:
            raise BundleError(
                f"{MODULES} needs this folder, which is missing or empty", "restore it.", place=folder / module
            )
        if kind.startswith(_LIBRARY) and kind.endswith(_WITH_WEIGHTS) and ADAPTER_CONFIG not in inside:
            lacking = CONFIG if any(map(is_weights, inside)) else _WEIGHTS
            if lacking not in inside:
                raise BundleError(f"missing, and {MODULES} needs it", f"{RESTORE}.", place=folder / module / lacking)
        found += [prefix + name for name in sorted(inside - {_PICKLED})] if module else []
    return found


def _classes_in(config: Any) -> Iterator[str]:
    """The classes of each `auto_map`. A processor's config has one for each of its parts."""
    if not isinstance(config, dict):
        return
    auto_map = config.get("auto_map")
    for value in auto_map.values() if isinstance(auto_map, dict) else ():
        yield from (name for name in (value if isinstance(value, list) else [value]) if isinstance(name, str))
    for part in config.values():
        yield from _classes_in(part)


def named_classes(folder: Path, files: Iterable[str]) -> list[tuple[str, str]]:
    """Each class that no library has, with the config that names it. The root's tokenizer class is left out."""
    named = [(MODULES, kind) for _, kind in all_modules(folder) if not kind.startswith(_LIBRARY)]
    for name in files:
        if name.endswith("config.json") and (folder / name).is_file():
            named += [(name, kind) for kind in _classes_in(read_json(folder / name))]
    if (folder / TOKENIZER_CONFIG).is_file():
        auto_map = read_json(folder / TOKENIZER_CONFIG).get("auto_map")
        others = {**auto_map, "AutoTokenizer": None} if isinstance(auto_map, dict) else {}
        named += [(TOKENIZER_CONFIG, kind) for kind in _classes_in({"auto_map": others})]
    return named


def code_files(folder: Path, files: Iterable[str]) -> list[str]:
    """The Python files that these configs name, and those that they import."""
    wanted: dict[str, str] = {}  # the name of each file, and the file that needs it
    for config, kind in named_classes(folder, files):
        if found := _LOCAL_CLASS.fullmatch(kind):  # Any other class is in another repo, or in an installed package.
            beside = PurePosixPath(config).with_name(f"{found[1]}.py").as_posix()
            wanted.setdefault(beside if (folder / beside).is_file() else f"{found[1]}.py", config)
    wrapped = naming.code_files(read_json(folder / CONFIG)) if (folder / CONFIG).is_file() else []
    wanted |= {naming.CODE_FOLDER + name: CONFIG for name in wrapped}
    queue = list(wanted)
    for name in queue:
        if not (folder / name).is_file():
            raise BundleError(f"its {wanted[name]} needs {name}, which is not there", f"{RESTORE}.", place=folder)
        is_listed_in_full = bool(wrapped) and name.startswith(naming.CODE_FOLDER)
        for sibling in () if is_listed_in_full else siblings_of(read_bounded(folder / name)):
            if (imported := PurePosixPath(name).with_name(sibling).as_posix()) not in wanted:
                wanted[imported] = name
                queue.append(imported)
    return queue

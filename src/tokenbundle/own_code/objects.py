"""Ways to make a live object, or a saved class, again from files. A reader gets no pickle, so we write a short file."""

import ast
import inspect
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..bundle.links import refuse_links_out
from ..bundle.names import CONFIG, TOKENIZER_CONFIG, is_any_weights
from ..errors import BundleError
from ..families.live import name_of
from ..files import file_names, link_or_copy, write_json
from ..formats import settings
from ..formats.python_code import is_main_block, syntax_tree
from ..verification.call_script import LIBRARIES
from ..verification.code_process import Recipe
from ..verification.code_script import ROLES, SIZES, TABLES, is_users

_MAKER, _SAVED = "make_tokenizer", "saved"
_HEAD = '"""Makes the tokenizer as it was when it was packed. tokenbundle wrote this file."""\n\n'
_FROM_SAVED = """\
from pathlib import Path

from {module} import {kind}


def make_tokenizer():
    return {kind}.from_pretrained(str(Path(__file__).with_name("saved")))
"""
_FROM_ATTRIBUTES = """\
import ast
{imports}from pathlib import Path

from {module} import {kind}


def make_tokenizer():
    tokenizer = object.__new__({kind})
    vars(tokenizer).update(ast.literal_eval(Path(__file__).with_name("attributes.txt").read_text("utf-8")))
{patterns}    return tokenizer
"""
_USUAL_NAME = re.compile("|".join([*SIZES, *TABLES, "special_tokens", "eot_token", *(f"(?i:{r}).*" for r in ROLES)]))


def is_own_object(tokenizer: object) -> bool:
    """Whether an object encodes and decodes by a class that is not one of the libraries' own."""
    has_methods = all(callable(getattr(tokenizer, name, None)) for name in ("encode", "decode"))
    return has_methods and not inspect.isclass(tokenizer) and type(tokenizer).__module__.split(".")[0] not in LIBRARIES


def _file_of(tokenizer: object) -> Path:
    kind, remedy = type(tokenizer), "move the class to the top level of a file of its own, and import it from there."
    module = sys.modules.get(kind.__module__)
    methods = (value for value in vars(kind).values() if inspect.isfunction(value))
    file = getattr(module, "__file__", None) or next((method.__code__.co_filename for method in methods), "")
    if kind.__qualname__ != kind.__name__ or not (file.endswith(".py") and Path(file).is_file()):
        raise BundleError("its class cannot be imported from a file", remedy, place=name_of(tokenizer))
    if kind.__module__ == "__main__":
        frames = (each for each in inspect.stack(0) if each.function == "<module>" and each.filename == file)
        line, blocks = next((frame.lineno for frame in frames), 0), filter(is_main_block, syntax_tree(Path(file)).body)
        if not any(block.lineno <= line <= (block.end_lineno or 0) for block in blocks):
            cause = "its class is in the running script, which every reader would run"
            raise BundleError(cause, remedy, place=name_of(tokenizer))
    return Path(file).absolute()


def _with_maker(code: str, folder: Path, code_folder: Path | None, label: str) -> Recipe:
    name = _MAKER
    while code_folder and (code_folder / f"{name}.py").exists():
        name += "_"
    (folder / f"{name}.py").write_text(_HEAD + code, "utf-8", newline="\n")
    return Recipe(folder / f"{name}.py", _MAKER, code_folder or folder, label, import_path=sys.path.copy())


def _for_both_majors(saved: Path) -> None:
    """transformers 5 writes a list where 4 needs a dict, and either may write this machine's paths."""
    config = settings.json_in(saved, TOKENIZER_CONFIG)
    config = {key: value for key, value in config.items() if not re.fullmatch(r".*_file|name_or_path|auto_map", key)}
    if isinstance(config.get("extra_special_tokens"), list):
        config["additional_special_tokens"] = config.pop("extra_special_tokens")
    (saved / TOKENIZER_CONFIG).unlink(missing_ok=True)  # It may be a link to the user's.
    write_json(saved / TOKENIZER_CONFIG, config)


def saved_settings(recipe: Recipe) -> list[Path]:
    """The two major versions of transformers do not read the same ones, so all go along."""
    saved = recipe.file.with_name(_SAVED)
    return [saved / name for name in settings.file_names(saved)] if recipe.file.parent != recipe.folder else []


def recipes_for_folder(folder: Path, class_name: str, scratch: Path) -> Iterator[Recipe]:
    """For `module.Class`, which has saved itself into a folder that has its code."""
    module, _, kind = class_name.rpartition(".")
    names = [
        name for name in file_names(folder) if not (is_any_weights(name) or name.endswith(".py") or name == CONFIG)
    ]
    refuse_links_out(folder, names)
    (scratch / _SAVED).mkdir(parents=True)
    for name in names:
        (scratch / _SAVED / name).parent.mkdir(parents=True, exist_ok=True)
        link_or_copy(folder / name, scratch / _SAVED / name)
    _for_both_majors(scratch / _SAVED)
    code = _FROM_SAVED.format(module=f".{module}", kind=kind)
    yield _with_maker(code, scratch, folder.absolute(), f"the class {class_name}")


def recipes_for_object(tokenizer: Any, scratch: Path) -> Iterator[Recipe]:
    """Those that carry the object's present state come first. Only calling the result shows whether one is right."""
    kind, file, label = type(tokenizer), _file_of(tokenizer), name_of(tokenizer)
    scratch.mkdir()
    folder, module = (file.parent, f".{file.stem}") if is_users(str(file)) else (None, kind.__module__)
    plain = Recipe(file, kind.__name__, file.parent, label, import_path=sys.path.copy())
    if hasattr(tokenizer, "save_pretrained") and hasattr(kind, "from_pretrained"):
        with suppress(Exception):  # A hand-written class may fail to save itself in any way.
            tokenizer.save_pretrained(str(scratch / _SAVED))
        if (scratch / _SAVED).is_dir():
            _for_both_majors(scratch / _SAVED)
            yield _with_maker(_FROM_SAVED.format(module=module, kind=kind.__name__), scratch, folder, label)
    elif not (folder and _is_as_new(tokenizer, file)) and (code := _from_attributes(tokenizer, file, module, scratch)):
        yield _with_maker(code, scratch, folder, label)
    if folder:
        names = vars(sys.modules.get(kind.__module__, kind)).items()
        yield from (replace(plain, name=name) for name, value in list(names) if value is tokenizer)
        yield plain


def _used_attributes(tokenizer: object, file: Path) -> dict[str, Any]:
    """Those that the file reads outside `__init__`. A cache is emptied, since it holds the user's texts."""
    tree = syntax_tree(file)
    starts = [node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef) and node.name == "__init__"]
    early = {inner for start in starts for inner in ast.walk(start)}
    reads = (node for node in ast.walk(tree) if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Load))
    names = {node.attr for node in reads if node not in early}
    has_bases = any(base.__module__ not in (type(tokenizer).__module__, "builtins") for base in type(tokenizer).__mro__)
    return {
        name: {} if "cache" in name.lower() and type(value) is dict else value
        for name, value in getattr(tokenizer, "__dict__", {}).items()
        if name in names or name.startswith("_") or has_bases or _USUAL_NAME.fullmatch(name)
    }


def _is_as_new(tokenizer: object, file: Path) -> bool:
    try:
        return bool(_used_attributes(type(tokenizer)(), file) == _used_attributes(tokenizer, file))
    except Exception:  # The class needs arguments, or its attributes cannot be compared.
        return False


def _from_attributes(tokenizer: object, file: Path, module: str, scratch: Path) -> str | None:
    """Writes the attributes as a Python literal. None if one of them is neither plain data nor a regex."""
    attributes = _used_attributes(tokenizer, file)
    libraries = {name: type(value).__module__.strip("_") for name, value in attributes.items()}
    patterns = {name: attributes.pop(name) for name, library in libraries.items() if library in ("re", "regex")}
    text = "{\n" + "".join(f"    {name!r}: {value!r},\n" for name, value in attributes.items()) + "}\n"
    try:
        if ast.literal_eval(text) != attributes:
            return None
    except (ValueError, SyntaxError, RecursionError):
        return None
    (scratch / "attributes.txt").write_text(text, "utf-8", newline="\n")
    lines = (
        f"    tokenizer.{n} = {libraries[n]}.compile({p.pattern!r}, {int(p.flags)})\n" for n, p in patterns.items()
    )
    imports = "".join(sorted({f"import {libraries[name]}\n" for name in patterns}))
    return _FROM_ATTRIBUTES.format(
        module=module, kind=type(tokenizer).__name__, imports=imports, patterns="".join(lines)
    )

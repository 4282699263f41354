"""Finds a folder's own tokenizer classes, which may give other ids than its files do. No code is run here."""

import re
from collections.abc import Iterator
from pathlib import Path

from ..bundle.names import CONFIG, TOKENIZER_CONFIG
from . import settings

# Only transformers 5 has these names. None of them stands for rules that the folder's files lack.
_GENERAL_CLASSES = ("TokenizersBackend", "MistralCommonBackend", "MistralCommonTokenizer")


def is_transformers_class(name: str) -> bool:
    """Whether the installed transformers has a tokenizer class of this name, with or without "Fast"."""
    import transformers

    plain = name.removesuffix("Fast")
    return plain in _GENERAL_CLASSES or not {plain, f"{plain}Fast"}.isdisjoint(transformers.__all__)


def is_python_class(name: str) -> bool:
    """Whether transformers has this class only as Python code, with no `tokenizers` backend to read the rules from."""
    import transformers

    plain = name.removesuffix("Fast")
    if plain in _GENERAL_CLASSES or plain not in transformers.__all__ or f"{plain}Fast" in transformers.__all__:
        return False
    return not issubclass(getattr(transformers, plain), transformers.PreTrainedTokenizerFast)


def named_class(folder: Path) -> str | None:
    """The `tokenizer_class` that transformers looks for."""
    for file in (TOKENIZER_CONFIG, CONFIG):
        if name := settings.json_in(folder, file).get("tokenizer_class"):
            return str(name)
    return None


def own_classes(folder: Path) -> list[str]:
    """The folder's own classes, each as `module.Class`, or as a bare name if the folder does not hold its code.

    A subclass that was saved without `register_for_auto_class` leaves only its name, in `tokenizer_class`.
    """
    for file in (TOKENIZER_CONFIG, CONFIG):
        if mapped := settings.mapped_classes(settings.json_in(folder, file)):
            return mapped
    name = named_class(folder)
    if name is None or is_transformers_class(name):
        return []
    return list(_definitions(folder, name)) or [name]


def _definitions(folder: Path, name: str) -> Iterator[str]:
    """transformers 4 saves the name of a fast class without its "Fast"."""
    definition = re.compile(rf"(?m)^class ({re.escape(name)}(?:Fast)?)\b")
    for path in sorted(filter(Path.is_file, folder.glob("*.py"))):
        yield from (f"{path.stem}.{found}" for found in definition.findall(path.read_text("utf-8", "replace")))

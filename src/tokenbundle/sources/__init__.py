"""Finds the family of a source, and reads it.

A family is a module here with `WORD` (a name that stands for it, or None), `FILES` (names that mark a folder as one of
its own), `claims(file)` and `read(path)`.
"""

import dataclasses
import os
from pathlib import Path
from types import ModuleType

from ..errors import BundleError
from ..files import read_json
from . import character, curriculum, dendro, nanochat, spiece, stock
from .source import Reference, Source, frame_of

__all__ = [
    "ENGINE_VARIABLE",
    "FAMILIES",
    "Reference",
    "Source",
    "better_witness",
    "bundle_family",
    "frame_of",
    "local_folder",
    "read_reference",
    "read_source",
]

FAMILIES: tuple[ModuleType, ...] = (nanochat, dendro, character, curriculum, spiece)
ENGINE_VARIABLE = "TOKENBUNDLE_ENGINE"
_ONLY_WEIGHTS = (
    "a checkpoint has no tokenizer; give the nanochat directory, which holds tokenizer/tokenizer.pkl, "
    "and choose with --stage, --tag and --step."
)
_ONLY_STOCK = (
    "a tokenizer.json is not packed, since transformers loads it as it is; give the files that training used, "
    "or check its repo with `tokenbundle verify`."
)


def bundle_family(folder: Path) -> ModuleType | None:
    """The family whose class a folder's `auto_map` names, if it is one of ours."""
    config = folder / "tokenizer_config.json"
    auto_map = read_json(config).get("auto_map") if config.is_file() else None
    names = auto_map.get("AutoTokenizer") if isinstance(auto_map, dict) else None
    for family in FAMILIES:
        if isinstance(names, list) and family.AUTO_NAME in names and (folder / family.FILES[0]).is_file():
            return family
    return None


def _family_of(path: Path) -> ModuleType:
    if path.is_dir():
        found = (family for family in FAMILIES if any((path / name).is_file() for name in family.FILES))
        if family := bundle_family(path) or next(found, None):
            return family
        if others := [file.name for file in sorted(path.iterdir()) if any(each.claims(file) for each in FAMILIES)]:
            raise BundleError(f"{path}: no file here has a usual name; give the one to pack, such as {others[0]}.")
        if any(path.glob("model_*.pt")):
            raise BundleError(f"{path}: {_ONLY_WEIGHTS}")
        if (path / "tokenizer.json").is_file():
            raise BundleError(f"{path}: {_ONLY_STOCK}")
        raise BundleError(
            f"{path}: no tokenizer is in this folder; it needs a tokenizer.pkl, a SentencePiece model, "
            "or vocab.json with merges.txt."
        )
    if not path.exists():
        raise BundleError(f"{path}: no such file or folder; give a path, hf://owner/name, 'dendro' or 'character'.")
    if family := next((family for family in FAMILIES if family.claims(path)), None):
        return family
    if path.match("model_*.pt") or path.name == "tokenizer.json":
        raise BundleError(f"{path}: {_ONLY_WEIGHTS if path.suffix == '.pt' else _ONLY_STOCK}")
    raise BundleError(f"{path}: not a kind of file that is a source; give a .pkl, a .model, or a tokenizer's folder.")


def local_folder(source: str | os.PathLike[str]) -> Path | None:
    """The folder that a source names, if it is neither a file nor a family's word."""
    path = Path(source).expanduser()
    return path if path.is_dir() and source not in (family.WORD for family in FAMILIES) else None


def read_source(source: str | os.PathLike[str]) -> Source:
    """Reads a file, a folder or a family's word. No code from it is run."""
    if family := next((family for family in FAMILIES if source == family.WORD), None):
        return family.read(None)
    path = Path(source).expanduser()
    try:
        found: Source = _family_of(path).read(path)
    except OSError as error:
        cause = f"{error.filename}: {error.strerror}; check the path." if error.filename else str(error)
        raise BundleError(cause) from error
    except (ValueError, RuntimeError) as error:
        is_placed = str(path) in str(error) or str(error).startswith(ENGINE_VARIABLE)
        raise BundleError(str(error) if is_placed else f"{path}: {error}") from error
    except (TypeError, AttributeError, KeyError) as error:
        if not (path / "tokenizer_config.json").is_file():
            raise
        raise BundleError(f"{path / 'tokenizer_config.json'}: a setting is malformed ({error!r}); mend it.") from error
    if path.is_dir() and bundle_family(path):
        found = _as_saved(found)
    return found


def _as_saved(source: Source) -> Source:
    """A bundle's owner may have chosen other markers or another chat template, and then those are the right ones."""
    tokenizer, reference = source.tokenizer, source.reference
    chat = reference.chat if nanochat.has_own_template(tokenizer) else None
    return dataclasses.replace(source, reference=dataclasses.replace(reference, frame=frame_of(tokenizer), chat=chat))


def better_witness(folder: Path) -> Path | None:
    """A file in a folder that knows the training-time ids better than the files that `read_source` takes."""
    family = bundle_family(folder)
    if family is nanochat:
        return next((folder / name for name in nanochat.PICKLES if (folder / name).is_file()), None)
    # vocab.json and merges.txt do not hold the split pattern.
    is_exact = family or any((folder / name).exists() for name in (*nanochat.FILES, *spiece.FILES, *dendro.FILES))
    return folder / "tokenizer.json" if (folder / "tokenizer.json").is_file() and not is_exact else None


def read_reference(source: str | os.PathLike[str], *, no_dummy_prefix: bool = False) -> Reference:
    """The right ids for a source. A stock `tokenizer.json` will do here, though it cannot be packed."""
    if folder := local_folder(source):
        source = better_witness(folder) or source
    path = Path(source).expanduser()
    if path.suffix == ".json" and path.is_file() and not any(family.claims(path) for family in FAMILIES):
        return stock.read(path)
    found = read_source(source)
    if no_dummy_prefix and found.family == "spiece":
        found = spiece.without_dummy_prefix(found)
    return found.reference

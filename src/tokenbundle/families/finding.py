"""Finds the family of a source, and reads it."""

import dataclasses
import os
from pathlib import Path

from ..errors import BundleError
from ..files import read_json
from . import character, curriculum, dendro, nanochat, spiece, stock
from .family import Family, Source
from .reference import Reference, frame_of

# The first that fits a folder takes it.
FAMILIES = [nanochat.FAMILY, dendro.FAMILY, character.FAMILY, curriculum.FAMILY, spiece.FAMILY]
TRAINED_BY_DEFAULT = nanochat.FAMILY
ENGINE_VARIABLE = "TOKENBUNDLE_ENGINE"
_ONLY_WEIGHTS = (
    "a checkpoint has no tokenizer; give the nanochat directory, which holds tokenizer/tokenizer.pkl, "
    "and choose with --stage, --tag and --step."
)
_ONLY_STOCK = (
    "a tokenizer.json is not packed, since transformers loads it as it is; give the files that training used, "
    "or check its repo with `tokenbundle verify`."
)


def bundle_family(folder: Path) -> Family | None:
    """The family whose class a folder's `auto_map` names, if it is one of ours."""
    config = folder / "tokenizer_config.json"
    auto_map = read_json(config).get("auto_map") if config.is_file() else None
    names = auto_map.get("AutoTokenizer") if isinstance(auto_map, dict) else None
    for family in FAMILIES:
        if isinstance(names, list) and family.auto_name in names and (folder / family.files[0]).is_file():
            return family
    return None


def family_of(path: Path) -> Family:
    if path.is_dir():
        found = (family for family in FAMILIES if any((path / name).is_file() for name in family.files))
        if family := bundle_family(path) or next(found, None):
            return family
        if others := [file.name for file in sorted(path.iterdir()) if any(each.owns(file) for each in FAMILIES)]:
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
    if family := next((family for family in FAMILIES if family.owns(path)), None):
        return family
    if path.match("model_*.pt") or path.name == "tokenizer.json":
        raise BundleError(f"{path}: {_ONLY_WEIGHTS if path.suffix == '.pt' else _ONLY_STOCK}")
    raise BundleError(f"{path}: not a kind of file that is a source; give a .pkl, a .model, or a tokenizer's folder.")


def built_in_family(source: object) -> Family | None:
    """The family that a word such as `dendro` stands for."""
    return next((family for family in FAMILIES if family.built_in and source == family.name), None)


def local_folder(source: str | os.PathLike[str]) -> Path | None:
    """The folder that a source names, if it is neither a file nor a family's word."""
    path = Path(source).expanduser()
    return path if path.is_dir() and not built_in_family(source) else None


def read_source(source: str | os.PathLike[str]) -> Source:
    """Reads a file, a folder or a family's word. No code from it is run."""
    if (family := built_in_family(source)) and family.built_in:
        return family.built_in()
    path = Path(source).expanduser()
    try:
        found: Source = family_of(path).read(path)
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
    """A bundle's owner may have chosen other markers, and then those are the right ones."""
    reference = dataclasses.replace(source.reference, frame=frame_of(source.tokenizer))
    return dataclasses.replace(source, reference=reference)


def better_witness(folder: Path) -> Path | None:
    """A file in a folder that knows the training-time ids better than the files that `read_source` takes."""
    bundle = bundle_family(folder)
    family = bundle or next((each for each in FAMILIES if any((folder / n).is_file() for n in each.files)), None)
    if not family:
        return folder / "tokenizer.json" if (folder / "tokenizer.json").is_file() else None
    return family.witness(folder, bundle is not None) if family.witness else None


def read_reference(source: str | os.PathLike[str], *, no_dummy_prefix: bool = False) -> Reference:
    """The right ids for a source. A stock `tokenizer.json` will do here, though it cannot be packed."""
    if folder := local_folder(source):
        source = better_witness(folder) or source
    path = Path(source).expanduser()
    if path.suffix == ".json" and path.is_file() and not any(family.owns(path) for family in FAMILIES):
        return stock.read(path)
    found = read_source(source)
    if no_dummy_prefix and found.without_dummy_prefix:
        found = found.without_dummy_prefix()
    return found.reference

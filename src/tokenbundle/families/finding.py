"""Finds the family of a source, and reads it."""

import dataclasses
import os
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from ..bundle.manifest import read_manifest
from ..bundle.names import STOCK_FILE, TEMPLATE, TOKENIZER_CONFIG
from ..engine.vocabularies import forced_path
from ..errors import BundleError
from ..files import sha256
from ..formats import bpe_files, settings, table_files, tekken_folder, tokenizer_json
from ..formats.basics import Added
from ..formats.reference import Reference, frame_of
from . import bpe, character, curriculum, dendro, nanochat, spiece, stock, table, wrapped
from .chats.template_tags import add_tags
from .family import Family, Source
from .markers import with_options
from .options import Options

# The first that fits a folder takes it.
FAMILIES = [each.FAMILY for each in (wrapped, nanochat, dendro, character, curriculum, spiece, table, bpe, stock)]
NO_OPTIONS = Options()
_ONLY_WEIGHTS = (
    "a checkpoint has no tokenizer",
    "give the nanochat directory, which holds tokenizer/tokenizer.pkl, and choose with --stage, --tag and --step.",
)
_KINDS = "a tokenizer.json, a rank file, a SentencePiece model, a tokenizer.pkl, a table, or vocab.json with merges.txt"


def bundle_family(folder: Path) -> Family | None:
    """The family whose class a folder's `auto_map` names or, for one with no class, whose manifest it has."""
    code = settings.own_code(folder)
    for family in FAMILIES:
        if code == family.auto_name and (folder / family.files[0]).is_file() and (code or family.owns_folder(folder)):
            return family
    return None


def _folder_family(folder: Path) -> Family | None:
    return bundle_family(folder) or next((family for family in FAMILIES if family.owns_folder(folder)), None)


def _latest_inside(folder: Path, is_wanted: Callable[[Path], object]) -> Path | None:
    """Of the subfolders that are wanted, the one with the highest number: `checkpoint-10`, and not `checkpoint-2`."""
    inner = [path for path in sorted(folder.iterdir()) if path.is_dir() and not path.name.startswith(".")]
    inner.sort(key=lambda path: [int(number) for number in re.findall("[0-9]+", path.name)], reverse=True)
    return next(filter(is_wanted, inner), None)


def file_family(file: Path) -> Family | None:
    """The content decides before the name, except for a file that goes with its neighbours, as `merges.txt` does."""
    families = [family for family in FAMILIES if family.owns(file)]
    for family in families:
        if family.reads_neighbours and all((file.parent / name).is_file() for name in family.files):
            return family
    return next((family for family in (table.FAMILY, bpe.FAMILY, *families) if family in families), None)


def family_of(path: Path, options: Options = NO_OPTIONS) -> Family:
    if path.is_dir():
        if family := _folder_family(path):
            return family
        if others := [file.name for file in sorted(path.iterdir()) if any(each.owns(file) for each in FAMILIES)]:
            raise BundleError(
                "no file here has a usual name", f"give the one to pack, such as {others[0]}.", place=path
            )
        if any(path.glob("model_*.pt")):
            raise BundleError(*_ONLY_WEIGHTS, place=path)
        if inner := _latest_inside(path, _folder_family):
            model = f", and pass --model {path}" if any(path.glob("*.safetensors")) else ""
            raise BundleError("the tokenizer is not in this folder but below it", f"name {inner}{model}.", place=path)
        if any(path.glob("*.safetensors")):
            raise BundleError(
                "no tokenizer is in this folder", f"name its tokenizer, and pass --model {path}.", place=path
            )
        if inner := _latest_inside(path, lambda folder: any(folder.glob("*.safetensors"))):
            raise BundleError(
                "no tokenizer is in this folder", f"name its tokenizer, and pass --model {inner}.", place=path
            )
        raise BundleError("no tokenizer is in this folder", f"it needs {_KINDS}.", place=path)
    if not path.exists():
        raise BundleError(
            "no such file or folder", "give a path, hf://owner/name, 'dendro' or 'character'.", place=path
        )
    if family := file_family(path):
        return family
    if (options.split or options.pattern) and table_files.likely_form(path):
        return table.FAMILY
    if path.match("model_*.pt"):
        raise BundleError(*_ONLY_WEIGHTS, place=path)
    if path.suffix == ".py":
        raise BundleError("this is code", f"name the tokenizer in it, as in {path.name}:Tokenizer.", place=path)
    if path.is_file() and not path.stat().st_size:
        raise BundleError("the file is empty", "copy it again from its source.", place=path)
    raise BundleError(
        "not a kind of file that is a source", f"give a tokenizer's folder, or in UTF-8 {_KINDS}.", place=path
    )


class _Unchosen(str):
    """The name of the family that is trained by default, as against the same name from a user."""


TRAINED_BY_DEFAULT = _Unchosen(nanochat.FAMILY.name)


def family_to_train(name: str, options: Options) -> str:
    """Unless a family is chosen, it is the one that has what the options ask for."""
    own_tokens = nanochat.FAMILY.trainer.control_tokens if nanochat.FAMILY.trainer else ()
    asks_for_more = options.pattern or options.nfc or {*options.special, *options.markers.values()} - set(own_tokens)
    return bpe.FAMILY.name if isinstance(name, _Unchosen) and asks_for_more else str(name)


def built_in_family(source: object) -> Family | None:
    """The family that a word such as `dendro` stands for."""
    return next((family for family in FAMILIES if family.built_in and source == family.name), None)


def local_folder(source: str | os.PathLike[str]) -> Path | None:
    """The folder that a source names, if it is neither a file nor a family's word."""
    path = Path(source).expanduser()
    return path if path.is_dir() and not built_in_family(source) else None


def read_source(source: str | os.PathLike[str], options: Options = NO_OPTIONS) -> Source:
    """Reads a file, a folder or a family's word. No code from it is run."""
    found = _read(source, options)
    if options.code and not found.family.auto_name:
        found = bpe.with_our_class(found)
    found = with_options(found, options, source)
    if options.code is False and found.family.auto_name:
        return stock.without_our_class(found, source)
    if options.adds_tags and found.family.auto_name and not _has_users_template(local_folder(source)):
        add_tags(found.tokenizer)
    return found


def _has_users_template(folder: Path | None) -> bool:
    """Whether this is a bundle whose template we did not write, or which has been edited since."""
    if not (folder and bundle_family(folder) and (folder / TEMPLATE).is_file()):
        return False
    manifest = read_manifest(folder)
    is_listed = manifest and TEMPLATE in (manifest.generated or ())
    return not (manifest and is_listed and manifest.files[TEMPLATE] == sha256(folder / TEMPLATE))


def _read(source: str | os.PathLike[str], options: Options) -> Source:
    if (family := built_in_family(source)) and family.built_in:
        table.refuse_rule_for(family, options, source)
        return family.built_in()
    path = Path(source).expanduser()
    try:
        family = family_of(path, options)
        table.refuse_rule_for(family, options, source)
        settings.check_markers(path)
        found: Source = family.read(path, options)
        if forced_path():
            _ = found.tokenizer.engine  # It raises if that path cannot be had.
    except BundleError:  # Some are a ValueError too.
        raise
    except OSError as error:
        cause = error.strerror if error.filename else error
        raise BundleError(str(cause), "check the path.", place=error.filename or path) from error
    except (ValueError, RuntimeError) as error:
        raise BundleError(str(error), place=None if str(path) in str(error) else path) from error
    except (TypeError, AttributeError, LookupError) as error:
        if not (path.is_dir() and (configs := settings.file_names(path))):
            raise
        place = path / TOKENIZER_CONFIG if TOKENIZER_CONFIG in configs else path / configs[0]
        raise BundleError(f"a setting here or beside it is malformed ({error!r})", "mend it.", place=place) from error
    if path.is_dir() and found.family.auto_name and bundle_family(path):
        found = _as_saved(found, path)
    return found


def _as_saved(source: Source, folder: Path) -> Source:
    """A bundle's owner may have chosen other markers, and then those are the right ones."""
    manifest, tokens = read_manifest(folder), source.tokenizer.added_tokens_decoder
    recorded = (manifest and manifest.added_tokens) or {}
    added = {
        i: Added.of(token)
        for i, token in tokens.items()
        if recorded.get(token.content) == i or i in source.reference.added
    }
    reference = dataclasses.replace(source.reference, frame=frame_of(source.tokenizer), added=added)
    return dataclasses.replace(source, reference=reference)


def read_witness(file: Path) -> Reference:
    return tokenizer_json.read(file) if file.name == STOCK_FILE else read_source(file).reference


def better_witness(folder: Path) -> Path | None:
    """A file in a folder that knows the training-time ids better than the files that `read_source` takes."""
    family = _folder_family(folder)
    return family.witness(folder, bundle_family(folder) is not None) if family and family.witness else None


def read_reference(
    source: str | os.PathLike[str], options: Options = NO_OPTIONS, *, recorded: Options | None = None
) -> Reference:
    """The right ids for a source. `recorded` has a bundle's own options, and is None for other repos.

    Those are held to a source's `tokenizer.json` as it is, since what transformers makes of that is being checked.
    """
    folder, options = local_folder(source), dataclasses.replace(options, code=None, adds_tags=False)
    if folder and (witness := better_witness(folder)):
        if witness.name == STOCK_FILE:
            return read_witness(witness)
        source, folder = witness, None
    path = Path(source).expanduser()
    if folder and bundle_family(folder):
        recorded = Options(no_dummy_prefix=bool(recorded and recorded.no_dummy_prefix))  # It holds all others itself.
    if recorded is None and options == NO_OPTIONS and (file := _stock_file(path)):
        return tokenizer_json.read(file)
    both = options.over(recorded or NO_OPTIONS)
    if both != options:
        with suppress(BundleError):  # If they do not fit this source, the comparison shows where it differs.
            return read_source(source, both).reference
    with_rule = dataclasses.replace(options, pattern=both.pattern, split=both.split, unk=both.unk)
    return with_options(_read(source, with_rule), options, source).reference


def _stock_file(path: Path) -> Path | None:
    if path.is_dir():
        is_read = _folder_family(path) in (curriculum.FAMILY, bpe.FAMILY) and (path / STOCK_FILE).is_file()
        return path / STOCK_FILE if is_read and not tekken_folder.has_tekken(path) else None
    is_json = path.suffix == ".json" and bpe_files.form_of(path) == "json"
    return path if is_json and "model" in settings.json_in(path.parent, path.name) else None

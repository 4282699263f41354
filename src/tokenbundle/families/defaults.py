"""Which files a source reads, and what its vocabulary alone would be saved as."""

import os
import shutil
import tempfile
from pathlib import Path

from ..bundle.names import CONFIG, MANIFEST, SPECIAL_TOKENS_MAP, TEMPLATE, TOKENIZER_CONFIG
from ..errors import BundleError
from ..files import read_json, write_json
from ..formats import settings
from ..formats.saved import VOCABULARY_FILES
from .family import Family
from .finding import built_in_family, bundle_family, family_of, file_family, read_source


def input_files(source: str | os.PathLike[str]) -> tuple[Path, list[str]] | None:
    """The folder in which reading a source looks for files, and their names. None if it reads only what was named."""
    if built_in_family(source):
        return None
    path = Path(source).expanduser()
    family = family_of(path) if path.is_dir() else file_family(path)
    if not family or not (path.is_dir() or family.reads_neighbours):
        return None
    folder = path if path.is_dir() else path.parent
    names = [*vocabulary_files(folder, family), *settings.file_names(folder), *VOCABULARY_FILES, CONFIG, MANIFEST]
    return folder, [name for name in names if folder / name != path]


def vocabulary_files(folder: Path, family: Family) -> list[str]:
    found = (path for glob in (*family.files, *family.further_files) for path in sorted(folder.glob(glob)))
    return [path.relative_to(folder).as_posix() for path in found if path.is_file()]


def default_files(bundle: Path) -> dict[str, bytes]:
    """The configs and the template that a bundle's vocabulary gets when nobody has chosen a setting."""
    try:
        if not (family := bundle_family(bundle)):
            return {}
        config = read_json(bundle / TOKENIZER_CONFIG)
        with tempfile.TemporaryDirectory(prefix="tokenbundle-") as scratch:
            bare, saved = Path(scratch, "bare"), Path(scratch, "saved")
            for name in vocabulary_files(bundle, family):
                (bare / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(bundle / name, bare / name)
            write_json(bare / TOKENIZER_CONFIG, {key: config[key] for key in family.vocabulary_keys if key in config})
            read_source(bare).save(saved)
            names = (TOKENIZER_CONFIG, SPECIAL_TOKENS_MAP, TEMPLATE)
            return {name: (saved / name).read_bytes() for name in names if (saved / name).exists()}
    except BundleError:
        return {}

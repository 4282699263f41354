"""Which files a source reads, and what its vocabulary alone would be saved as."""

import os
import shutil
import tempfile
from pathlib import Path

from ..bundle.names import MANIFEST, SPECIAL_TOKENS_MAP, TEMPLATE, TOKENIZER_CONFIG
from ..errors import BundleError
from ..files import read_json, write_json
from . import FAMILIES, _family_of, bundle_family, curriculum, read_source

# The curriculum format keeps a part of its vocabulary in the config.
_VOCABULARY_KEYS = (
    *(
        "special_tokens",
        "special_token_ids",
        "reserved_token_ids",
        "compatibility_reserved_ids",
        "vocab_size",
        "stages",
    ),
)


def input_files(source: str | os.PathLike[str]) -> tuple[Path, list[str]] | None:
    """The folder in which reading a source looks for files, and their names. None if it reads only what was named."""
    if source in (family.WORD for family in FAMILIES):
        return None
    path = Path(source).expanduser()
    family = _family_of(path)
    if not path.is_dir() and family is not curriculum:
        return None
    names = [*family.FILES, "tokenizer/encoding.json", TOKENIZER_CONFIG, TEMPLATE, MANIFEST]
    return (path, names) if path.is_dir() else (path.parent, [name for name in names if name != path.name])


def default_files(bundle: Path) -> dict[str, bytes]:
    """The configs and the template that a bundle's vocabulary gets when nobody has chosen a setting."""
    try:
        if not (family := bundle_family(bundle)):
            return {}
        config = read_json(bundle / TOKENIZER_CONFIG)
        with tempfile.TemporaryDirectory(prefix="tokenbundle-") as scratch:
            bare, saved = Path(scratch, "bare"), Path(scratch, "saved")
            for name in (*family.FILES, "tokenizer/encoding.json"):
                if (bundle / name).is_file():
                    (bare / name).parent.mkdir(parents=True, exist_ok=True)
                    shutil.copyfile(bundle / name, bare / name)
            write_json(bare / TOKENIZER_CONFIG, {key: config[key] for key in _VOCABULARY_KEYS if key in config})
            read_source(bare).tokenizer.save_pretrained(saved)
            names = (TOKENIZER_CONFIG, SPECIAL_TOKENS_MAP, TEMPLATE)
            return {name: (saved / name).read_bytes() for name in names if (saved / name).exists()}
    except BundleError:
        return {}

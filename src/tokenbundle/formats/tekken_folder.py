"""A folder with a `tekken.json`. mistral-common reads that file alone, so it wins over a `tokenizer.json` beside it."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from .. import probes
from ..bundle.names import CONFIG, STOCK_FILE
from . import bpe_files, settings, tokenizer_json
from .reference import Reference

TEKKEN_FILE = "tekken.json"


def has_tekken(folder: Path) -> bool:
    path = folder / TEKKEN_FILE
    return bpe_files.form_of(path) == "json" and bpe_files.is_tekken(settings.json_in(folder, TEKKEN_FILE))


def config_of(folder: Path) -> dict[str, Any]:
    """In a model's folder, or beside a `tokenizer.json`, a plain call adds BOS, as mistral-common's class does."""
    config = settings.declared(folder)
    is_for_transformers = (folder / STOCK_FILE).is_file() or (folder / CONFIG).is_file()
    return {"add_bos_token": True, **config} if is_for_transformers else config


def renamed(control_ids: Mapping[str, int], config: Mapping[str, Any]) -> dict[str, int]:
    """Spare control tokens are often given new names in the configs alone."""
    names = {i: token.content for i, token in settings.added_in(config).items() if token.content not in control_ids}
    return {names.get(i, name): i for name, i in control_ids.items()}


def remarks(folder: Path, reference: Reference) -> Iterator[str]:
    """Says so if the folder's `tokenizer.json` gives other ids."""
    if not (folder / STOCK_FILE).is_file():
        return
    other = tokenizer_json.read(folder / STOCK_FILE)
    if differing := [text for text in probes.TEXTS if other.encode_all([text]) != reference.encode_all([text])]:
        yield (
            f"Warning: {STOCK_FILE} gives other ids than {TEKKEN_FILE}, as for {min(differing, key=len)[:60]!r}. The "
            f"bundle follows {TEKKEN_FILE}, as mistral-common does. If training used {STOCK_FILE}, name that file."
        )

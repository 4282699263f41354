"""What is provably ours in a bundle whose manifest has format 1.

That format lists adopted and edited files along with generated ones, so each file must prove itself. One that cannot
is taken to be the user's. Remote code has its own proof, which holds in every format.
"""

import json
from collections.abc import Callable, Iterable
from typing import Any

from .destination import Destination
from .manifest import Manifest
from .model_classes import with_present_names
from .names import CONFIG, GENERATION_CONFIG, SPECIAL_TOKENS_MAP, TEMPLATE, TOKENIZER_CONFIG, is_weights

# Gives, for a config's name, versions of it that we generate and that hold nothing of a user's.
Defaults = Callable[[str], Iterable[bytes]]

# Releases of format 1 always generated these files, from the vocabulary and the config alone.
_ALWAYS_GENERATED = (
    "tokenizer/ranks.tiktoken",
    "tokenizer/encoding.json",
    "dendro_vocab.json",
    "character_vocab.json",
    "tokenizer.json",
    SPECIAL_TOKENS_MAP,
)
_COPIED_OR_TRAINED = ("tokenizer.model", "vocab.json", "merges.txt")
_TEMPLATE_SHA256 = "4bcf55f55cde8d8440ac34277cfa5d666198896d920e5b59506d199bf8af55f6"


def is_provably_ours(name: str, manifest: Manifest, place: Destination, defaults: Defaults) -> bool:
    """Whether we generated a file. The caller has checked that it still has the hash that the manifest records."""
    if name in _COPIED_OR_TRAINED:
        return manifest.training is not None
    if name == TEMPLATE:
        return manifest.files[name] == _TEMPLATE_SHA256
    if is_weights(name):
        return manifest.model is not None  # Only weights that were converted from a checkpoint have a record.
    if name == CONFIG and not any(map(is_weights, manifest.files)):
        return True  # Those releases removed an edited config from the manifest's list.
    if name in (CONFIG, GENERATION_CONFIG, TOKENIZER_CONFIG):
        recorded = _recorded_settings(manifest) if name == CONFIG else {}
        return any(says_no_more(place.read(name), default, recorded) for default in defaults(name))
    return name in _ALWAYS_GENERATED


def _recorded_settings(manifest: Manifest) -> dict[str, Any]:
    """The keys of `config.json` that differ between checkpoints of one run, as the manifest has them."""
    if not (record := manifest.model):
        return {}
    origin = {key: record.get(key) for key in ("stage", "tag", "step")}
    return {"nanochat_checkpoint": origin, "dtype": record.get("dtype") or "float32"}


def says_no_more(config: bytes, default: bytes, besides: dict[str, Any] | None = None) -> bool:
    """Whether each setting of a JSON file has the value that it has in `default`, or in `besides`."""
    try:
        settings, usual = with_present_names(json.loads(config)), json.loads(default) | (besides or {})
        return all(key in usual and usual[key] == value for key, value in settings.items())
    except (ValueError, TypeError, AttributeError, RecursionError):
        return False

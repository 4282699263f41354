"""Compares a source's vocabulary with the one that a folder or a repo already has."""

import random
from contextlib import suppress

from .. import probes
from ..bundle.destination import Destination
from ..bundle.manifest import Manifest
from ..bundle.names import ADDED_TOKENS, STOCK_FILE, TOKENIZER_CONFIG, is_vocabulary
from ..errors import BundleError
from ..families import FAMILIES, Reference, read_source
from ..formats.saved import SPIECE_FILES, VOCABULARY_FILES

_SAMPLES, _TOKENS_IN_A_SAMPLE = 4000, 3
_FILES = dict.fromkeys(
    [
        STOCK_FILE,
        *(name for family in FAMILIES for name in family.files),
        *SPIECE_FILES,
        *VOCABULARY_FILES,
        "tekken.json",
    ]
)


def has_tokenizer(place: Destination) -> bool:
    return any(name in _FILES or name in (TOKENIZER_CONFIG, ADDED_TOKENS) for name in place.names)


def is_built_in(manifest: Manifest) -> bool:
    """Whether the package itself has the bundle's vocabulary, so that it can always be written again."""
    family = next((family for family in FAMILIES if family.name == manifest.family), None)
    return bool(family and family.built_in and family.built_in().reference.digest() == manifest.vocabulary)


def has_vocabulary_of(new: Reference, place: Destination) -> bool:
    """Whether each id of the destination's tokenizer means the same in `new`, which may have further added tokens."""
    manifest = place.manifest
    is_recorded = manifest is not None and _has_recorded_vocabulary(new, manifest)
    if manifest and is_recorded and _is_tokenizer_unchanged(place, manifest):
        return True
    old = _reference_in(place)
    return _extends(new, old) if old else is_recorded


def _has_recorded_vocabulary(new: Reference, manifest: Manifest) -> bool:
    added = {token.content: i for i, token in new.all_added().items()}
    return new.digest() == manifest.vocabulary and (manifest.added_tokens or {}).items() <= added.items()


def _is_tokenizer_unchanged(place: Destination, manifest: Manifest) -> bool:
    """A manifest of format 1 does not record added tokens, so it proves too little."""
    names = [name for name in manifest.files if is_vocabulary(name) or name == TOKENIZER_CONFIG]
    is_complete = manifest.generated is not None and (ADDED_TOKENS in names or ADDED_TOKENS not in place.names)
    return is_complete and all(place.sha256(name) == manifest.files[name] for name in names)


def _reference_in(place: Destination) -> Reference | None:
    """The folder's tokenizer. If that needs code of its own, one of its vocabulary files stands for it."""
    folder = place.tokenizer_folder()
    for path in (folder, *(folder / name for name in _FILES if name in place.names)):
        with suppress(BundleError):
            return read_source(path).reference
    return None


def _table(reference: Reference) -> dict[int, bytes]:
    added = {i: token.content.encode("utf-8", "surrogatepass") for i, token in reference.all_added().items()}
    return {**reference.tokens, **added}


def _extends(new: Reference, old: Reference) -> bool:
    new_table, old_table = _table(new), _table(old)
    if not old_table.items() <= new_table.items() or new_table.keys() - old_table.keys() - new.all_added().keys():
        return False
    if new.digest() == old.digest():
        return True
    # Two formats may hold one vocabulary, and one table may have two sets of merges. Only the ids tell which it is.
    tokens, generator = [token for _, token in sorted(old.tokens.items())], random.Random(0)
    samples = (b"".join(generator.choices(tokens, k=_TOKENS_IN_A_SAMPLE)) for _ in range(_SAMPLES if tokens else 0))
    texts = [old.accepted(text) for text in (*probes.TEXTS, *(sample.decode("utf-8", "ignore") for sample in samples))]
    pairs = zip(new.encode_all(texts), old.encode_all(texts), strict=True)
    same = [ids == expected for ids, expected in pairs if isinstance(expected, list)]
    return bool(same) and all(same)

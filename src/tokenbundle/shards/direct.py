"""From a block of a corpus to framed ids within the engine, with the GIL released and no `str` for a document."""

from dataclasses import dataclass
from typing import Any

from ..engine.rows import RowEncoder
from ..engine.vocabularies import native
from ..families.lost_characters import LostCharacters
from ..families.unchanged_bundle import EngineTokenizer
from .manifest import Recipe

_MAX_HEAD_BYTES = 8


@dataclass(frozen=True)
class DirectEncoder:
    """A document that may hold an added token, or that NFC may change, takes the tokenizer's usual way."""

    tokenizer: Any
    path: RowEncoder
    sieve: Any

    def encode(self, documents: Any, recipe: Recipe, threads: int) -> tuple[Any, Any]:
        """The flat ids and each document's length. `documents` are the engine's `Documents`."""
        vocabulary = self.path.vocabulary
        places = documents.doubtful(self.sieve, vocabulary.normal_form == "NFC")
        usual = self.path.rows(self.tokenizer, [documents[i] for i in places], True, None, threads)
        rows = vocabulary.bare_encoder.encode_documents(documents, places, usual, threads)
        return (rows.framed_uint16 if recipe.dtype == "uint16" else rows.framed_int32)(recipe.prefix, recipe.suffix)


def may_lose_text(lost: LostCharacters, documents: Any) -> list[str]:
    """Those of the engine's `Documents` that need a closer look."""
    if lost.missing_bytes is None:
        return list(documents)
    return [documents[i] for i in documents.doubtful(native.Sieve(list(map(chr, lost.missing_bytes))), False)]


def row_encoder_of(tokenizer: Any) -> RowEncoder:
    """For a tokenizer whose `engine` is "native"."""
    is_bare = isinstance(tokenizer, EngineTokenizer)
    return tokenizer.row_encoder if is_bare else tokenizer.derived.accelerator.fast_path(tokenizer)


def direct_encoder(tokenizer: Any) -> DirectEncoder | None:
    """None unless the engine does all the tokenizer's work on most texts."""
    if tokenizer.engine != "native":
        return None
    path = row_encoder_of(tokenizer)
    finder = path.finder(as_text=True)
    if path.vocabulary.adds_space or path.vocabulary.normal_form not in (None, "NFC") or finder.has_changing_token:
        return None
    spelled = [name.encode().decode("latin-1") for name in finder.names]  # The sieve takes each byte as a character.
    size = min([_MAX_HEAD_BYTES, *map(len, spelled)])
    return DirectEncoder(tokenizer, path, native.Sieve(sorted({name[:size] for name in spelled})))

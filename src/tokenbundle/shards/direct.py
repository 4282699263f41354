"""From a block of a corpus to framed ids within the engine, with the GIL released and no `str` for a document."""

from dataclasses import dataclass
from typing import Any

from ..remote.bundle_bpe import NormalizingEncoder
from ..remote.bundle_calls import Call
from ..remote.bundle_library import normalizer
from ..remote.bundle_spiece import SPieceTable
from ..remote.bundle_tokenizer import BundleTokenizer
from .manifest import Recipe

_MAX_HEAD_BYTES = 8


@dataclass(frozen=True)
class DirectEncoder:
    """A document that may hold an added token, or that NFC may change, takes the tokenizer's usual way."""

    call: Call
    encoder: Any  # the engine's own
    sieve: Any
    nfc: bool

    def encode(self, documents: Any, recipe: Recipe, threads: int) -> tuple[Any, Any]:
        """The flat ids and each document's length. `documents` are the engine's `Documents`."""
        places = documents.doubtful(self.sieve, self.nfc)
        usual = self.call.rows([documents[i] for i in places], None, threads)
        rows = self.encoder.encode_documents(documents, places, usual, threads)
        return (rows.framed_uint16 if recipe.dtype == "uint16" else rows.framed_int32)(recipe.prefix, recipe.suffix)


def _heads(call: Call) -> list[str]:
    """The first bytes of each added token that is looked for in ordinary text, each byte as a character."""
    table = call.table
    left_to_model = table.is_found_by_model if isinstance(table, SPieceTable) else lambda _: False
    tokens = [token.content for i, token in table.added.items() if not token.special and not left_to_model(i)]
    if table.normal_form:
        tokens += list(map(normalizer(table.normal_form), tokens))
    spelled = [token.encode().decode("latin-1") for token in tokens]
    size = min([_MAX_HEAD_BYTES, *map(len, spelled)])
    return sorted({token[:size] for token in spelled})


def direct_encoder(tokenizer: Any) -> DirectEncoder | None:
    """None unless the engine does all the tokenizer's work on most texts."""
    if not isinstance(tokenizer, BundleTokenizer) or tokenizer.engine != "native":
        return None
    from .._engine import Encoder, Sieve

    call = tokenizer.plain_call(False, True)
    encoder, nfc = call.codec.encoder, call.table.normal_form == "NFC"
    if nfc and isinstance(encoder, NormalizingEncoder):
        encoder = encoder._encoder
    return DirectEncoder(call, encoder, Sieve(_heads(call)), nfc) if isinstance(encoder, Encoder) else None

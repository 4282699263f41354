"""tiktoken as the reference for a vocabulary of ranks."""

import codecs
import os
import tempfile
import threading
import unicodedata
from collections.abc import Mapping
from pathlib import Path

import tiktoken
from tiktoken.load import load_tiktoken_bpe
from tokenizers import Tokenizer, normalizers

from ..bundle.manifest import read_manifest
from ..bundle.names import STOCK_FILE
from ..errors import BundleError
from ..files import sha256
from . import tokenizer_json
from .rank_conversion import tokenizer_json_of
from .ranks import RankVocabulary
from .reference import Reference, byte_alphabet

NO_STOCK_FILE = (
    "tokenizer.json is left out: the split pattern uses syntax that `tokenizers` may read differently. "
    "Readers need trust_remote_code=True and tiktoken."
)
_CACHE_VARIABLE = "TIKTOKEN_CACHE_DIR"
_CACHE_VARIABLE_LOCK = threading.Lock()


def _load_uncached(path: Path) -> dict[bytes, int]:
    """tiktoken keeps a copy even of a local file, and trusts it from then on, unless this variable is empty."""
    with _CACHE_VARIABLE_LOCK:
        before = os.environ.get(_CACHE_VARIABLE)
        os.environ[_CACHE_VARIABLE] = ""
        try:
            return load_tiktoken_bpe(str(path))
        finally:
            if before is None:
                del os.environ[_CACHE_VARIABLE]
            else:
                os.environ[_CACHE_VARIABLE] = before


def read_ranks(path: Path) -> dict[bytes, int]:
    """Reads a rank file with tiktoken's loader. It gets a copy with no BOM or lines of spaces, which it refuses."""
    lines = path.read_bytes().removeprefix(codecs.BOM_UTF8).splitlines()
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, path.name)
        copy.write_bytes(b"\n".join(map(bytes.strip, lines)))
        return _load_uncached(copy)


def check_stock_file(folder: Path, vocabulary: RankVocabulary, normal_form: str | None) -> None:
    """Our classes run on a bundle's `tokenizer.json`. If that is not the one that was packed, it must fit the ranks."""
    path, manifest = folder / STOCK_FILE, read_manifest(folder)
    if not path.is_file() or (manifest and manifest.files.get(STOCK_FILE) == sha256(path)):
        return
    found, converted = tokenizer_json.load(path), tokenizer_json_of(vocabulary, normal_form)
    right = Tokenizer.from_str(converted) if converted else None
    for part in ("model", "pre_tokenizer", "normalizer"):
        stages = [getattr(library, part, None) for library in (found, right)]
        if len({None if stage is None else stage.__getstate__() for stage in stages}) > 1:
            raise BundleError(
                f"its {part} is not that of the ranks beside it",
                "name this file as the source if you changed it on purpose, or else delete it.",
                place=path,
            )


def encoding_of(ranks: dict[bytes, int], pattern: str, control_ids: Mapping[str, int]) -> tiktoken.Encoding:
    by_id = dict(sorted(control_ids.items(), key=lambda item: item[1]))
    return tiktoken.Encoding("source", pat_str=pattern, mergeable_ranks=ranks, special_tokens=by_id)


def _where_all_agree(text: str) -> str:
    """The NFC of `tokenizers` knows only Unicode 9. A text in which that matters is brought to normal form first."""
    normal = unicodedata.normalize("NFC", text)
    return text if normal == text or normalizers.NFC().normalize_str(text) == normal else normal


def reference_of(ranks: dict[bytes, int], pattern: str, control_ids: Mapping[str, int], *, nfc: bool) -> Reference:
    encoding, alphabet = encoding_of(ranks, pattern, control_ids), byte_alphabet()
    tokens = dict(sorted((rank, token) for token, rank in ranks.items()))
    return Reference(
        library="tiktoken",
        encode=lambda text: encoding.encode_ordinary(unicodedata.normalize("NFC", text) if nfc else text),
        decode=encoding.decode,
        tokens=tokens,
        spellings={rank: token.decode("latin-1").translate(alphabet) for rank, token in tokens.items()},
        control_ids=dict(sorted(control_ids.items(), key=lambda item: item[1])),
        accepted=_where_all_agree if nfc else str,
        rules=[pattern, "NFC"] if nfc else pattern,
        pattern=pattern,
        normal_form="NFC" if nfc else None,
        original=encoding,
    )

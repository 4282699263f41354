"""What `show` needs of a tokenizer, be it one of ours or anybody's. No code from a folder or a repo is run."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from tokenizers import Tokenizer, decoders

from ..errors import BundleError
from ..families import Source, bundle_family, read_source
from ..hub import SCHEME, remote_name
from ..hub.fetching import local_copy
from ..markup import printable
from ..remote.bundle_library import ALPHABET
from ..texts.places import Place

_BYTES = {char: byte for byte, char in enumerate(ALPHABET)}


@dataclass(frozen=True)
class View:
    name: str
    vocab_size: int
    ids: Callable[[list[str]], np.ndarray]  # of ordinary text, flat; raises ValueError for text that it refuses
    data: Callable[[int], bytes]  # what a token stands for
    control_ids: frozenset[int]
    unknown_id: int | None  # the id for text that the vocabulary lacks
    chat: Callable[[Any], tuple[list[int], list[int]]] | None = None


def label(data: bytes) -> str:
    """A token for people: escapes for what cannot be seen, and for bytes that are only part of a character."""
    text = data.replace(b"\\", b"\\\\").decode("utf-8", "backslashreplace")
    return printable(text)


def _of_source(name: str, source: Source) -> View:
    tokenizer, reference = source.tokenizer, source.reference

    def data(token_id: int) -> bytes:
        return reference.tokens.get(token_id) or tokenizer.convert_ids_to_tokens(token_id).encode()

    return View(
        name,
        len(tokenizer),
        lambda texts: tokenizer.encode_arrays(texts)[0],
        data,
        frozenset(reference.control_ids.values()),
        reference.unknown_id,
        (lambda messages: tokenizer.render_conversation(messages, None)) if reference.chat else None,
    )


def _of_stock(name: str, tokenizer: Any) -> View:
    tokenizer.no_truncation()
    tokenizer.no_padding()
    tokenizer.encode_special_tokens = True
    added = tokenizer.get_added_tokens_decoder()
    byte_level = isinstance(tokenizer.decoder, decoders.ByteLevel)

    def ids(texts: list[str]) -> np.ndarray:
        for text in texts:
            text.encode()  # For a lone surrogate the library raises a TypeError that does not say so.
        rows = tokenizer.encode_batch_fast(texts, add_special_tokens=False)
        return np.array([i for row in rows for i in row.ids], np.int64)

    def data(token_id: int) -> bytes:
        token: str = tokenizer.id_to_token(token_id)
        if byte_level and token_id not in added and _BYTES.keys() >= set(token):
            return bytes(_BYTES[char] for char in token)
        if re.fullmatch("<0x[0-9A-F]{2}>", token):
            return bytes.fromhex(token[3:5])
        return token.replace("▁", " ").encode()

    # A unigram model does not say which id is the unknown one, so it is asked for a character that nobody has.
    controls = frozenset(i for i, token in added.items() if token.special)
    unknown = next((i for i in ids(["\U00013000"]).tolist() if i in controls), None)
    return View(name, tokenizer.get_vocab_size(), ids, data, controls, unknown)


def _stock_tokenizer(path: Path) -> Any:
    try:
        if path.is_file():
            return Tokenizer.from_str(path.read_text("utf-8-sig"))
        from transformers import AutoTokenizer

        return AutoTokenizer.from_pretrained(path, trust_remote_code=False, local_files_only=True).backend_tokenizer
    except Exception as error:  # Neither library raises a narrower class.
        cause = " ".join(str(error).split())[:200]
        raise BundleError(f"{path}: no tokenizer that loads without its own code ({cause}); check the name.") from error


def open_view(place: Place, token: str | None) -> View:
    """A bundle or a source, a `tokenizer.json`, a folder that transformers saved, or a repo with any of those."""
    name = os.fspath(place)
    if remote_name(place, bare=True):
        place = SCHEME + name.removeprefix(SCHEME)
    with local_copy(place, None, token) as local:
        path = Path(local).expanduser()
        if path.is_file() and path.name.startswith("tokenizer") and path.suffix == ".json":
            return _of_stock(name, _stock_tokenizer(path))
        if path.is_dir() and not bundle_family(path):
            if (path / "tokenizer.json").is_file():
                return _of_stock(name, _stock_tokenizer(path / "tokenizer.json"))
            if (path / "vocab.txt").is_file():
                return _of_stock(name, _stock_tokenizer(path))
        return _of_source(name, read_source(local))

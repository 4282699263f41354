"""What `show` needs of a tokenizer, be it one of ours or anybody's. No code from a folder or a repo is run."""

import os
import re
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from ..bundle.names import STOCK_FILE
from ..errors import BundleError
from ..families import Options, Source, read_source
from ..families.chats.conversations import ChatEncoder, chat_encoder
from ..families.lost_characters import lost_characters
from ..hub import SCHEME, remote_name
from ..hub.fetching import AnySource, local_source, name_of
from ..markup import printable
from ..verification import SourceOptions


@dataclass(frozen=True)
class View:
    name: str
    vocab_size: int
    ids: Callable[[list[str]], np.ndarray]  # of ordinary text, flat; raises ValueError for text that it refuses
    data: Callable[[int], bytes]  # what a token stands for
    control_ids: frozenset[int]
    unknown_id: int | None  # the id for text that the vocabulary lacks
    chats: Callable[
        [Collection[str]], ChatEncoder
    ]  # with fields to ignore; raises BundleError if it has no chat template


def label(data: bytes) -> str:
    """A token for people: escapes for what cannot be seen, and for bytes that are only part of a character."""
    text = data.replace(b"\\", b"\\\\").decode("utf-8", "backslashreplace")
    return printable(text)


def _of_source(name: str, source: Source) -> View:
    tokenizer, reference = source.tokenizer, source.reference
    is_byte_level = source.family.auto_name or "ByteLevel" in repr(tokenizer.backend_tokenizer.decoder)

    lost = lost_characters(tokenizer)

    def ids(texts: list[str]) -> np.ndarray:
        if lost:
            lost.refuse(texts)
        return np.asarray(tokenizer.encode_arrays(texts)[0])

    def data(token_id: int) -> bytes:
        spelling: str = tokenizer.convert_ids_to_tokens(token_id)
        if is_byte_level:
            return reference.tokens.get(token_id) or spelling.encode()
        # Decoding a token alone would lose its leading space, or its "##".
        is_byte = re.fullmatch("<0x[0-9A-F]{2}>", spelling)
        return bytes.fromhex(spelling[3:5]) if is_byte else spelling.replace("▁", " ").encode()

    return View(
        name,
        len(tokenizer),
        ids,
        data,
        frozenset(i for i, token in reference.all_added().items() if token.special),
        reference.unknown_id,
        lambda ignore: chat_encoder(source, name, ignore),
    )


def open_view(source: AnySource, reading: SourceOptions, token: str | None) -> View:
    """A bundle or a source, or a repo with one. Where a folder is refused, its `tokenizer.json` will do."""
    name = name_of(source)
    if isinstance(source, str | os.PathLike) and remote_name(source, bare=True):
        source = SCHEME + name.removeprefix(SCHEME)
    with local_source(source, replace(reading, is_packed=False), None, token) as found:
        local, options = found.place, reading.tokenizer
        try:
            return _of_source(name, read_source(local, options))
        except BundleError:
            if not (file := Path(local, STOCK_FILE).expanduser()).is_file() or options != Options():
                raise
            return _of_source(name, read_source(file))

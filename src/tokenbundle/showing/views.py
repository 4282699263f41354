"""What `show` needs of a tokenizer, be it one of ours or anybody's. No code from a folder or a repo is run."""

import os
import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ..bundle.names import STOCK_FILE
from ..errors import BundleError
from ..families import Options, Source
from ..families.lost_characters import lost_characters
from ..families.unchanged_bundle import read_unchanged
from ..formats.patterns import pattern_of
from ..hub.addresses import SCHEME, remote_name
from ..markup import printable

if TYPE_CHECKING:
    from ..families.chats.conversations import ChatEncoder


@dataclass(frozen=True)
class TextView:
    """Enough to print a text's tokens."""

    name: str
    vocab_size: int
    encode: Callable[[list[str]], Any]  # as `encode_arrays`; raises ValueError for text that it refuses
    data: Callable[[int], bytes]  # what a token stands for
    control_ids: frozenset[int]


@dataclass(frozen=True)
class View(TextView):
    unknown_id: int | None  # the id for text that the vocabulary lacks
    ordinary_ids: Callable[[], np.ndarray]
    decode: Callable[[list[list[int]]], list[str]]
    chats: Callable[[Collection[str]], "ChatEncoder"]  # takes the fields to ignore; raises if there is no template


def label(data: bytes) -> str:
    """A token for people: escapes for what cannot be seen, and for bytes that are only part of a character."""
    text = data.replace(b"\\", b"\\\\").decode("utf-8", "backslashreplace")
    return printable(text)


def with_own_pattern(source: Any) -> tuple[Any, str | None]:
    """Divides FILE=PATTERN. Both halves may have an equals sign of their own."""
    if isinstance(source, str) and not os.path.exists(os.path.expanduser(source)):
        for sign in re.finditer("=", source):
            if os.path.exists(os.path.expanduser(source[: sign.start()])):
                return source[: sign.start()], source[sign.end() :]
    return source, None


def quick_view(source: object, options: Options) -> TextView | None:
    """For a bundle that can be read without transformers."""
    if not (unchanged := read_unchanged(source, options)):
        return None
    tokenizer = unchanged[0]
    control_ids = frozenset(i for i, token in tokenizer.added.items() if token.special)
    return TextView(str(source), tokenizer.size, tokenizer.encode_arrays, tokenizer.data_of, control_ids)


def _of_source(name: str, source: Source) -> View:
    from ..families.chats.conversations import chat_encoder

    tokenizer, reference = source.tokenizer, source.reference
    is_byte_level = source.family.auto_name or "ByteLevel" in repr(tokenizer.backend_tokenizer.decoder)
    control_ids = frozenset(i for i, token in reference.all_added().items() if token.special)
    lost = lost_characters(tokenizer)

    def encode(texts: list[str]) -> Any:
        if lost:
            lost.refuse(texts)
        return tokenizer.encode_arrays(texts)

    def data(token_id: int) -> bytes:
        spelling: str = tokenizer.convert_ids_to_tokens(token_id)
        if is_byte_level:
            return reference.tokens.get(token_id) or spelling.encode()
        # Decoding a token alone would lose its leading space, or its "##".
        is_byte = re.fullmatch("<0x[0-9A-F]{2}>", spelling)
        return bytes.fromhex(spelling[3:5]) if is_byte else spelling.replace("▁", " ").encode()

    def ordinary_ids() -> np.ndarray:
        return np.array(sorted({*reference.tokens, *tokenizer.get_vocab().values()} - control_ids), np.int64)

    def decode(rows: list[list[int]]) -> list[str]:
        if source.family.auto_name:
            return list(map(tokenizer.decode, rows))
        return tokenizer.backend_tokenizer.decode_batch(rows, skip_special_tokens=False)

    return View(
        name,
        len(tokenizer),
        encode,
        data,
        control_ids,
        reference.unknown_id,
        ordinary_ids,
        decode,
        lambda ignore: chat_encoder(source, name, ignore),
    )


def open_view(
    source: Any, options: Options, trust_remote_code: bool, sample: Callable[[], Sequence[str]], token: str | None
) -> View:
    """A bundle or a source, or a repo with one. Where a folder is refused, its `tokenizer.json` will do."""
    # These import transformers.
    from ..families import read_source
    from ..hub.fetching import local_source, name_of
    from ..verification import SourceOptions

    name, (source, pattern) = name_of(source), with_own_pattern(source)
    if pattern is not None:
        pattern_of(pattern)
        options = replace(options, pattern=pattern)
    if isinstance(source, str | os.PathLike) and remote_name(source, bare=True):
        source = SCHEME + name.removeprefix(SCHEME)
    reading = SourceOptions(options, trust_remote_code, is_packed=False, sample=sample)
    with local_source(source, reading, None, token) as found:
        try:
            return _of_source(name, read_source(found.place, options))
        except BundleError:
            if not (file := Path(found.place, STOCK_FILE).expanduser()).is_file() or options != Options():
                raise
            return _of_source(name, read_source(file))

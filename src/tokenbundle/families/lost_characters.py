"""A BPE with no unknown token drops, without a word, each character or byte that its vocabulary lacks.

The tokenizer itself must go on doing so, since those are its training-time ids. A corpus must not lose text that way.
So text is also given to a copy of the tokenizer that has an unknown token.
"""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tokenizers import Tokenizer

from ..formats.basics import ALPHABET

_UNKNOWN = "\0 unknown \0"
_NEVER_IN_UTF8 = {0xC0, 0xC1, *range(0xF5, 0x100)}


@dataclass(frozen=True)
class LostCharacters:
    copy: Tokenizer
    plain_copy: Tokenizer  # without the special tokens
    unknown_id: int
    missing_bytes: bytes | None  # Where this is known, a text with none of them needs no closer look.

    def refuse(self, texts: Sequence[str], *, has_markers: bool = False) -> None:
        """Raises ValueError if a text would lose a character. With `has_markers`, special tokens are recognised."""
        if self.missing_bytes:
            suspect = re.compile(b"[%s]" % re.escape(self.missing_bytes))
            texts = [text for text in texts if suspect.search(text.encode("utf-8", "surrogatepass"))]
        copy = self.copy if has_markers else self.plain_copy
        for text in texts:
            text.encode()  # A lone surrogate is a ValueError here, and a TypeError in the library.
        for text, encoding in zip(texts, copy.encode_batch(texts, add_special_tokens=False), strict=True):
            if self.unknown_id in (ids := encoding.ids):
                start, end = encoding.offsets[ids.index(self.unknown_id)]
                raise ValueError(f"the vocabulary has no token for {text[start:end][:20]!r}, which would be dropped")


def lost_characters(tokenizer: Any) -> LostCharacters | None:
    """None for a tokenizer that drops nothing in this way."""
    backend = tokenizer.backend_tokenizer if tokenizer.is_fast else None
    if backend is None or type(model := backend.model).__name__ != "BPE" or model.unk_token:
        return None
    if model.byte_fallback and all(model.token_to_id(f"<0x{byte:02X}>") is not None for byte in range(256)):
        return None
    missing = None
    if "ByteLevel" in repr(backend.pre_tokenizer) and not (model.continuing_subword_prefix or model.end_of_word_suffix):
        lacking = {byte for byte, char in enumerate(ALPHABET) if model.token_to_id(char) is None} - _NEVER_IN_UTF8
        if not lacking:
            return None
        missing = bytes(sorted(lacking)) if backend.normalizer is None else None
    description = json.loads(backend.to_str()) | {"truncation": None, "padding": None}
    description["model"]["vocab"][_UNKNOWN] = unknown_id = (
        max(backend.get_vocab().values()) + 2
    )  # Added tokens may move up by one.
    description["model"] |= {"unk_token": _UNKNOWN, "fuse_unk": False}
    plain = description | {"added_tokens": [token for token in description["added_tokens"] if not token["special"]]}
    return LostCharacters(
        Tokenizer.from_str(json.dumps(description)), Tokenizer.from_str(json.dumps(plain)), unknown_id, missing
    )

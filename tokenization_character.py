# SPDX-License-Identifier: MIT
"""A fixed vocabulary of printable ASCII, for small models on exact tasks."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .bundle_codec import ByteCodec
from .bundle_files import json_bytes, parse_json, read_bytes
from .bundle_parts import Encoder, FilePath
from .bundle_portable import PortableEncoder
from .bundle_table import TokenTable
from .bundle_tokenizer import BundleTokenizer

if TYPE_CHECKING:  # transformers 4 copies only the files that this one names.
    from .bundle_arguments import Request  # noqa: F401
    from .bundle_calls import Call  # noqa: F401
    from .bundle_config import config_files  # noqa: F401
    from .bundle_engine import Engine  # noqa: F401
    from .bundle_jinja import Template  # noqa: F401
    from .bundle_library import stock_json  # noqa: F401
    from .bundle_markers import MarkerFinder  # noqa: F401
    from .bundle_offsets import Located  # noqa: F401
    from .bundle_private import TransformersHooks  # noqa: F401
    from .bundle_template import Renderer  # noqa: F401
    from .bundle_template_call import ChatCall  # noqa: F401
    from .bundle_template_ids import TemplateEncoder  # noqa: F401
    from .bundle_template_plans import TemplateChats  # noqa: F401
    from .bundle_tracing import Traced  # noqa: F401
    from .bundle_turns import Turns  # noqa: F401

VERSION = "printable-ascii-v1"
VOCAB_NAME = "character_vocab.json"
PAD_ID, BOS_ID, EOS_ID = 0, 1, 2
TOKENS = ("<PAD>", "<BOS>", "<EOS>", *map(chr, range(32, 127)))

_ID_OF_BYTE = bytes(TOKENS.index(chr(byte)) if 32 <= byte < 127 else PAD_ID for byte in range(256))


def _encode(text: str) -> list[int]:
    ids = text.encode("ascii").translate(_ID_OF_BYTE)
    if PAD_ID in ids:
        raise UnicodeError("a character is not printable")
    return list(ids)


def _specification() -> dict[str, object]:
    special_ids = {"pad": PAD_ID, "bos": BOS_ID, "eos": EOS_ID}
    return {"version": VERSION, "vocab_size": len(TOKENS), "special_ids": special_ids, "tokens": list(TOKENS)}


def _check_table(path: FilePath) -> None:
    found = parse_json(read_bytes(path), path)
    if json_bytes(found) != json_bytes(_specification()):  # Compared as JSON, since in Python True equals 1.
        raise ValueError(f"{path}: this is not the {VERSION} table, and other ids would ruin a trained model.")


class CharacterCodec(ByteCodec):
    def new_encoder(self) -> Encoder:
        return PortableEncoder(_encode)

    def mended(self, text: str, start: int = 0) -> str:
        if found := re.search("[^ -~]", text):
            raise ValueError(f"{found[0]!r} at position {start + found.start()} is not printable ASCII.") from None
        return text

    def files(self) -> dict[str, bytes]:
        return {VOCAB_NAME: json_bytes(_specification())}


class CharacterTokenizer(BundleTokenizer):
    """One id for each character. The text `<BOS>` is five characters, never the control token."""

    auto_name = "tokenization_character.CharacterTokenizer"
    vocab_files_names = {"vocab_file": VOCAB_NAME}
    config_class_name = "FixedCharacterTokenizer"
    finds_control_tokens = False
    VERSION, TOKENS, PAD_ID, BOS_ID, EOS_ID = VERSION, TOKENS, PAD_ID, BOS_ID, EOS_ID

    def __init__(
        self,
        vocab_file: FilePath | None = None,
        *,
        add_bos_token: bool = False,
        add_eos_token: bool = False,
        **kwargs: object,
    ) -> None:
        if vocab_file:
            _check_table(vocab_file)
        control_ids = {TOKENS[i]: i for i in (PAD_ID, BOS_ID, EOS_ID)}
        table = TokenTable(TOKENS, [token.encode() for token in TOKENS], control_ids)
        config = {"pad_token": TOKENS[PAD_ID], "bos_token": TOKENS[BOS_ID], "eos_token": TOKENS[EOS_ID], **kwargs}
        config |= {"add_bos_token": add_bos_token, "add_eos_token": add_eos_token}
        super().__init__(table, CharacterCodec(), None, config)

    @property
    def token_to_id(self) -> dict[str, int]:
        return {token: i for i, token in enumerate(TOKENS)}

    @staticmethod
    def specification() -> dict[str, object]:
        return _specification()

    def save(self, path: FilePath) -> None:
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        Path(path).write_bytes(json_bytes(self.specification()))

    @classmethod
    def load(cls, path: FilePath) -> "CharacterTokenizer":
        return cls(path)

    def encode(self, text: str, *, add_bos: bool = False, add_eos: bool = False, **kwargs: object) -> Any:  # type: ignore[override]
        if not isinstance(text, str):
            raise TypeError(f"text must be a str, not {type(text).__name__}.")
        if not (add_bos or add_eos):
            return super().encode(text, **kwargs)
        if kwargs.keys() - {"add_special_tokens"}:
            raise ValueError("add_bos and add_eos take no other options; set add_bos_token or add_eos_token instead.")
        return [BOS_ID] * add_bos + super().encode(text, add_special_tokens=False) + [EOS_ID] * add_eos

    def decode(self, ids: object = None, skip_special_tokens: bool = False, *_: object, **kwargs: object) -> Any:  # type: ignore[override]
        return super().decode(kwargs.get("token_ids", ids), skip_special_tokens)

    def _unknown_id(self, token: str) -> int:
        if self.unk_token not in self.table.ids:
            raise ValueError(f"{token!r} is not a token of {VERSION}.")
        return self.unk_token_id

# SPDX-License-Identifier: MIT
"""A fixed vocabulary of printable ASCII, for small models on exact tasks."""

import json
import re
from pathlib import Path
from typing import Any

from .bundle_base import CutText, FilePath, PythonBundleTokenizer, checked_ids, json_bytes

VERSION = "printable-ascii-v1"
VOCAB_NAME = "character_vocab.json"
PAD_ID, BOS_ID, EOS_ID = 0, 1, 2
TOKENS = ("<PAD>", "<BOS>", "<EOS>", *map(chr, range(32, 127)))
_ID_OF_BYTE = bytes(TOKENS.index(chr(byte)) if 32 <= byte < 127 else PAD_ID for byte in range(256))
_OTHER_CHARACTER = re.compile("[^ -~]")


class CharacterTokenizer(PythonBundleTokenizer):
    """One id for each character. The text `<BOS>` is five characters, never the control token."""

    auto_name = "tokenization_character.CharacterTokenizer"
    vocab_files_names = {"vocab_file": VOCAB_NAME}
    finds_control_tokens = False
    VERSION, TOKENS, PAD_ID, BOS_ID, EOS_ID = VERSION, TOKENS, PAD_ID, BOS_ID, EOS_ID

    def __init__(
        self,
        vocab_file: FilePath | None = None,
        *,
        add_bos_token: bool = False,
        add_eos_token: bool = False,
        **config: object,
    ) -> None:
        table = json_bytes(self.specification())
        try:  # They are compared as JSON, since in Python True equals 1.
            is_same = not vocab_file or json_bytes(json.loads(Path(vocab_file).read_bytes())) == table
        except ValueError:
            is_same = False
        if not is_same:
            raise ValueError(
                f"{vocab_file}: this is not the {VERSION} table, and other ids would ruin a trained model."
            )
        config = {"pad_token": TOKENS[PAD_ID], "bos_token": TOKENS[BOS_ID], "eos_token": TOKENS[EOS_ID], **config}
        config |= {"add_bos_token": add_bos_token, "add_eos_token": add_eos_token}
        control_ids = {TOKENS[i]: i for i in (PAD_ID, BOS_ID, EOS_ID)}
        super().__init__(TOKENS, [token.encode() for token in TOKENS], {VOCAB_NAME: table}, control_ids, config)

    @property
    def config_without_trust(self) -> dict[str, object]:
        """transformers has a `CharacterTokenizer` of its own, and would take that without asking for trust."""
        return super().config_without_trust | {"tokenizer_class": "FixedCharacterTokenizer"}

    def encode_part(self, text: CutText, index: int) -> list[int]:
        start, end, _ = text.parts[index]
        ids = text[start:end].encode("ascii", "ignore").translate(_ID_OF_BYTE)
        if (len(ids) < end - start or PAD_ID in ids) and (found := _OTHER_CHARACTER.search(text, start, end)):
            raise ValueError(f"{found[0]!r} at position {found.start()} is not printable ASCII.")
        return list(ids)

    def _convert_token_to_id(self, token: str) -> int:
        if (found := super()._convert_token_to_id(token)) is None:
            raise ValueError(f"{token!r} is not a token of {VERSION}.")
        return found

    def _convert_id_to_token(self, index: int) -> str | None:
        return super()._convert_id_to_token(*checked_ids(index, len(self)))

    def _decode_row(self, ids: object, skip_special_tokens: bool) -> str:
        return super()._decode_row(checked_ids(ids, len(self)), skip_special_tokens)

    @property
    def token_to_id(self) -> dict[str, int]:
        return dict(self.ids)

    @staticmethod
    def specification() -> dict[str, object]:
        special_ids = {"pad": PAD_ID, "bos": BOS_ID, "eos": EOS_ID}
        return {"version": VERSION, "vocab_size": len(TOKENS), "special_ids": special_ids, "tokens": list(TOKENS)}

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

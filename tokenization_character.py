"""A fixed vocabulary of printable ASCII, for small models on exact tasks."""

import os
import re
from pathlib import Path
from typing import Any

from .bundle_base import BundleTable
from .bundle_calls import BundleCalls
from .bundle_files import BundleFiles, json_bytes, parse_json, read_bytes
from .bundle_offsets import BundleOffsets
from .bundle_portable import PortableEncoder

VERSION = "printable-ascii-v1"
PAD_ID, BOS_ID, EOS_ID = 0, 1, 2
TOKENS = ("<PAD>", "<BOS>", "<EOS>", *map(chr, range(32, 127)))

_IDS = bytes(TOKENS.index(chr(byte)) if 32 <= byte < 127 else 0 for byte in range(256))


def _encode(text: str) -> list[int]:
    ids = text.encode("ascii").translate(_IDS)
    if 0 in ids:
        raise UnicodeError("a character is not printable")
    return list(ids)


class CharacterTokenizer(BundleCalls, BundleOffsets, BundleFiles, BundleTable):
    """One id for each character. The text `<BOS>` is five characters, never the control token."""

    auto_name = "tokenization_character.CharacterTokenizer"
    vocab_files_names = {"vocab_file": "character_vocab.json"}
    finds_control_tokens = False
    VERSION, TOKENS, PAD_ID, BOS_ID, EOS_ID = VERSION, TOKENS, PAD_ID, BOS_ID, EOS_ID

    def __init__(
        self,
        vocab_file: str | os.PathLike[str] | None = None,
        *,
        add_bos_token: bool = False,
        add_eos_token: bool = False,
        **kwargs: Any,
    ) -> None:
        # Compared as JSON, since in Python True equals 1.
        if vocab_file and json_bytes(parse_json(read_bytes(vocab_file), vocab_file)) != json_bytes(
            self.specification()
        ):
            raise ValueError(
                f"{vocab_file}: this is not the {VERSION} table, and other ids would ruin a trained model."
            )
        roles = {"pad_token": TOKENS[PAD_ID], "bos_token": TOKENS[BOS_ID], "eos_token": TOKENS[EOS_ID]}
        control_ids = {TOKENS[i]: i for i in (PAD_ID, BOS_ID, EOS_ID)}
        super().__init__(list(TOKENS), [token.encode() for token in TOKENS], control_ids, **(roles | kwargs))
        self.add_bos_token, self.add_eos_token = add_bos_token, add_eos_token

    @property
    def token_to_id(self) -> dict[str, int]:
        return {token: i for i, token in enumerate(TOKENS)}

    @staticmethod
    def specification() -> dict[str, Any]:
        special_ids = {"pad": PAD_ID, "bos": BOS_ID, "eos": EOS_ID}
        return {"version": VERSION, "vocab_size": len(TOKENS), "special_ids": special_ids, "tokens": list(TOKENS)}

    def save(self, path: str | os.PathLike[str]) -> None:
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        Path(path).write_bytes(json_bytes(self.specification()))

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "CharacterTokenizer":
        return cls(path)

    def encode(self, text: str, *, add_bos: bool = False, add_eos: bool = False, **kwargs: Any) -> Any:
        if not isinstance(text, str):
            raise TypeError(f"text must be a str, not {type(text).__name__}.")
        if not (add_bos or add_eos):
            return super().encode(text, **kwargs)
        if kwargs.keys() - {"add_special_tokens"}:
            raise ValueError("add_bos and add_eos take no other options; set add_bos_token or add_eos_token instead.")
        return [BOS_ID] * add_bos + super().encode(text, add_special_tokens=False) + [EOS_ID] * add_eos

    def decode(self, ids: Any = None, skip_special_tokens: bool = False, *_: Any, **kwargs: Any) -> Any:  # type: ignore[override]
        return super().decode(kwargs.get("token_ids", ids), skip_special_tokens)

    def _new_encoder(self) -> PortableEncoder:
        return PortableEncoder(_encode)

    def _unknown_id(self, token: str) -> int:
        if self.unk_token is None:
            raise ValueError(f"{token!r} is not a token of {VERSION}.")
        return self.unk_token_id

    def _mended(self, text: str) -> str:
        at = 0
        for part, size in self._call().markers.spans(text):
            if isinstance(part, str) and (found := re.search("[^ -~]", part)):
                raise ValueError(f"{found[0]!r} at position {at + found.start()} is not printable ASCII.") from None
            at += size
        return text

    def _state_files(self) -> dict[str, bytes]:
        return {self.vocab_files_names["vocab_file"]: json_bytes(self.specification())}

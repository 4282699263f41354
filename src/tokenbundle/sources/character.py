"""Characters: the word `character`, or a saved table. The table is fixed, so the reference is the rule itself."""

import re
from pathlib import Path

from ..remote.tokenization_character import CharacterTokenizer
from .source import Reference, Source, decoder_of

WORD = "character"
AUTO_NAME = CharacterTokenizer.auto_name
FILES = ("character_vocab.json",)


def claims(file: Path) -> bool:
    return file.name == FILES[0]


def read(path: Path | None) -> Source:
    tokenizer = CharacterTokenizer.from_pretrained(path) if path else CharacterTokenizer()
    tokens = {point - 29: bytes([point]) for point in range(32, 127)}
    reference = Reference(
        library="the rule that code point c is id c - 29",
        encode=lambda text: [ord(char) - 29 for char in text],
        decode=decoder_of(tokens),
        tokens=tokens,
        spellings={i: token.decode() for i, token in tokens.items()},
        control_ids={"<PAD>": 0, "<BOS>": 1, "<EOS>": 2},
        frame=([], []),
        accepted=lambda text: re.sub("[^ -~]", "", text),
    )
    return Source("character", "printable ASCII characters", tokenizer, reference)

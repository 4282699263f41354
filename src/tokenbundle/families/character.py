"""Characters: the word `character`, or a saved table. The table is fixed, so the reference is the rule itself."""

import re

from ..remote.tokenization_character import CharacterTokenizer
from .family import Family, Source
from .reference import Reference, decoder_of


def _source_of(tokenizer: CharacterTokenizer) -> Source:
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
    return Source(FAMILY, "printable ASCII characters", tokenizer, reference)


FAMILY = Family(
    name="character",
    auto_name=CharacterTokenizer.auto_name,
    read=lambda path, _: _source_of(CharacterTokenizer.from_pretrained(path)),
    files=("character_vocab.json",),
    document=("bos", "eos"),
    built_in=lambda: _source_of(CharacterTokenizer()),
    finds_control_tokens=False,
)

"""Characters: the word `character`, or a saved table. The table is fixed, so the reference is the rule itself."""

import re
from pathlib import Path

from ..formats import settings
from ..formats.reference import Reference, decoder_of
from ..remote.tokenization_character import VOCAB_NAME, CharacterTokenizer
from .family import Family, Source
from .options import Options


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


def _read(path: Path, _: Options) -> Source:
    if not path.is_dir():
        return _source_of(CharacterTokenizer(path))
    return _source_of(CharacterTokenizer(path / VOCAB_NAME, **settings.of_bundle(path)))


FAMILY = Family(
    name="character",
    auto_name=CharacterTokenizer.auto_name,
    read=_read,
    files=(VOCAB_NAME,),
    document=("bos", "eos"),
    built_in=lambda: _source_of(CharacterTokenizer()),
    finds_control_tokens=False,
)

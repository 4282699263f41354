"""`vocab.json` with `merges.txt`. GPT-2's format is held to `tokenizers`, and the curriculum format to its rules."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer, models, pre_tokenizers

from ..remote.tokenization_curriculum import CurriculumTokenizer
from .curriculum_rules import plain_encoder
from .source import Reference, Source, decoder_of, frame_of

WORD = None
AUTO_NAME = CurriculumTokenizer.auto_name
FILES = ("merges.txt", "vocab.json")


def claims(file: Path) -> bool:
    return file.name in FILES


def read(path: Path) -> Source:
    folder = path if path.is_dir() else path.parent
    tokenizer = CurriculumTokenizer.from_pretrained(folder)
    tokens = {i: token for i, token in enumerate(tokenizer._tokens) if token}
    spellings = {i: tokenizer._spellings[i] for i in tokens}
    control_ids = {name: tokenizer.convert_tokens_to_ids(name) for name in tokenizer.special_tokens}
    # The files have been checked by now. The references read the merges again, so that they share no parser with us.
    lines = [line.split() for line in (folder / "merges.txt").read_text("utf-8-sig").split("\n") if line.strip()]
    if tokenizer._own_format:
        merges: list[Any] = [tuple(map(int, line)) for line in lines if not line[0].startswith("#")]
        encode, library = plain_encoder(merges), "a plain implementation of the curriculum rules"
        title, frame = "curriculum byte-level BPE", frame_of(tokenizer)  # The config says which markers go there.
        notes = [f"The curriculum format has no outside library. The reference is {library}, apart from the engine."]
    else:
        has_header = lines and lines[0][0].startswith("#version")
        merges = list(map(tuple, lines[1:] if has_header else lines))
        encode, library = _gpt2_encoder(json.loads((folder / "vocab.json").read_bytes()), merges), "tokenizers"
        title, frame, notes = "byte-level BPE in GPT-2's format", None, []
    reference = Reference(library, encode, decoder_of(tokens), tokens, spellings, control_ids, frame, rules=merges)
    return Source("curriculum", title, tokenizer, reference, tuple(notes))


def _gpt2_encoder(vocab: dict[str, int], merges: list[tuple[str, str]]) -> Callable[[str], list[int]]:
    library = Tokenizer(models.BPE(vocab, merges))
    library.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    return lambda text: library.encode(text).ids

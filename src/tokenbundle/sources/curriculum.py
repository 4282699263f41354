"""`vocab.json` with `merges.txt`. GPT-2's format is held to `tokenizers`, and the curriculum format to its rules."""

import json
from pathlib import Path

from tokenizers import Tokenizer, models, pre_tokenizers

from ..remote.tokenization_curriculum import CurriculumTokenizer
from .curriculum_rules import plain_encoder
from .source import Reference, Source, decoder_of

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
        encode = plain_encoder([tuple(map(int, line)) for line in lines if not line[0].startswith("#")])
        library = "a plain implementation of the curriculum rules"
        frame = [], [tokenizer.eos_token_id] if tokenizer.eos_token else []
        reference = Reference(library, encode, decoder_of(tokens), tokens, spellings, control_ids, frame)
        note = (
            f"The curriculum format has no outside library, so the reference is {library}, kept apart from the engine."
        )
        return Source("curriculum", "curriculum byte-level BPE", tokenizer, reference, (note,))

    merges = [tuple(line) for line in (lines[1:] if lines and lines[0][0].startswith("#version") else lines)]
    gpt2 = Tokenizer(models.BPE(json.loads((folder / "vocab.json").read_bytes()), merges))
    gpt2.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    reference = Reference(
        "tokenizers", lambda text: gpt2.encode(text).ids, decoder_of(tokens), tokens, spellings, control_ids
    )
    return Source("curriculum", "byte-level BPE in GPT-2's format", tokenizer, reference)

"""`vocab.json` with `merges.txt`. GPT-2's format is held to `tokenizers`, and the curriculum format to its rules."""

import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer, models, pre_tokenizers

from ..remote.tokenization_curriculum import CurriculumTokenizer
from .curriculum_rules import plain_encoder
from .curriculum_training import TRAINER
from .family import Family, Source
from .reference import Reference, byte_alphabet, decoder_of, frame_of


def _control_ids(config: dict[str, Any], vocab: dict[str, int]) -> dict[str, int]:
    saved = [token for token in (config.get("added_tokens_decoder") or {}).values() if isinstance(token, dict)]
    marked = [token["content"] for token in saved if token.get("special") and token.get("content") in vocab]
    names = config.get("special_tokens", marked or ["<|endoftext|>"])
    given = config.get("special_token_ids") or config.get("reserved_token_ids") or {}
    return {name: given[name] if name in given else vocab[name] for name in names}


def _own_bytes(spelling: str) -> bytes:
    """`<0xNN>` is one byte, and all else is text."""
    parts = re.split("<0x([0-9A-Fa-f]{2})>", spelling)  # text, an escape's digits, text, and so on
    return b"".join(bytes.fromhex(part) if n % 2 else part.encode() for n, part in enumerate(parts))


def _read(path: Path) -> Source:
    folder = path if path.is_dir() else path.parent
    tokenizer = CurriculumTokenizer.from_pretrained(folder)
    # The files have been checked by now. The reference reads them again, so that it shares no parser with us.
    vocab, config_file = json.loads((folder / "vocab.json").read_bytes()), folder / "tokenizer_config.json"
    config = json.loads(config_file.read_bytes()) if config_file.is_file() else {}
    lines = [line.split() for line in (folder / "merges.txt").read_text("utf-8-sig").split("\n") if line.strip()]
    control_ids = _control_ids(config, vocab)
    reserved = {*control_ids.values(), *(config.get("compatibility_reserved_ids") or {}).values()}
    spellings = dict(sorted((i, spelling) for spelling, i in vocab.items() if i not in reserved))
    if lines[:1] == [["#version:", "curriculum-bpe-id-v1"]] or spellings.get(0) in ("<0x00>", "\0"):
        tokens = {i: _own_bytes(spelling) for i, spelling in spellings.items()}
        merges: list[Any] = [tuple(map(int, line)) for line in lines if not line[0].startswith("#")]
        encode, library = plain_encoder(merges), "a plain implementation of the curriculum rules"
        title, frame = "curriculum byte-level BPE", frame_of(tokenizer)  # The config says which markers go there.
        notes = [f"The curriculum format has no outside library. The reference is {library}, apart from the engine."]
    else:
        byte_of = {char: byte for byte, char in byte_alphabet().items()}
        tokens = {i: bytes(byte_of[char] for char in spelling) for i, spelling in spellings.items()}
        has_header = lines and lines[0][0].startswith("#version")
        merges = list(map(tuple, lines[1:] if has_header else lines))
        encode, library = _gpt2_encoder(vocab, merges), "tokenizers"
        title, frame, notes = "byte-level BPE in GPT-2's format", None, []
    reference = Reference(library, encode, decoder_of(tokens), tokens, spellings, control_ids, frame, rules=merges)
    return Source(FAMILY, title, tokenizer, reference, tuple(notes))


def _gpt2_encoder(vocab: dict[str, int], merges: list[tuple[str, str]]) -> Callable[[str], list[int]]:
    library = Tokenizer(models.BPE(vocab, merges))
    library.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    return lambda text: library.encode(text).ids


def _witness(folder: Path, is_bundle: bool) -> Path | None:
    """vocab.json and merges.txt do not hold the split pattern."""
    return folder / "tokenizer.json" if not is_bundle and (folder / "tokenizer.json").is_file() else None


FAMILY = Family(
    name="curriculum",
    auto_name=CurriculumTokenizer.auto_name,
    read=_read,
    files=("merges.txt", "vocab.json"),
    document=("eos",),
    reads_neighbours=True,
    vocabulary_keys=(
        *("special_tokens", "special_token_ids", "reserved_token_ids"),
        *("compatibility_reserved_ids", "vocab_size", "stages"),
    ),
    witness=_witness,
    trainer=TRAINER,
    noun="a curriculum",
    has_engine=True,
)

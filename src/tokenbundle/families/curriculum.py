"""`vocab.json` with `merges.txt`. The reference is `tokenizers` for GPT-2's format, else the format's rules."""

import dataclasses
import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer, models, pre_tokenizers

from ..bundle.names import ADDED_TOKENS, SPECIAL_TOKENS_MAP, STOCK_FILE, TOKENIZER_CONFIG
from ..errors import BundleError
from ..files import parse_json
from ..formats import settings
from ..formats.basics import MAX_IDS, MAX_TOKEN_BYTES, read_bytes
from ..formats.curriculum_rules import plain_encoder
from ..formats.own_classes import own_classes
from ..formats.patterns import GPT2_PATTERN
from ..formats.reference import Reference, byte_alphabet, decoder_of, frame_of
from ..formats.saved import model_class, read_saved
from ..remote.tokenization_curriculum import CurriculumTokenizer
from . import stock
from .family import Family, Source
from .options import Options
from .trainers.curriculum import TRAINER

FILES = ("merges.txt", "vocab.json")
_OWN_KEYS = ("special_tokens", "special_token_ids", "reserved_token_ids", "compatibility_reserved_ids", "stages")
SPLITTING_KEYS = ("add_prefix_space", "bundle_pre_tokenizer", "bundle_normal_form")
_OWN_HEADER = ["#version:", "curriculum-bpe-id-v1"]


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


def _lines(folder: Path) -> list[list[str]]:
    return [line.split() for line in (folder / "merges.txt").read_text("utf-8-sig").split("\n") if line.strip()]


def _source_of(tokenizer: CurriculumTokenizer, folder: Path, config: dict[str, Any]) -> Source:
    # The files have been checked by now. The reference reads them again, so that it shares no parser with us.
    vocab, lines = json.loads((folder / "vocab.json").read_bytes()), _lines(folder)
    control_ids = _control_ids(config, vocab)
    reserved = {*control_ids.values(), *(config.get("compatibility_reserved_ids") or {}).values()}
    spellings = dict(sorted((i, spelling) for spelling, i in vocab.items() if i not in reserved))
    splitting, pattern, original = None, None, None
    if lines[:1] == [_OWN_HEADER] or spellings.get(0) in ("<0x00>", "\0"):
        tokens = {i: _own_bytes(spelling) for i, spelling in spellings.items()}
        rules: list[Any] = [tuple(map(int, line)) for line in lines if not line[0].startswith("#")]
        encode, library = plain_encoder(rules), "a plain implementation of the curriculum rules"
        title, frame = "curriculum byte-level BPE", frame_of(tokenizer)  # The config says which markers go there.
        notes = [f"The curriculum format has no outside library. The reference is {library}, apart from the engine."]
    else:
        byte_of = {char: byte for byte, char in byte_alphabet().items()}
        tokens = {i: bytes(byte_of[char] for char in spelling) for i, spelling in spellings.items()}
        has_header = lines and lines[0][0].startswith("#version")
        rules = list(map(tuple, lines[1:] if has_header else lines))
        original = _gpt2_library(vocab, rules, config)
        encode, library = _encoder_of(original), "tokenizers"
        title, frame, notes = "byte-level BPE in GPT-2's format", None, []
        stated = {key: config[key] for key in SPLITTING_KEYS if config.get(key)}
        splitting = json.dumps(stated, sort_keys=True) if stated else None
        pattern = None if "bundle_pre_tokenizer" in stated else GPT2_PATTERN
    reference = Reference(library, encode, decoder_of(tokens), tokens, spellings, control_ids, frame, rules=rules)
    normal_form = config.get("bundle_normal_form")
    reference = dataclasses.replace(reference, pattern=pattern, normal_form=normal_form, original=original)
    return Source(FAMILY, title, tokenizer, reference, tuple(notes), fingerprint=splitting)


def _gpt2_library(vocab: dict[str, int], pairs: list[tuple[str, str]], config: dict[str, Any]) -> Tokenizer:
    library = Tokenizer(models.BPE(vocab, pairs))
    library.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=bool(config.get("add_prefix_space")))
    stages = {
        "pre_tokenizer": config.get("bundle_pre_tokenizer"),
        "normalizer": {"type": config.get("bundle_normal_form")},
    }
    if stated := {name: stage for name, stage in stages.items() if stage and stage["type"]}:
        library = Tokenizer.from_str(json.dumps(json.loads(library.to_str()) | stated))
    return library


def _encoder_of(library: Tokenizer) -> Callable[[str], list[int]]:
    return lambda text: library.encode(text).ids


def _tokenizer_of(folder: Path, config: dict[str, Any]) -> CurriculumTokenizer:
    if missing := [name for name in FILES if not (folder / name).is_file()]:
        raise BundleError(f"there is no {missing[0]}", f"{' and '.join(FILES)} go together.", place=folder)
    read_bytes(folder / "merges.txt")  # Both files are held to the limits first.
    vocab = parse_json(read_bytes(path := folder / "vocab.json"), path)
    if len(vocab) > MAX_IDS or max(map(len, vocab), default=0) > MAX_TOKEN_BYTES * len("<0x00>"):
        raise ValueError(f"{path}: over the limit of {MAX_IDS:,} ids, or of {MAX_TOKEN_BYTES:,} bytes for a token.")
    if settings.own_code(folder) == FAMILY.auto_name and (folder / STOCK_FILE).is_file():
        config = config | {"tokenizer_file": folder / STOCK_FILE}
    return CurriculumTokenizer(folder / "vocab.json", folder / "merges.txt", **config)


def _read_with(folder: Path, config: dict[str, Any]) -> Source:
    tokenizer = _tokenizer_of(folder, config)
    settings.check_carried(tokenizer, config, folder)
    source = _source_of(tokenizer, folder, config)
    return dataclasses.replace(source, reference=dataclasses.replace(source.reference, added=settings.added_in(config)))


def _is_for_transformers(folder: Path, config: dict[str, Any]) -> bool:
    """Whether the folder is in GPT-2's format and has further files that tell transformers how to read it."""
    has_files = any((folder / name).is_file() for name in (STOCK_FILE, ADDED_TOKENS, SPECIAL_TOKENS_MAP))
    if not (has_files or config.keys() & {"tokenizer_class", "add_prefix_space"} or model_class(folder)):
        return False
    if config.keys() & set(_OWN_KEYS) or not all((folder / name).is_file() for name in FILES):
        return (folder / STOCK_FILE).is_file() and not config.keys() & set(_OWN_KEYS)
    first = next((spelling for spelling, i in settings.json_in(folder, "vocab.json").items() if i == 0), None)
    return _lines(folder)[:1] != [_OWN_HEADER] and first not in ("<0x00>", "\0")


def _read(path: Path, options: Options) -> Source:
    folder = path if path.is_dir() else path.parent
    config, code = settings.json_in(folder, TOKENIZER_CONFIG), settings.own_code(folder)
    if code == FAMILY.auto_name:
        return _source_of(_tokenizer_of(folder, settings.of_bundle(folder)), folder, config)
    source = _read_folder(folder, config, options)
    if not path.is_dir() and (own := own_classes(folder)):
        remark = f"Warning: the folder's own class, {own[-1]}, was not run. Name the folder to have it compared."
        return dataclasses.replace(source, remarks=(*source.remarks, remark))
    return source


def _read_folder(folder: Path, config: dict[str, Any], options: Options) -> Source:
    if _is_for_transformers(folder, config):
        return stock.of_source(read_saved(folder, default_class="GPT2Tokenizer"), options)
    config = settings.declared(folder) | {key: config[key] for key in ("add_prefix_space",) if key in config}
    if options.special and not config.keys() & {*_OWN_KEYS, "added_tokens_decoder"}:
        vocab = settings.json_in(folder, "vocab.json")
        config["special_tokens"] = [name for name in {"<|endoftext|>": None, **options.special} if name in vocab]
    return _read_with(folder, config)


def _witness(folder: Path, is_bundle: bool) -> Path | None:
    """vocab.json and merges.txt do not hold the split pattern."""
    is_unread = not is_bundle and (folder / STOCK_FILE).is_file()
    config = settings.json_in(folder, TOKENIZER_CONFIG)
    if is_unread and not _is_for_transformers(folder, config):
        return folder / STOCK_FILE
    return None


FAMILY = Family(
    name="curriculum",
    auto_name=CurriculumTokenizer.auto_name,
    read=_read,
    files=FILES,
    document=("eos",),
    reads_neighbours=True,
    vocabulary_keys=(*_OWN_KEYS, "vocab_size"),
    witness=_witness,
    trainer=TRAINER,
    noun="a curriculum",
    has_engine=True,
)

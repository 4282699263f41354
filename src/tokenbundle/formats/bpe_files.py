"""The files that a byte-level BPE comes in. They are told apart by content, since Llama 3's ranks are a `.model`."""

import base64
import codecs
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, NamedTuple

import msgspec

from ..files import decoded
from .basics import MAX_IDS, MAX_TOKEN_BYTES, spell
from .patterns import BYTES_ONLY, MAX_PATTERN_CHARS, check_pattern, library_pattern, pre_tokenizer_of
from .ranks import RankVocabulary, checked_ranks

Form = Literal["ranks", "minbpe", "json"]
_HEAD_BYTES = 1 << 16
_RANK_LINE = re.compile(rb"(?m)^[ \t]*([A-Za-z0-9+/]{4})*[A-Za-z0-9+/]{2}[A-Za-z0-9+/=]=?[ \t]+[0-9]+[ \t]*$")
_JSON_KEY = re.compile(rb'"(added_tokens|pre_tokenizer|model|config|vocab)"\s*:\s*[{[]')
_COPY_AGAIN = "copy the file again from its source."
# Tekken files before version 7 do not name their control tokens.
_TEKKEN_NAMES = (
    *("<unk>", "<s>", "</s>", "[INST]", "[/INST]", "[AVAILABLE_TOOLS]", "[/AVAILABLE_TOOLS]", "[TOOL_RESULTS]"),
    *("[/TOOL_RESULTS]", "[TOOL_CALLS]", "[IMG]", "<pad>", "[IMG_BREAK]", "[IMG_END]", "[PREFIX]", "[MIDDLE]"),
    *("[SUFFIX]", "[SYSTEM_PROMPT]", "[/SYSTEM_PROMPT]", "[TOOL_CONTENT]"),
)
TEKKEN_ROLES = {"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>", "pad_token": "<pad>"}


def form_of(path: Path) -> Form | None:
    """The form "json" stands for both a Tekken file and a `tokenizer.json`."""
    if not path.is_file():
        return None
    with path.open("rb") as file:
        head = file.read(_HEAD_BYTES).removeprefix(codecs.BOM_UTF8).lstrip()
    if head.startswith(b"minbpe v"):
        return "minbpe"
    if not head.startswith(b"{") and any(map(_RANK_LINE.fullmatch, head.splitlines()[:4])):
        return "ranks"
    if head.startswith(b"{") or path.suffix == ".json":  # If it is damaged, its reader says where.
        return "json" if _JSON_KEY.search(head) or path.stem.endswith(("tokenizer", "tekken")) else None
    return None


class _TekkenConfig(msgspec.Struct):
    pattern: str
    default_vocab_size: int
    default_num_special_tokens: int


class _TekkenToken(msgspec.Struct):
    rank: int
    token_bytes: bytes


class _TekkenControl(msgspec.Struct):
    rank: int
    token_str: str


class _Tekken(msgspec.Struct):
    config: _TekkenConfig
    vocab: list[_TekkenToken]
    special_tokens: list[_TekkenControl] | None = None


def is_tekken(content: dict[str, Any]) -> bool:
    return "config" in content or isinstance(content.get("vocab"), list)


def parse_tekken(content: dict[str, Any], path: Path) -> RankVocabulary:
    """The control tokens come first, and entries past `default_vocab_size` are not used."""
    try:
        tekken = msgspec.convert(content, _Tekken)
    except (msgspec.ValidationError, UnicodeEncodeError) as error:
        raise ValueError(f"{path}: not a Tekken file ({error}); {_COPY_AGAIN}") from error
    size, first = tekken.config.default_vocab_size, tekken.config.default_num_special_tokens
    if not 0 <= first < size <= MAX_IDS or len(tekken.vocab) < size - first:
        cause = f"{size:,} ids with {first:,} control tokens do not fit its {len(tekken.vocab):,} entries"
        raise ValueError(f"{path}: {cause}, or the limit of {MAX_IDS:,}; {_COPY_AGAIN}")
    ranks: dict[bytes, int] = {}
    for place, token in enumerate(tekken.vocab[: size - first]):
        if token.rank != place or ranks.setdefault(token.token_bytes, first + place) != first + place:
            raise ValueError(f"{path}: entry {place} of vocab is repeated or has the rank {token.rank}; {_COPY_AGAIN}")
    listed = tekken.special_tokens
    names = dict(enumerate(_TEKKEN_NAMES[:first])) if listed is None else {t.rank: t.token_str for t in listed}
    control_ids = {names.get(i, f"<SPECIAL_{i}>"): i for i in range(first)}
    if len(control_ids) < first or names.keys() - set(range(first)) or len(names) < len(listed or ()):
        raise ValueError(f"{path}: special_tokens repeats a name or a rank, or has one past {first - 1}; {_COPY_AGAIN}")
    return checked_ranks(ranks, tekken.config.pattern, control_ids, path, path)


def tekken_ranks(content: dict[str, Any]) -> dict[bytes, int]:
    """The ranks for the reference, built as mistral-common builds them. `parse_tekken` has checked the file."""
    size, first = content["config"]["default_vocab_size"], content["config"]["default_num_special_tokens"]
    return {base64.b64decode(entry["token_bytes"]): entry["rank"] + first for entry in content["vocab"][: size - first]}


class Minbpe(NamedTuple):
    description: dict[str, Any]  # as in a `tokenizer.json`
    pattern: str | None
    control_ids: dict[str, int]


def parse_minbpe(data: bytes, path: Path) -> Minbpe:
    lines = re.split("\r\n|\r|\n", decoded(data, path).removeprefix("\ufeff"))
    rows = [(number, line.rstrip()) for number, line in enumerate(lines, 1) if line.strip()]
    if len(rows) < 2 or rows[0][1].strip() != "minbpe v1":
        raise ValueError(f"{path} line 1: not a whole file of the version `minbpe v1`; {_COPY_AGAIN}")
    pattern = None if re.fullmatch(r"\s*[0-9]+", rows[1][1]) else rows.pop(1)[1]
    if len(rows) < 2 or not re.fullmatch(r"\s*[0-9]{1,7}", rows[1][1]) or int(rows[1][1]) > len(rows) - 2:
        raise ValueError(f"{path} line 3: not the number of the control tokens that follow; {_COPY_AGAIN}")
    merges_start = 2 + int(rows[1][1])
    vocab = {spell(bytes([byte])): byte for byte in range(256)}
    merges = list(_minbpe_merges(rows[merges_start:], vocab, path))
    control_ids: dict[str, int] = {}
    taken = set(vocab.values())
    for number, line in rows[2:merges_start]:
        found = re.fullmatch(r"\s*(\S|\S.*\S)\s+([0-9]{1,6})", line)
        if not found or found[1] in control_ids or found[1] in vocab or int(found[2]) in taken:
            raise ValueError(f"{path} line {number}: not a new control token with a free id; {_COPY_AGAIN}")
        control_ids[found[1]] = int(found[2])
        taken.add(int(found[2]))
    model = {"type": "BPE", "vocab": vocab, "merges": merges}
    description = {"model": model, "pre_tokenizer": _minbpe_splitting(pattern, path), "decoder": BYTES_ONLY}
    return Minbpe(description, pattern, control_ids)


def _minbpe_merges(rows: list[tuple[int, str]], vocab: dict[str, int], path: Path) -> Iterator[list[str]]:
    """Adds each merge's token to `vocab`."""
    spellings = list(vocab)
    for number, line in rows:
        found = re.fullmatch(r"\s*([0-9]{1,7})\s+([0-9]{1,7})", line)
        if not found or max(map(int, found.groups())) >= len(spellings):
            raise ValueError(f"{path} line {number}: not the ids of two earlier tokens; {_COPY_AGAIN}")
        left, right = (spellings[int(i)] for i in found.groups())
        if left + right in vocab or len(left + right) > MAX_TOKEN_BYTES or len(vocab) >= MAX_IDS:
            limits = f"{MAX_TOKEN_BYTES:,} bytes or {MAX_IDS:,} ids"
            raise ValueError(
                f"{path} line {number}: its token is repeated, or over the limit of {limits}; {_COPY_AGAIN}"
            )
        vocab[left + right] = len(spellings)
        spellings.append(left + right)
        yield [left, right]


def _minbpe_splitting(pattern: str | None, path: Path) -> dict[str, Any]:
    if pattern is None:
        return BYTES_ONLY
    if len(pattern) > MAX_PATTERN_CHARS or (restated := library_pattern(pattern)) is None:
        raise ValueError(
            f"{path} line 2: `tokenizers` may read this split pattern differently; write it with plain classes, groups "
            "and repeats."
        )
    check_pattern(pattern, path)
    return pre_tokenizer_of(restated)

"""Reads and checks tiktoken vocabularies."""

import base64
import binascii
import codecs
import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from ..files import json_bytes, parse_json
from .basics import MAX_IDS, MAX_TOKEN_BYTES, FilePath, read_bytes, unspell
from .patterns import MAX_PATTERN_CHARS, check_pattern
from .pickles import pickled_state

FORMAT_VERSION = 1
RANKS_PATH, ENCODING_PATH, BPE_STATE_PATH = "tokenizer/ranks.tiktoken", "tokenizer/encoding.json", "tokenizer/bpe.json"
_PACK_AGAIN = "pack it again from the source."
_RANK_FILE_BYTES = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/= \t\r\n"
_COPY_AGAIN = "copy or pack the file again from its source."


class RankVocabulary(NamedTuple):
    ranks: dict[bytes, int]
    pattern: str
    control_ids: dict[str, int]

    def rank_file(self) -> bytes:
        by_rank = sorted(self.ranks, key=self.ranks.__getitem__)
        return b"".join(b"%s %d\n" % (base64.b64encode(token) or b"=", self.ranks[token]) for token in by_rank)

    def nanochat_files(self) -> dict[str, bytes]:
        state = {"control_ids": self.control_ids, "format_version": FORMAT_VERSION, "pattern": self.pattern}
        text = json.dumps(state | {"rank_count": len(self.ranks)}, indent=2, sort_keys=True) + "\n"
        return {RANKS_PATH: self.rank_file(), ENCODING_PATH: text.encode()}

    def bpe_files(self, normal_form: str | None) -> dict[str, bytes]:
        state = {"format_version": FORMAT_VERSION, "kind": "ranks", "added_ids": self.control_ids}
        state |= {"pattern": self.pattern, "normal_form": normal_form, "rank_count": len(self.ranks)}
        return {RANKS_PATH: self.rank_file(), BPE_STATE_PATH: json_bytes(state)}


def _refusal(path: FilePath, cause: str) -> ValueError:
    return ValueError(f"{path}: {cause}; save the tokenizer again from the training run.")


def _check_rows(
    ids: Mapping[bytes, int] | Mapping[str, int], kind: type, owners: dict[int, bytes | str], path: FilePath
) -> None:
    """Each token must have the type `kind`, and an id that is not in `owners` yet. It is then added there."""
    for token, number in ids.items():
        if type(token) is not kind or (kind is str and not token) or len(token) > MAX_TOKEN_BYTES:
            raise _refusal(path, f"a token is not {kind.__name__} of length 1 to {MAX_TOKEN_BYTES}")
        if type(number) is not int or not 0 <= number < MAX_IDS:
            raise _refusal(path, f"the id of {token[:40]!r} is not an int below the limit of {MAX_IDS:,}")
        if number in owners:
            cause = f"rank {number} is repeated" if kind is bytes else f"control id {number} collides"
            raise _refusal(path, f"{cause}: both {owners[number][:40]!r} and {token[:40]!r} have it")
        owners[number] = token


def checked_ranks(
    ranks: object, pattern: object, control_ids: object, ranks_path: FilePath, state_path: FilePath
) -> RankVocabulary:
    """Refuses what tiktoken would panic on or get wrong. An empty token is allowed: it only reserves an id."""
    if not (isinstance(ranks, dict) and isinstance(control_ids, dict) and isinstance(pattern, str)):
        raise _refusal(state_path, "the ranks, the pattern or the control ids are missing")
    if len(pattern) > MAX_PATTERN_CHARS:
        raise _refusal(state_path, f"the split pattern is over the limit of {MAX_PATTERN_CHARS} characters")
    owners: dict[int, bytes | str] = {}
    _check_rows(ranks, bytes, owners, ranks_path)
    _check_rows(control_ids, str, owners, state_path)
    if missing := [byte for byte in range(256) if bytes([byte]) not in ranks]:
        raise _refusal(ranks_path, f"byte {missing[0]:#04x} is missing, so some text cannot be encoded")
    if re.search("[\ud800-\udfff]", pattern + "".join(control_ids)):
        raise _refusal(state_path, "the pattern or a control token has a lone surrogate")
    for name in control_ids:
        if unspell(name) in ranks:
            raise ValueError(f"{state_path}: the control token {name!r} is also an ordinary token; rename it.")
    check_pattern(pattern, state_path)
    return RankVocabulary(ranks, pattern, dict(sorted(control_ids.items(), key=lambda item: item[1])))


def parse_ranks(data: bytes, path: FilePath, count: object = None) -> dict[bytes, int]:
    """Reads lines of `base64 rank`. `count` is the number of lines that the file should have, if that is known."""
    ranks: dict[bytes, int] = {}
    for number, line in enumerate(data.removeprefix(codecs.BOM_UTF8).splitlines(), 1):
        if not line.strip():
            continue
        try:
            if line.translate(None, _RANK_FILE_BYTES):  # The base64 decoder would skip such a byte.
                raise ValueError("a byte is out of place")
            spelled, digits = line.split()
            token, rank = binascii.a2b_base64(spelled), int(digits)
        except ValueError as error:
            raise ValueError(f"{path} line {number}: not a base64 token and a rank; {_COPY_AGAIN}") from error
        if token in ranks:
            raise ValueError(f"{path} line {number}: token {token[:40]!r} appears twice; {_COPY_AGAIN}")
        ranks[token] = rank
    if count not in (None, len(ranks)):
        raise ValueError(f"{path}: it has {len(ranks)} of {count} ranks, so it is cut off; {_PACK_AGAIN}")
    return ranks


def check_version(state: Mapping[str, Any], path: FilePath) -> None:
    if type(version := state.get("format_version")) is not int:
        raise ValueError(f"{path}: it has no format_version; {_PACK_AGAIN}")
    if version > FORMAT_VERSION:
        raise ValueError(f"{path}: format {version} is newer than this code; upgrade tokenbundle.")


def parse_nanochat_files(data: bytes, state: Mapping[str, Any], folder: FilePath) -> RankVocabulary:
    ranks_path, state_path = Path(folder, "ranks.tiktoken"), Path(folder, "encoding.json")
    check_version(state, state_path)
    ranks = parse_ranks(data, ranks_path, state.get("rank_count"))
    return checked_ranks(ranks, state.get("pattern"), state.get("control_ids"), ranks_path, state_path)


def read_rank_folder(folder: FilePath) -> RankVocabulary:
    """Reads a nanochat bundle's `tokenizer/`."""
    state = parse_json(read_bytes(path := Path(folder, "encoding.json")), path)
    return parse_nanochat_files(read_bytes(Path(folder, "ranks.tiktoken")), state, folder)


def read_pickle(path: FilePath) -> RankVocabulary:
    state = pickled_state(read_bytes(path), path)
    return checked_ranks(state.get("mergeable_ranks"), state.get("pat_str"), state.get("special_tokens"), path, path)

"""Reads and checks `vocab.json` with `merges.txt`, in the curriculum format and in GPT-2's.

Loading is timed against a Rust library, so the vocabulary is checked by whole columns, and by rows only on a failure.
"""

import codecs
import io
import json
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

HEADER = "#version: curriculum-bpe-id-v1"
MAX_IDS = 1_000_000
MAX_TOKEN_BYTES = 16_384
_MERGE_COUNT = re.compile(r"^#\s*merge_count:\s*([0-9]{1,18})$")

Merge = tuple[int, int, int]  # left, right, result


def spell_escaped(data: bytes) -> str:
    """A token in the curriculum format: printable ASCII but for `<`, and `<0xNN>` for every other byte."""
    return re.sub(rb"[^ -;=-~]", lambda byte: b"<0x%02X>" % byte[0][0], data).decode()


def read_escaped(spelling: str) -> bytes:
    return re.sub(rb"<0x([0-9A-Fa-f]{2})>", lambda escape: bytes([int(escape[1], 16)]), spelling.encode())


def _read_spelled(spellings: list[str], alphabet: str) -> list[bytes]:
    """Tokens in GPT-2's format, which has one character of the alphabet for each byte."""
    table = np.full(ord(max(alphabet)) + 2, -1, np.int16)
    table[list(map(ord, alphabet))] = range(256)
    values = table.take(np.frombuffer("".join(spellings).encode("utf-32-le", "surrogatepass"), "<u4"), mode="clip")
    if (values < 0).any():
        wrong = next(spelling for spelling in spellings if spelling.strip(alphabet))
        raise UnicodeEncodeError("GPT-2", wrong, 0, len(wrong), "not in the alphabet")
    return list(map(io.BytesIO(values.astype(np.uint8).tobytes()).read, map(len, spellings)))


class MergeVocabulary(NamedTuple):
    own_format: bool
    spellings: list[Any]
    tokens: list[bytes | None]  # None for control tokens and retired ids
    merges: Any  # an array with a row for each merge
    control_ids: dict[str, int]


def _text(data: bytes, path: Any) -> str:
    data = data.removeprefix(codecs.BOM_UTF8).replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    try:
        return data.decode()
    except UnicodeDecodeError as error:
        number = len(data[: error.end].splitlines())
        raise ValueError(f"{path} line {number}: not UTF-8; save the file as UTF-8.") from error


def _lines(text: str) -> list[str]:
    return list(map(str.strip, text.split("\n")))


def _line_of(spelling: str, data: bytes, path: Any) -> str:
    """Where vocab.json has a token, for a message."""
    keys = (json.dumps(spelling, ensure_ascii=escaped).encode("utf-8", "replace") for escaped in (True, False))
    at = max(data.find(key) for key in keys)
    return f"{path} line {len(data[: at + 1].splitlines())}" if at >= 0 else str(path)


def _is_id(value: Any) -> bool:
    return type(value) is int and 0 <= value < MAX_IDS


def _control_tokens(
    config: Mapping[str, Any], vocab: dict[str, int], owners: dict[int, str], path: Any
) -> tuple[dict[str, int], dict[int, str]]:
    """The control tokens' ids, and the names of retired ids."""
    names = config.get("special_tokens", ["<|endoftext|>"])
    given = config.get("special_token_ids") or config.get("reserved_token_ids") or {}
    retired = config.get("compatibility_reserved_ids") or {}
    where = "tokenizer_config.json"
    if not isinstance(names, list | tuple) or not all(isinstance(name, str) and name for name in names):
        raise ValueError(f"{where}: special_tokens must be a list of names.")
    if len(set(names)) < len(names):
        raise ValueError(f"{where}: special_tokens has the duplicate {max(names, key=names.count)!r}; list it once.")
    for key, table in (("special_token_ids", given), ("compatibility_reserved_ids", retired)):
        if not isinstance(table, Mapping) or not all(map(_is_id, table.values())):
            raise ValueError(f"{where}: {key} must map names to ids below the limit of {MAX_IDS:,}.")
        if undeclared := table.keys() - set(names):
            raise ValueError(f"{where}: {key} has the undeclared name {min(undeclared)!r}; add it to special_tokens.")
    control_ids = {}
    for name in names:
        if name not in given and name not in vocab:
            raise ValueError(f"{path}: it lacks the control token {name!r}; set special_tokens or special_token_ids.")
        control_ids[name] = given[name] if name in given else vocab[name]
        if vocab.get(name, control_ids[name]) not in (control_ids[name], retired.get(name)):
            raise ValueError(
                f"{where}: {name!r} has the id {given[name]}, but {path} gives it {vocab[name]}; mend one."
            )
    taken = set()
    for name, i in [*control_ids.items(), *retired.items()]:
        if i in taken:
            raise ValueError(f"{where}: the id {i} of {name!r} is a duplicate; give each control token its own.")
        if owners.get(i, name) not in (name, spell_escaped(name.encode("utf-8", "replace"))):
            raise ValueError(f"{where}: the id {i} of {name!r} belongs to {owners[i]!r} in {path}; give it a free id.")
        taken.add(i)
    return control_ids, {i: name for name, i in retired.items()}


def _own_merges(lines: list[str], tokens: list[bytes | None], path: Any) -> list[Merge]:
    merges, counts = [], []
    for number, line in enumerate(lines, 1):
        if not line or line.startswith("#"):
            counts += [(number, int(found)) for found in _MERGE_COUNT.findall(line)]
            continue
        if not (found := re.fullmatch(r"([0-9]{1,9})\s+([0-9]{1,9})\s+([0-9]{1,9})", line)):
            raise ValueError(f"{path} line {number}: not three ids, `left right result`; the file may be cut off.")
        left, right, result = merge = int(found[1]), int(found[2]), int(found[3])
        if wrong := [i for i in merge if i >= len(tokens) or not tokens[i]]:
            raise ValueError(f"{path} line {number}: id {wrong[0]} is a control token or is not in the vocabulary.")
        if tokens[left] + tokens[right] != tokens[result]:  # type: ignore[operator]
            raise ValueError(f"{path} line {number}: token {result} is not tokens {left} and {right} joined.")
        merges.append(merge)
    for number, count in counts:
        if count != len(merges):
            raise ValueError(
                f"{path} line {number}: merge_count is {count}, but there are {len(merges)}; it may be cut off."
            )
    return merges


def _gpt2_merges(lines: list[str], ids: dict[str, int], path: Any) -> list[Merge]:
    merges = []
    for number, line in enumerate(lines, 1):
        if not line:
            continue
        if len(pair := line.split(" ")) != 2:
            raise ValueError(f"{path} line {number}: not two tokens with a space between; the file may be cut off.")
        try:
            merges.append((ids[pair[0]], ids[pair[1]], ids[pair[0] + pair[1]]))
        except KeyError as error:
            cause = f"{error.args[0][:40]!r} is a control token or not in the vocabulary."
            raise ValueError(f"{path} line {number}: {cause}") from None
    return list(dict.fromkeys(reversed(merges)))[::-1]  # Of a repeated pair, `tokenizers` takes the last.


def parse_merge_files(
    vocab: dict[str, Any], files: Mapping[str, tuple[Any, bytes]], config: Mapping[str, Any], alphabet: str, engine: Any
) -> MergeVocabulary:
    """`files` has the path and bytes of "vocab.json" and "merges.txt"; `vocab` is the first, parsed.

    The `engine`, unless it is None, reads GPT-2's merges if they are well formed.
    """
    (vocab_path, vocab_data), (merges_path, merges_data) = files["vocab.json"], files["merges.txt"]

    def refusal(spelling: str, cause: str) -> ValueError:
        return ValueError(f"{_line_of(spelling, vocab_data, vocab_path)}: {spelling[:40]!r} {cause}.")

    numbers = vocab.values()
    in_range = set(map(type, numbers)) == {int} and min(numbers) >= 0 and max(numbers) < MAX_IDS
    table: dict[int, str] = dict(zip(numbers, vocab, strict=True)) if in_range else {}
    if len(table) < len(vocab):
        table = {}
        for spelling, i in vocab.items():
            if not _is_id(i):
                raise refusal(spelling, f"needs an id from 0 to the limit of {MAX_IDS:,}")
            if table.setdefault(i, spelling) is not spelling:
                raise refusal(spelling, f"has the id {i}, and so has {table[i][:40]!r}; give each token its own")
    text = _text(merges_data, merges_path)
    if (header := text.lstrip().partition("\n")[0].rstrip()).startswith("#version"):
        if header.startswith("#version: curriculum") and header != HEADER:
            cause = f"{header[:60]!r} is newer than this code; upgrade tokenbundle."
            raise ValueError(f"{merges_path} line {_lines(text).index(header) + 1}: {cause}")
        text = text.replace(header, "", 1)
    own_format = header == HEADER or table.get(0) in ("<0x00>", "\0")

    control_ids, retired = _control_tokens(config, vocab, table, vocab_path)
    reserved = {i: name for name, i in control_ids.items()} | retired
    in_vocab = [table[i] for i in reserved if i in table]
    table |= reserved
    if max(table, default=-1) >= len(table):
        gap = min(set(range(len(table))) - table.keys())
        raise ValueError(f"{vocab_path}: there is a gap at id {gap}; ids must run from 0 without one.")
    if config.get("vocab_size") not in (None, len(table)):
        raise ValueError(
            f"tokenizer_config.json: vocab_size is {config['vocab_size']!r}, but there are {len(table)} ids."
        )

    spellings = list(map(table.__getitem__, range(len(table))))
    ordinary = spellings.copy()
    for i in reserved:
        ordinary[i] = "?"
    try:
        tokens: list[Any] = list(map(read_escaped, ordinary)) if own_format else _read_spelled(ordinary, alphabet)
    except UnicodeEncodeError as error:
        raise refusal(error.object, "spells no bytes; if it is a control token, list it in special_tokens") from error
    if not all(tokens) or max(map(len, tokens), default=0) > MAX_TOKEN_BYTES:
        wrong = next(i for i, token in enumerate(tokens) if not 0 < len(token) <= MAX_TOKEN_BYTES)
        raise refusal(table[wrong], f"must have 1 to {MAX_TOKEN_BYTES} bytes")
    for i in reserved:
        tokens[i] = None
    ids = vocab.copy()
    for spelling in in_vocab:
        del ids[spelling]
    for byte in range(256):
        if tokens[byte : byte + 1] != [bytes([byte])] if own_format else alphabet[byte] not in ids:
            place = f" at id {byte}" * own_format
            remedy = "restore the file, or train with all 256 bytes"
            raise ValueError(f"{vocab_path}: byte {byte:#04x} is missing{place}, so text could be lost; {remedy}.")

    lines = []
    if own_format or not engine or (merges := engine.read_merges(text, alphabet, tokens)) is None:
        lines = _lines(text)
        rows = _own_merges(lines, tokens, merges_path) if own_format else _gpt2_merges(lines, ids, merges_path)
        merges = np.array(rows, np.uint32).reshape(-1, 3)
    # A merge count has vouched for the file, if it has one, and that format may keep tokens that nothing builds.
    if not (own_format and any(map(_MERGE_COUNT.fullmatch, lines))):
        others = np.flatnonzero(np.bincount(merges[:, 2], minlength=len(tokens)) == 0).tolist()
        if unbuilt := [i for i in others if len(tokens[i] or b"") > 1]:
            raise ValueError(
                f"{merges_path} line {len(merges_data.rstrip().splitlines()) or 1}: the file ends, and no merge builds "
                f"{table[min(unbuilt)][:40]!r} ({len(unbuilt)} such tokens); "
                "it is cut off, or special_tokens must list them."
            )
    return MergeVocabulary(own_format, spellings, tokens, merges, control_ids)

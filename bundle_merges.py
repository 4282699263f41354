# SPDX-License-Identifier: MIT
"""Reads and checks `merges.txt`, in the curriculum format and in GPT-2's. Its tokens are in bundle_vocab.py."""

import codecs
import re
from typing import NamedTuple

import numpy as np

from .bundle_engine import Engine, Tokens
from .bundle_library import ALPHABET
from .bundle_parts import FilePath
from .bundle_vocab import Vocab

HEADER = "#version: curriculum-bpe-id-v1"
_MERGE_COUNT = re.compile(r"(?m)^[^\S\n]*#[^\S\n]*merge_count:[^\S\n]*([0-9]{1,18})[^\S\n]*$")
_THREE_IDS = re.compile(r"([0-9]{1,9})\s+([0-9]{1,9})\s+([0-9]{1,9})")

Merge = tuple[int, int, int]  # left, right, result


class MergesFile(NamedTuple):
    path: FilePath
    text: str  # Its lines end in \n, and the header's line is empty.
    has_own_header: bool

    def lines(self) -> list[tuple[int, str]]:
        """Those that are not empty, with their numbers."""
        stripped = map(str.strip, self.text.split("\n"))
        return [(number, line) for number, line in enumerate(stripped, 1) if line]

    def refusal(self, line_number: int, cause: str) -> ValueError:
        return ValueError(f"{self.path} line {line_number}: {cause}.")


def open_merges(data: bytes, path: FilePath) -> MergesFile:
    data = data.removeprefix(codecs.BOM_UTF8).replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    try:
        text = data.decode()
    except UnicodeDecodeError as error:
        number = len(data[: error.end].splitlines())
        raise ValueError(f"{path} line {number}: not UTF-8; save the file as UTF-8.") from error
    first_line = text.lstrip().partition("\n")[0].rstrip()
    if first_line.startswith("#version: curriculum") and first_line != HEADER:
        number = text.count("\n", 0, text.index(first_line)) + 1
        raise ValueError(f"{path} line {number}: {first_line[:60]!r} is newer than this code; upgrade tokenbundle.")
    if first_line.startswith("#version"):
        text = text.replace(first_line, "", 1)
    return MergesFile(path, text, has_own_header=first_line == HEADER)


def _own_merges(file: MergesFile, tokens: Tokens) -> list[Merge]:
    def token(token_id: int, line_number: int) -> bytes:
        if token_id < len(tokens) and (data := tokens[token_id]):
            return data
        raise file.refusal(line_number, f"id {token_id} is a control token or is not in the vocabulary")

    merges = []
    for number, line in file.lines():
        if line.startswith("#"):
            continue
        if not (found := _THREE_IDS.fullmatch(line)):
            raise file.refusal(number, "not three ids, `left right result`; the file may be cut off")
        left, right, result = map(int, found.groups())
        if token(left, number) + token(right, number) != token(result, number):
            raise file.refusal(number, f"token {result} is not tokens {left} and {right} joined")
        merges.append((left, right, result))
    return merges


def _gpt2_merges(file: MergesFile, vocab: Vocab) -> list[Merge]:
    ids = {spelling: i for i, spelling in enumerate(vocab.spellings) if vocab.tokens[i]}
    merges: dict[Merge, None] = {}
    for number, line in file.lines():
        if line.count(" ") != 1:
            raise file.refusal(number, "not two tokens with a space between; the file may be cut off")
        left, right = line.split(" ")
        try:
            merge = ids[left], ids[right], ids[left + right]
        except KeyError as error:
            raise file.refusal(number, f"{error.args[0][:40]!r} is a control token or not in the vocabulary") from None
        merges.pop(merge, None)  # Of a repeated pair, `tokenizers` takes the last.
        merges[merge] = None
    return list(merges)


def _is_counted(file: MergesFile, count: int) -> bool:
    """Whether the file states how many merges it has. If it does, that must be `count`."""
    statements = list(_MERGE_COUNT.finditer(file.text))
    for found in statements:
        if (stated := int(found[1])) != count:
            number = file.text.count("\n", 0, found.start()) + 1
            raise file.refusal(number, f"merge_count is {stated}, but there are {count}; it may be cut off")
    return bool(statements)


def _check_all_are_built(file: MergesFile, merges: np.ndarray, vocab: Vocab) -> None:
    times_built = np.bincount(merges[:, 2], minlength=len(vocab.tokens))
    unbuilt = [i for i in np.flatnonzero(times_built == 0).tolist() if len(vocab.tokens[i] or b"") > 1]
    if unbuilt:
        raise file.refusal(
            file.text.rstrip().count("\n") + 1,
            f"the file ends, and no merge builds {vocab.spellings[unbuilt[0]][:40]!r} ({len(unbuilt)} such tokens); "
            "it is cut off, or special_tokens must list them",
        )


def _as_array(merges: list[Merge]) -> np.ndarray:
    return np.array(merges, np.uint32).reshape(-1, 3)


def read_merges(file: MergesFile, vocab: Vocab, engine: Engine | None) -> np.ndarray:
    """A row for each merge. The `engine` reads GPT-2's format faster, but does not say what is wrong with a file."""
    if vocab.is_own_format:
        merges = _as_array(_own_merges(file, vocab.tokens))
        # With a count to vouch for the file, this format may keep tokens that nothing builds.
        if not _is_counted(file, len(merges)):
            _check_all_are_built(file, merges, vocab)
        return merges
    from_engine = engine.read_merges(file.text, ALPHABET, vocab.tokens) if engine else None
    merges = _as_array(_gpt2_merges(file, vocab)) if from_engine is None else from_engine
    _check_all_are_built(file, merges, vocab)
    return merges

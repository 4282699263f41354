# SPDX-License-Identifier: MIT
"""tiktoken vocabularies: reading and checking them, and restating them for the `tokenizers` library.

Loading is timed against a Rust library. So ranks are read and checked by whole columns, and row by row only to say
what is wrong.
"""

import base64
import binascii
import codecs
import heapq
import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from .bundle_bpe import MAX_IDS, MAX_TOKEN_BYTES
from .bundle_library import spell
from .bundle_parts import FilePath, Json, StockModel
from .bundle_pickle import pickled_state

FORMAT_VERSION = 1
RANKS_NAME, ENCODING_NAME = "ranks.tiktoken", "encoding.json"
MAX_PATTERN_CHARS = 4_096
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

    def files(self) -> dict[str, bytes]:
        state = {"control_ids": self.control_ids, "format_version": FORMAT_VERSION, "pattern": self.pattern}
        state["rank_count"] = len(self.ranks)
        return {
            RANKS_NAME: self.rank_file(),
            ENCODING_NAME: (json.dumps(state, indent=2, sort_keys=True) + "\n").encode(),
        }


def _refusal(path: FilePath, cause: str) -> ValueError:
    return ValueError(f"{path}: {cause}; save the tokenizer again from the training run.")


def _are_sound(ranks: dict[bytes, int]) -> bool:
    """Whether `_check_rows` would pass them."""
    numbers = ranks.values()
    if set(map(type, ranks)) != {bytes} or set(map(type, numbers)) != {int}:
        return False
    lengths_fit = max(map(len, ranks)) <= MAX_TOKEN_BYTES
    return lengths_fit and min(numbers) >= 0 and max(numbers) < MAX_IDS and len(set(numbers)) == len(ranks)


def _check_rows(
    ids: Mapping[bytes, int] | Mapping[str, int], kind: type, owners: dict[int, bytes | str], path: FilePath
) -> None:
    """Each token must be a `kind`, with an id that has no owner yet."""
    for token, number in ids.items():
        if type(token) is not kind or token == "" or len(token) > MAX_TOKEN_BYTES:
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
    """Refuses what tiktoken would panic on, or accept and get wrong. An empty token only keeps an id."""
    if not (isinstance(ranks, dict) and isinstance(control_ids, dict) and isinstance(pattern, str)):
        raise _refusal(state_path, "the ranks, the pattern or the control ids are missing")
    if len(pattern) > MAX_PATTERN_CHARS:
        raise _refusal(state_path, f"the split pattern is over the limit of {MAX_PATTERN_CHARS} characters")
    if not _are_sound(ranks):
        _check_rows(ranks, bytes, {}, ranks_path)
    _check_rows(control_ids, str, dict(zip(ranks.values(), ranks, strict=True)), state_path)
    if missing := [byte for byte in range(256) if bytes([byte]) not in ranks]:
        raise _refusal(ranks_path, f"byte {missing[0]:#04x} is missing, so some text cannot be encoded")
    if re.search("[\ud800-\udfff]", pattern + "".join(control_ids)):
        raise _refusal(state_path, "the pattern or a control token has a lone surrogate")
    return RankVocabulary(ranks, pattern, dict(sorted(control_ids.items(), key=lambda item: item[1])))


def _ranks_by_columns(data: bytes) -> dict[bytes, int] | None:
    """None unless each line has a new token and its rank."""
    fields = data.split()
    if data.translate(None, _RANK_FILE_BYTES):  # The decoder would pass over them.
        return None
    try:
        ranks = dict(zip(map(binascii.a2b_base64, fields[::2]), map(int, fields[1::2]), strict=True))
    except ValueError:
        return None
    return ranks if len(ranks) == len(fields) // 2 == len(data.splitlines()) else None


def _ranks_by_rows(data: bytes, path: FilePath) -> dict[bytes, int]:
    ranks: dict[bytes, int] = {}
    for number, line in enumerate(data.splitlines(), 1):
        if not line.strip():
            continue
        try:
            if line.translate(None, _RANK_FILE_BYTES):
                raise ValueError("a byte is out of place")
            spelled, digits = line.split()
            token, rank = binascii.a2b_base64(spelled), int(digits)
        except ValueError as error:
            raise ValueError(f"{path} line {number}: not a base64 token and a rank; {_COPY_AGAIN}") from error
        if token in ranks:
            raise ValueError(f"{path} line {number}: token {token[:40]!r} appears twice; {_COPY_AGAIN}")
        ranks[token] = rank
    return ranks


def parse_ranks(data: bytes, path: FilePath, count: object = None) -> dict[bytes, int]:
    """Lines of `base64 rank`. `count` is how many there are to be, if that is known."""
    data = data.removeprefix(codecs.BOM_UTF8)
    ranks = _ranks_by_columns(data) or _ranks_by_rows(data, path)
    if count not in (None, len(ranks)):
        raise ValueError(f"{path}: it has {len(ranks)} of {count} ranks, so it is cut off; {_PACK_AGAIN}")
    return ranks


def parse_rank_files(
    ranks_data: bytes, state_data: bytes, ranks_path: FilePath, state_path: FilePath
) -> RankVocabulary:
    try:
        state = json.loads(state_data)
        version = state["format_version"]
        is_newer = version > FORMAT_VERSION
    except (ValueError, LookupError, TypeError, RecursionError) as error:
        raise ValueError(f"{state_path}: not JSON with a format_version ({error}); {_PACK_AGAIN}") from error
    if is_newer:
        raise ValueError(f"{state_path}: format {version} is newer than this code; upgrade tokenbundle.")
    ranks = parse_ranks(ranks_data, ranks_path, state.get("rank_count"))
    return checked_ranks(ranks, state.get("pattern"), state.get("control_ids"), ranks_path, state_path)


def read_rank_folder(folder: FilePath) -> RankVocabulary:
    """Reads a bundle's `tokenizer/`."""
    ranks_path, state_path = Path(folder, RANKS_NAME), Path(folder, ENCODING_NAME)
    return parse_rank_files(ranks_path.read_bytes(), state_path.read_bytes(), ranks_path, state_path)


def parse_pickle(data: bytes, path: FilePath) -> RankVocabulary:
    state = pickled_state(data, path)
    return checked_ranks(state.get("mergeable_ranks"), state.get("pat_str"), state.get("special_tokens"), path, path)


def _last_merge(token: bytes, ranks: Mapping[bytes, int]) -> tuple[bytes, bytes] | None:
    """Merges the token's bytes as tiktoken would, until two parts are left. None if merging stops before that.

    A part is a run of the token's bytes. The pairs of parts that could merge wait in a heap, lowest rank first and
    then leftmost; searching all the parts at each step took 4 s for a token of 16 kB.
    """
    size = len(token)
    end_of = {start: start + 1 for start in range(size)}  # each part, by where it starts
    start_of = {end: end - 1 for end in range(1, size + 1)}  # and by where it ends
    pairs: list[tuple[int, int, int]] = []  # the rank, start and end of two parts together

    def offer(start: int, end: int) -> None:
        if (rank := ranks.get(token[start:end])) is not None:
            heapq.heappush(pairs, (rank, start, end))

    for start in range(size - 1):
        offer(start, start + 2)
    while pairs and len(end_of) > 2:
        _, start, end = heapq.heappop(pairs)
        middle = end_of.get(start)
        if middle is None or end_of.get(middle) != end:
            continue  # One of the two has been merged with another part since.
        del end_of[middle], start_of[middle]
        end_of[start], start_of[end] = end, start
        if start > 0:
            offer(start_of[start], end)
        if end < size:
            offer(start, end_of[end])
    return (token[: end_of[0]], token[end_of[0] :]) if len(end_of) == 2 else None


def stock_model_of(ranks: Mapping[bytes, int], pre_tokenizer: Json) -> StockModel:
    by_rank = sorted(ranks, key=ranks.__getitem__)
    pairs = [_last_merge(token, ranks) for token in by_rank]
    merges = [(spell(pair[0]), spell(pair[1])) for pair in pairs if pair]
    vocab = {spell(token): ranks[token] for token in by_rank}
    # tiktoken gives a piece that is a token as that token, even if no merge reaches it.
    return StockModel(pre_tokenizer, vocab, merges, whole_pieces=256 + len(merges) + ("" in vocab) < len(vocab))


# The syntax that tiktoken's regex engine and Oniguruma, the library's, are known to read alike.
_CATEGORY = r"\\[pP]\{(?:[LMNPSZ][a-z]?|Han)\}"  # \p{L}
_SHORTHAND = r"\\[sSdDrnt]"
_ESCAPED_SIGN = r"\\[!-/:;=?@\[-^{-~]"
_ESCAPE = f"{_CATEGORY}|{_SHORTHAND}|{_ESCAPED_SIGN}"
_MEMBERS = rf"(?:{_ESCAPE}|(?!&&|--|~~)[^\\\[\]])+"  # with no class among them, and no set operator
_CLASS = rf"\[(?:\^?{_MEMBERS}|(?!\^){_MEMBERS}&&\[\^{_CATEGORY}\])\]"  # [a-z], or [a-z&&[^\p{Han}]]
_LITERAL = r"[^\\\[\](){}?*+|^$]"
_ATOM = f"(?:{_ESCAPE}|{_CLASS}|{_LITERAL})"
_COUNTED = rf"{_ATOM}\{{\d+(?:,\d*)?\}}"  # \p{N}{1,3}
_GROUP_START = r"\((?:\?[:=!>]|(?!\?))"  # plain, look-ahead or atomic
_REPEAT = r"[?*+](?![?+]{2})"
_CONTRACTIONS = r"\(\?i:(?:'?(?:[sdmt]|ll|ve|re|\[[sdmt]+\])\|?)+\)"  # the only thing that may ignore case
_PATTERN_PART = re.compile(
    rf"(?P<possessive>{_COUNTED})\+|(?P<contractions>{_CONTRACTIONS})"
    rf"|{_COUNTED}(?!\?)|{_ATOM}|{_GROUP_START}|{_REPEAT}|[|)$^]"
)
_ANCHORS = {"^": r"\A", "$": r"\z"}  # To Oniguruma, ^ and $ match at every line.


def library_pattern(pattern: str) -> str | None:
    """A tiktoken pattern restated for `tokenizers`, or None if it uses something that the two may read differently."""
    restated, at = [], 0
    while at < len(pattern):
        part = _PATTERN_PART.match(pattern, at)
        if part is None:
            return None
        if part["contractions"] and re.search("s[st]", part[0]):
            return None  # Ignoring case, Oniguruma also takes one letter, such as ß, for ss or st.
        if part["possessive"]:
            restated.append(f"(?>{part['possessive']})")  # To Oniguruma, {1,3}+ is a repeat of a repeat.
        else:
            restated.append(_ANCHORS.get(part[0], part[0]))
        at = part.end()
    return "".join(restated)

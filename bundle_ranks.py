"""tiktoken vocabularies: reading them from a pickle or a rank file, checking them, and restating them as merges."""

import base64
import binascii
import functools
import io
import json
import os
import pickle
import pickletools
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

FORMAT_VERSION = 1
RANKS_NAME, ENCODING_NAME = "ranks.tiktoken", "encoding.json"
MAX_IDS = 1_000_000
MAX_TOKEN_BYTES = 16_384
MAX_PATTERN_CHARS = 4_096


class RankVocabulary(NamedTuple):
    ranks: dict[bytes, int]
    pattern: str
    control_ids: dict[str, int]

    def files(self) -> dict[str, bytes]:
        by_rank = sorted(self.ranks, key=self.ranks.__getitem__)
        state = {"control_ids": self.control_ids, "format_version": FORMAT_VERSION, "pattern": self.pattern}
        state["rank_count"] = len(by_rank)
        return {
            RANKS_NAME: b"".join(b"%s %d\n" % (base64.b64encode(token), self.ranks[token]) for token in by_rank),
            ENCODING_NAME: (json.dumps(state, indent=2, sort_keys=True) + "\n").encode(),
        }


def _checked(ranks: Any, pattern: Any, control_ids: Any, path: Any, control_path: Any) -> RankVocabulary:
    """Refuses what tiktoken would panic on, or accept and get wrong."""

    def refusal(where: Any, cause: str) -> ValueError:
        return ValueError(f"{where}: {cause}; save the tokenizer again from the training run.")

    if not (isinstance(ranks, dict) and isinstance(control_ids, dict) and isinstance(pattern, str)):
        raise refusal(control_path, "the ranks, the pattern or the control ids are missing")
    if len(pattern) > MAX_PATTERN_CHARS:
        raise refusal(control_path, f"the split pattern is over the limit of {MAX_PATTERN_CHARS} characters")
    # Loading is timed against a Rust library, so ranks are checked by columns, and row by row only to find a fault.
    sound = set(map(type, ranks)) == {bytes} and set(map(type, ranks.values())) == {int} and b"" not in ranks
    owners: dict[int, Any] = dict(zip(ranks.values(), ranks, strict=True)) if sound else {}
    sound = sound and len(owners) == len(ranks) and min(owners) >= 0 and max(owners) < MAX_IDS
    sound = sound and max(map(len, ranks)) <= MAX_TOKEN_BYTES
    for table, kind, where in (({} if sound else ranks, bytes, path), (control_ids, str, control_path)):
        for token, number in table.items():
            if type(token) is not kind or not 0 < len(token) <= MAX_TOKEN_BYTES:
                raise refusal(where, f"a token is not {kind.__name__} of length 1 to {MAX_TOKEN_BYTES}")
            if type(number) is not int or not 0 <= number < MAX_IDS:
                raise refusal(where, f"the id of {token[:40]!r} is not an int below the limit of {MAX_IDS:,}")
            if owners.setdefault(number, token) is not token:
                cause = f"rank {number} is repeated" if kind is bytes else f"control id {number} collides"
                raise refusal(where, f"{cause}: both {owners[number][:40]!r} and {token[:40]!r} have it")
    if missing := [byte for byte in range(256) if bytes([byte]) not in ranks]:
        raise refusal(path, f"byte {missing[0]:#04x} is missing, so some text cannot be encoded")
    if re.search("[\ud800-\udfff]", pattern + "".join(control_ids)):
        raise refusal(control_path, "the pattern or a control token has a lone surrogate")
    return RankVocabulary(ranks, pattern, dict(sorted(control_ids.items(), key=lambda item: item[1])))


def _parse_ranks(data: bytes, path: Any, remedy: str) -> dict[bytes, int]:
    lines, fields = data.splitlines(), data.split()
    with suppress(ValueError):
        ranks = dict(zip(map(binascii.a2b_base64, fields[::2]), map(int, fields[1::2]), strict=True))
        if 2 * len(ranks) == 2 * len(lines) == len(fields):
            return ranks
    ranks = {}
    for number, line in enumerate(lines, 1):
        if not (fields := line.split()):
            continue
        try:
            spelled, rank = fields
            token, count = binascii.a2b_base64(spelled), len(ranks)
            ranks[token] = int(rank)
        except ValueError as error:
            raise ValueError(f"{path} line {number}: not a base64 token and a rank; {remedy}") from error
        if len(ranks) == count:
            raise ValueError(f"{path} line {number}: token {token[:40]!r} appears twice; {remedy}")
    return ranks


def parse_rank_files(ranks_data: bytes, state_data: bytes, ranks_path: Any, state_path: Any) -> RankVocabulary:
    remedy = "pack it again from the source."
    try:
        state = json.loads(state_data)
        newer = state["format_version"] > FORMAT_VERSION
    except (ValueError, LookupError, TypeError, RecursionError) as error:
        raise ValueError(f"{state_path}: not JSON with a format_version ({error}); {remedy}") from error
    if newer:
        raise ValueError(
            f"{state_path}: format {state['format_version']} is newer than this code; upgrade tokenbundle."
        )
    ranks = _parse_ranks(ranks_data.removeprefix(b"\xef\xbb\xbf"), ranks_path, remedy)
    if state.get("rank_count", len(ranks)) != len(ranks):
        raise ValueError(
            f"{ranks_path}: it has {len(ranks)} of {state['rank_count']} ranks, so it is cut off; {remedy}"
        )
    return _checked(ranks, state.get("pattern"), state.get("control_ids"), ranks_path, state_path)


def read_rank_folder(folder: str | os.PathLike[str]) -> RankVocabulary:
    """Reads a bundle's `tokenizer/`."""
    paths = Path(folder, RANKS_NAME), Path(folder, ENCODING_NAME)
    return parse_rank_files(paths[0].read_bytes(), paths[1].read_bytes(), *paths)


class _PickledEncoding:
    """Stands in for tiktoken.Encoding, and only keeps the state."""

    state: Any = None

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _EncodingUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Callable[..., Any]:
        if (module, name) == ("tiktoken.core", "Encoding"):
            return _PickledEncoding
        if (module, name) == ("_codecs", "encode"):  # how protocol 2 writes bytes
            return functools.cache(lambda text, _: str.encode(text, "latin-1"))
        raise PermissionError(f"{module}.{name}")


def _check_opcodes(data: bytes) -> None:
    """A few bytes of pickle can claim gigabytes: a huge memo index, or tuples nested for a key that never hashes."""
    after_tuple = False
    for count, (opcode, argument, _) in enumerate(pickletools.genops(data)):
        if opcode.name.endswith("PUT") and argument > count + 1:  # type: ignore[operator]
            raise pickle.UnpicklingError("a memo index is out of range")
        if opcode.name not in ("MEMOIZE", "PUT", "BINPUT", "LONG_BINPUT", "FRAME"):
            if after_tuple and opcode.name not in ("REDUCE", "NEWOBJ"):
                raise pickle.UnpicklingError("it holds a tuple")
            after_tuple = "TUPLE" in opcode.name
        if (
            opcode.name in ("GLOBAL", "STACK_GLOBAL")
            and count < 8
            and not re.match(rb"(?s).{0,20}tiktoken\.core", data)
        ):
            return  # It opens with another class, and the unpickler will stop there and name it.


def parse_pickle(data: bytes, path: Any) -> RankVocabulary:
    """Reads a pickled `tiktoken.Encoding`. Nothing that the pickle names is imported or run."""
    remedy = "pass the tokenizer.pkl that nanochat saved."
    if not data:
        raise ValueError(f"{path}: the file is empty; {remedy}")
    try:
        _check_opcodes(data)
        found = _EncodingUnpickler(io.BytesIO(data)).load()
    except PermissionError as error:
        raise ValueError(f"{path}: the pickle names {str(error)[:80]!r}, which was not run; {remedy}") from error
    except (
        pickle.UnpicklingError,
        EOFError,
        ValueError,
        TypeError,
        AttributeError,
        LookupError,
        OverflowError,
    ) as error:
        raise ValueError(f"{path}: cut off, or not a pickled tokenizer ({str(error)[:80]!r}); {remedy}") from error
    state = found.state if isinstance(found, _PickledEncoding) else None
    if isinstance(state, str):
        raise ValueError(
            f"{path}: it holds only the name of tiktoken's registered encoding {state[:80]!r}, and no vocabulary; "
            "pickle a tiktoken.Encoding made under another name from its ranks."
        )
    if not isinstance(state, dict):
        raise ValueError(f"{path}: the pickle holds no tiktoken.Encoding; {remedy}")
    return _checked(state.get("mergeable_ranks"), state.get("pat_str"), state.get("special_tokens"), path, path)


def merges_of(ranks: dict[bytes, int]) -> list[tuple[bytes, bytes]]:
    """The pair that each token forms from, by rank. A token that merging never reaches has none."""
    merges = []
    for token in sorted(ranks, key=ranks.__getitem__):
        parts = [token[i : i + 1] for i in range(len(token))]
        pairs = [ranks.get(token[i : i + 2], MAX_IDS) for i in range(len(token) - 1)]
        while len(parts) > 2 and (lowest := min(pairs)) < MAX_IDS:
            at = pairs.index(lowest)
            parts[at] += parts.pop(at + 1)
            del pairs[at]
            for i in range(max(at - 1, 0), min(at + 1, len(pairs))):
                pairs[i] = ranks.get(parts[i] + parts[i + 1], MAX_IDS)
        if len(parts) == 2:
            merges.append((parts[0], parts[1]))
    return merges


_ESCAPE = r"\\[pP]\{[LMNPSZ][a-z]?\}|\\[sSdDrnt]|\\[!-/:;=?@\[-^{-~]"
_ATOM = rf"{_ESCAPE}|\[\^?(?:{_ESCAPE}|(?!&&|--|~~)[^\\\[\]])+\]|[^\\\[\](){{}}?*+|^$]"
_PART = re.compile(
    rf"(?P<counted>(?:{_ATOM})\{{\d+(?:,\d*)?\}})\+"
    # Oniguruma folds ss, st, ff, fi and fl to one letter, so only contractions may ignore case.
    r"|(?P<same>\(\?i:(?:'?(?:[sdmt]|ll|ve|re|\[[sdmt]+\])\|?)+\)"
    rf"|(?:{_ATOM})\{{\d+(?:,\d*)?\}}(?!\?)|{_ATOM}|\((?:\?[:=!>]|(?!\?))|[|)]|[?*+](?![?+]{{2}}))"
    r"|(?P<anchor>[$^])"
)


def library_pattern(pattern: str) -> str | None:
    """A tiktoken pattern restated for `tokenizers`, or None if it uses something that the two may read differently.

    To Oniguruma `{1,3}+` is a repeat of a repeat, not possessive, and `^` and `$` match at every line.
    """
    parts, at = [], 0
    while at < len(pattern):
        if not (part := _PART.match(pattern, at)) or (part[0].startswith("(?i") and re.search("s[st]", part[0])):
            return None
        anchors = {"^": r"\A", "$": r"\z"}
        parts.append(f"(?>{part['counted']})" if part["counted"] else anchors.get(part[0], part[0]))
        at = part.end()
    return "".join(parts)

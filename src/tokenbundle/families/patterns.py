"""The split patterns that have names, as tiktoken reads them."""

import re

from ..errors import BundleError
from ..remote.bundle_bpe import GPT2_PATTERN, NANOCHAT_PATTERN

_CONTRACTION = "(?i:'s|'t|'re|'ve|'m|'ll|'d)"
_LEAD = r"[^\r\n\p{L}\p{N}]?"
_SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"


def _by_letters(digits: str) -> str:
    return rf"{_CONTRACTION}|{_LEAD}\p{{L}}+|{digits}| ?[^\s\p{{L}}\p{{N}}]+[\r\n]*|{_SPACES}"


def _by_case(digits: str, *, ending: str = f"{_CONTRACTION}?", without: str = "", slash: str = "/") -> str:
    upper, lower = (
        rf"[\p{{Lu}}\p{{Lt}}\p{{Lm}}\p{{Lo}}\p{{M}}{without}]",
        rf"[\p{{Ll}}\p{{Lm}}\p{{Lo}}\p{{M}}{without}]",
    )
    words = f"{_LEAD}{upper}*{lower}+{ending}|{_LEAD}{upper}+{lower}*{ending}"
    return rf"{words}|{digits}| ?[^\s\p{{L}}\p{{N}}]+[\r\n{slash}]*|{_SPACES}"


PATTERNS = {
    "gpt2": GPT2_PATTERN,
    "nanochat": NANOCHAT_PATTERN,
    "cl100k": (
        r"'(?i:[sdmt]|ll|ve|re)|[^\r\n\p{L}\p{N}]?+\p{L}++|\p{N}{1,3}+| ?[^\s\p{L}\p{N}]++[\r\n]*+"
        r"|\s++$|\s*[\r\n]|\s+(?!\S)|\s"
    ),
    "llama3": _by_letters(r"\p{N}{1,3}"),
    "qwen": _by_letters(r"\p{N}"),
    "o200k": _by_case(r"\p{N}{1,3}"),
    "tekken": _by_case(r"\p{N}", ending=""),
    "kimi": r"[\p{Han}]+|" + _by_case(r"\p{N}{1,3}", without=r"&&[^\p{Han}]", slash=""),
}
CHOICE = f"--pattern with the regex that training used, or one of {', '.join(PATTERNS)}"


def pattern_of(name_or_regex: str) -> str:
    if name_or_regex in PATTERNS:
        return PATTERNS[name_or_regex]
    if re.fullmatch(r"[\w. -]*", name_or_regex):
        raise BundleError(f"--pattern {name_or_regex!r}: no pattern has this name; pass {CHOICE}.")
    return name_or_regex

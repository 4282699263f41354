"""The split patterns that have names, a check for any other, and their translation for the `tokenizers` library."""

import re
from collections.abc import Mapping
from typing import Any

from ..errors import BundleError
from .basics import FilePath

MAX_PATTERN_CHARS = 4_096
NANOCHAT_PATTERN = (
    r"'(?i:[sdmt]|ll|ve|re)|[^\r\n\p{L}\p{N}]?+\p{L}+|\p{N}{1,2}| ?[^\s\p{L}\p{N}]++[\r\n]*|\s*[\r\n]|\s+(?!\S)|\s+"
)
GPT2_PATTERN = r"'(?:[sdmt]|ll|ve|re)| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
BYTES_ONLY = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": False}

_SAMPLES = "aZ1 \t\r\n'._\x00\x1c\x7f\x85\xa0\xad²éʰǅ\u0301٣中Ⅷ\u2028\u200b€\ue000\ufffd\uffff😀"
_CONTRACTION = "(?i:'s|'t|'re|'ve|'m|'ll|'d)"
_LEAD = r"[^\r\n\p{L}\p{N}]?"
_SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"


def _by_letters(digits: str) -> str:
    return rf"{_CONTRACTION}|{_LEAD}\p{{L}}+|{digits}| ?[^\s\p{{L}}\p{{N}}]+[\r\n]*|{_SPACES}"


def _by_case(digits: str, *, ending: str = f"{_CONTRACTION}?", without: str = "", slash: str = "/") -> str:
    upper = rf"[\p{{Lu}}\p{{Lt}}\p{{Lm}}\p{{Lo}}\p{{M}}{without}]"
    lower = rf"[\p{{Ll}}\p{{Lm}}\p{{Lo}}\p{{M}}{without}]"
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
        raise BundleError(f"--pattern {name_or_regex!r}: no pattern has this name", f"pass {CHOICE}.")
    return name_or_regex


def check_pattern(pattern: str, path: FilePath) -> None:
    """tiktoken drops text that a pattern does not match. This tries every kind of character, alone and in pairs."""
    if pattern in PATTERNS.values():
        return
    import tiktoken

    ranks = {bytes([byte]): byte for byte in range(256)}
    try:
        encoding = tiktoken.Encoding("bytes", pat_str=pattern, mergeable_ranks=ranks, special_tokens={})
        for text in [*map(chr, range(128)), *_SAMPLES, *(a + b for a in _SAMPLES for b in _SAMPLES)]:
            if bytes(encoding.encode_ordinary(text)) != text.encode():
                raise ValueError(f"the split pattern does not match all of {text!r}, so text would be dropped")
    except KeyboardInterrupt:
        raise
    except BaseException as error:  # A Rust panic is not an Exception, and has no class to import.
        raise ValueError(f"{path}: {' '.join(str(error).split())}; check the pattern {pattern!r}.") from error


def pre_tokenizer_of(pattern: str) -> dict[str, Any]:
    """GPT-2's pattern is spelled out too: JavaScript's built-in one takes other characters for white space."""
    split = {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": False}
    return {"type": "Sequence", "pretokenizers": [split, BYTES_ONLY]}


def steps_of(stage: Mapping[str, Any] | None, key: str = "pretokenizers") -> list[Any]:
    """A stage of a `tokenizer.json` as a flat list. `key` is the name under which its sequences list their steps."""
    if stage and stage["type"] == "Sequence":
        return [step for inner in stage[key] for step in steps_of(inner, key)]
    return [stage] if stage else []


def patterns_of(pre_tokenizer: Mapping[str, Any]) -> list[str] | None:
    """The regexes that cut a text one after another, or None if the pre-tokenizer does more than that."""
    *steps, last = steps_of(pre_tokenizer)
    if last["type"] != "ByteLevel" or last["add_prefix_space"]:
        return None
    if any(
        step["type"] != "Split" or step["behavior"] != "Isolated" or "Regex" not in step["pattern"] for step in steps
    ):
        return None
    return [step["pattern"]["Regex"] for step in steps] + [GPT2_PATTERN] * last.get("use_regex", True)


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

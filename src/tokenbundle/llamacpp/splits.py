"""The ways in which llama.cpp can split a text. A file cannot hold a regex: it names one in `tokenizer.ggml.pre`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ..formats.patterns import BYTES_ONLY, GPT2_PATTERN, PATTERNS

_DIGITS = {"type": "Digits", "individual_digits": True}
_WITH_MARKS = PATTERNS["qwen"].replace(r"?\p{L}+", r"?[\p{L}\p{M}]+").replace(r"[^\s\p{L}", r"[^\s\p{L}\p{M}")
# These are the patterns of `--pattern` that llama.cpp has.
EXACT_PATTERNS = ("llama3", "qwen", "gpt2")


@dataclass(frozen=True)
class Split:
    names: Sequence[str]  # The first is the one that we write.
    steps: Sequence[str | dict[str, Any]]  # regexes, or steps of a pre-tokenizer, that cut one after another
    takes_whole_pieces: bool = False  # `ignore_merges`. These are also the splits that add BOS by default.

    def pre_tokenizer(self) -> dict[str, Any]:
        isolating = {"type": "Split", "behavior": "Isolated", "invert": False}
        steps = [isolating | {"pattern": {"Regex": step}} if isinstance(step, str) else step for step in self.steps]
        return {"type": "Sequence", "pretokenizers": [*steps, BYTES_ONLY]}


def _with_ascii_case(pattern: str) -> str:
    """llama.cpp's regex engine knows the case of ASCII letters only, and takes any other letter for both cases."""
    upper, lower = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
    return pattern.replace(upper, r"[\p{L}\p{M}&&[^a-z]]").replace(lower, r"[\p{L}\p{M}&&[^A-Z]]")


SPLITS = (
    Split(("llama-bpe", "llama3", "llama-v3", "falcon3", "falcon-h1", "pixtral", "lfm2"), [PATTERNS["llama3"]], True),
    Split(("dbrx", "smaug-bpe", "glm4", "chatglm-bpe"), [PATTERNS["llama3"]]),
    Split(("qwen2", "deepseek-r1-qwen", "stablelm2", "megrez", "hunyuan", "solar-open"), [PATTERNS["qwen"]]),
    Split(("qwen35",), [_WITH_MARKS]),
    Split(("gpt-2", "phi-2", "mpt", "olmo", "jais", "exaone4", "trillion", "granite-docling"), [GPT2_PATTERN]),
    Split(("smollm", "starcoder", "refact", "command-r", "codeshell", "exaone"), [_DIGITS, GPT2_PATTERN]),
    Split(("gpt-4o", "llama4", "minimax-m2"), [_with_ascii_case(PATTERNS["o200k"])]),
    Split(("tekken",), [_with_ascii_case(PATTERNS["tekken"])], True),
    Split(("default", ""), [r"[\p{P}$+<=>^~|]+", GPT2_PATTERN, r"\p{N}+", "[0-9]{3}"]),
)


def split_named(name: str) -> Split | None:
    return next((split for split in SPLITS if name in split.names), None)


def forewarning(pattern: str | None, *, nfc: bool, unigram: bool) -> str | None:
    """What to tell somebody who is about to learn a vocabulary that llama.cpp will not be able to run."""
    start = "Note: this vocabulary cannot be exported to GGUF, since llama.cpp"
    if nfc or unigram:
        return f"{start} {'does not bring text to NFC' if nfc else 'has no unigram model with byte fallback'}."
    if pattern is None or any(split.steps == [pattern] for split in SPLITS):
        return None
    # Whether cl100k's pattern gives Llama 3's ids depends on the tokens.
    start = start.replace("cannot", "may not") if pattern == PATTERNS["cl100k"] else start
    return f"{start} lacks its split. It has those of --pattern {', '.join(EXACT_PATTERNS)}."

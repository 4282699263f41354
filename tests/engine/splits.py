"""Each kind of split: its regexes as `tokenizers` reads them, and one character from each class that it tells apart."""

import functools
from itertools import accumulate

import tokenizers
from references import curriculum_pieces
from vocabularies import GPT2_PATTERN, NANOCHAT_PATTERN

ENDING = "(?i:'s|'t|'re|'ve|'m|'ll|'d)"
LEAD, LINES = r"[^\r\n\p{L}\p{N}]?", r"\s*[\r\n]+|\s+(?!\S)|\s+"
UPPER, LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
LLAMA3 = rf"{ENDING}|{LEAD}\p{{L}}+|\p{{N}}{{1,3}}| ?[^\s\p{{L}}\p{{N}}]+[\r\n]*|{LINES}"
WORDS = f"{LEAD}{UPPER}*{LOWER}+{ENDING}?|{LEAD}{UPPER}+{LOWER}*{ENDING}?"
O200K = rf"{WORDS}|\p{{N}}{{1,3}}| ?[^\s\p{{L}}\p{{N}}]+[\r\n/]*|{LINES}"
CL100K = (
    r"'(?i:[sdmt]|ll|ve|re)|[^\r\n\p{L}\p{N}]?+\p{L}++|(?>\p{N}{1,3})| ?[^\s\p{L}\p{N}]++[\r\n]*+"
    r"|\s++\z|\s*[\r\n]|\s+(?!\S)|\s"
)
DEEPSEEK = (
    "[!\"#$%&'()*+,\\-./:;<=>?@\\[\\\\\\]^_`{|}~][A-Za-z]+|[^\r\n\\p{L}\\p{P}\\p{S}]?[\\p{L}\\p{M}]+"
    "| ?[\\p{P}\\p{S}]+[\r\n]*|\\s*[\r\n]+|\\s+(?!\\S)|\\s+"
)
PLAIN = "s1'. \n\té\u3000"
SPLITS = {
    "nanochat:2": ([NANOCHAT_PATTERN], PLAIN),
    "nanochat:3": ([LLAMA3], PLAIN),
    "nanochat:1": ([LLAMA3.replace("{1,3}", "")], PLAIN),
    "cl100k:3": ([CL100K], PLAIN),
    "gpt2": ([GPT2_PATTERN], PLAIN),
    "gpt2:3": ([r"\p{N}{1,3}", GPT2_PATTERN], PLAIN),
    "smollm2:1": ([r"[\p{N}\x{11de0}-\x{11de9}\x{16ff4}-\x{16ff6}]", GPT2_PATTERN], PLAIN),
    "o200k:3": ([O200K], "sS1'./ \n\tא\u0301"),
    "tekken:1": ([O200K.replace(f"{ENDING}?", "").replace("{1,3}", "")], "sЯ1'/ \n\tא\u0301"),
    "kimi:3": (
        [r"[\p{Han}]+|" + O200K.replace(r"\p{M}]", r"\p{M}&&[^\p{Han}]]").replace("/]*", "]*")],
        "sS1' \nא\u0301中〇⺀",
    ),
    "deepseek:3": ([r"\p{N}{1,3}", "[一-龥\u3040-ゟ゠-ヿ]+", DEEPSEEK], "sé1.« \n\t\0\u0301中・"),
    "curriculum": (None, PLAIN),
}


@functools.cache
def _library(name):
    steps = [tokenizers.pre_tokenizers.Split(tokenizers.Regex(regex), "isolated") for regex in SPLITS[name][0]]
    return tokenizers.pre_tokenizers.Sequence(steps)


@functools.cache
def right_offsets(text, name):
    pieces = curriculum_pieces(text) if name == "curriculum" else (p for p, _ in _library(name).pre_tokenize_str(text))
    return [0, *accumulate(len(piece.encode()) for piece in pieces)]

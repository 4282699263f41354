"""Texts and chats that tell apart tokenizers which agree on "Hello world"."""

import random
from collections.abc import Iterator
from typing import Any

TEXTS = (
    "",
    "Hello world",
    "The locked door wouldn't open; SHE'LL try what they've tried, and it'ſ 'Tis.",
    "1 12 123 1234 12345 123456789012 3.14159 1,000,000 2025-10-13 x86 ٣٤٥٦ ²³⁴ Ⅷ",
    " a  b   c    d\te\t\tf \tg\xa0h\u3000i\u2028j\x85k\x1cl\x0bm ",
    "one\ntwo\n\nthree \n \n  four\r\nfive\r\n\r\n\tsix.\n\n  ",
    "def f(x):\n    if x >= 10:\n        return {'a': [x, -1]}  # --- done ---\n",
    "https://example.org/a_b?x=1&y=%20#top <b>bold</b> $5 @you \\n",
    "café cafe\u0301 ﬁn Ⅻ ① Ａ ß İı ǅ",
    "Привет, мир! Γειά σου. مرحبا بالعالم שלום नमस्ते दुनिया สวัสดี",
    "你好，世界。こんにちは、カタカナ。안녕하세요",
    "🦉 👩\u200d💻 🇺🇳 𝒜𝟘 \U00010d4a\U00016d70 \ufffd\ufeff\u200b\x00\x7f",
    "a" * 70 + " " * 40 + "=" * 90 + "7" * 21,
)

_USER = {"role": "user", "content": "hi"}
_ANSWER = {"role": "assistant", "content": "ok"}
_TOOL_PARTS = [
    {"type": "text", "text": "Let me see "},
    {"type": "python", "text": "12*12"},
    {"type": "python_output", "text": "144"},
    {"type": "text", "text": " It is 144."},
]
# A template can get these right.
CHATS: tuple[list[dict[str, Any]], ...] = (
    [_USER, _ANSWER],
    [{"role": "system", "content": "Be brief."}, _USER, _ANSWER],
    [_USER, _ANSWER, {"role": "user", "content": " And 中文?\n"}, {"role": "assistant", "content": "\n好 🦉 "}],
    [_USER, {"role": "assistant", "content": _TOOL_PARTS}],
)
# These need code: parts that would merge, and a marker that is typed.
ADJACENT_PARTS = [
    _USER,
    {"role": "assistant", "content": [{"type": "text", "text": text} for text in ("t", "he", " ", "a")]},
]


def typed_marker_chat(marker: str) -> list[dict[str, Any]]:
    return [{"role": "user", "content": f"a{marker}b"}, _ANSWER]


def generated_texts(words: list[str], count: int) -> Iterator[str]:
    """The same texts on every run: characters of every class, and a vocabulary's own tokens, in every order."""
    rng = random.Random(0)
    bits = [
        *"aZé中я1٣²'’.!_-\t\r\n   \x0b\x1c\x85\xa0\u2028\u3000\u0301😀",
        "'s",
        "'LL",
        " the",
        "42",
        "2025",
        "\r\n",
        "  ",
    ]
    for _ in range(count):
        pool = bits + rng.choices(words, k=rng.choice((0, 20, 200)) if words else 0)
        yield "".join(rng.choices(pool, k=rng.randint(1, 12)))

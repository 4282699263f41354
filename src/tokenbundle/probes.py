"""Texts and chats that tell apart tokenizers which agree on "Hello world"."""

from collections.abc import Iterator
from typing import Any

GREETING = "Hello world"
TEXTS = (
    "",
    GREETING,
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
# Alphabets, punctuation, symbols and compatibility forms: where normalisers make their changes.
_CHARACTERS = "".join(map(chr, [*range(0x3400), *range(0xFB00, 0xFFF0)]))
CHARACTER_TEXTS = tuple(_CHARACTERS[at : at + 128] for at in range(0, len(_CHARACTERS), 128))

_USER = {"role": "user", "content": "hi"}
_ANSWER = {"role": "assistant", "content": "ok"}
_TOOL_PARTS = [
    {"type": "text", "text": "Let me see "},
    {"type": "python", "text": "12*12"},
    {"type": "python_output", "text": "144"},
    {"type": "text", "text": " It is 144."},
]
# A Jinja template can give the right ids for these chats.
CHATS: tuple[list[dict[str, Any]], ...] = (
    [_USER, _ANSWER],
    [{"role": "system", "content": "Be brief."}, _USER, _ANSWER],
    [_USER, _ANSWER, {"role": "user", "content": " And 中文?\n"}, {"role": "assistant", "content": "\n好 🦉 "}],
    [_USER, {"role": "assistant", "content": _TOOL_PARTS}],
)
# The next two chats need our code: one has parts that would merge, and the other a typed marker.
ADJACENT_PARTS: list[dict[str, Any]] = [
    _USER,
    {"role": "assistant", "content": [{"type": "text", "text": text} for text in ("t", "he", " ", "a")]},
]


def typed_marker_chat(marker: str) -> list[dict[str, Any]]:
    return [{"role": "user", "content": f"a{marker}b"}, _ANSWER]


def texts_of(messages: list[dict[str, Any]]) -> Iterator[str]:
    for message in messages:
        content = message["content"]
        yield from [content] if isinstance(content, str) else (part["text"] for part in content)

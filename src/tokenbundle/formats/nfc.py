"""NFC by Python's tables, in linear time. `tokenization_bpe.py` has the same for readers without the package."""

import re
import unicodedata
from itertools import groupby


def to_nfc(text: str) -> str:
    """Python takes quadratic time to put a run of combining marks in order, so long runs are sorted first."""

    def in_order(run: re.Match[str]) -> str:
        chars = "".join(unicodedata.normalize("NFD", char) for char in run[0])
        groups = groupby(chars, lambda char: unicodedata.combining(char) > 0)
        return "".join(char for _, group in groups for char in sorted(group, key=unicodedata.combining))

    if unicodedata.is_normalized("NFC", text):
        return text
    return unicodedata.normalize("NFC", re.sub(r"[^\w\s\0-\x7f]{32,}", in_order, text))

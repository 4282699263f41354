"""Writes native/unicode_ranges.inc: the letters, numbers and white space that the split patterns mean.

The classes are read from the `tokenizers` library, which agrees with tiktoken on Unicode 16. Python's own `re`,
`regex` and `unicodedata` follow other versions and would change ids.
"""

import textwrap
from pathlib import Path

from tokenizers import Regex, pre_tokenizers

CLASSES = {"kLetter": r"\p{L}+", "kNumber": r"\p{N}+", "kSpace": r"\s+"}

everything = "".join("!" if 0xD800 <= point < 0xE000 else chr(point) for point in range(0x110000))
entries = [
    f"{{{start:#x},{end - 1:#x},{name}}},"
    for name, pattern in CLASSES.items()
    for _, (start, end) in pre_tokenizers.Split(Regex(pattern), "removed", invert=True).pre_tokenize_str(everything)
]
lines = ["// Written by tools/unicode_ranges.py: {first, last, class} for Unicode 16."]
lines += textwrap.wrap(" ".join(entries), 120)
(Path(__file__).parents[1] / "native" / "unicode_ranges.inc").write_bytes("\n".join([*lines, ""]).encode())

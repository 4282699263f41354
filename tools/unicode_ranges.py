"""Writes the engine's two tables of Unicode: the classes that split patterns mean, and what NFC may change.

The classes are read from the `tokenizers` library, which agrees with tiktoken on Unicode 16. Python's own `re`,
`regex` and `unicodedata` follow other versions and would change ids.
"""

import textwrap
import unicodedata
from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path

from tokenizers import Regex, pre_tokenizers

# In the order of the bits of `CharFlag`, in native/unicode.h.
CLASSES = (r"[\p{Lu}\p{Lt}]", r"\p{Ll}", r"[\p{Lm}\p{Lo}]", r"\p{M}", r"\p{N}", r"\s", r"[\p{P}\p{S}]", r"\p{Han}")
POINTS = range(0x110000)


def flags_of_points() -> list[int]:
    everything = "".join("\0" if 0xD800 <= point < 0xE000 else chr(point) for point in POINTS)
    flags = [0] * len(POINTS)
    for bit, members in enumerate(CLASSES):
        split = pre_tokenizers.Split(Regex(f"{members}+"), "removed", invert=True)
        for _, (start, end) in split.pre_tokenize_str(everything):
            flags[start:end] = [found | 1 << bit for found in flags[start:end]]
    return flags


def unsettled_points() -> list[int]:
    """1 for what NFC may change, move or join to the character before it, in this version of Unicode or a later one."""
    parts = (unicodedata.decomposition(chr(point)).split() for point in POINTS)
    joining = {int(pair[1], 16) for pair in parts if len(pair) == 2 and not pair[0].startswith("<")}
    joining |= {*range(0x1161, 0x1176), *range(0x11A8, 0x11C3)}  # Hangul's vowels and final consonants
    return [
        int(
            point in joining
            or unicodedata.combining(char) != 0
            or unicodedata.category(char) == "Cn"
            or unicodedata.normalize("NFC", char) != char
        )
        for point, char in zip(POINTS, map(chr, POINTS), strict=True)
    ]


def ranges(values: Sequence[int]) -> Iterator[str]:
    start = 0
    for value, run in groupby(values):
        size = len(list(run))
        if value:
            yield f"{{{start:#x},{start + size - 1:#x},{value}}},"
        start += size


for name, meaning, values in (
    ("unicode_ranges.inc", "{first, last, flags} for Unicode 16", flags_of_points()),
    ("unsettled_ranges.inc", f"{{first, last, 1}}, from Unicode {unicodedata.unidata_version}", unsettled_points()),
):
    lines = [f"// Written by tools/unicode_ranges.py: {meaning}.", *textwrap.wrap(" ".join(ranges(values)), 120), ""]
    (Path(__file__).parents[1] / "native" / name).write_bytes("\n".join(lines).encode())

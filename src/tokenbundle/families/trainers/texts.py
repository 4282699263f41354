"""What the trainers share."""

import re
from collections.abc import Iterable, Iterator

from ...formats.basics import MAX_TOKEN_BYTES

# The libraries get texts in short parts. On one huge piece they take quadratic time, rustbpe's regex engine panics, and
# a token could pass the size that bundles allow. A part ends where a piece ends anyway, if there is such a place.
_PART_CHARS = MAX_TOKEN_BYTES // 4
_PART = re.compile(rf".{{1,{_PART_CHARS}}}(?:\Z|(?<=\S)(?= )|(?<=\n)(?=\S))|.{{1,{_PART_CHARS}}}", re.DOTALL)


def in_parts(texts: Iterable[str]) -> Iterator[str]:
    return (part for text in texts for part in _PART.findall(text))

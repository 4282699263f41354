"""The curriculum format's rules, written to be read. It shares nothing with the engine or the portable path."""

import functools
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise

WHITE_SPACE = frozenset(
    map(
        chr,
        [*range(0x09, 0x0E), 0x20, 0x85, 0xA0, 0x1680, *range(0x2000, 0x200B), 0x2028, 0x2029, 0x202F, 0x205F, 0x3000],
    )
)


def pieces(text: str) -> Iterator[str]:
    """A whole run of white space, then whole other characters while they stay within 256 bytes."""
    start = run_bytes = 0
    for at, char in enumerate(text):
        size = 0 if char in WHITE_SPACE else len(char.encode())
        if run_bytes and (size == 0 or run_bytes + size > 256):
            yield text[start:at]
            start, run_bytes = at, 0
        run_bytes += size
    if text:
        yield text[start:]


def plain_encoder(merges: Sequence[Sequence[int]]) -> Callable[[str], list[int]]:
    """Applies each merge in turn, left to right. Only those whose pair is not in the piece are passed over."""
    lines: dict[tuple[int, int], list[int]] = {}
    for line, (left, right, _) in enumerate(merges):
        lines.setdefault((left, right), []).append(line)

    @functools.lru_cache(1 << 18)
    def encode_piece(piece: str) -> list[int]:
        ids, done = list(piece.encode()), -1
        while ahead := [line for pair in pairwise(ids) for line in lines.get(pair, ()) if line > done]:
            done = min(ahead)
            left, right, result = merges[done]
            merged: list[int] = []
            for i in ids:
                # A new token is longer than `left`, so it is never taken for the left half of the next pair.
                if i == right and merged and merged[-1] == left:
                    merged[-1] = result
                else:
                    merged.append(i)
            ids = merged
        return ids

    return lambda text: [i for piece in pieces(text) for i in encode_piece(piece)]

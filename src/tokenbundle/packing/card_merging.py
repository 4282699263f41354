"""Brings our part of a model card up to date, and keeps the text that the user has added.

A card is cut into parts: entries of the metadata, lines of text, table rows and code examples. The manifest has a short
hash of each part that we wrote. On an update the new card's parts replace those, and every other part stays behind
the one that it followed. A part that the user has deleted or reworded is not written again while it is unchanged.
"""

import hashlib
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher

REVISION = re.compile(r'(?<=\w\(repo)(?=[,)])(, revision="(\\.|[^"\\\n])*")?')
TABLE_HEAD = ("| | |", "|---|---|")
_METADATA = re.compile(r"(?s)(\ufeff?)---\n(.*?\n)??---[ \t]*(?=\n|\Z)")
_PART = re.compile(r"(?ms)((?:[ \t]*\n)*)(```.*?^```[ \t]*$|[^\n]*\S[^\n]*)")
_ADDRESS = re.compile(r'(?m)^repo = "[^"\n]*"$')


@dataclass(frozen=True)
class Part:
    gap: str  # the line ends before it
    text: str
    is_metadata: bool = False

    @property
    def digest(self) -> str:
        """An example is the same part whichever repo and branch it loads."""
        text = REVISION.sub("", _ADDRESS.sub("", self.text)).rstrip()
        return hashlib.sha256(f"{self.is_metadata:d}{text}".encode("utf-8", "surrogateescape")).hexdigest()[:10]

    @property
    def key(self) -> str | None:
        """What a card has only one of: an entry of the metadata, or the title."""
        if self.is_metadata:
            return self.text.partition(":")[0].strip()
        return "# " if self.text.startswith("# ") else None

    @property
    def is_prose(self) -> bool:
        """Headings, empty table heads and metadata are in any card, and do not show that we wrote it."""
        return not (self.is_metadata or self.text.startswith("#") or self.text in TABLE_HEAD)

    @property
    def follows_closely(self) -> bool:
        return self.gap.count("\n") == 1 and not self.is_metadata


def parts_of(card: bytes) -> list[Part]:
    text = card.decode("utf-8", "surrogateescape").replace("\r\n", "\n")
    header = _METADATA.match(text)
    entries = re.split(r"\n(?=[^\s-])", header[2].removesuffix("\n")) if header and header[2] else []
    body = _PART.finditer(text, header.end() if header else 0)
    return [*(Part("\n", entry, True) for entry in entries), *(Part(found[1], found[2]) for found in body)]


def digests(parts: Sequence[Part]) -> list[str]:
    return [part.digest for part in parts]


def matching(parts: Sequence[Part], known: Sequence[str]) -> set[int]:
    """The places of the parts that have these digests. Parts that were moved count if their digest is unique."""
    found = digests(parts)
    blocks = SequenceMatcher(None, found, known, autojunk=False).get_matching_blocks()
    places = {start + step for start, _, size in blocks for step in range(size)}
    moved = {i for i, digest in enumerate(found) if digest in known and found.count(digest) == 1 and parts[i].is_prose}
    return places | moved


def _also_in(current: Sequence[Part], ours: Collection[int], new: Sequence[Part]) -> set[int]:
    """Adds to `ours` the user's parts that the new card has too, so that no part is written twice."""
    places, unmatched = set(ours), digests(new)
    for digest in (current[i].digest for i in ours):
        if digest in unmatched:
            unmatched.remove(digest)
    for i, part in enumerate(current):
        is_inside_users_text = part.follows_closely and not part.is_prose and i - 1 not in places
        if i not in places and part.digest in unmatched and not is_inside_users_text:
            unmatched.remove(part.digest)
            places.add(i)
    return places


def _still_wanted(
    new: Sequence[Part], deleted: Collection[str], users: Sequence[Part], ours: Sequence[Part]
) -> list[Part]:
    taken = {part.key for part in users if part.key and (part.is_metadata or all(each.key != "# " for each in ours))}
    wanted = [part for part in new if part.key not in taken and (part.digest not in deleted or part.text in TABLE_HEAD)]
    has_rows = any(part.text.startswith("|") and part.is_prose for part in wanted)
    return [part for part in wanted if has_rows or part.digest not in deleted]


def _woven(current: Sequence[Part], ours: Collection[int], new: Sequence[Part]) -> list[Part]:
    """The new parts, with each run of the user's parts behind the successor of the part that it followed."""
    old: list[Part] = []
    added: list[list[Part]] = [[]]  # the user's parts before all of ours, and then those behind each of ours
    for i, part in enumerate(current):
        if i in ours:
            old.append(part)
            added.append([])
        else:
            added[-1].append(part)
    woven, waiting = [], added[0]
    for kind, start, end, new_start, new_end in SequenceMatcher(None, digests(old), digests(new), False).get_opcodes():
        is_one_for_one = end - start == new_end - new_start
        for step, part in enumerate(new[new_start:new_end]):
            # Of the user's text, only further rows and lines may stand between two rows of a table.
            close = next((i for i, each in enumerate(waiting) if not each.follows_closely), len(waiting))
            ready = close if part.follows_closely else len(waiting)
            woven += [*waiting[:ready], part]
            waiting = waiting[ready:] + (added[start + step + 1] if is_one_for_one else [])
        if kind != "equal" and not is_one_for_one:
            waiting = waiting + [part for run in added[start + 1 : end + 1] for part in run]
    return woven + waiting


def merged(current: bytes, ours: Collection[int], earlier: Collection[str], new: bytes) -> bytes:
    """`ours` are the places of our parts in the current card, and `earlier` the digests of all that we wrote there."""
    parts, new_parts = parts_of(current), parts_of(new)
    ours = _also_in(parts, ours, new_parts)
    own = [parts[i] for i in sorted(ours)]
    users = [part for i, part in enumerate(parts) if i not in ours]
    woven = _woven(parts, ours, _still_wanted(new_parts, {*earlier} - {*digests(own)}, users, own))
    metadata = "".join(f"{part.text}\n" for part in woven if part.is_metadata)
    body = "".join((part.gap or "\n\n") + part.text for part in woven if not part.is_metadata)
    text = f"---\n{metadata}---{body}\n" if metadata else f"{body.lstrip(chr(10))}\n"
    text = text.replace("\n", "\r\n") if b"\r\n" in current else text
    return text.encode("utf-8", "surrogateescape")

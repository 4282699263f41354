"""A corpus as short passages, of which some are held out for the report."""

import hashlib
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from ..errors import BundleError
from ..texts.places import CorpusFile
from ..texts.reading import Reader, Span

_MAX_HELD_OUT_CHARS = 50_000
_PASSAGE_CHARS = range(100, 801)


@dataclass(frozen=True)
class Corpus:
    documents: Sequence[str]
    learned: list[str]
    held_out: list[str]  # in a random order. None of them is among the `learned`, even where the corpus repeats itself.


def size_bytes(texts: Iterable[str]) -> int:
    return sum(len(text.encode()) for text in texts)


def split_corpus(documents: Sequence[str], held_out_share: float = 0.03) -> Corpus:
    """A passage ends with a line or else with a word, where it can. A corpus of one passage has nothing held out."""
    total = sum(map(len, documents))
    most = min(max(total // 200, _PASSAGE_CHARS[0]), _PASSAGE_CHARS[-1])
    endings = (r"\Z", r"(?<=\n)(?=\S)", r"(?<=\S)(?= )", "")
    passage = re.compile("|".join(f".{{1,{most}}}{ending}" for ending in endings), re.DOTALL)
    passages = [found for text in documents for found in passage.findall(text)]
    shuffled = sorted({text for text in passages if text.strip()}, key=lambda t: hashlib.sha256(t.encode()).digest())
    held_out, room = {}, min(total * held_out_share, _MAX_HELD_OUT_CHARS)
    for text in shuffled[:-1]:
        if room <= 0:
            break
        held_out[text], room = True, room - len(text)
    return Corpus(documents, [text for text in passages if text not in held_out], list(held_out))


def _documents(reader: Reader, files: Sequence[CorpusFile]) -> Iterator[str]:
    for file in files:
        for batch in reader.batches(Span(file), lambda _: None):
            for text, line in zip(batch.documents, batch.lines, strict=True):
                if found := re.search("[\ud800-\udfff]", text):
                    reader.reject(file, line, f"the text has a lone surrogate at position {found.start()}")
                else:
                    yield text


def read_documents(reader: Reader, files: Sequence[CorpusFile], max_bytes: float, notes: list[str]) -> list[str]:
    documents, room = [], max_bytes
    for text in _documents(reader, files):
        data = text.encode()
        documents.append(text if len(data) <= room else data[: int(room)].decode("utf-8", "ignore"))
        if (room := room - len(data)) <= 0:
            notes.append(f"Reading stopped after {max_bytes / 1e6:g} MB; --max-mb sets that limit.")
            break
    if files and not any(map(str.strip, documents)):
        cause = f" ({reader.skipped[0]})" if reader.skipped else ""
        raise BundleError(f"the corpus has no text{cause}", "check the files and --field.", place=files[0])
    return documents

"""Real text for benchmarks and large checks, as lists of documents.

It comes from Debian's packages `python3.11-doc`, `linux-doc-6.1`, `dict-gcide` and `debian-handbook`, and from the
installed torch's source.
"""

import gzip
import html
import importlib.util
import random
import re
from collections.abc import Callable, Iterator
from pathlib import Path

DOCS = Path("/usr/share/doc")
OTHER_SCRIPTS = ("ar-MA", "fa-IR", "ja-JP", "ko-KR", "ru-RU", "zh-CN", "zh-TW", "el-GR")


def _files(folder: Path, glob: str) -> list[Path]:
    if not (paths := sorted(folder.rglob(glob))):
        raise SystemExit(
            f"{folder}: no {glob}; apt-get install python3.11-doc linux-doc-6.1 dict-gcide debian-handbook"
        )
    return paths


def english() -> Iterator[str]:
    for folder in ("python3.11/html/_sources", "linux-doc-6.1/html/_sources"):
        yield from (p.read_text("utf-8") for p in _files(DOCS / folder, "*.txt") if "translations" not in p.parts)


def dictionary() -> Iterator[str]:
    (path,) = _files(Path("/usr/share/dictd"), "gcide.dict.dz")
    entries = gzip.decompress(path.read_bytes()).decode("utf-8", "replace").split("\n\n")
    return ("\n\n".join(entries[i : i + 30]) for i in range(0, len(entries), 30))


def code() -> Iterator[str]:
    torch = importlib.util.find_spec("torch")
    assert torch and torch.origin
    return (path.read_text("utf-8") for path in _files(Path(torch.origin).parent, "*.py"))


def other_scripts() -> Iterator[str]:
    """Only the paragraphs that are mostly not ASCII, since the translations leave many in English."""
    pages = [p for name in OTHER_SCRIPTS for p in _files(DOCS / "debian-handbook/html" / name, "*.html")]
    pages += _files(DOCS / "linux-doc-6.1/html/_sources/translations", "*.txt")
    for path in pages:
        text = path.read_text("utf-8")
        if path.suffix == ".html":
            text = html.unescape(re.sub("<[^>]*>", "", text.replace("</div>", "\n")))
        lines = (line.strip() for line in text.split("\n"))
        yield "\n".join(line for line in lines if len(line.encode("ascii", "ignore")) * 2 < len(line.encode()))


CORPORA: dict[str, Callable[[], Iterator[str]]] = {
    "English": english,
    "dictionary": dictionary,
    "code": code,
    "non-Latin": other_scripts,
}


def halves(name: str, max_mb: float) -> tuple[list[str], list[str]]:
    """Two sets of documents that share none, each of `max_mb` or half of what there is."""
    documents = [text for text in dict.fromkeys(CORPORA[name]()) if text]
    random.Random(0).shuffle(documents)
    return take(documents[::2], max_mb), take(documents[1::2], max_mb)


def take(documents: list[str], max_mb: float) -> list[str]:
    size = 0
    for count, text in enumerate(documents, 1):
        size += len(text.encode())
        if size >= max_mb * 1e6:
            return documents[:count]
    return documents


def megabytes(documents: list[str]) -> float:
    return sum(len(text.encode()) for text in documents) / 1e6


def fresh(documents: list[str]) -> list[str]:
    """New str objects, so that no encoder finds a UTF-8 copy that an earlier call left behind."""
    return [text.encode().decode() for text in documents]


def mixture(mb: float) -> list[str]:
    """At least that much text, from all the corpora in nearly equal parts, shuffled."""
    documents = [text for name in CORPORA for half in halves(name, mb / 8) for text in half]
    random.Random(0).shuffle(documents)
    return documents

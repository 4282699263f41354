"""The first texts of a corpus, for a check that is too slow for all of it."""

from collections.abc import Sequence
from contextlib import closing, suppress
from itertools import islice

from ..errors import BundleError
from .places import CorpusFile
from .reading import Reader, Span

_SAMPLE_CHARS, _MOST_FILES = 1 << 21, 64


def first_texts(files: Sequence[CorpusFile], field: str | None) -> list[str]:
    """About two million characters, shared among up to 64 of the files. A bad line is left for the caller to meet."""
    chosen, texts = files[:: -(-len(files) // _MOST_FILES) or 1], []
    for file in chosen:
        left = _SAMPLE_CHARS // len(chosen)
        with closing(Reader(field=field, in_parts=True, skip_bad=True).batches(Span(file))) as batches:
            for text in (text for batch in batches for text in batch.documents):
                texts.append(text[:left])
                if (left := left - len(text) - 1) <= 0:
                    break
    return texts


def holds_chats(file: CorpusFile, field: str | None, ignore: Sequence[str]) -> bool:
    """Whether the first records are all conversations, and not all have a text."""

    def is_read(*, chat: bool) -> bool:
        reader = Reader(field=field, chat=chat, ignore=ignore)
        with suppress(BundleError), closing(reader.batches(Span(file))) as batches:
            return any(batch.documents for batch in islice(batches, 1))
        return False

    return is_read(chat=True) and not is_read(chat=False)

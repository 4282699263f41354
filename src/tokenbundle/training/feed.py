"""Reads the texts that a vocabulary is learned from, and keeps the record of them."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from ..texts.places import CorpusFile
from ..texts.reading import MAX_LISTED, Batch, Reader, Span

_SAMPLE_TEXTS, _SAMPLE_CHARS = 50, 2000


def _sample_of(texts: Any, count: int) -> list[str]:
    """A block of a text file is one long document of the engine's, and only its start is decoded."""
    if len(texts) == 1 and count > 0 and not isinstance(texts, list):
        texts = [str(memoryview(texts)[: 4 * _SAMPLE_CHARS], "utf-8", "ignore")]
    return [texts[i][:_SAMPLE_CHARS] for i in range(min(count, len(texts)))]


class Feed:
    """Reads the files of one stage, or a run of them. Files are recorded without their folders."""

    def __init__(self, reader: Reader, max_bytes: float, *, mends_surrogates: bool) -> None:
        self.reader, self.max_bytes, self._mends_surrogates = reader, max_bytes, mends_surrogates
        self.text_bytes = 0
        self.records: list[dict[str, Any]] = []
        self.sample: list[str] = []  # for `verify`
        self.notes: list[str] = []

    def batches(self, files: Sequence[CorpusFile], advance: Callable[[int], Any]) -> Iterator[Sequence[str]]:
        """Each is a list or, from a reader that packs them, the engine's `Documents`."""
        for file in files:
            digest, before = hashlib.sha256(), self.text_bytes
            for batch in self.reader.batches(Span(file), advance):
                texts = self._taken(batch, digest)
                self.sample += _sample_of(texts, _SAMPLE_TEXTS - len(self.sample))
                yield texts
                if self.text_bytes >= self.max_bytes:
                    break
            size = self.text_bytes - before
            self.records.append({"name": file.name, "text_bytes": size, "text_sha256": digest.hexdigest()})
            if self.text_bytes >= self.max_bytes:
                self.notes.append(f"Reading stopped at --max-mb, in {file}.")
                break

    def extend(self, later: "Feed") -> None:
        """Takes over the record of the files that follow."""
        self.text_bytes += later.text_bytes
        self.records += later.records
        self.sample = (self.sample + later.sample)[:_SAMPLE_TEXTS]
        self.notes += later.notes
        self.reader.skipped = (self.reader.skipped + later.reader.skipped)[:MAX_LISTED]
        self.reader.skipped_count += later.reader.skipped_count

    def _taken(self, batch: Batch, digest: Any) -> Sequence[str]:
        """The batch's texts, as far as the limit allows."""
        documents: Any = batch.documents
        if not isinstance(documents, list) and self.text_bytes + (size := len(memoryview(documents))) < self.max_bytes:
            digest.update(documents)
            self.text_bytes += size
            return documents
        texts = []
        for data in self._utf8_texts(batch):
            room = self.max_bytes - self.text_bytes
            texts.append(data.decode() if len(data) <= room else data[: int(room)].decode("utf-8", "ignore"))
            digest.update(data if len(data) <= room else texts[-1].encode())
            self.text_bytes += int(min(len(data), room))
            if self.text_bytes >= self.max_bytes:
                break
        return texts

    def _utf8_texts(self, batch: Batch) -> Iterator[bytes]:
        for text, line in zip(batch.documents, batch.lines, strict=True):
            try:
                yield text.encode()
            except UnicodeEncodeError as error:
                if self._mends_surrogates:
                    yield text.encode("utf-16", "surrogatepass").decode("utf-16", "replace").encode()
                else:
                    self.reader.reject(batch.file, line, f"the text has a lone surrogate at position {error.start}")

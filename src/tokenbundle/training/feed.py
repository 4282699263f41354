"""Gives a trainer its texts, and keeps the record of them."""

import hashlib
from collections.abc import Iterator
from typing import Any

from tqdm import tqdm

from ..errors import BundleError
from ..texts.places import CorpusFile
from ..texts.reading import Reader, Span


class Feed:
    """Files are recorded without their folders."""

    def __init__(self, reader: Reader, max_bytes: float, *, mends_surrogates: bool) -> None:
        self.reader, self._max_bytes, self._mends_surrogates = reader, max_bytes, mends_surrogates
        self.records: list[dict[str, Any]] = []
        self.sample: list[str] = []  # for `verify`
        self.notes: list[str] = []

    def texts(self, files: list[CorpusFile], stage: str | None = None) -> Iterator[str]:
        taken, sample_end = 0, len(self.sample) + 50
        total = sum(file.size_bytes for file in files)
        with tqdm(desc="reading", total=total, unit="B", unit_scale=True, disable=None, leave=False) as progress:
            for file in files:
                digest, before = hashlib.sha256(), taken
                for data in self._utf8_texts(file, progress):
                    room = self._max_bytes - taken
                    text = data.decode() if len(data) <= room else data[: int(room)].decode("utf-8", "ignore")
                    digest.update(data if len(data) <= room else text.encode())
                    taken += int(min(len(data), room))
                    if len(self.sample) < sample_end:
                        self.sample.append(text[:2000])
                    yield text
                    if taken >= self._max_bytes:
                        break
                record = {"name": file.name, "text_bytes": taken - before, "text_sha256": digest.hexdigest()}
                self.records.append(record | ({"stage": stage} if stage else {}))
                if taken >= self._max_bytes:
                    self.notes.append(f"Reading stopped at --max-mb, in {file}.")
                    break
        if not taken:
            cause = f" ({self.reader.skipped[0]})" if self.reader.skipped else ""
            raise BundleError(f"the corpus has no text{cause}", "check the files and --field.", place=files[0])

    def _utf8_texts(self, file: CorpusFile, progress: Any) -> Iterator[bytes]:
        for batch in self.reader.batches(Span(file), progress.update):
            for text, line in zip(batch.documents, batch.lines, strict=True):
                try:
                    yield text.encode()
                except UnicodeEncodeError as error:
                    if self._mends_surrogates:
                        yield text.encode("utf-16", "surrogatepass").decode("utf-16", "replace").encode()
                    else:
                        self.reader.reject(file, line, f"the text has a lone surrogate at position {error.start}")

"""The one corpus reader: text, JSON Lines and Parquet, streamed in batches that know their lines.

JSON Lines are parsed line by line: each must stand or fall alone and keep its number, and pyarrow's JSON reader takes
or refuses a whole block. orjson is two to four times as fast at it as the standard library.
"""

import codecs
import gzip
import io
import json
import sys
import zlib
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain
from typing import Any

import orjson

from ..errors import BundleError
from ..extras import optional_package
from .chats import FIELDS, Conversation, without_nulls
from .json_columns import Decoder, json_decoder
from .mislabels import mislabel
from .packed import packed_column, packed_json_lines
from .places import CorpusFile, Places, explained, find_files

MAX_DOCUMENT_BYTES = 64_000_000  # War and Peace has 3.3 MB.
BLOCK_BYTES = 1 << 20
MAX_LISTED = 1000

_BLANK = object()


@dataclass(frozen=True)
class Span:
    """A part of a file: bytes from line start to line start, or Parquet's row groups. With no `end`, all the rest."""

    file: CorpusFile
    start: int = 0
    end: int | None = None
    first_line: int = 1


@dataclass(frozen=True)
class Batch:
    file: CorpusFile
    documents: Sequence[Any]  # each a str or, for chats, a `Conversation`
    lines: Sequence[int]  # where each one starts


def bytes_of(megabytes: float, option: str) -> int:
    if not 1e-6 <= megabytes < 1e12:
        raise BundleError(f"{option} is {megabytes:g}", "give a size in MB above 0.")
    return round(megabytes * 1e6)


def _too_long() -> str:
    return f"over the limit of {MAX_DOCUMENT_BYTES / 1e6:g} MB for one document"


@contextmanager
def parquet_file(file: CorpusFile, stored: Any) -> Iterator[Any]:
    pyarrow = optional_package("pyarrow", "corpus")
    try:
        yield optional_package("pyarrow.parquet", "corpus").ParquetFile(
            stored,
            buffer_size=BLOCK_BYTES,
            pre_buffer=False,
            page_checksum_verification=True,
            arrow_extensions_enabled=True,
        )
    except (pyarrow.ArrowException, OSError, UnicodeError) as error:
        raise BundleError(
            f"cut off, damaged or not Parquet ({str(error).strip()})", "fetch it again.", place=file
        ) from error


def _decompressed(file: CorpusFile, stored: Any) -> tuple[Any, tuple[type[Exception], ...]]:
    """A stream of the file's content, and the errors with which it tells of damage."""
    if file.compression == "zstd":  # The `zstandard` package would take a cut-off file for a whole one.
        zstd = optional_package("compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd", "corpus")
        window = zstd.DecompressionParameter.window_log_max  # By default it refuses what `zstd --long=31` writes.
        return zstd.ZstdFile(stored, options={window: window.bounds()[1]}), (zstd.ZstdError, EOFError)
    if file.compression:
        return gzip.GzipFile(fileobj=stored), (gzip.BadGzipFile, zlib.error, EOFError)
    return stored, ()


def _chunks(span: Span, stored: Any) -> Iterator[bytes]:
    file = span.file
    if span.start:
        stored.seek(span.start)
    (stream, damage), at = _decompressed(file, stored), span.start
    try:
        while chunk := stream.read(BLOCK_BYTES if span.end is None else min(BLOCK_BYTES, span.end - at)):
            at += len(chunk)
            yield chunk
    except damage as error:
        raise BundleError(
            f"cut off, damaged or not {file.compression} ({error})", "fetch it again.", place=file
        ) from error


def _blocks(chunks: Iterator[bytes]) -> Iterator[bytes | None]:
    """Whole lines, a block at a time. None stands for a line over the limit, and comes as soon as that is known."""
    held: list[bytes] = []  # the start of an unfinished line
    held_bytes = 0
    for chunk in chunks:
        first_end = chunk.find(b"\n")
        was_too_long = held_bytes > MAX_DOCUMENT_BYTES
        held_bytes += len(chunk) if first_end < 0 else first_end
        if held_bytes > MAX_DOCUMENT_BYTES:
            if not was_too_long:
                yield None
            held = []
            if first_end < 0:
                continue
            chunk = chunk[first_end + 1 :]
        elif first_end < 0:
            held.append(chunk)
            continue
        end = chunk.rfind(b"\n") + 1
        block = b"".join([*held, memoryview(chunk)[:end]])
        held, held_bytes = [chunk[end:]], len(chunk) - end
        yield block
    if rest := b"".join(held):
        yield rest


def _text_line(data: bytes) -> Any:
    line = data.decode().removeprefix("\ufeff")  # Files that were joined with `cat` have a BOM on later lines too.
    return _BLANK if not line or line.isspace() else line.rstrip("\r\n")


def _json_line(data: bytes) -> Any:
    try:
        return orjson.loads(data)
    except orjson.JSONDecodeError:  # It also refuses what Python's own `json` writes: NaN, and lone surrogates.
        line = _text_line(data)
    return line if line is _BLANK else json.JSONDecoder().decode(line)


def _cause(error: Exception) -> str:
    if isinstance(error, UnicodeDecodeError):
        return f"not UTF-8 (byte {error.object[error.start]:#04x})"
    if isinstance(error, json.JSONDecodeError):
        return f"not one JSON value on one line ({error.msg.removesuffix(' at')} at column {error.pos + 1})"
    return "JSON that is nested too deeply" if isinstance(error, RecursionError) else str(error).rstrip(".")


def _json_type(value: Any) -> str:
    names = {dict: "an object", list: "a list", str: "a string", bool: "a boolean", type(None): "null"}
    return names.get(type(value), "a number" if isinstance(value, int | float) else f"a {type(value).__name__}")


class Reader:
    """Reads documents, and keeps count of the bad ones. One thread uses it at a time.

    A text file is one document, or with `lines` one for each line that is not blank. With `in_parts`, for callers
    that do not care where documents end, it comes in parts of whole lines, and so may have any size. With `packed`,
    which is for texts and needs the engine, a batch's documents are the engine's `Documents` where that is possible.
    """

    def __init__(
        self,
        *,
        field: str | None = None,
        chat: bool = False,
        lines: bool = False,
        in_parts: bool = False,
        skip_bad: bool = False,
        packed: bool = False,
    ) -> None:
        self.field = ("messages" if chat else "text") if field is None else field
        self._chat, self._lines, self._in_parts, self._skip_bad = chat, lines, in_parts, skip_bad
        self._packed = packed
        self.skipped_count = 0
        self.skipped: list[str] = []  # the first MAX_LISTED

    def reject(self, file: CorpusFile, line: int, cause: str, remedy: str = "mend it", *, unit: str = "") -> None:
        message = f"{file} {unit or ('row' if file.format == 'parquet' else 'line')} {line}: {cause}"
        if not self._skip_bad:
            raise BundleError(f"{message}", f"{remedy}, or pass --skip-bad.")
        self.skipped_count += 1
        if len(self.skipped) < MAX_LISTED:
            self.skipped.append(message)

    def batches(self, span: Span, advance: Callable[[int], Any] | None = None) -> Generator[Batch, None, None]:
        """`advance` is told how many more bytes of the stored file have been dealt with."""
        file, advance = span.file, advance or (lambda _: None)
        if self._chat and file.format == "text":
            raise BundleError("conversations are read from JSON Lines or Parquet", "name it .jsonl.", place=file)
        with explained(file, "check the path."), file.open() as stored:
            if file.format == "parquet":
                yield from self._row_batches(span, stored, advance)
                return
            chunks = _chunks(span, stored)
            first, by_line = next(chunks, b""), file.format == "jsonl" or self._lines
            text_field = None if self._chat else self.field
            if not span.start and (found := mislabel(file, first, by_line=by_line, text_field=text_field)):
                self.reject(file, 1, f"the whole file is {found[0]}", found[1])
                return
            blocks = _blocks(chain([first], chunks))
            told = span.start
            for batch in self._line_batches(span, blocks) if by_line else self._text_batches(file, blocks):
                yield batch
                at = max(file.size_bytes if stored.closed else stored.tell(), told)
                advance(at - told)
                told = at

    def _line_batches(self, span: Span, blocks: Iterator[bytes | None]) -> Iterator[Batch]:
        file, number, is_json = span.file, span.first_line - 1, span.file.format == "jsonl"
        for block in blocks:
            if block is None:
                number += 1
                self.reject(file, number, _too_long(), "cut it up")
                continue
            if self._packed and is_json and (packed := packed_json_lines(block, self.field)) is not None:
                yield Batch(file, packed, packed.lines() + number + 1)
                number += packed.line_count
                continue
            documents, lines = [], []
            for data in io.BytesIO(block):
                number += 1
                try:
                    if (value := _json_line(data) if is_json else _text_line(data)) is _BLANK:
                        continue
                    document = self.field_of(value) if is_json else value
                except (ValueError, RecursionError) as error:
                    self.reject(file, number, _cause(error), _remedy(error))
                    continue
                documents.append(document)
                lines.append(number)
            yield Batch(file, documents, lines)

    def field_of(self, record: Any) -> Any:
        if type(record) is not dict:
            if self._chat and type(record) is list:  # as in nanochat's own conversation files
                return Conversation(record, {})
            raise ValueError(f"{_json_type(record)}, not an object with the field {self.field!r}")
        if self.field not in record:
            raise _MissingField(f"no field {self.field!r} (it has {_some(list(record))})")
        return self._document(record)

    def _document(self, record: dict[str, Any]) -> Any:
        value, kind = record[self.field], list if self._chat else str
        if not isinstance(record[self.field], kind):
            wanted = "a list of messages" if self._chat else "a string"
            raise ValueError(f"the field {self.field!r} is {_json_type(value)}, not {wanted}")
        return Conversation(value, {name: record[name] for name in FIELDS if name in record}) if self._chat else value

    def _text_batches(self, file: CorpusFile, blocks: Iterator[bytes | None]) -> Iterator[Batch]:
        """A fault spoils the whole document. In parts, it spoils only its line."""
        parts, number, size = [], 1, 0
        for block in blocks:
            size += len(block or b"")
            if not self._in_parts and (block is None or size > MAX_DOCUMENT_BYTES):
                self.reject(file, 1, f"the file is {_too_long()}", "pass --lines for a document on each line")
                return
            if block is None:
                self.reject(file, number, _too_long(), "cut it up")
                number += 1
                continue
            faults = self.skipped_count
            text = self._decoded(file, number, block.removeprefix(codecs.BOM_UTF8) if number == 1 else block)
            if not self._in_parts:
                if self.skipped_count > faults:
                    return
                parts.append(text)
            elif text:
                yield Batch(file, [text], [number])
            number += block.count(b"\n")
        if text := "".join(parts):
            yield Batch(file, [text], [1])

    def _decoded(self, file: CorpusFile, first_line: int, block: bytes) -> str:
        try:
            return block.decode().replace("\r\n", "\n")
        except UnicodeDecodeError:
            good = []
        for number, data in enumerate(io.BytesIO(block), first_line):
            try:
                good.append(data.decode())
            except UnicodeDecodeError as error:
                self.reject(file, number, _cause(error), _remedy(error))
                if not self._in_parts:
                    break
        return "".join(good).replace("\r\n", "\n")

    def _row_batches(self, span: Span, stored: Any, advance: Callable[[int], Any]) -> Iterator[Batch]:
        file, number = span.file, span.first_line
        with parquet_file(file, stored) as table:
            if self.field not in (columns := table.schema_arrow.names):
                raise BundleError(f"no column {self.field!r} (it has {_some(columns)})", "set --field.", place=file)
            schema = table.schema_arrow
            names = [self.field, *(name for name in FIELDS if self._chat and name in columns and name != self.field)]
            by_datasets = b"huggingface" in (schema.metadata or {})
            decoders = {
                name: json_decoder(schema.field(columns.index(name)).type, by_datasets=by_datasets) for name in names
            }
            for index in range(table.num_row_groups)[span.start : span.end]:
                group = table.metadata.row_group(index)
                if group.num_rows <= 0:
                    continue
                # A dictionary can make a row group look far smaller than its text, hence the bound on rows.
                size = min(max(group.num_rows * BLOCK_BYTES // max(group.total_byte_size, 1), 1), 1024)
                end = number + group.num_rows
                for rows in table.iter_batches(size, [index], names, use_threads=False):
                    yield self._rows(file, number, rows, decoders)
                    number += len(rows)
                    advance(file.size_bytes * len(rows) // max(table.metadata.num_rows, 1))
                if number != end:  # pyarrow passes over a page whose header is damaged.
                    raise OSError(f"row group {index} does not hold the {group.num_rows:,} rows that it declares")

    def _rows(self, file: CorpusFile, first_row: int, table: Any, decoders: dict[str, Decoder | None]) -> Batch:
        is_large, columns = table.nbytes > MAX_DOCUMENT_BYTES, table.schema.names
        is_plain = self._packed and not decoders[self.field] and not is_large
        if is_plain and (packed := packed_column(table.column(0))) is not None:
            return Batch(file, packed, range(first_row, first_row + len(packed)))
        documents, rows = [], []
        cells_by_row = zip(*(table.column(columns.index(name)) for name in decoders), strict=True)
        for number, cells in enumerate(cells_by_row, first_row):
            try:
                value = self._document(dict(zip(decoders, map(_cell, cells, decoders.values()), strict=True)))
                if is_large and len(str(value).encode()) > MAX_DOCUMENT_BYTES:
                    raise ValueError(_too_long())
            except (ValueError, OverflowError, RecursionError) as error:
                self.reject(file, number, _cause(error), _remedy(error))
                continue
            documents.append(value)
            rows.append(number)
        return Batch(file, documents, rows)


def _cell(cell: Any, decode: Decoder | None) -> Any:
    value = without_nulls(cell.as_py())
    value = decode(value) if decode else value
    return value.decode() if type(value) is bytes else value


class _MissingField(ValueError):
    pass


def _remedy(error: Exception) -> str:
    if isinstance(error, UnicodeDecodeError):
        return "save the file as UTF-8"
    return "set --field" if isinstance(error, _MissingField) else "mend it"


def _some(names: list[str]) -> str:
    return ", ".join(repr(name[:40]) for name in names[:8]) + " and more" * (len(names) > 8) or "none"


def read_texts(places: Places, *, field: str = "text") -> Iterator[str]:
    """The texts in some files, folders or globs. A long text file comes in parts of whole lines."""
    reader = Reader(field=field, in_parts=True)
    try:
        for file in find_files(places):
            for batch in reader.batches(Span(file)):
                yield from batch.documents
    except BundleError as error:  # Callers of this have no such option.
        raise BundleError(str(error).replace(", or pass --skip-bad.", ".")) from error

"""The one corpus reader: text, JSON, CSV, Parquet and Arrow, streamed in batches that know their lines.

JSON Lines are parsed line by line: each must stand or fall alone and keep its number, and pyarrow's JSON reader takes
or refuses a whole block. orjson is two to four times as fast at it as the standard library.
"""

import codecs
import gzip
import io
import json
import re
import sys
import zlib
from collections.abc import Callable, Collection, Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import orjson

from ..errors import BundleError
from ..extras import optional_package
from .chat_texts import texts_in
from .chats import DEFAULT_FIELD, KNOWN_KEYS, Conversation, conversation_of, has_chat, is_message
from .csv_rows import csv_rows
from .json_arrays import is_plain_json, json_records
from .json_columns import record_decoder
from .mislabels import mislabel
from .packed import packed_column, packed_json_lines, packed_text
from .places import TABLE_FORMATS, CorpusFile, Places, explained, find_files
from .records import BadRecord, cause_of, json_type, missing_field, remedy_for, some_names
from .tables import arrow_rows, parquet_rows

MAX_DOCUMENT_BYTES = 64_000_000  # War and Peace has 3.3 MB.
BLOCK_BYTES = 1 << 20
MAX_LISTED = 1000

_BLANK = object()
_RECORDS_IN_A_BATCH = 1024
_MAY_BE_READ = re.compile("string|json|bool")  # in the name of a column's type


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
    unit: str = ""  # what those count, if the file's format does not say


def bytes_of(megabytes: float, option: str) -> int:
    if not 1e-6 <= megabytes < 1e12:
        raise BundleError(f"{option} is {megabytes:g}", "give a size in MB above 0.")
    return round(megabytes * 1e6)


def _too_long() -> str:
    return f"over the limit of {MAX_DOCUMENT_BYTES / 1e6:g} MB for one document"


def unit_of(file: CorpusFile) -> str:
    return "record" if file.spool else "row" if file.format in TABLE_FORMATS else "line"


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


def _whole_texts(file: CorpusFile, chunks: Iterable[bytes]) -> Iterator[str]:
    """For the formats in which a record may take several lines, so that one bad line cannot be skipped."""
    decoder, line = codecs.getincrementaldecoder("utf-8-sig")(), 1
    try:
        for chunk in chunks:
            yield decoder.decode(chunk)
            line += chunk.count(b"\n")
        decoder.decode(b"", final=True)
    except UnicodeDecodeError as error:
        line += error.object.count(b"\n", 0, error.start)
        raise BundleError(cause_of(error), f"{remedy_for(error)}.", place=f"{file} line {line}") from error


def _short_blocks(file: CorpusFile, chunks: Iterator[bytes]) -> Iterator[bytes]:
    for block in _blocks(chunks):
        if block is None:
            raise BundleError(f"a line is {_too_long()}", "cut it up.", place=file)
        yield block


class Reader:
    """Reads documents, and keeps count of the bad ones. One thread uses it at a time.

    A text file is one document, or with `lines` one for each line that is not blank. With `in_parts`, for callers
    that do not care where documents end, it comes in parts of whole lines, and so may have any size; and a
    conversation gives its messages' texts. With `packed`, which is for texts and needs the engine, a batch's documents
    are the engine's `Documents` where that is possible. `ignore` names the fields of a chat that are not read.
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
        ignore: Collection[str] = (),
    ) -> None:
        self.field = (DEFAULT_FIELD if chat else "text") if field is None else field
        self._chat, self._lines, self._in_parts, self._skip_bad = chat, lines, in_parts, skip_bad
        self._packed, self.ignore = packed, ignore
        self.skipped_count = 0
        self.skipped: list[str] = []  # the first MAX_LISTED

    def reject(self, file: CorpusFile, line: int, cause: str, remedy: str = "mend it", *, unit: str = "") -> None:
        message = f"{file} {unit or unit_of(file)} {line}: {cause}"
        if not self._skip_bad:
            raise BundleError(f"{message}", f"{remedy}, or pass --skip-bad.")
        self.skipped_count += 1
        if len(self.skipped) < MAX_LISTED:
            self.skipped.append(message)

    def refuse(self, file: CorpusFile, line: int, error: Exception, *, unit: str = "") -> None:
        self.reject(file, line, cause_of(error), remedy_for(error), unit=unit)

    def batches(self, span: Span, advance: Callable[[int], Any] | None = None) -> Generator[Batch, None, None]:
        """`advance` is told how many more bytes of the stored file have been dealt with."""
        file, advance = span.file, advance or (lambda _: None)
        if self._chat and file.format == "text":
            raise BundleError("a text file holds no conversations", "if it is JSON Lines, name it .jsonl.", place=file)
        with explained(file, "check the path."), file.open() as stored:
            if file.format in TABLE_FORMATS:
                yield from self._table_batches(span, stored, advance)
                return
            told = span.start
            for batch in self._stream_batches(span, _chunks(span, stored)):
                yield batch
                at = max(file.size_bytes if stored.closed else stored.tell(), told)
                advance(at - told)
                told = at

    def _stream_batches(self, span: Span, chunks: Iterator[bytes]) -> Iterable[Batch]:
        file, first = span.file, next(chunks, b"")
        chunks, is_json = chain([first], chunks), not span.start and is_plain_json(file, first)
        by_line = not is_json and (file.format == "jsonl" or (file.format == "text" and self._lines))
        text_field = None if self._chat else self.field
        if not span.start and (found := mislabel(file, first, by_line=by_line, text_field=text_field)):
            self.reject(file, 1, f"the whole file is {found[0]}", found[1])
            return []
        if is_json:
            records = json_records(file, _whole_texts(file, chunks), MAX_DOCUMENT_BYTES, text_field)
            return self._record_batches(file, enumerate(records, 1), "record")
        if file.format == "csv":
            blocks = _whole_texts(file, _short_blocks(file, chunks))
            return self._record_batches(file, csv_rows(file, blocks, MAX_DOCUMENT_BYTES, {self.field, *KNOWN_KEYS}))
        return self._line_batches(span, _blocks(chunks)) if by_line else self._text_batches(file, _blocks(chunks))

    def _record_batches(self, file: CorpusFile, records: Iterable[tuple[int, Any]], unit: str = "") -> Iterator[Batch]:
        documents: list[Any] = []
        numbers: list[int] = []
        size = 0
        for number, record in records:
            try:
                if isinstance(record, ValueError):
                    raise record
                found = self.documents_of(record)
                size += sum(len(repr(each) if self._chat else each) for each in found)
            except (ValueError, RecursionError) as error:
                self.refuse(file, number, error, unit=unit)
                continue
            documents += found
            numbers += [number] * len(found)
            if size >= BLOCK_BYTES or len(documents) >= _RECORDS_IN_A_BATCH:
                yield Batch(file, documents, numbers, unit)
                documents, numbers, size = [], [], 0
        yield Batch(file, documents, numbers, unit)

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
            documents: list[Any] = []
            lines: list[int] = []
            for data in io.BytesIO(block):
                number += 1
                try:
                    if (value := _json_line(data) if is_json else _text_line(data)) is _BLANK:
                        continue
                    found = self.documents_of(value) if is_json else [value]
                except (ValueError, RecursionError) as error:
                    self.refuse(file, number, error)
                    continue
                documents += found
                lines += [number] * len(found)
            yield Batch(file, documents, lines)

    def documents_of(self, record: Any) -> list[Any]:
        """One document, but for a conversation that gives its texts."""
        if self._chat:
            return [conversation_of(record, self.field, self.ignore)]
        value = record.get(self.field) if type(record) is dict else record
        if type(record) is dict and isinstance(value, str | bytes):
            return [value if isinstance(value, str) else value.decode()]
        if chat_field := self._chat_field(record, value):
            if not self._in_parts:
                raise BadRecord("it is a conversation, not a text", "pass --chat")
            return _texts_of(conversation_of(record, chat_field))
        if type(record) is not dict:
            raise ValueError(f"{json_type(record)}, not an object with the field {self.field!r}")
        if self.field not in record:
            raise missing_field(self.field, record)
        raise ValueError(f"the field {self.field!r} is {json_type(value)}, not a string")

    def _chat_field(self, record: Any, value: Any) -> str | None:
        """The field that has a conversation, in a record that was to have a text."""
        if isinstance(value, list) and value and is_message(value[0]):
            return self.field
        is_chat = self.field == "text" and type(record) is dict and value is None and has_chat(record)
        return DEFAULT_FIELD if is_chat else None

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
            block = block.removeprefix(codecs.BOM_UTF8) if number == 1 else block
            if self._packed and self._in_parts and block and (packed := packed_text(block)) is not None:
                yield Batch(file, packed, [number])
                number += packed.line_count
                continue
            faults = self.skipped_count
            text = self._decoded(file, number, block)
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
                self.refuse(file, number, error)
                if not self._in_parts:
                    break
        return "".join(good).replace("\r\n", "\n")

    def _columns(self, file: CorpusFile, schema: Any) -> list[str]:
        """Those to read. Of a chat, that is each one that may hold text."""
        names = schema.names
        has_form = self.field in ("text", DEFAULT_FIELD) and has_chat(names)
        if self.field not in names and not has_form:
            raise BundleError(f"no column {self.field!r} (it has {some_names(names)})", "set --field.", place=file)
        if self.field in names and not self._chat and not schema.field(names.index(self.field)).type.num_fields:
            return [self.field]
        wanted = {self.field, *KNOWN_KEYS}
        return [each.name for each in schema if each.name in wanted or _MAY_BE_READ.search(str(each.type))]

    def _table_batches(self, span: Span, stored: Any, advance: Callable[[int], Any]) -> Iterator[Batch]:
        file, number, by_datasets = span.file, span.first_line, False

        def choose(schema: Any) -> list[str]:
            nonlocal by_datasets
            by_datasets = b"huggingface" in (schema.metadata or {})
            return self._columns(file, schema)

        if file.format == "parquet":
            tables = parquet_rows(file, stored, slice(span.start, span.end), choose)
        else:
            tables = arrow_rows(file, stored, choose)
        for table, size_bytes in tables:
            is_plain = self._packed and table.schema.names == [self.field] and table.nbytes <= MAX_DOCUMENT_BYTES
            if is_plain and (packed := packed_column(table.column(0))) is not None:
                yield Batch(file, packed, range(number, number + len(packed)))
            else:
                yield from self._record_batches(file, enumerate(_table_records(table, by_datasets), number))
            number += len(table)
            advance(size_bytes)


def _texts_of(chat: Conversation) -> list[str]:
    return list(texts_in({"messages": chat.messages, **chat.variables}).values())


def _table_records(table: Any, by_datasets: bool) -> Iterator[Any]:
    """Each row as a record, or what is wrong with it."""
    decode, names = record_decoder(table.schema, by_datasets=by_datasets), table.schema.names
    is_large = table.nbytes > MAX_DOCUMENT_BYTES
    for cells in zip(*table.columns, strict=True):
        try:
            record = decode({name: cell.as_py() for name, cell in zip(names, cells, strict=True)})
            if is_large and sum(len(str(value).encode()) for value in record.values()) > MAX_DOCUMENT_BYTES:
                raise ValueError(_too_long())
        except ValueError as error:
            record = error
        except (OverflowError, RecursionError) as error:
            record = ValueError(cause_of(error))
        yield record


def read_texts(places: Places, *, field: str = "text") -> Iterator[str]:
    """The texts in some files, folders or globs. A long text file comes in parts of whole lines."""
    reader = Reader(field=field, in_parts=True)
    try:
        for file in find_files(places):
            for batch in reader.batches(Span(file)):
                yield from batch.documents
    except BundleError as error:  # Callers of this have no such option.
        raise BundleError(str(error).replace(", or pass --skip-bad.", ".")) from error

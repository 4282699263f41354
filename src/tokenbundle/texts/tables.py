"""Parquet and Arrow files, as pyarrow's batches of rows."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from ..errors import BundleError
from ..extras import optional_package
from .places import CorpusFile

_BATCH_BYTES, _BATCH_ROWS = 1 << 20, 1024

Choose = Callable[[Any], list[str]]  # gives the columns to read, of a schema
Rows = tuple[Any, int]  # a batch, and about how many of the file's bytes it took


@contextmanager
def _damage_named(file: CorpusFile, kind: str) -> Iterator[Any]:
    pyarrow = optional_package("pyarrow", "corpus")
    try:
        yield pyarrow
    except (pyarrow.ArrowException, OSError, UnicodeError) as error:
        raise BundleError(
            f"cut off, damaged or not {kind} ({str(error).strip()})", "fetch it again.", place=file
        ) from error


@contextmanager
def parquet_file(file: CorpusFile, stored: Any) -> Iterator[Any]:
    with _damage_named(file, "Parquet"):
        yield optional_package("pyarrow.parquet", "corpus").ParquetFile(
            stored,
            buffer_size=_BATCH_BYTES,
            pre_buffer=False,
            page_checksum_verification=True,
            arrow_extensions_enabled=True,
        )


def _batch_rows(rows: int, size_bytes: int) -> int:
    """A dictionary can make rows look far smaller than their text, hence the bound."""
    return min(max(rows * _BATCH_BYTES // max(size_bytes, 1), 1), _BATCH_ROWS)


def parquet_rows(file: CorpusFile, stored: Any, groups: slice, choose: Choose) -> Iterator[Rows]:
    with parquet_file(file, stored) as table:
        names = choose(table.schema_arrow)
        for index in range(table.num_row_groups)[groups]:
            group, count = table.metadata.row_group(index), 0
            if group.num_rows <= 0:
                continue
            size = _batch_rows(group.num_rows, group.total_byte_size)
            for rows in table.iter_batches(size, [index], names, use_threads=False):
                yield rows, file.size_bytes * len(rows) // max(table.metadata.num_rows, 1)
                count += len(rows)
            if count != group.num_rows:  # pyarrow passes over a page whose header is damaged.
                raise OSError(f"row group {index} does not hold the {group.num_rows:,} rows that it declares")


def arrow_rows(file: CorpusFile, stored: Any, choose: Choose) -> Iterator[Rows]:
    """Of Arrow's streaming format, which `datasets` saves, or of its file format, which is also called Feather."""
    with _damage_named(file, "Arrow") as pyarrow:
        is_stream = stored.read(6) != b"ARROW1"
        stored.seek(0)
        reader = pyarrow.ipc.open_stream(stored) if is_stream else pyarrow.ipc.open_file(stored)
        places = [reader.schema.names.index(name) for name in choose(reader.schema)]
        for batch in reader if is_stream else map(reader.get_batch, range(reader.num_record_batches)):
            batch.validate(full=True)  # pyarrow trusts the offsets in a file.
            size = _batch_rows(len(batch), batch.nbytes)
            for start in range(0, len(batch), size):
                rows = batch.slice(start, size)
                yield rows.select(places), rows.nbytes

"""CSV and TSV, with every cell as text.

The standard library reads them. pyarrow's reader knows no line numbers, and takes the rest of a file for one cell if a
quote is not closed.
"""

import csv
import re
from collections.abc import Collection, Iterator
from itertools import chain

from ..errors import BundleError
from .places import CorpusFile

_LINE = re.compile(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+")

Row = dict[str, str] | ValueError  # the cells by their columns' names, or what is wrong with the row


def _delimiter(file: CorpusFile, header: str) -> str:
    """Spreadsheets save with semicolons where the comma is the decimal mark."""
    return "\t" if file.suffix == ".tsv" else max(",;\t", key=re.sub('"[^"]*"', "", header).count)


def _names(cells: list[str], wanted: Collection[str]) -> list[str]:
    """People write a header such as `Instruction` with capitals."""
    names = [cell.strip() for cell in cells]
    return [name.lower() if name not in wanted and name.lower() in set(wanted) - set(names) else name for name in names]


def _row(names: list[str], cells: list[str]) -> Row:
    if len(cells) < len(names) and any(names[len(cells) :]) or any(cells[len(names) :]):
        return ValueError(f"it has {len(cells)} cells, and the header has {len(names)}")
    if len(names) > 1 and [cell.lstrip("\ufeff").strip().lower() for cell in cells] == list(map(str.lower, names)):
        return ValueError("it repeats the header")
    return {name: cell for name, cell in zip(names, cells, strict=False) if name or cell}


def csv_rows(
    file: CorpusFile, blocks: Iterator[str], max_chars: int, wanted: Collection[str]
) -> Iterator[tuple[int, Row]]:
    """Each row that is not empty, with its first line. `blocks` are whole lines, and `wanted` the columns in use."""
    csv.field_size_limit(max(csv.field_size_limit(), max_chars))
    lines, header, before = (line for block in blocks for line in _LINE.findall(block)), "", -1
    for header in lines:
        before += 1
        if header.strip(",;\t\r\n "):
            break
    delimiter = _delimiter(file, header)
    is_spaced = f"{delimiter} " in header  # Only then is a space at a cell's start not part of its text.
    reader = csv.reader(chain([header], lines), delimiter=delimiter, skipinitialspace=is_spaced, strict=True)
    line = before + 1
    try:
        names = _names(next(reader, []), wanted)
        if len(named := list(filter(None, names))) > len(set(named)):
            raise BundleError("two columns have one name", "rename one.", place=f"{file} line {line}")
        line = before + reader.line_num + 1
        for cells in reader:
            if any(cell.strip() for cell in cells):
                yield line, _row(names, cells)
            line = before + reader.line_num + 1
    except csv.Error as error:
        raise BundleError(f"not CSV ({error})", "mend the quotes.", place=f"{file} line {line}") from error

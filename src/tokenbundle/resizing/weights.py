"""Gives a model's tables the rows of a new vocabulary, a tensor at a time."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import groupby

import torch

from ..errors import BundleError
from ..files import read_json, write_json
from ..models.shards import INDEX_FILE
from .new_rows import NewTokens, first_rows
from .tables import Table, resized_rows
from .vocabulary import IdMap
from .weight_files import read_tensor, rewrite_tensors

Rows = Callable[[Table, torch.Tensor], list[torch.Tensor]]  # from a table's old rows, its new ones in parts


def _rows_of(table: Table) -> torch.Tensor:
    return read_tensor(table.path, table.name).movedim(table.axis, 0)


def _rewrite(tables: Sequence[Table], row_count: Callable[[int], int], rows_of: Rows) -> None:
    by_name = {(table.path, table.name): table for table in tables}

    def changed(table: Table) -> torch.Tensor:
        parts = rows_of(table, old := _rows_of(table))
        # A padding row may get a logit, and training has made that low. A row of zeros would not.
        padding = old[-1:].expand(row_count(table.rows) - sum(map(len, parts)), *old.shape[1:])
        return torch.cat([*parts, padding]).movedim(0, table.axis)

    growth_bytes = 0
    for path, in_file in groupby(tables, lambda table: table.path):
        shapes = {table.name: table.shape_with(row_count(table.rows)) for table in in_file}
        growth_bytes += rewrite_tensors(path, shapes, lambda name: changed(by_name[path, name]))  # noqa: B023
    if (path := tables[0].path.with_name(INDEX_FILE)).is_file():
        index = read_json(path)
        growth = {"total_size": growth_bytes, "total_parameters": sum(t.growth(row_count(t.rows)) for t in tables)}
        totals = index.get("metadata") or {}
        totals |= {key: totals[key] + growth[key] for key in growth if type(totals.get(key)) is int}
        write_json(path, index | {"metadata": totals})


def trim_tables(tables: Sequence[Table], size: int, id_map: IdMap) -> None:
    kept = torch.tensor(sorted(id_map))
    _rewrite(tables, lambda rows: resized_rows(rows, size, len(kept)), lambda _, old: [old[kept]])


def _tied(tables: Sequence[Table]) -> list[Table]:
    """Those that are both input and output. A file has such a table once or twice."""
    inputs = [table for table in tables if not table.is_output]
    outputs = [table for table in tables if table.is_output and len(table.shape) == 2 and 1 not in table.shape]
    pairs = [(a, b) for a in inputs for b in outputs if a.shape == b.shape]
    return [t for a, b in pairs if torch.equal(_rows_of(a), _rows_of(b)) for t in (a, b)] if outputs else inputs


def extend_tables(tables: Sequence[Table], new: NewTokens) -> list[Table]:
    """Gives the tables as they are afterwards."""
    tied, size = _tied(tables), new.first_id

    def rows_of(table: Table, old: torch.Tensor) -> list[torch.Tensor]:
        if not old.is_floating_point() or old.element_size() < 2:
            raise BundleError(f"{table.name} is quantized", "name the model that it was made from.", place=table.path)
        role = "tied" if table in tied else "output" if table.is_output else "input"
        rows = first_rows(old.reshape(len(old), -1), new, role)
        return [old[:size], rows.to(old.dtype).view(-1, *old.shape[1:])]

    _rewrite(tables, lambda rows: resized_rows(rows, size, new.end_id), rows_of)
    return [replace(t, shape=t.shape_with(resized_rows(t.rows, size, new.end_id))) for t in tables]


def put_tuned_rows(tables: Sequence[Table], new: NewTokens, tuned: Mapping[torch.Tensor, torch.Tensor]) -> None:
    """`tuned` maps new rows as they were to what they became. transformers renames tensors, so their values decide."""

    def rows_of(_: Table, old: torch.Tensor) -> list[torch.Tensor]:
        rows = old[new.first_id : new.end_id]
        found = (after for before, after in tuned.items() if torch.equal(before.to(old.dtype), rows))
        return [old[: new.first_id], next(found, rows).to(old.dtype), old[new.end_id :]]

    _rewrite(tables, int, rows_of)

"""A look at a Parquet file for people: its first rows, and what its footer says about each column."""

from contextlib import suppress
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from refpass.errors import ConfigError
from refpass.formats.checksums import Source
from refpass.formats.parquet import reading
from refpass.formats.protocol import ColumnProfile, Head
from refpass.values import kinds
from refpass.values.columns.encoded import Layout, names_aside
from refpass.values.dtypes.arrow import CONVERSION_ERRORS, value_type

_HEAD_COLUMNS = 50


def head(source: Source, stored_type: str, rows: int) -> Head:
    """The first pages of the first columns, and of the index."""
    with reading.opened(source) as file:
        layout = file.layout
        index, visible = _columns(layout)
        names = visible[:_HEAD_COLUMNS] + index
        table = file.read(names, partial(_first_rows, rows=rows))
        columns = [_cells(table[name], name, layout, stored_type) for name in names]
    records = [dict(zip(names, cells, strict=True)) for cells in zip(*columns, strict=True)]
    return Head(records, True, len(index) + len(visible), index, layout.get("shape"))


def _first_rows(file: pq.ParquetFile, leaves: list[int], rows: int) -> pa.Table:
    groups = range(min(rows, file.metadata.num_row_groups))
    batches = file.reader.iter_batches(rows, groups, column_indices=leaves, use_threads=False) if groups else []
    batch = next(iter(batches), None)
    return file.schema_arrow.empty_table() if batch is None else pa.Table.from_batches([batch])


def _columns(layout: Layout) -> tuple[list[str], list[str]]:
    """The names of the index and of the user's other columns."""
    visible = [name for name, spec in layout["fields"].items() if not spec.get("hidden")]
    return layout.get("index", {}).get("columns", []), visible


def _is_coded(name: str, layout: Layout, stored_type: str) -> bool:
    with suppress(ConfigError):  # this machine lacks the table's library
        return not layout.get("plain") and kinds.named(stored_type).is_coded(layout, name)
    return False


def _cells(column: pa.ChunkedArray, name: str, layout: Layout, stored_type: str) -> list[Any]:
    if _is_coded(name, layout, stored_type):
        return kinds.named(stored_type).decode_cells(column, layout, name)
    return list(map(_as_python, column))


def _as_python(cell: pa.Scalar) -> object:
    try:
        return cell.as_py()
    except CONVERSION_ERRORS:  # such as a date that Python does not have
        return f"<{cell.type}>"


def profile(source: Source, stored_type: str, columns: int) -> list[ColumnProfile]:
    with reading.opened(source) as file:
        main, layout = file.main, file.layout
        schema, (index, visible) = main.schema_arrow, _columns(layout)
        names = [name for name in index + visible if name in file.main_names][:columns]
        coded = {name for name in names if _is_coded(name, layout, stored_type)} - set(names_aside(layout))
        leaves = reading.leaves_of(main, names)
        return [_profile(main, schema.field(name), leaves[name], is_coded=name in coded) for name in names]


def _profile(file: pq.ParquetFile, field: pa.Field, leaves: list[int], *, is_coded: bool) -> ColumnProfile:
    arrow_type = value_type(field.type)
    found = ColumnProfile(field.name, "object" if is_coded else str(arrow_type).replace("large_", ""))
    if arrow_type == pa.null():
        return found._replace(missing=file.metadata.num_rows)
    if arrow_type.num_fields:  # the statistics are those of its members
        return found
    groups = [group for group in map(file.metadata.row_group, range(file.metadata.num_row_groups)) if group.num_rows]
    statistics = [group.column(leaves[0]).statistics for group in groups]
    if not all(each and each.has_null_count for each in statistics):
        return found
    found = found._replace(missing=sum(each.null_count for each in statistics))
    # A row group with very long texts has values and no bounds.
    if is_coded or any(each.num_values and not each.has_min_max for each in statistics):
        return found
    with suppress(*CONVERSION_ERRORS):
        if ends := reading.bounds(file, arrow_type, leaves):
            low, high = (each.drop_null().to_pylist() for each in ends)
            low = [abs(each) if each == 0 else each for each in low]  # Parquet writes any lowest zero as -0.0
            return found._replace(minimum=min(low, default=None), maximum=max(high, default=None))
    return found

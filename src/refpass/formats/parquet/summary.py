"""A look at a Parquet file for people: its first rows, and what its footer says about each column."""

from contextlib import suppress
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from refpass.errors import ConfigError
from refpass.formats.checksums import Source
from refpass.formats.parquet import reading
from refpass.formats.protocol import ColumnProfile, Head
from refpass.values import kinds
from refpass.values.columns.encoded import Layout, names_aside
from refpass.values.dtypes.arrow import CONVERSION_ERRORS, change_leaves, value_type

_HEAD_COLUMNS = 50
# A file of up to this size is fetched whole, also for its footer.
_SMALL = 64 * 2**10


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
    return list(map(_as_python, _with_short_floats(column)))


def _with_short_floats(column: pa.ChunkedArray | pa.Array) -> pa.ChunkedArray | pa.Array:
    """A float32 prints as 0.1, and the Python float with the same value as 0.10000000149011612."""

    def with_floats_as(wanted: pa.DataType) -> pa.DataType:
        return change_leaves(column.type, lambda leaf: wanted if leaf == pa.float32() else leaf)

    with suppress(*CONVERSION_ERRORS):
        if with_floats_as(pa.string()) != column.type:
            return column.cast(with_floats_as(pa.string())).cast(with_floats_as(pa.float64()))
    return column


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
        found = [_profile(main, schema.field(name), leaves[name], is_coded=name in coded) for name in names]
        if stored_type == "numpy.ndarray":
            found = [_with_nan_as_missing(column, main, source) for column in found]
        categories = _categories(layout)
    return [_as_category(each, categories[each.name]) if each.name in categories else each for each in found]


def _with_nan_as_missing(column: ColumnProfile, file: pq.ParquetFile, source: Source) -> ColumnProfile:
    """NumPy has no other missing float, and Parquet's statistics do not count it."""
    if not pa.types.is_floating(file.schema_arrow.field(column.name).type):
        return column
    if source.entry["size"] > _SMALL:
        return column._replace(missing=None)
    cells = file.read([column.name], use_threads=False)[0]
    return column._replace(missing=pc.sum(pc.is_null(cells, nan_is_null=True), min_count=0).as_py())


def _categories(layout: Layout) -> dict[str, bool]:
    """The columns that the consumer gets as categories, and whether each is ordered. The file has only their values."""
    found = {}
    if isinstance(schema := layout.get("polars") or layout.get("schema"), bytes):
        fields = pa.ipc.read_schema(pa.py_buffer(schema))
        found = {field.name: field.type.ordered for field in fields if pa.types.is_dictionary(field.type)}
    for name, spec in layout["fields"].items():
        if (spec.get("dtype") or [None])[0] == "category":
            found[name] = bool(spec["dtype"][3])
    return found


def _as_category(column: ColumnProfile, is_ordered: bool) -> ColumnProfile:
    if is_ordered:  # the statistics do not go by that order
        return ColumnProfile(column.name, f"ordered category[{column.type}]", column.missing)
    return column._replace(type=f"category[{column.type}]")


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
            low, high = (_with_short_floats(each).drop_null().to_pylist() for each in ends)
            if pa.types.is_floating(arrow_type):  # Parquet writes any lowest zero as -0.0
                low = [each or 0.0 for each in low]
            return found._replace(minimum=min(low, default=None), maximum=max(high, default=None))
    return found

"""Arrow tables and record batches. The other kinds convert to one another through them."""

from collections.abc import Hashable, Sequence
from typing import Any

import pyarrow as pa

from refpass.errors import LossyValue, about, brief
from refpass.values.columns import cells
from refpass.values.columns.arrow import decode_column, encode_column, ordered_entries
from refpass.values.columns.encoded import EncodedTable, Layout, Positions, unique_names, visible
from refpass.values.dtypes.arrow import CONVERSION_ERRORS, TEXT_TYPES, pack, table_of, unpack, value_type
from refpass.values.kinds.protocol import ColumnTraits, Kind, join_conflict


class ArrowTable(Kind):
    name = "pyarrow.Table"

    def encode(self, value: Any) -> EncodedTable:
        table = self.to_arrow(value)
        layout = {"schema": pack(table.schema)}
        encoded = EncodedTable(table.num_rows, layout, metadata=dict(table.schema.metadata or {}))
        labels = table.column_names
        for name, label, column in zip(unique_names(labels), labels, table.columns, strict=True):
            with about(f"column {brief(label)}"):
                encoded.add(name, label, *encode_column(column))
        return encoded

    def decode(self, table: pa.Table, layout: Layout, positions: Positions) -> Any:
        schema = unpack(layout["schema"])
        fields = dict(zip(layout["fields"], schema, strict=True))
        names = visible(table, layout)
        if not names:
            placeholder = pa.table({"": pa.nulls(len(positions))}, metadata=schema.metadata)
            return self.from_arrow(placeholder.select([]))
        columns = [decode_column(table[name], fields[name].type, layout["fields"][name]) for name in names]
        return self.from_arrow(pa.table(columns, schema=pa.schema([fields[name] for name in names], schema.metadata)))

    def to_arrow(self, value: Any, *, exact: bool = True) -> pa.Table:
        return value

    def from_arrow(self, table: pa.Table) -> Any:
        return table

    def take(self, value: Any, start: int, stop: int) -> Any:
        return value.slice(start, stop - start)

    def join(self, pieces: list[Any]) -> Any:
        return self.from_arrow(join_tables([self.to_arrow(piece) for piece in pieces]))

    def traits(self, value: Any) -> list[ColumnTraits]:
        table = self.to_arrow(value)
        found = map(column_traits, table.column_names, table.columns)
        return [traits for traits in found if traits]

    def with_columns(self, value: Any, labels: Sequence[Hashable], rows: int) -> Any:
        table, names = self.to_arrow(value), list(map(str, labels))
        return self.from_arrow(table_of([_column_or_nulls(table, name, rows) for name in names], names, rows))

    def is_coded(self, layout: Layout, name: str) -> bool:
        return isinstance(_original_type(layout, name), pa.BaseExtensionType)

    def decode_cells(self, column: pa.ChunkedArray, layout: Layout, name: str) -> list[Any]:
        return cells.to_python(decode_column(column, _original_type(layout, name), layout["fields"][name]))

    def category_order(self, layout: Layout, name: str) -> list[Any] | None:
        spec = layout["fields"][name]
        return cells.to_python(ordered_entries(_original_type(layout, name), spec)) if "dictionary" in spec else None


class ArrowRecordBatch(ArrowTable):
    name = "pyarrow.RecordBatch"

    def to_arrow(self, value: Any, *, exact: bool = True) -> pa.Table:
        return pa.Table.from_batches([value])

    def from_arrow(self, table: pa.Table) -> Any:
        return pa.record_batch([column.combine_chunks() for column in table.columns], schema=table.schema)


TABLE = ArrowTable()
KINDS = [TABLE, ArrowRecordBatch()]


def _original_type(layout: Layout, name: str) -> pa.DataType:
    return unpack(layout["schema"])[list(layout["fields"]).index(name)].type


def column_traits(label: Hashable, column: pa.ChunkedArray) -> ColumnTraits | None:
    if pa.types.is_dictionary(column.type) and column.type.ordered:
        entries = pa.chunked_array([chunk.dictionary for chunk in column.chunks], column.type.value_type)
        return ColumnTraits(label, category_order=cells.to_python(entries.unique()))
    return ColumnTraits(label, is_float32=True) if value_type(column.type) in (pa.float16(), pa.float32()) else None


def join_tables(tables: list[pa.Table]) -> pa.Table:
    names = list(dict.fromkeys(name for table in tables for name in table.column_names))
    if names and all(table.schema == tables[0].schema for table in tables):
        return pa.concat_tables(tables)
    if any(len(set(table.column_names)) < table.num_columns for table in tables):
        raise LossyValue("pieces with repeated column names differ in schema. Give each column its own name.")
    columns = [_join_column(name, [_column_or_nulls(t, name, t.num_rows) for t in tables]) for name in names]
    return table_of(columns, names, sum(table.num_rows for table in tables))


def _column_or_nulls(table: pa.Table, name: str, rows: int) -> pa.ChunkedArray:
    return table[name] if name in table.schema.names else pa.chunked_array([pa.nulls(rows)])


def _join_column(name: str, columns: list[pa.ChunkedArray]) -> pa.ChunkedArray:
    with_values = [column for column in columns if column.null_count < len(column)]
    typed = [column for column in columns if column.type != pa.null()]
    types = list(dict.fromkeys(column.type for column in with_values or typed[:1] or columns))
    if len(types) > 1:
        types = list(map(value_type, types))
    try:
        common = pa.unify_schemas([pa.schema({name: each}) for each in types], promote_options="permissive")[0].type
        chunks = []
        for column in columns:
            if column.null_count == len(column):
                chunks.append(pa.nulls(len(column), common))
            else:
                chunks += _cast_exactly(column, common).chunks
    except CONVERSION_ERRORS:
        raise join_conflict(name, types) from None
    return pa.chunked_array(chunks, common)


def _cast_exactly(column: pa.ChunkedArray, target: pa.DataType) -> pa.ChunkedArray:
    """Arrow's safe cast guards integers and times. It lets decimals round, text become bytes and structs gain keys."""
    source, cast = value_type(column.type), column.cast(target)
    if pa.types.is_nested(source):
        is_kept = source == target or cells.same(cells.to_python(column), cells.to_python(cast))
    elif pa.types.is_decimal(source):
        is_kept = pa.types.is_decimal(value_type(target))
    else:
        is_kept = source not in TEXT_TYPES or value_type(target) in TEXT_TYPES
    if not is_kept:
        raise ValueError(f"{source} does not fit {target}")
    return cast

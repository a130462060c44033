"""Arrow tables and record batches. The other kinds convert to one another through them."""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from refpass.errors import LossyValue, about, brief
from refpass.values.columns import cells
from refpass.values.columns.arrow import decode_column, encode_column, entries_of, ordered_entries
from refpass.values.columns.encoded import EncodedTable, Layout, Positions, unique_names, visible
from refpass.values.dtypes.arrow import CONVERSION_ERRORS, TEXT_TYPES, change_leaves, pack, table_of, unpack, value_type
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
                encoded.add(name, label, encode_column(column))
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
        return ColumnTraits(label, category_order=cells.to_python(entries_of(column)))
    return ColumnTraits(label, is_float32=True) if value_type(column.type) in (pa.float16(), pa.float32()) else None


class Outline(NamedTuple):
    """What a join needs to know about a piece to choose the types."""

    schema: pa.Schema
    all_missing: frozenset[str]
    all_nan: frozenset[str]


def outline_of(table: pa.Table) -> Outline:
    columns = list(zip(table.column_names, table.columns, strict=True))
    all_missing = frozenset(name for name, column in columns if column.null_count == len(column))
    return Outline(table.schema, all_missing, frozenset(name for name, column in columns if _is_all_nan(column)))


def _is_all_nan(column: pa.ChunkedArray) -> bool:
    """The first cell nearly always decides."""
    samples = (pc.is_null(cells, nan_is_null=True) for cells in (column[:1], column))
    return column.type == pa.float64() and all(pc.all(each).as_py() for each in samples)


def join_tables(tables: list[pa.Table]) -> pa.Table:
    schema = common_schema(list(map(outline_of, tables)))
    if not schema.names:
        return table_of([], [], sum(table.num_rows for table in tables))
    return pa.concat_tables([with_schema(table, schema) for table in tables])


def common_schema(pieces: list[Outline]) -> pa.Schema:
    first = pieces[0].schema
    if all(piece.schema == first for piece in pieces) and len(set(first.names)) < len(first):
        return first
    fields: dict[str, list[tuple[pa.Field, bool]]] = {}
    not_numbers = {field.name for piece in pieces for field in piece.schema if not _may_hold_nan(field.type)}
    for schema, all_missing, all_nan in pieces:
        if len(set(schema.names)) < len(schema):
            raise LossyValue("pieces with repeated column names differ in schema. Give each column its own name.")
        without_values = all_missing | (all_nan & not_numbers)  # beside text or dates, NaN is a missing value
        for field in schema:
            fields.setdefault(field.name, []).append((field, field.name not in without_values))
    is_same = all(piece.schema == first for piece in pieces)
    common = [_common_field(found, is_nullable=not is_same) for found in fields.values()]
    return pa.schema(common, first.metadata if is_same else None)


def _may_hold_nan(arrow_type: pa.DataType) -> bool:
    """Whether a join with floats gives floats."""
    return any(test(value_type(arrow_type)) for test in (pa.types.is_floating, pa.types.is_integer, pa.types.is_null))


def _common_field(found: list[tuple[pa.Field, bool]], *, is_nullable: bool) -> pa.Field:
    """`found` has the column's field in each piece, and whether it has a value there."""
    typed = [field for field, _ in found if field.type != pa.null()]
    fields = [field for field, has_values in found if has_values] or typed[:1] or [found[0][0]]
    first = fields[0].with_nullable(True) if is_nullable else fields[0]
    types = list(dict.fromkeys(field.type for field in fields))
    if len(types) == 1:
        return first if all(field.metadata == first.metadata for field in fields) else first.remove_metadata()
    try:
        return pa.field(first.name, common_type(types))
    except CONVERSION_ERRORS:
        raise join_conflict(first.name, list(map(value_type, types))) from None


def common_type(types: list[pa.DataType]) -> pa.DataType:
    """The type to which a join widens these. Raises one of CONVERSION_ERRORS if there is none."""
    schemas = [pa.schema({"column": value_type(each)}) for each in types]
    (common,) = pa.unify_schemas(schemas, promote_options="permissive").types
    if pa.types.is_decimal128(common) and any(map(pa.types.is_integer, types)):
        return pa.decimal128(38, common.scale)  # Arrow's own choice may be a digit short
    return common if "decimal256" in str(types) else change_leaves(common, _in_38_digits)


def _in_38_digits(arrow_type: pa.DataType) -> pa.DataType:
    """Few engines have wider decimals, and few values need the digits that Arrow adds to be safe."""
    return pa.decimal128(38, arrow_type.scale) if pa.types.is_decimal256(arrow_type) else arrow_type


def with_schema(table: pa.Table, schema: pa.Schema) -> pa.Table:
    """A piece with the common schema, and every value unchanged."""
    if table.schema == schema:
        return pa.table(table.columns, schema=schema)
    columns = []
    for field in schema:
        column = _column_or_nulls(table, field.name, table.num_rows)
        try:
            is_empty = column.null_count == len(column) or (not _may_hold_nan(field.type) and _is_all_nan(column))
            columns.append(pa.nulls(len(column), field.type) if is_empty else _cast_exactly(column, field.type))
        except CONVERSION_ERRORS:
            raise join_conflict(field.name, [value_type(column.type), field.type]) from None
    return pa.table(columns, schema=schema)


def _column_or_nulls(table: pa.Table, name: str, rows: int) -> pa.ChunkedArray:
    return table[name] if name in table.schema.names else pa.chunked_array([pa.nulls(rows)])


def _cast_exactly(column: pa.ChunkedArray, target: pa.DataType) -> pa.ChunkedArray:
    """Arrow's safe cast guards integers and times. It lets decimals round and text become bytes, also when nested."""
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

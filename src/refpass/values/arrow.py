"""Arrow tables and record batches. The other kinds convert to one another through them."""

from collections.abc import Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from refpass.errors import LossyValue, about, brief
from refpass.values import cells
from refpass.values.table import EncodedTable, Layout, unique_names, visible

_KEPT_BY_PARQUET = (
    pa.types.is_null,
    pa.types.is_boolean,
    pa.types.is_integer,
    pa.types.is_floating,
    pa.types.is_decimal128,
    pa.types.is_decimal256,
    pa.types.is_string,
    pa.types.is_large_string,
    pa.types.is_binary,
    pa.types.is_large_binary,
    pa.types.is_fixed_size_binary,
    pa.types.is_timestamp,
    pa.types.is_time,
    pa.types.is_duration,
    pa.types.is_date32,
)
_STAND_INS = {
    "time32[s]": pa.time32("ms"),
    "date64[ms]": pa.date32(),
    "string_view": pa.large_string(),
    "binary_view": pa.large_binary(),
}


def encode(value: Any) -> EncodedTable:
    table = to_arrow(value)
    encoded = EncodedTable(table.num_rows, {"schema": pack(table.schema)}, metadata=dict(table.schema.metadata or {}))
    for name, label, column in zip(unique_names(table.column_names), table.column_names, table.columns, strict=True):
        with about(f"column {brief(label)}"):
            encoded.add(name, label, *encode_column(column))
    return encoded


def decode(table: Any, layout: Layout, positions: Sequence[int], kind: str) -> Any:
    schema = unpack(layout["schema"])
    fields = dict(zip(layout["fields"], schema, strict=True))
    names = visible(table, layout)
    if not names:
        return from_arrow(table.select([]).replace_schema_metadata(schema.metadata), kind)
    columns = [decode_column(table[name], fields[name].type, layout["fields"][name]) for name in names]
    return from_arrow(pa.table(columns, schema=pa.schema([fields[name] for name in names], schema.metadata)), kind)


def encode_column(column: Any) -> tuple[Any, cells.Spec]:
    """The column in a type that Parquet keeps. Where that is another type, the way back is tried now."""
    kind = column.type
    spec: cells.Spec = {}
    try:
        if pa.types.is_dictionary(kind) and kind.ordered:
            # Parquet keeps neither the order of a dictionary nor its unused entries.
            entries = pa.chunked_array([chunk.dictionary for chunk in column.chunks], kind.value_type).unique()
            spec["dictionary"] = pa.record_batch([entries], ["entries"]).serialize().to_pybytes()
        stand_in = _storable(kind.value_type if pa.types.is_dictionary(kind) else kind)
        stored = column if stand_in == kind else column.cast(stand_in)
        decode_column(stored, kind, spec)
    except cells.REFUSALS as error:
        raise LossyValue(
            f"Parquet cannot hold {kind} ({brief(str(error))}). Cast the column to another type."
        ) from None
    return stored, spec


def decode_column(column: Any, kind: Any, spec: cells.Spec) -> Any:
    if not pa.types.is_dictionary(kind):
        return column if column.type == kind and not kind.num_fields else column.cast(kind)
    values = decode_column(column, kind.value_type, {})
    if "dictionary" in spec:
        entries = pa.ipc.read_record_batch(spec["dictionary"], pa.schema({"entries": kind.value_type}))[0]
    else:
        entries = values.unique().drop_null()
    codes = pc.index_in(values, value_set=entries, skip_nulls=True).cast(kind.index_type)
    return pa.chunked_array(
        [pa.DictionaryArray.from_arrays(c, entries, ordered=kind.ordered) for c in codes.chunks], kind
    )


def _storable(kind: Any) -> Any:
    if isinstance(kind, pa.BaseExtensionType):
        return _storable(kind.storage_type)
    if pa.types.is_timestamp(kind) and kind.unit == "s":
        return pa.timestamp("ms", kind.tz)
    if str(kind) in _STAND_INS:
        return _STAND_INS[str(kind)]
    if any(test(kind) for test in _KEPT_BY_PARQUET):
        return kind
    if pa.types.is_decimal(kind):
        return pa.decimal128(kind.precision, kind.scale)
    if pa.types.is_dictionary(kind) and not kind.ordered:
        return _storable(kind.value_type)
    if pa.types.is_map(kind):
        return pa.map_(_storable_field(kind.key_field), _storable_field(kind.item_field))
    if cells.is_list(kind):
        return (pa.list_ if pa.types.is_list(kind) else pa.large_list)(_storable_field(kind.value_field))
    if pa.types.is_struct(kind) and kind.num_fields:
        return pa.struct(map(_storable_field, kind))
    raise TypeError(f"it has no {kind}")


def _storable_field(field: Any) -> Any:
    return field.with_type(_storable(field.type))


def pack(schema: Any) -> bytes:
    return bytes(schema.serialize().to_pybytes())


def unpack(packed: bytes) -> Any:
    return pa.ipc.read_schema(pa.py_buffer(packed))


def to_arrow(value: Any, *, exact: bool = True) -> Any:
    return pa.Table.from_batches([value]) if isinstance(value, pa.RecordBatch) else value


def from_arrow(table: Any, kind: str) -> Any:
    if kind == "pyarrow.RecordBatch":
        return pa.record_batch([column.combine_chunks() for column in table.columns], schema=table.schema)
    return table


def without_nan(table: Any) -> Any:
    """For outside readers, which expect null."""
    columns = [
        pc.if_else(pc.is_nan(c), None, c) if c.type in (pa.float32(), pa.float64()) else c for c in table.columns
    ]
    return pa.table(columns, names=table.column_names) if columns else table


def take(value: Any, start: int, stop: int) -> Any:
    return value.slice(start, stop - start)


def join(pieces: list[Any], kind: str) -> Any:
    tables = [to_arrow(piece) for piece in pieces]
    if any(table.schema != tables[0].schema for table in tables):
        if any(len(set(table.column_names)) < table.num_columns for table in tables):
            raise LossyValue("pieces with repeated column names differ in schema. Give each column its own name.")
        names = dict.fromkeys(name for table in tables for name in table.column_names)
        return from_arrow(pa.table({name: _join_column(name, tables) for name in names}), kind)
    return from_arrow(pa.concat_tables(tables), kind)


def _join_column(name: str, tables: list[Any]) -> Any:
    columns = [t[name] if name in t.schema.names else pa.chunked_array([pa.nulls(t.num_rows)]) for t in tables]
    types = list(dict.fromkeys(c.type for c in [c for c in columns if c.null_count < len(c)] or columns[:1]))
    try:
        if len(types) > 1:
            types = [t.value_type if pa.types.is_dictionary(t) else t for t in types]
        common = pa.unify_schemas([pa.schema({name: t}) for t in types], promote_options="permissive")[0].type
        chunks = []
        for column in columns:
            if column.null_count == len(column):
                chunks.append(pa.nulls(len(column), common))
            else:
                chunks += _cast_exactly(column, common).chunks
    except cells.REFUSALS:
        raise conflict(name, types) from None
    return pa.chunked_array(chunks, common)


def _cast_exactly(column: Any, kind: Any) -> Any:
    """Arrow's safe cast guards integers and timestamps, but lets decimals round and text become bytes."""
    cast = column.cast(kind)
    family = [pa.types.is_decimal(t) or t in (pa.string(), pa.large_string()) for t in (column.type, kind)]
    if family == [True, False]:
        raise ValueError(kind)
    return cast


def conflict(label: Any, types: Sequence[Any]) -> LossyValue:
    return LossyValue(
        f"column {brief(label)} is {' in one piece and '.join(map(str, types[:3]))} in another, and joining them "
        "would change a value. Give it one type in the producer, or take the pieces as a list or an Iterator."
    )

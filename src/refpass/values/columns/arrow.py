"""An Arrow column in a type that Parquet keeps, and back."""

import pyarrow as pa
import pyarrow.compute as pc

from refpass.errors import LossyValue, brief
from refpass.values.columns.encoded import ColumnSpec, EncodedColumn
from refpass.values.dtypes.arrow import CONVERSION_ERRORS, TEXT_TYPES, is_list, value_type, without_offset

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
    pa.types.is_time,
    pa.types.is_duration,
    pa.types.is_date32,
)
_STAND_INS = {
    "time32[s]": pa.time32("ms"),
    "halffloat": pa.float32(),  # few readers know it
    "date64[ms]": pa.date32(),
    "string_view": pa.large_string(),
    "binary_view": pa.large_binary(),
}


def encode_column(column: pa.ChunkedArray) -> EncodedColumn:
    """The column in a type that Parquet keeps. Where that is another type, the way back is tried now."""
    arrow_type = column.type
    spec: ColumnSpec = {}
    try:
        if pa.types.is_dictionary(arrow_type) and arrow_type.ordered:
            # Parquet keeps neither the order of a dictionary nor its unused entries.
            spec["dictionary"] = pa.record_batch([entries_of(column)], ["entries"]).serialize().to_pybytes()
        stand_in = _storable(value_type(arrow_type))
        stored = column if stand_in == arrow_type else column.cast(stand_in)
        decode_column(stored, arrow_type, spec)
    except CONVERSION_ERRORS as error:
        raise LossyValue(
            f"Parquet cannot hold {arrow_type} ({brief(str(error))}). Cast the column to another type."
        ) from None
    return EncodedColumn(stored, spec)


def decode_column(column: pa.ChunkedArray, arrow_type: pa.DataType, spec: ColumnSpec) -> pa.ChunkedArray:
    if not pa.types.is_dictionary(arrow_type):
        return column if column.type == arrow_type and not arrow_type.num_fields else column.cast(arrow_type)
    values = decode_column(column, arrow_type.value_type, {})
    entries = ordered_entries(arrow_type, spec) if "dictionary" in spec else values.unique().drop_null()
    codes = pc.index_in(values, value_set=entries, skip_nulls=True).cast(arrow_type.index_type)
    return pa.chunked_array(
        [pa.DictionaryArray.from_arrays(c, entries, ordered=arrow_type.ordered) for c in codes.chunks], arrow_type
    )


def entries_of(column: pa.ChunkedArray) -> pa.Array:
    return pa.chunked_array([chunk.dictionary for chunk in column.chunks], column.type.value_type).unique()


def category_order(name: str, column: pa.ChunkedArray) -> list[str] | None:
    """For an engine whose ordered categories can only be text. Others pass if they sort by themselves."""
    if not pa.types.is_dictionary(column.type) or not column.type.ordered:
        return None
    entries = entries_of(column).drop_null()
    if entries.type in (*TEXT_TYPES, pa.string_view()):
        return list(entries.to_pylist())
    if entries.equals(entries.sort()):
        return None
    raise LossyValue(
        f"column {brief(name)} has ordered categories that are not text, and would lose their order here. "
        "Make them text in the producer, or take the argument as pandas."
    )


def ordered_entries(arrow_type: pa.DataType, spec: ColumnSpec) -> pa.Array:
    """The entries of an ordered dictionary column, in their order."""
    return pa.ipc.read_record_batch(spec["dictionary"], pa.schema({"entries": arrow_type.value_type}))[0]


def _storable(arrow_type: pa.DataType) -> pa.DataType:
    if isinstance(arrow_type, pa.BaseExtensionType):
        return _storable(arrow_type.storage_type)
    if pa.types.is_timestamp(arrow_type):
        return without_offset(pa.timestamp("ms", arrow_type.tz) if arrow_type.unit == "s" else arrow_type)
    if str(arrow_type) in _STAND_INS:
        return _STAND_INS[str(arrow_type)]
    if any(test(arrow_type) for test in _KEPT_BY_PARQUET):
        return arrow_type
    if pa.types.is_decimal(arrow_type):
        return pa.decimal128(arrow_type.precision, arrow_type.scale)
    if pa.types.is_dictionary(arrow_type) and not arrow_type.ordered:
        return _storable(arrow_type.value_type)
    if pa.types.is_map(arrow_type):
        return pa.map_(_storable_field(arrow_type.key_field), _storable_field(arrow_type.item_field))
    if is_list(arrow_type):
        return (pa.list_ if pa.types.is_list(arrow_type) else pa.large_list)(_storable_field(arrow_type.value_field))
    if pa.types.is_struct(arrow_type) and arrow_type.num_fields:
        return pa.struct(map(_storable_field, arrow_type))
    raise TypeError(f"it has no {arrow_type}")


def _storable_field(field: pa.Field) -> pa.Field:
    return field.with_type(_storable(field.type))

"""Arrow's schemas as bytes, and small helpers for its types."""

import os
import threading
from collections.abc import Callable
from typing import Any

import pyarrow as pa

# What Arrow raises when a type cannot hold a value. Its base class would include running out of memory.
CONVERSION_ERRORS = (
    pa.ArrowNotImplementedError,
    pa.ArrowCapacityError,
    ArithmeticError,
    LookupError,
    TypeError,
    ValueError,
)
UUID_TYPE = pa.uuid() if hasattr(pa, "uuid") else None  # it came with pyarrow 18
TEXT_TYPES = (pa.string(), pa.large_string())
_IGNORE_ZONES = "PYARROW_IGNORE_TIMEZONE"
_environment_lock = threading.Lock()


def from_python(values: list[Any], arrow_type: pa.DataType | None = None) -> pa.Array:
    """`pa.array` for values that may be times. pandera and Spark set a variable that makes Arrow drop their zones."""
    with _environment_lock:
        setting = os.environ.pop(_IGNORE_ZONES, None)
        try:
            return pa.array(values, arrow_type)
        finally:
            if setting is not None:
                os.environ[_IGNORE_ZONES] = setting


def pack(schema: pa.Schema) -> bytes:
    return bytes(schema.serialize().to_pybytes())


def unpack(packed: bytes) -> pa.Schema:
    return pa.ipc.read_schema(pa.py_buffer(packed))


def compress(array: pa.Array | pa.ChunkedArray) -> bytes:
    table, sink = pa.table({"": array}), pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema, options=pa.ipc.IpcWriteOptions(compression="zstd")) as stream:
        stream.write_table(table)
    return bytes(sink.getvalue().to_pybytes())


def decompress(data: bytes) -> pa.ChunkedArray:
    return pa.ipc.open_stream(data).read_all()[0]


def is_list(arrow_type: pa.DataType) -> bool:
    tests = (pa.types.is_list, pa.types.is_large_list, pa.types.is_fixed_size_list)
    return any(test(arrow_type) for test in tests)


def value_type(arrow_type: pa.DataType) -> pa.DataType:
    """The type of a column's values, whether or not they are dictionary-encoded."""
    return arrow_type.value_type if pa.types.is_dictionary(arrow_type) else arrow_type


def change_leaves(arrow_type: pa.DataType, change: Callable[[pa.DataType], pa.DataType]) -> pa.DataType:
    """The type with each type in it changed, at any depth."""

    def changed(field: pa.Field) -> pa.Field:
        return field.with_type(change_leaves(field.type, change))

    if pa.types.is_struct(arrow_type):
        return pa.struct(map(changed, arrow_type))
    if pa.types.is_map(arrow_type):
        return pa.map_(changed(arrow_type.key_field), changed(arrow_type.item_field))
    if pa.types.is_list(arrow_type) or pa.types.is_large_list(arrow_type):
        return (pa.list_ if pa.types.is_list(arrow_type) else pa.large_list)(changed(arrow_type.value_field))
    return change(arrow_type)


def in_microseconds(arrow_type: pa.DataType) -> pa.DataType:
    """The type with no nanoseconds, and with every duration in microseconds."""

    def change(leaf: pa.DataType) -> pa.DataType:
        if pa.types.is_duration(leaf):
            return pa.duration("us")
        if getattr(leaf, "unit", None) != "ns":
            return leaf
        return pa.timestamp("us", leaf.tz) if pa.types.is_timestamp(leaf) else pa.time64("us")

    return change_leaves(arrow_type, change)


def without_offset(arrow_type: pa.DataType) -> pa.DataType:
    """A zone such as +05:30 as UTC, which holds the same instants. Polars refuses a whole file that has one."""
    has_offset = pa.types.is_timestamp(arrow_type) and (arrow_type.tz or "Z")[0] in "+-"
    return pa.timestamp(arrow_type.unit, "UTC") if has_offset else arrow_type


def table_of(columns: list[pa.ChunkedArray], names: list[str], rows: int) -> pa.Table:
    """Like `pa.table`, but a table without columns keeps its number of rows."""
    return pa.table(columns, names=names) if columns else pa.table({"": pa.nulls(rows)}).select([])


def copied(table: pa.Table) -> pa.Table:
    """A table in buffers of its own. Arrow shares the memory of the NumPy arrays that it is made from."""
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as stream:
        stream.write_table(table)
    return pa.ipc.open_stream(sink.getvalue()).read_all()

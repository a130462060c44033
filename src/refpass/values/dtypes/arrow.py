"""Arrow's schemas as bytes, and small helpers for its types."""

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


def in_microseconds(arrow_type: pa.DataType) -> pa.DataType:
    """The type with no nanoseconds at any depth, and with every duration in microseconds."""
    if pa.types.is_duration(arrow_type):
        return pa.duration("us")
    if getattr(arrow_type, "unit", None) == "ns":
        return pa.timestamp("us", arrow_type.tz) if pa.types.is_timestamp(arrow_type) else pa.time64("us")
    if pa.types.is_struct(arrow_type):
        return pa.struct([field.with_type(in_microseconds(field.type)) for field in arrow_type])
    if pa.types.is_map(arrow_type):
        return pa.map_(in_microseconds(arrow_type.key_type), in_microseconds(arrow_type.item_type))
    if pa.types.is_list(arrow_type) or pa.types.is_large_list(arrow_type):
        field = arrow_type.value_field.with_type(in_microseconds(arrow_type.value_type))
        return pa.list_(field) if pa.types.is_list(arrow_type) else pa.large_list(field)
    return arrow_type


def table_of(columns: list[pa.ChunkedArray], names: list[str], rows: int) -> pa.Table:
    """Like `pa.table`, but a table without columns keeps its number of rows."""
    return pa.table(columns, names=names) if columns else pa.table({"": pa.nulls(rows)}).select([])


def copied(table: pa.Table) -> pa.Table:
    """A table in buffers of its own. Arrow shares the memory of the NumPy arrays that it is made from."""
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as stream:
        stream.write_table(table)
    return pa.ipc.open_stream(sink.getvalue()).read_all()

"""Arrow's schemas as bytes, and small helpers for its types."""

import pyarrow as pa

# What Arrow raises when a type cannot hold a value.
CONVERSION_ERRORS = (pa.ArrowException, ArithmeticError, TypeError, ValueError)
TEXT_TYPES = (pa.string(), pa.large_string())


def pack(schema: pa.Schema) -> bytes:
    return bytes(schema.serialize().to_pybytes())


def unpack(packed: bytes) -> pa.Schema:
    return pa.ipc.read_schema(pa.py_buffer(packed))


def is_list(arrow_type: pa.DataType) -> bool:
    tests = (pa.types.is_list, pa.types.is_large_list, pa.types.is_fixed_size_list)
    return any(test(arrow_type) for test in tests)


def value_type(arrow_type: pa.DataType) -> pa.DataType:
    """The type of a column's values, whether or not they are dictionary-encoded."""
    return arrow_type.value_type if pa.types.is_dictionary(arrow_type) else arrow_type


def table_of(columns: list[pa.ChunkedArray], names: list[str], rows: int) -> pa.Table:
    """Like `pa.table`, but a table without columns keeps its number of rows."""
    return pa.table(columns, names=names) if columns else pa.table({"": pa.nulls(rows)}).select([])


def copied(table: pa.Table) -> pa.Table:
    """A table in buffers of its own. Arrow shares the memory of the NumPy arrays that it is made from."""
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as stream:
        stream.write_table(table)
    return pa.ipc.open_stream(sink.getvalue()).read_all()

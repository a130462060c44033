"""A returned DuckDB relation, Arrow dataset or record batch reader, as a stream of Arrow tables."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from refpass.errors import LossyValue, about, brief
from refpass.filters.conditions import is_natural_order
from refpass.values.kinds.protocol import PIECE_BYTES
from refpass.values.type_names import type_name

if TYPE_CHECKING:
    import pyarrow as pa

_RELATIONS = {"duckdb.DuckDBPyRelation", "_duckdb.DuckDBPyRelation"}
_QUERIES = {"pyarrow.RecordBatchReader", "pyarrow.Dataset", "pyarrow.Scanner", *_RELATIONS}
# DuckDB gives Arrow its internal bytes for these, or drops a part of the value.
_CHANGED_BY_DUCKDB = {"time with time zone", "uhugeint", "bit", "bignum", "varint", "variant"}
_NESTED = {"list", "array", "struct", "map", "union"}


def is_query(cls: type) -> bool:
    return not _QUERIES.isdisjoint(map(type_name, cls.__mro__))


def tables_of(query: Any) -> Iterator["pa.Table"]:
    if type_name(type(query)) not in _RELATIONS:
        return _gathered(query)
    for name, column_type in zip(query.columns, query.types, strict=True):
        with about(f"column {brief(name)}"):
            _refuse_changed(column_type)
    return map(_from_duckdb, _gathered(query))


def _gathered(query: Any) -> Iterator["pa.Table"]:
    """Its batches as tables of a useful size. Without any, one empty table keeps the schema."""
    import pyarrow as pa

    scanner = query.scanner() if hasattr(query, "scanner") else query
    reader = scanner.to_reader() if hasattr(scanner, "to_reader") else pa.RecordBatchReader.from_stream(scanner)
    gathered, size, has_yielded = [], 0, False
    for batch in reader:
        gathered.append(batch)
        if (size := size + batch.nbytes) >= PIECE_BYTES:
            yield pa.Table.from_batches(gathered, reader.schema)
            gathered, size, has_yielded = [], 0, True
    if gathered or not has_yielded:
        yield pa.Table.from_batches(gathered, reader.schema)


def _refuse_changed(duckdb_type: Any) -> None:
    if duckdb_type.id in _CHANGED_BY_DUCKDB:
        raise LossyValue(f"Arrow has no {duckdb_type}. Cast it in the query, for example to VARCHAR.")
    for _, child in duckdb_type.children if duckdb_type.id in _NESTED else ():
        if hasattr(child, "id"):  # and not the size of an array
            _refuse_changed(child)


def _from_duckdb(table: "pa.Table") -> "pa.Table":
    """An INTERVAL is a duration. An ENUM has an order, which matters unless it is that of the alphabet."""
    import pyarrow as pa

    from refpass.values.columns.arrow import entries_of

    for number, (name, column) in enumerate(zip(table.column_names, table.columns, strict=True)):
        if pa.types.is_dictionary(column.type) and not is_natural_order(entries_of(column).to_pylist()):
            ordered = pa.dictionary(column.type.index_type, column.type.value_type, ordered=True)
            table = table.set_column(number, name, column.cast(ordered))
        elif pa.types.is_interval(column.type):
            with about(f"column {brief(name)}"):
                table = table.set_column(number, name, _as_durations(column.combine_chunks()))
    return table


def _as_durations(intervals: "pa.Array") -> "pa.Array":
    import numpy as np
    import pyarrow as pa
    import pyarrow.compute as pc

    layout = np.dtype([("months", "i4"), ("days", "i4"), ("nanoseconds", "i8")])
    cells = np.frombuffer(intervals.buffers()[1] or b"", layout, len(intervals), intervals.offset * layout.itemsize)
    is_null = intervals.is_null().to_numpy(zero_copy_only=False)
    if cells["months"][~is_null].any():
        raise LossyValue("an INTERVAL with months has no fixed length. Cast it to VARCHAR in the query.")
    of_days = pc.multiply_checked(pa.array(cells["days"], pa.int64(), is_null), 86_400 * 10**6)
    return pc.add_checked(of_days, cells["nanoseconds"] // 1000).cast(pa.duration("us"))

"""A table as a lazy argument: for Polars, DuckDB or Arrow. Each scans verified copies on the local disk."""

import glob
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from refpass.errors import EmptyData, LossyValue, brief, spooling
from refpass.handoff.annotations import Scan
from refpass.values.columns.arrow import category_order
from refpass.values.dtypes.arrow import CONVERSION_ERRORS, in_microseconds, value_type
from refpass.values.kinds.protocol import join_conflict
from refpass.values.spool import Spool

# DuckDB's default connection is for one thread at a time.
_duckdb_lock = threading.Lock()


def of_spool(spool: Spool, scan: Scan, folder: Path) -> Any:
    if scan is Scan.POLARS:
        import polars as pl

        return pl.scan_ipc([glob.escape(path) for path in spool.files()], hive_partitioning=False)
    if scan is Scan.DATASET:
        import pyarrow.dataset

        return pyarrow.dataset.dataset(spool.files(), spool.schema, format="ipc")
    if scan is Scan.READER:
        files = map(pa.OSFile, spool.files())
        return pa.RecordBatchReader.from_batches(spool.schema, _batches_of(files))
    return _relation_on_disk(spool, folder / "table.parquet")


def of_table(table: pa.Table, scan: Scan) -> Any:
    """For a table that is in memory anyway."""
    if scan is Scan.DATASET:
        import pyarrow.dataset

        return pyarrow.dataset.dataset(table)
    if scan is Scan.READER:
        return table.to_reader()
    import duckdb

    orders: dict[str, list[Any]] = {}
    with _duckdb_lock:
        return _with_types(duckdb.from_arrow(_for_duckdb(table, orders)), table.schema, orders)


def _batches_of(files: Iterator[pa.OSFile]) -> Iterator[pa.RecordBatch]:
    for file in files:
        with file:
            yield from pa.ipc.open_file(file).read_all().to_batches()


def _relation_on_disk(spool: Spool, path: Path) -> Any:
    """From Parquet, since DuckDB holds more and more of an Arrow dataset in memory."""
    import duckdb

    orders: dict[str, list[Any]] = {}
    schema = _for_duckdb(spool.schema.empty_table(), {}).schema
    with spooling(), pq.ParquetWriter(path, schema, compression="none", use_dictionary=False) as writer:
        for table in spool.drain():
            writer.write_table(_for_duckdb(table, orders), row_group_size=2**17)
    with _duckdb_lock:
        return _with_types(duckdb.read_parquet(glob.escape(str(path)), hive_partitioning=False), spool.schema, orders)


def _for_duckdb(table: pa.Table, orders: dict[str, list[Any]]) -> pa.Table:
    """The table in types that DuckDB reads unchanged. `orders` collects the ordered categories."""
    names = table.column_names
    if not names and not table.num_rows:
        raise EmptyData(
            "it has no rows and no columns, and DuckDB needs a column. "
            "Return an empty table with its columns from the producer, or name them with refpass.Read(columns=[...])."
        )
    if len({name.lower() for name in names}) < len(names) or "" in names or not names:
        raise LossyValue(
            f"DuckDB needs columns whose names differ by more than case, and these are {brief(names, 300)}. "
            "Choose some with refpass.Read(columns=[...]), or take a pyarrow.Table."
        )
    columns = []
    for name, column in zip(names, table.columns, strict=True):
        if order := category_order(name, column):
            orders[name] = _common_order(name, orders.get(name, []), order)
        arrow_type = value_type(column.type)
        if "struct<>" in str(arrow_type):
            raise LossyValue(
                f"column {brief(name)} holds only empty dicts, for which DuckDB has no type. "
                "Leave it out with refpass.Read(columns=[...])."
            )
        try:
            if "decimal256" in str(arrow_type):
                raise ValueError("it has more than 38 digits")
            column = column.cast(arrow_type if arrow_type == pa.timestamp("ns") else in_microseconds(arrow_type))
        except CONVERSION_ERRORS as error:
            raise LossyValue(
                f"column {brief(name)}: DuckDB would round {arrow_type} ({brief(str(error))}). "
                "Round it in the producer, or take a pyarrow.Table."
            ) from None
        columns.append(column.cast(pa.int64()) if pa.types.is_duration(arrow_type) else column)
    return pa.table(columns, names=names)


def _common_order(name: str, earlier: list[str], order: list[str]) -> list[str]:
    """That of the piece whose categories include the other's, in the same order."""
    fewer, more = sorted([earlier, order], key=len)
    shared = set(fewer)
    if [each for each in more if each in shared] != fewer:
        raise join_conflict(name, [f"ordered as {brief(each)}" for each in (earlier, order)])
    return more


def _with_types(relation: Any, schema: pa.Schema, orders: dict[str, list[Any]]) -> Any:
    """Parquet has no durations and no order of categories."""
    expressions = []
    for field in schema:
        name = expression = _quoted(field.name, '"')
        if field.name in orders:
            categories = ", ".join(_quoted(each, "'") for each in orders[field.name])
            expression = f"CAST({name} AS ENUM ({categories}))"
        elif pa.types.is_duration(value_type(field.type)):
            expression = f"to_microseconds({name})"
        expressions.append(f"{expression} AS {name}")
    return relation.project(", ".join(expressions))


def _quoted(text: str, mark: str) -> str:
    return mark + text.replace(mark, 2 * mark) + mark

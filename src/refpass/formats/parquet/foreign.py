"""A Parquet file that another tool wrote, with the values that it had there."""

import os
from collections.abc import Iterator

import pyarrow as pa
import pyarrow.parquet as pq

from refpass.errors import CorruptData, LossyValue, brief
from refpass.filters.read import Read
from refpass.values.dtypes.arrow import CONVERSION_ERRORS


def read(path: str, wanted: Read) -> Iterator[pa.Table]:
    """One row group at a time. There is at least one table."""
    try:
        # Spark and Hive write times as INT96. In nanoseconds, Arrow would wrap those after 2262 around.
        with pq.ParquetFile(path) as file, pq.ParquetFile(path, coerce_int96_timestamp_unit="us") as in_microseconds:
            _refuse_raw_columns(file, wanted)
            start = 0
            for table in _row_groups(file, in_microseconds):
                yield _with_range_index(table, start, file.metadata.num_rows)
                start += table.num_rows
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError, OSError) as error:
        raise CorruptData(
            f"{os.path.basename(path)} is not valid Parquet ({brief(str(error))}). Fix the file."
        ) from None


def _refuse_raw_columns(file: pq.ParquetFile, wanted: Read) -> None:
    """Arrow would give the bytes of an interval, and the ordinal number of a period."""
    intervals = [column.path.partition(".")[0] for column in file.schema if column.converted_type == "INTERVAL"]
    of_pandas = (file.schema_arrow.pandas_metadata or {}).get("columns", ())
    periods = [column["name"] for column in of_pandas if str(column.get("numpy_type")).startswith("period[")]
    if raw := [name for name in (*intervals, *periods) if wanted.columns is None or name in wanted.labels()]:
        raise LossyValue(
            f"column {brief(raw[0])} of the file holds intervals or periods, which Arrow cannot read. "
            "Leave it out with refpass.Read(columns=[...]), or take the file as a Path."
        )


def _row_groups(file: pq.ParquetFile, in_microseconds: pq.ParquetFile) -> Iterator[pa.Table]:
    if not file.num_row_groups:
        yield file.schema_arrow.empty_table()
    has_int96 = file.schema_arrow != in_microseconds.schema_arrow
    for number in range(file.num_row_groups):
        table = in_microseconds.read_row_group(number)
        yield file.read_row_group(number) if has_int96 and _fits(table, file.schema_arrow) else table


def _fits(table: pa.Table, schema: pa.Schema) -> bool:
    try:
        table.cast(schema)
    except CONVERSION_ERRORS:
        return False
    return True


def _with_range_index(table: pa.Table, start: int, rows: int) -> pa.Table:
    """pandas makes a range of evenly spaced ids, and keeps that only in the file's metadata."""
    for index in (table.schema.pandas_metadata or {}).get("index_columns", ()):
        is_named_range = isinstance(index, dict) and index.get("name") is not None
        ids = range(index["start"], index["stop"], index["step"]) if is_named_range else None
        if ids is not None and len(ids) == rows and str(index["name"]) not in table.column_names:
            table = table.append_column(str(index["name"]), pa.array(ids[start : start + table.num_rows], pa.int64()))
    return table

"""A file without rows, for a folder whose parts differ in schema.

DuckDB and Arrow take the schema of a folder from its first file. Without a word, they drop the other files' further
columns, and DuckDB rounds their floats if the first has integers.
"""

from functools import partial

import pyarrow as pa

from refpass.formats.checksums import Sink
from refpass.formats.parquet import writing
from refpass.formats.protocol import Part, WriteStats
from refpass.values.dtypes.arrow import CONVERSION_ERRORS, change_leaves, value_type
from refpass.values.kinds.arrow import common_type


def for_parts(file_columns: list[tuple[tuple[str, pa.DataType], ...]]) -> Part | None:
    """None if the first part's columns hold the values of all parts."""
    if len(file_columns) < 2:
        return None
    types: dict[str, list[pa.DataType]] = {}
    for columns in file_columns:
        for name, arrow_type in columns:
            types.setdefault(name, []).append(change_leaves(arrow_type, _as_in_parquet))
    common = {name: _common_type_or_text(found) for name, found in types.items()}
    if common == {name: types[name][0] for name, _ in file_columns[0]}:
        return None
    return partial(_write, pa.schema(common))


def _as_in_parquet(arrow_type: pa.DataType) -> pa.DataType:
    arrow_type = value_type(arrow_type)
    return pa.timestamp(arrow_type.unit, "UTC") if getattr(arrow_type, "tz", None) else arrow_type


def _common_type_or_text(types: list[pa.DataType]) -> pa.DataType:
    """Text if there is none, so that no reader takes "007" for a number."""
    try:
        return common_type(types)
    except CONVERSION_ERRORS:
        return pa.string()


def _write(schema: pa.Schema, sink: Sink) -> WriteStats:
    writing.write_tables([schema.empty_table()], sink)
    return WriteStats(0, [])

"""The type of each column as people think of it, so that two ordinary days of one table compare as equal.

A column has a list of the types that it may be called. Floats that are all whole, with gaps, may be integers that
pandas has widened. A column that is all missing has no type. Categories, units and a decimal's width are left out.
"""

import datetime as dt
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from refpass.values import models, plain, tables
from refpass.values.columns import records
from refpass.values.columns.encoded import is_internal, label_of, to_array
from refpass.values.dtypes.arrow import is_list, value_type
from refpass.values.type_names import is_missing, type_name

_INTEGER_OR_FLOAT = ["double", "int64"]
_NAMES = {
    int: "int64",
    float: "double",
    str: "string",
    bytes: "binary",
    Decimal: "decimal",
    dt.date: "date",
    dt.timedelta: "duration",
    dt.time: "time",
    dict: "struct",
}


def of_table(value: Any) -> dict[str, list[str]]:
    """For a table or a list."""
    if not tables.is_table(value):
        columns = _columns_of_list(value)
        return dict(pair for label, cells in columns.items() for pair in _with_fields(str(label), cells))
    kind = tables.kind_of(value)
    encoded = kind.encode(value)
    found: dict[str, list[str]] = {}
    for name, data in encoded.columns.items():
        if is_internal(name, encoded.layout):
            continue
        column = data if isinstance(data, pa.ChunkedArray) else pa.chunked_array([to_array(data)])
        label = name if label_of(name, encoded.layout) is None else str(label_of(name, encoded.layout))
        if name.startswith("__index_level_"):  # an index without a name, which any filter leaves behind
            continue
        if kind.is_coded(encoded.layout, name):
            found[label] = _of_cells(kind.decode_cells(column, encoded.layout, name))
        else:
            found |= _of_column(label, column)
    return found


def _with_fields(name: str, cells: list[Any]) -> Iterator[tuple[str, list[str]]]:
    """A column of records. Where its dicts all have the same keys, those are fields, and else they are data."""
    types = _of_cells(cells)
    yield name, types
    present = [cell for cell in cells if type(cell) is dict] if types == ["struct"] else []
    if present and all(cell.keys() == present[0].keys() for cell in present):
        for key in present[0]:
            yield from _with_fields(f"{name}.{key}", [cell[key] for cell in present])


def _columns_of_list(rows: list[Any]) -> dict[Any, list[Any]]:
    if rows and all(isinstance(row, tuple) for row in rows):
        rows = [dict(zip(getattr(row, "_fields", range(len(row))), row, strict=True)) for row in rows]
    if all(map(models.is_record, rows)):
        return records.to_columns(plain.without_models(rows) if set(map(type, rows)) - {dict} else rows)
    return {"value": rows}


def combine(one: list[str], other: list[str]) -> list[str]:
    """The type of a column from those that it has in two pieces."""
    if not one or not other:
        return one or other
    if {*one, *other} <= set(_INTEGER_OR_FLOAT) and set(one).isdisjoint(other):
        return _INTEGER_OR_FLOAT
    mixed = sorted({*one[0].split(" | "), *other[0].split(" | ")})
    return [each for each in one if each in other] or [" | ".join(mixed)]


def _of_column(name: str, column: pa.ChunkedArray) -> Iterator[tuple[str, list[str]]]:
    arrow_type = value_type(column.type)
    if pa.types.is_floating(arrow_type) and arrow_type != pa.float16():
        yield name, _of_floats(column.cast(arrow_type))
    elif column.null_count == len(column):
        yield name, []
    elif is_list(arrow_type):
        yield name, ["list"]
        yield from _of_column(f"{name}[]", pc.list_flatten(column))
    elif pa.types.is_struct(arrow_type):
        yield name, ["struct"]
        for field, member in zip(arrow_type, column.flatten(), strict=True):
            yield from _of_column(f"{name}.{field.name}", member)
    elif pa.types.is_timestamp(arrow_type):
        yield name, ["timestamp with zone" if arrow_type.tz else "timestamp"]
    elif pa.types.is_temporal(arrow_type) or pa.types.is_decimal(arrow_type):
        yield name, [str(arrow_type).partition("[")[0].partition("(")[0].rstrip("0123456789")]
    else:
        yield name, [str(arrow_type).removeprefix("large_")]


def _of_floats(column: pa.ChunkedArray) -> list[str]:
    present = column.filter(pc.invert(pc.is_null(column, nan_is_null=True)))
    if not len(present):
        return []
    is_widened = len(present) < len(column) and pc.all(pc.equal(present, pc.floor(present))).as_py()
    return _INTEGER_OR_FLOAT if is_widened else [str(column.type)]


def _of_cells(cells: list[Any]) -> list[str]:
    samples = {type(cell): cell for cell in cells if not is_missing(cell)}
    found: list[str] = []
    for cls, cell in samples.items():
        name = _NAMES.get(cls) or type_name(cls)
        if isinstance(cell, dt.datetime):
            name = "timestamp with zone" if cell.tzinfo else "timestamp"
        found = combine(found, [{"numpy.float64": "double", "numpy.int64": "int64"}.get(name, name)])
    return found

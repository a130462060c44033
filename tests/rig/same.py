"""What the tests mean by "exactly": two values have the same picture of types, labels, order and bits."""

import datetime as dt
from collections import deque

import numpy as np
import pandas as pd
import pyarrow as pa


def assert_same(actual, expected):
    assert picture(actual) == picture(expected)


def picture(value):
    name = f"{type(value).__module__.partition('.')[0]}.{type(value).__name__}"
    if isinstance(value, tuple) and hasattr(value, "_fields"):  # a driver's row comes back as a named tuple
        name = f"{type(value).__name__}{value._fields}"
    return name, _content(value, name)


def _content(value, name):
    if isinstance(value, dict):
        return [(picture(key), picture(item)) for key, item in value.items()]
    if isinstance(value, list | tuple | deque):
        return list(map(picture, value))
    if isinstance(value, set | frozenset):
        return sorted(map(str, map(picture, value)))
    if isinstance(value, pd.DataFrame):
        columns = [_column(column) for _, column in value.items()]
        return picture(value.columns), picture(value.index), columns, picture(value.attrs)
    if isinstance(value, pd.Series):
        return picture(value.name), picture(value.index), _column(value)
    if isinstance(value, pd.Index):
        levels = [_column(value.get_level_values(n)) for n in range(value.nlevels)]
        return picture(list(value.names)), levels, getattr(value, "freq", None)
    if isinstance(value, np.ndarray):
        return value.dtype, value.shape, picture(value.tolist()) if value.dtype.hasobject else value.tobytes()
    if isinstance(value, pa.Table | pa.RecordBatch):
        return value.schema, value.schema.metadata, [picture(column.to_pylist()) for column in value.columns]
    if name in ("polars.DataFrame", "polars.Series"):
        frame = value.to_frame() if name == "polars.Series" else value
        return frame.schema, picture(frame.rows())
    if isinstance(value, dt.datetime | dt.time) and value is not pd.NaT:
        zone = getattr(value.tzinfo, "key", getattr(value.tzinfo, "zone", None))
        return value.isoformat(), value.fold, None if zone == "UTC" else zone, getattr(value, "unit", None)
    return hex(value) if type(value) is int else repr(value)


def _column(column):
    dtype = column.dtype
    categories = (picture(dtype.categories.tolist()), dtype.ordered) if isinstance(dtype, pd.CategoricalDtype) else None
    return str(dtype), getattr(dtype, "storage", None), categories, picture(column.tolist())

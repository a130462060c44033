"""Python objects as the Arrow column that an outside reader should see: the same values, in one ordinary type.

It forgets what only Python knows, such as a decimal's scale, a time's zone, or that a list was a tuple.
"""

import datetime as dt
import enum
from collections import deque
from collections.abc import Callable
from decimal import Decimal
from itertools import accumulate, chain
from typing import Any
from uuid import UUID

import numpy as np
import pyarrow as pa

from refpass.values import models, plain
from refpass.values.dtypes.arrow import CONVERSION_ERRORS, from_python
from refpass.values.type_names import is_missing, is_subclass, type_name

# Parquet readers limit the depth of a schema.
MAX_NESTING = 8
# Dicts with more keys than this among them are lookups. As a struct they would be nearly all nulls.
_MAX_FIELDS = 1000
_TEXT_IN_A_MODEL = ("pathlib.PurePath", "ipaddress._IPAddressBase", "pydantic.AnyUrl", "pydantic_core.Url")
_FAMILIES: list[type] = [bool, int, float, str, bytes, Decimal, dt.datetime, dt.date, dt.time, dt.timedelta, list, dict]


def column(cells: list[Any]) -> pa.Array | None:
    """None if the cells have no single type."""
    try:
        return _column(cells, 0)
    except CONVERSION_ERRORS:
        return None


def _column(cells: list[Any], depth: int) -> pa.Array:
    changes = {cls: change for cls in set(map(type, cells)) if (change := _change_for(cls))}
    if changes:
        return _column([changes[type(cell)](cell) if type(cell) in changes else cell for cell in cells], depth)
    if not _families(cells) <= {int, float}:  # among numbers, NaN is a value
        cells = [None if is_missing(cell) or (type(cell) is Decimal and cell.is_nan()) else cell for cell in cells]
    families = _families(cells)
    if not families:
        return pa.nulls(len(cells))
    if families == {int}:
        return _integers(cells)
    if families == {int, float}:
        return pa.array(cells, pa.float64())  # Arrow refuses an integer that a float would round
    if families <= {int, Decimal}:
        return _decimals(cells)
    if len(families) > 1 or depth > MAX_NESTING:
        raise TypeError("no single type")

    (family,), is_null = families, pa.array([cell is None for cell in cells])
    present = [cell for cell in cells if cell is not None]
    if family is list:
        offsets = [0, *accumulate(len(cell or ()) for cell in cells)]
        return pa.ListArray.from_arrays(offsets, _column(list(chain.from_iterable(present)), depth + 1), mask=is_null)
    if family is dict:
        keys = list(dict.fromkeys(chain.from_iterable(present)))
        if not 0 < len(keys) <= _MAX_FIELDS or not all(type(key) is str and "\0" not in key for key in keys):
            raise TypeError("no struct")
        members = [_column([cell.get(key) if cell else None for cell in cells], depth + 1) for key in keys]
        return pa.StructArray.from_arrays(members, keys, mask=is_null)
    array = from_python(cells, _time_type(family, present))
    return array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array


def _families(cells: list[Any]) -> set[type]:
    found = set()
    for cls in set(map(type, cells)) - {type(None)}:
        family = next((each for each in _FAMILIES if issubclass(cls, each)), None)
        if family is None:
            raise TypeError(f"Arrow has no {type_name(cls)}")
        found.add(family)
    return found


def _change_for(cls: type) -> Callable[[Any], Any] | None:
    """What makes a cell of this class into one of the families."""
    if issubclass(cls, enum.Enum):
        return lambda member: member.value
    if models.is_model(cls):
        return models.fields
    if issubclass(cls, tuple | set | frozenset | deque | range):
        return list
    if issubclass(cls, np.ndarray | np.generic):
        return _from_numpy
    if issubclass(cls, UUID):
        return str
    by_name: dict[str, Callable[[Any], Any]] = {
        "pandas.NAType": lambda _: None,
        "pandas.NaTType": lambda _: None,
        "pandas.Interval": lambda interval: {"left": interval.left, "right": interval.right},
        "pandas.Period": str,
        "bytearray": bytes,
        "memoryview": plain.as_plain,
    }
    return str if is_subclass(cls, *_TEXT_IN_A_MODEL) else by_name.get(type_name(cls))


def _from_numpy(value: Any) -> Any:
    if value.dtype.names and not value.ndim:
        return {name: value[name] for name in value.dtype.names}
    if value.dtype.char in "gG":
        raise TypeError("Arrow has no long double")
    if value.dtype.kind not in "Mm":
        return value.tolist()
    import pandas as pd  # `tolist` would turn nanoseconds into an integer

    return list(value) if value.ndim else (pd.Timestamp if value.dtype.kind == "M" else pd.Timedelta)(value)


def _integers(cells: list[Any]) -> pa.Array:
    for arrow_type in (pa.int64(), pa.uint64()):
        try:
            return pa.array(cells, arrow_type)
        except CONVERSION_ERRORS:
            continue
    return _decimals(cells)


def _decimals(cells: list[Any]) -> pa.Array:
    numbers = [Decimal(cell) for cell in cells if cell is not None]
    scale = max(0, *{-int(number.as_tuple().exponent) for number in numbers})
    digits = max(0, *{number.adjusted() + 1 for number in numbers}) + scale
    return pa.array(cells, pa.decimal128(38, scale) if digits <= 38 else pa.decimal256(76, scale))


def _time_type(family: type, present: list[Any]) -> pa.DataType | None:
    """None for any other family, whose type Arrow finds by itself."""
    if family not in (dt.datetime, dt.time, dt.timedelta):
        return None
    has_nanoseconds = any(getattr(cell, "nanosecond", 0) or getattr(cell, "nanoseconds", 0) for cell in present)
    unit = "ns" if has_nanoseconds else "us"
    if family is dt.timedelta:
        return pa.duration(unit)
    have_zones = {cell.tzinfo is not None for cell in present}
    if len(have_zones) > 1 or (family is dt.time and any(have_zones)):
        raise TypeError("times with and without a zone")
    return pa.time64("us") if family is dt.time else pa.timestamp(unit, "UTC" if any(have_zones) else None)

"""What a filter compares: each value as a domain, and a key that Python orders exactly within that domain.

This module alone decides which values can be compared, and how. Times are keyed by their nanoseconds, so units and
zones make no difference.
"""

import datetime as dt
import math
import re
from array import array
from collections.abc import Callable, Hashable
from decimal import Decimal
from enum import Enum
from fractions import Fraction
from functools import lru_cache
from typing import Any, NamedTuple
from uuid import UUID

from refpass.values import walk
from refpass.values.type_names import is_a, type_name


class Domain(NamedTuple):
    """Values that can be compared with one another."""

    name: str
    detail: Hashable = None


INTEGER = Domain("integers")
FLOAT = Domain("floats")
FLOAT32 = Domain("32-bit floats")
DECIMAL = Domain("decimals")
TEXT = Domain("text")
BYTES = Domain("bytes")
UUIDS = Domain("UUIDs")
LOCAL_TIME = Domain("dates and times without a zone")
INSTANT = Domain("times with a zone")
TIME_OF_DAY = Domain("times of day")
DURATION = Domain("durations")
LIST = Domain("lists")
_PERIODS = "periods"
_NUMBERS = (INTEGER, FLOAT, FLOAT32, DECIMAL)

# A value as a filter sees it. None stands for every kind of missing value.
Comparable = tuple[Domain, Any]

NANOSECONDS = {"ns": 1, "us": 10**3, "ms": 10**6, "s": 10**9, "m": 60 * 10**9, "h": 3600 * 10**9, "D": 86_400 * 10**9}
_EPOCH = dt.date(1970, 1, 1).toordinal()
_MICROSECOND = dt.timedelta(microseconds=1)
_ISO_DATE = re.compile(r"\d{4}-?\d\d-?\d\d([T ].+)?")
_LARGEST_FLOAT32 = (2 - 2**-23) * 2**127


def of_cell(cell: Any) -> Comparable | None:
    cls: type = type(cell)
    return _reader(cls)(cell)


def of_wanted(value: Any) -> Comparable | None:
    """A value from a filter. A 32-bit float means the number that it prints as, as any float does."""
    if is_a(value, "pyarrow.Scalar"):
        value = value.as_py()
    if is_a(value, "numpy.float32", "numpy.float16"):
        value = float(str(value))
    return of_cell(value)


def nearest_float32(number: float) -> float:
    """One that is too large becomes infinite."""
    return array("f", [number])[0]


def in_domain(wanted: Comparable, domain: Domain) -> Any:
    """The key to compare this domain's keys with, or None if the value cannot be compared with them."""
    own, key = wanted
    if own in _NUMBERS and domain in _NUMBERS:
        return _as_number(key, domain)
    if own == TEXT and domain != TEXT:
        parsed = _parse(key, domain)
        return parsed[1] if parsed and parsed[0] == domain else None
    return key if own == domain else None


def _as_number(number: int | float | Decimal, domain: Domain) -> Any:
    if isinstance(number, int) or domain == INTEGER:
        return number
    if domain == DECIMAL:
        return Decimal(repr(number)) if isinstance(number, float) else number
    if domain == FLOAT32 and -_LARGEST_FLOAT32 <= number <= _LARGEST_FLOAT32:
        return nearest_float32(float(number))
    nearest = float(number)
    if isinstance(number, float) or Decimal(repr(nearest)) == number:
        return nearest
    # No float prints as this decimal, so it lies between two of them.
    neighbour = math.nextafter(nearest, math.inf if Decimal(repr(nearest)) < number else -math.inf)
    if math.isinf(nearest) or math.isinf(neighbour):
        return number
    return (Fraction(nearest) + Fraction(neighbour)) / 2


def _parse(text: str, domain: Domain) -> Comparable | None:
    """Text may stand for a date, a time, a period, a UUID or bytes."""
    import pandas as pd

    try:
        if domain in (LOCAL_TIME, INSTANT):
            return of_cell(pd.Timestamp(text)) if _ISO_DATE.fullmatch(text) else None
        if domain == TIME_OF_DAY:
            return of_cell(dt.time.fromisoformat(text))
        if domain.name == _PERIODS:
            return of_cell(pd.Period(text, str(domain.detail)))
        if domain == UUIDS:
            return of_cell(UUID(text))
        return of_cell(text.encode()) if domain == BYTES else None
    except ValueError:
        return None


@lru_cache(maxsize=256)
def _reader(cls: type) -> Callable[[Any], Comparable | None]:
    if issubclass(cls, Enum):
        return lambda member: of_cell(member.value)
    return next((_READERS[name] for name in map(type_name, cls.__mro__) if name in _READERS), _other)


def _other(value: Any) -> Comparable:
    return Domain(f"{type_name(type(value))} values"), _hashable(value, walk.Walker())


def _hashable(value: Any, walker: walk.Walker) -> Any:
    """So that `in` can look a list or a dict up in a set."""
    value = value.tolist() if is_a(value, "numpy.ndarray") else value
    if isinstance(value, dict | list | tuple):
        members = walker.visit(value, walk.items(value), lambda member: _hashable(member, walker))
        return frozenset(zip(value, members, strict=True)) if isinstance(value, dict) else tuple(members)
    return frozenset(value) if isinstance(value, set) else value


def _nanoseconds(duration: dt.timedelta) -> int:
    return dt.timedelta.__floordiv__(duration, _MICROSECOND) * 1000  # pendulum redefines the operator


def _since_midnight(clock: dt.time | dt.datetime) -> int:
    return (((clock.hour * 60 + clock.minute) * 60 + clock.second) * 10**6 + clock.microsecond) * 1000


def _date(day: dt.date) -> Comparable:
    return LOCAL_TIME, (day.toordinal() - _EPOCH) * NANOSECONDS["D"]


def _datetime(moment: dt.datetime) -> Comparable:
    local, offset = _date(moment)[1] + _since_midnight(moment), moment.utcoffset()
    return (LOCAL_TIME, local) if offset is None else (INSTANT, local - _nanoseconds(offset))


def _numpy_time(value: Any, domain: Domain) -> Comparable | None:
    import numpy as np

    if np.isnat(value):
        return None
    unit, multiple = np.datetime_data(value.dtype)
    if unit not in NANOSECONDS:  # weeks, months and years, or less than a nanosecond
        unit, multiple = "D" if unit in "WMY" else "ns", 1
        value = value.astype(f"{value.dtype.kind}8[{unit}]")
    return domain, int(value.astype("int64")) * multiple * NANOSECONDS[unit]


# By the name of a class or of one of its bases.
_READERS: dict[str, Callable[[Any], Comparable | None]] = {
    **dict.fromkeys(["NoneType", "pandas.NAType", "pandas.NaTType"], lambda _: None),
    **dict.fromkeys(["int", "numpy.integer", "numpy.bool", "numpy.bool_"], lambda v: (INTEGER, int(v))),
    **dict.fromkeys(["float", "numpy.floating"], lambda v: (FLOAT, float(v)) if v == v else None),
    **dict.fromkeys(["numpy.float32", "numpy.float16"], lambda v: (FLOAT32, float(v)) if v == v else None),
    "decimal.Decimal": lambda v: None if v.is_nan() else (DECIMAL, v),
    "str": lambda v: (TEXT, str.__str__(v)),
    **dict.fromkeys(["bytes", "bytearray"], lambda v: (BYTES, bytes(v))),
    "uuid.UUID": lambda v: (UUIDS, v.int),
    "datetime.date": _date,
    "datetime.datetime": _datetime,
    "datetime.time": lambda v: (TIME_OF_DAY, _since_midnight(v)) if v.tzinfo is None else _other(v),
    "datetime.timedelta": lambda v: (DURATION, _nanoseconds(v)),
    "numpy.datetime64": lambda v: _numpy_time(v, LOCAL_TIME),
    "numpy.timedelta64": lambda v: _numpy_time(v, DURATION),
    "pandas.Timestamp": lambda v: _numpy_time(v.asm8, LOCAL_TIME if v.tzinfo is None else INSTANT),
    "pandas.Timedelta": lambda v: _numpy_time(v.asm8, DURATION),
    "pandas.Period": lambda v: (Domain(_PERIODS, v.freqstr), v.ordinal),
    **dict.fromkeys(["list", "tuple", "numpy.ndarray"], lambda v: (LIST, _hashable(v, walk.Walker()))),
}

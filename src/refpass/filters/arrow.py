"""A condition tested on a typed Arrow column. It gives what `Condition.match` gives for the cells, only faster.

Arrow's own comparisons round or refuse when types differ. So each value is first moved to the nearest value below
it that the column's type can hold, and the operator is adjusted if that changed it.
"""

import math
from decimal import Decimal
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from refpass.filters import comparable
from refpass.filters.comparable import NANOSECONDS, Domain
from refpass.filters.conditions import Condition
from refpass.values.columns import cells
from refpass.values.dtypes.arrow import TEXT_TYPES, from_python, value_type

Mask = NDArray[np.bool_]
_KERNELS = {"<": "less", "<=": "less_equal", ">": "greater", ">=": "greater_equal"}
_BINARY_TESTS = (pa.types.is_binary, pa.types.is_large_binary, pa.types.is_fixed_size_binary)


class _Floor(NamedTuple):
    """The largest value of a type that is not above a key. It is None if the type has none so low."""

    value: Any
    is_exact: bool


def domain_of(arrow_type: pa.DataType) -> Domain | None:
    """The domain of the column's cells, or None for a type that Arrow cannot compare."""
    arrow_type = value_type(arrow_type)
    if pa.types.is_integer(arrow_type) or pa.types.is_boolean(arrow_type):
        return comparable.INTEGER
    if pa.types.is_floating(arrow_type):
        return comparable.FLOAT if arrow_type == pa.float64() else comparable.FLOAT32
    if pa.types.is_decimal(arrow_type):
        return comparable.DECIMAL
    if arrow_type in TEXT_TYPES:
        return comparable.TEXT
    if any(test(arrow_type) for test in _BINARY_TESTS):
        return comparable.BYTES
    if pa.types.is_timestamp(arrow_type) or pa.types.is_date32(arrow_type):
        return comparable.INSTANT if getattr(arrow_type, "tz", None) else comparable.LOCAL_TIME
    if pa.types.is_time(arrow_type):
        return comparable.TIME_OF_DAY
    return comparable.DURATION if pa.types.is_duration(arrow_type) else None


def match(column: pa.ChunkedArray, condition: Condition) -> Mask:
    domain, arrow_type = domain_of(column.type), value_type(column.type)
    if domain is None:
        return np.array(condition.match(cells.to_python(column)), bool)
    values = _plain(column)
    is_missing = _to_mask(values.is_null(nan_is_null=True))
    if is_missing.all() or condition.matches_nothing:
        return is_missing & condition.matches_missing
    floors = [_floor(key, arrow_type) for key in condition.keys(domain)]
    if condition.is_ordering:
        found = _compare(values, condition.op, floors[0])
    else:
        members = [floor.value for floor in floors if floor.is_exact]
        if pa.types.is_floating(arrow_type) and 0 in members:  # to Arrow's `is_in`, the two zeros differ
            members += [0.0, -0.0]
        found = _to_mask(pc.is_in(values, value_set=from_python(members, values.type))) != condition.is_negated
    return np.where(is_missing, condition.matches_missing, found)


def may_match(lowest: pa.Array, highest: pa.Array, condition: Condition) -> Mask:
    """For each row group, whether a row between these bounds could match. A bound is null where it is unknown."""
    is_unknown = _to_mask(lowest.is_null())
    domain = domain_of(lowest.type)
    if domain is None or is_unknown.all():
        return np.ones(len(lowest), bool)
    keys = condition.keys(domain)
    if condition.is_negated or condition.matches_missing:  # statistics say nothing about missing values
        return np.ones(len(lowest), bool)
    if not keys:
        return is_unknown
    low, high = _plain(lowest), _plain(highest)
    if condition.is_ordering:
        bound = low if condition.op[0] == "<" else high
        return is_unknown | _compare(bound, condition.op, _floor(keys[0], lowest.type))
    reaches_up = _compare(high, ">=", _floor(min(keys), lowest.type))
    reaches_down = _compare(low, "<=", _floor(max(keys), lowest.type))
    return is_unknown | (reaches_up & reaches_down)


def _plain(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """The column as integers, doubles, decimals or bytes."""
    arrow_type = value_type(column.type)
    column = column.cast(arrow_type)
    if pa.types.is_temporal(arrow_type):
        return column.cast(pa.int32() if arrow_type.bit_width == 32 else pa.int64())
    if pa.types.is_boolean(arrow_type):
        return column.cast(pa.int8())
    if pa.types.is_floating(arrow_type):
        return column.cast(pa.float64())
    return column.cast(pa.large_binary()) if domain_of(arrow_type) in (comparable.TEXT, comparable.BYTES) else column


def _compare(values: pa.ChunkedArray, op: str, floor: _Floor) -> Mask:
    if floor.value is None:
        return np.full(len(values), op[0] == ">")
    if not floor.is_exact:
        op = "<=" if op[0] == "<" else ">"
    return _to_mask(pc.call_function(_KERNELS[op], [values, from_python([floor.value], values.type)[0]]))


def _floor(key: Any, arrow_type: pa.DataType) -> _Floor:
    if isinstance(key, str | bytes):  # UTF-8 sorts as the code points do
        return _Floor(key.encode(errors="surrogatepass") if isinstance(key, str) else key, True)
    if pa.types.is_floating(arrow_type):
        return _float_floor(key)
    if pa.types.is_decimal(arrow_type):
        largest = 10**arrow_type.precision - 1
        steps, is_exact = _integer_floor(key, Fraction(10) ** -arrow_type.scale, -largest, largest)
        return _Floor(None if steps is None else Decimal(f"{steps}e{-arrow_type.scale}"), is_exact)
    step = NANOSECONDS[getattr(arrow_type, "unit", "D")] if pa.types.is_temporal(arrow_type) else 1
    bits = arrow_type.bit_width
    if pa.types.is_unsigned_integer(arrow_type) or pa.types.is_boolean(arrow_type):
        return _integer_floor(key, step, 0, 2**bits - 1)
    return _integer_floor(key, step, -(2 ** (bits - 1)), 2 ** (bits - 1) - 1)


def _integer_floor(key: Any, step: int | Fraction, lowest: int, highest: int) -> _Floor:
    """The key as a whole number of steps."""
    if key < lowest * step:
        return _Floor(None, False)
    if key > highest * step:
        return _Floor(highest, False)
    steps, rest = divmod(key if isinstance(key, int) else Fraction(key), step)
    return _Floor(int(steps), not rest)


def _float_floor(key: Any) -> _Floor:
    try:
        nearest = float(key)
    except OverflowError:
        nearest = math.inf if key > 0 else -math.inf
    return _Floor(math.nextafter(nearest, -math.inf) if nearest > key else nearest, nearest == key)


def _to_mask(truths: pa.ChunkedArray) -> Mask:
    return np.asarray(truths.fill_null(False).to_numpy(zero_copy_only=False), bool)

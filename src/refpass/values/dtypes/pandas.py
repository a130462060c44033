"""pandas dtypes as data that means the same to pandas 2.1 and 3."""

from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa

from refpass.errors import LossyValue
from refpass.values import zones
from refpass.values.dtypes import arrow
from refpass.values.dtypes.numpy import object_array

Dtype: TypeAlias = Any  # NumPy's dtype or an ExtensionDtype, whose attributes depend on its family
_MAX_LISTED_CATEGORIES = 20_000

MASKED = {
    "b": pd.arrays.BooleanArray,
    "i": pd.arrays.IntegerArray,
    "u": pd.arrays.IntegerArray,
    "f": pd.arrays.FloatingArray,
}


def describe(dtype: Dtype, *, pack_categories: bool = False) -> list[Any]:
    """The dtype's family, and then what that family needs."""
    if isinstance(dtype, np.dtype):
        return ["numpy", dtype.str]
    if isinstance(dtype, pd.StringDtype):
        return ["string", dtype.storage.removesuffix("_numpy"), dtype.na_value is not pd.NA]
    if isinstance(dtype, pd.DatetimeTZDtype):
        return ["zoned", dtype.unit, zones.describe(dtype.tz)]
    if isinstance(dtype, pd.CategoricalDtype):
        cells = _packed(dtype.categories) if pack_categories else None
        return ["category", describe(dtype.categories.dtype), cells or dtype.categories.tolist(), bool(dtype.ordered)]
    if isinstance(dtype, pd.ArrowDtype):
        return ["arrow", arrow.pack(pa.schema({"": dtype.pyarrow_dtype}))]
    if isinstance(dtype, pd.PeriodDtype):
        return ["period", dtype.freq]
    if isinstance(dtype, pd.IntervalDtype):
        return ["interval", describe(dtype.subtype), dtype.closed]
    if isinstance(dtype, pd.SparseDtype):
        return ["sparse", describe(dtype.subtype), dtype.fill_value]
    if dtype.construct_array_type() in MASKED.values():
        return ["masked", dtype.numpy_dtype.str]
    raise LossyValue(f"the dtype {dtype} is not one of pandas' own. Convert it with .astype(), or pass exact=False.")


def _packed(categories: pd.Index) -> bytes | None:
    """Very many texts or integers as one compressed Arrow array. Only format version 2 has that."""
    if len(categories) <= _MAX_LISTED_CATEGORIES or categories.inferred_type not in ("string", "integer"):
        return None
    is_plain = categories.dtype != np.dtype(object) or set(map(type, categories)) == {str}
    if not is_plain or describe(categories.dtype)[0] not in ("numpy", "string"):
        return None
    try:
        return arrow.compress(
            pa.array(categories.to_numpy() if isinstance(categories.dtype, np.dtype) else categories.array)
        )
    except UnicodeEncodeError:
        return None


def _categories(cells: list[Any] | bytes, dtype: Dtype) -> pd.Index:
    if not isinstance(cells, bytes):
        return index_of(cells, dtype)
    array = arrow.decompress(cells)
    is_numpy = isinstance(dtype, np.dtype)
    return pd.Index(array.to_numpy() if is_numpy else pd.array(array.to_pandas(), dtype), dtype)


def rebuild(description: list[Any]) -> Dtype:
    family, *details = description
    return _BUILDERS[family](*details)


def index_of(cells: list[Any], dtype: Dtype) -> pd.Index:
    """An Index of exactly these cells. Left to itself, pandas would infer a dtype or make tuples into levels."""
    return pd.Index(object_array(cells) if dtype == np.dtype(object) else cells, dtype, tupleize_cols=False)


def masked(numpy_dtype: np.dtype[Any]) -> Dtype:
    return pd.array(np.empty(0, numpy_dtype)).dtype


def _string(storage: str, nan: bool) -> Dtype:
    try:
        return pd.StringDtype(storage, na_value=np.nan) if nan else pd.StringDtype(storage)
    except TypeError:  # before 2.3, pandas has no `str` dtype and keeps such text as objects
        return np.dtype(object)


_BUILDERS: dict[str, Any] = {
    "numpy": np.dtype,
    "string": _string,
    "zoned": lambda unit, zone: pd.DatetimeTZDtype(unit, zones.for_pandas(zone)),
    "category": lambda of, cells, ordered: pd.CategoricalDtype(_categories(cells, rebuild(of)), ordered),
    "arrow": lambda packed: pd.ArrowDtype(arrow.unpack(packed)[0].type),
    "period": pd.PeriodDtype,
    "interval": lambda of, closed: pd.IntervalDtype(rebuild(of), closed),
    "sparse": lambda of, fill: pd.SparseDtype(rebuild(of), fill),
    "masked": masked,
}

"""One pandas column or index level as an Arrow array, and back."""

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from refpass.errors import LossyValue
from refpass.values import arrow, cells, scalars, zones
from refpass.values.numpy import writable
from refpass.values.pandas import dtypes
from refpass.values.table import to_array

_TEXT = (pa.string(), pa.large_string())


def encode(values: Any) -> tuple[Any, cells.Spec]:
    """Encode a Series or an Index. The data is an Arrow array, or a NumPy array that Arrow can take."""
    description = dtypes.describe(values.dtype)
    try:
        data, spec = _encode(values, description)
    except cells.REFUSALS as error:
        raise LossyValue(
            f"Parquet cannot hold its {values.dtype} values ({error}). Convert it with .astype()."
        ) from None
    return data, spec | {"dtype": description}


def _encode(values: Any, description: list[Any]) -> tuple[Any, cells.Spec]:
    family, array = description[0], values.array
    if family == "numpy" and _is_native(values.dtype):
        return _storable(values.to_numpy()), {}
    if family == "zoned":
        instants = to_array(_storable(array.tz_convert(None).to_numpy()))
        return instants.cast(pa.timestamp(instants.type.unit, zones.for_arrow(description[2]))), {}
    if family == "masked":
        return pa.array(array), {}
    if family == "string":
        try:
            return pa.array(array), {}
        except UnicodeEncodeError:
            return cells.encode(values.tolist())
    if family == "arrow":
        return arrow.encode_column(array.__arrow_array__())
    if family == "period":
        return pa.array(array.asi8, mask=array.isna()), {"coded": True}
    if family == "category":
        data, spec = encode(array.categories)
        entries, codes = _whole(to_array(data)), pa.array(array.codes, mask=array.codes < 0)
        # Only a dictionary of text comes back from Parquet as one, and a wide index suits every part.
        column = (
            entries.take(codes)
            if entries.type not in _TEXT
            else pa.DictionaryArray.from_arrays(codes.cast("int32"), entries)
        )
        return column, {"entries": spec | {"dtype": None}, "coded": bool(spec.get("coded"))}
    return cells.encode(values.tolist())


def _whole(array: Any) -> Any:
    return array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array


def _is_native(dtype: Any) -> bool:
    return bool(dtype.kind in "biufMm" and dtype.itemsize <= 8)


def _storable(array: Any) -> Any:
    """Parquet has no seconds, and many of its readers no 16-bit floats. The wider types hold every value."""
    if array.dtype == "datetime64[s]":
        return to_array(array).cast(pa.timestamp("ms"))
    return array.astype("float32" if array.dtype.char == "e" else array.dtype.newbyteorder("="), copy=False)


def decode(column: Any, spec: cells.Spec) -> Any:
    """A NumPy or extension array."""
    family, dtype = spec["dtype"][0], dtypes.rebuild(spec["dtype"])
    if family == "numpy" and _is_native(dtype):
        return writable(column, dtype)
    if family == "zoned":
        return (
            pd.array(writable(column, f"datetime64[{dtype.unit}]"), copy=False).tz_localize("UTC").tz_convert(dtype.tz)
        )
    if family == "masked":
        return to_masked(column, dtype.numpy_dtype)
    if family == "string" and "cells" not in spec:
        if isinstance(dtype, pd.StringDtype):
            # Before 2.2, pandas takes Arrow's small strings only.
            return dtype.__from_arrow__(column.cast(pa.array(pd.array([""], dtype)).type))
        spec = spec | {"missing": np.nan}
    if family == "arrow":
        return pd.arrays.ArrowExtensionArray(arrow.decode_column(column, dtype.pyarrow_dtype, spec))
    if family == "period":
        return pd.arrays.PeriodArray(writable(column.fill_null(pd.NaT.value), "int64"), dtype=dtype)
    if family == "category":
        return _decode_categorical(column, dtype, spec["entries"] | {"dtype": spec["dtype"][1]})
    if column.type in _TEXT and spec.keys() <= {"dtype", "label", "hidden"}:
        return writable(column, object)
    objects = scalars.object_array(cells.decode(column, spec))
    return objects.astype(dtype, copy=False) if isinstance(dtype, np.dtype) else pd.array(objects, dtype)


def decode_cells(column: Any, spec: cells.Spec) -> list[Any]:
    return list(decode(column, spec))


def order_of(spec: cells.Spec) -> list[Any] | None:
    family, *details = spec["dtype"]
    return list(details[1]) if family == "category" and details[2] else None


def to_masked(column: Any, numpy_dtype: Any) -> Any:
    """Built from values and mask, because other ways take NaN for a missing value."""
    filled = column.fill_null(pa.scalar(np.dtype(numpy_dtype).type(0)))
    return dtypes.MASKED[np.dtype(numpy_dtype).kind](writable(filled, numpy_dtype), writable(column.is_null(), bool))


def _decode_categorical(column: Any, dtype: Any, spec: cells.Spec) -> Any:
    """The file holds values, not codes, so each distinct one is looked up among the categories."""
    if column.null_count == len(column):
        return pd.Categorical.from_codes(np.full(len(column), -1), dtype=dtype)
    found = (column if pa.types.is_dictionary(column.type) else column.dictionary_encode()).combine_chunks()
    entries = decode(pa.chunked_array([found.dictionary]), spec)
    code_of = {cell: code for code, cell in enumerate(dtype.categories)}
    codes = np.array([*(code_of[cell] for cell in pd.Series(entries, dtype=entries.dtype)), -1])
    return pd.Categorical.from_codes(codes[found.indices.fill_null(-1).to_numpy()], dtype=dtype)

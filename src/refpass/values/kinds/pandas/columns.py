"""One pandas column or index level as an Arrow array, and back."""

from collections.abc import Hashable
from contextlib import suppress
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from refpass.errors import LossyValue
from refpass.values import zones
from refpass.values.columns import arrow, cells
from refpass.values.columns.encoded import ColumnSpec, EncodedColumn, to_array, to_numpy
from refpass.values.dtypes import pandas as dtypes
from refpass.values.dtypes.arrow import CONVERSION_ERRORS, TEXT_TYPES, value_type, without_offset
from refpass.values.dtypes.numpy import Array, object_array
from refpass.values.kinds.arrow import column_traits
from refpass.values.kinds.protocol import ColumnTraits

Column: TypeAlias = "pd.Series | pd.Index"
Values: TypeAlias = "Array | pd.api.extensions.ExtensionArray"


def encode(values: Column) -> EncodedColumn:
    """Encode a Series or an Index."""
    description = dtypes.describe(values.dtype, pack_categories=True)
    try:
        return _encode(values, description).with_spec(dtype=description)
    except CONVERSION_ERRORS as error:
        raise LossyValue(
            f"Parquet cannot hold its {values.dtype} values ({error}). Convert it with .astype()."
        ) from None


def _encode(values: Column, description: list[Any]) -> EncodedColumn:
    family, array = description[0], values.array
    if family == "numpy" and _is_native(values.dtype):
        return EncodedColumn(_storable(values.to_numpy()), {})
    if family == "zoned":
        instants = with_zone(values)
        return EncodedColumn(instants.cast(without_offset(instants.type)), {})
    if family in ("masked", "string"):
        with suppress(UnicodeEncodeError):
            return EncodedColumn(pa.array(array), {})
    if family == "arrow":
        return arrow.encode_column(array.__arrow_array__())
    if family == "period":
        return EncodedColumn(pa.array(array.asi8, mask=array.isna()), {"coded": True})
    if family == "category":
        column = _encode_categorical(array)
        return column.with_spec(version=2) if isinstance(description[2], bytes) else column
    if family == "sparse" and _is_plain_sparse(values.dtype):
        return EncodedColumn(_Dense(array), {})
    return cells.encode(values.tolist())


def with_zone(values: Column) -> pa.Array:
    instants = to_array(_storable(values.array.tz_convert(None).to_numpy()))
    return instants.cast(pa.timestamp(instants.type.unit, zones.for_arrow(zones.describe(values.dtype.tz))))


def _encode_categorical(array: pd.Categorical) -> EncodedColumn:
    data, spec, shown, _ = encode(array.categories)
    entries, codes = _whole(to_array(data)), pa.array(array.codes, mask=array.codes < 0)
    # Only a dictionary of text comes back from Parquet as one, and a wide index suits every part.
    is_text = entries.type in TEXT_TYPES
    column = pa.DictionaryArray.from_arrays(codes.cast("int32"), entries) if is_text else entries.take(codes)
    own = {"entries": spec | {"dtype": None}, "coded": bool(spec.get("coded"))}
    return EncodedColumn(column, own, None if shown is None else shown.take(codes))


def _is_plain_sparse(dtype: dtypes.Dtype) -> bool:
    """Whether its dense form has the dtype of its values. It would not for integers that are filled with NaN."""
    subtype = dtype.subtype
    if subtype.char not in "?bBhHiIlLqQfd" or dtype.fill_value is pd.NA:
        return False
    return bool(subtype.kind == "f" or not pd.isna(dtype.fill_value))


class _Dense:
    """A sparse column that is made dense a slice at a time."""

    def __init__(self, array: Any) -> None:
        self._array, self.nbytes = array, len(array) * array.dtype.subtype.itemsize

    def __getitem__(self, rows: slice) -> pa.Array:
        start, stop, _ = rows.indices(len(self._array))
        positions = self._array.sp_index.to_int_index().indices
        first, last = np.searchsorted(positions, [start, stop])
        dense = np.full(max(stop - start, 0), self._array.fill_value, self._array.dtype.subtype)
        dense[positions[first:last] - start] = self._array.sp_values[first:last]
        return pa.array(dense)


def _whole(array: pa.Array | pa.ChunkedArray) -> pa.Array:
    return array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array


def _is_native(dtype: dtypes.Dtype) -> bool:
    return bool(dtype.kind in "biufMm" and dtype.itemsize <= 8)


def _storable(array: Array) -> pa.Array | Array:
    """Parquet has no seconds, and many of its readers no 16-bit floats. The wider types hold every value."""
    if array.dtype == "datetime64[s]":
        return to_array(array).cast(pa.timestamp("ms"))
    return array.astype("float32" if array.dtype.char == "e" else array.dtype.newbyteorder("="), copy=False)


def decode(column: pa.ChunkedArray, spec: ColumnSpec) -> Values:
    """A NumPy or extension array."""
    family, dtype = spec["dtype"][0], dtypes.rebuild(spec["dtype"])
    if family == "numpy" and _is_native(dtype):
        return to_numpy(column, dtype)
    if family == "zoned":
        return (
            pd.array(to_numpy(column, f"datetime64[{dtype.unit}]"), copy=False).tz_localize("UTC").tz_convert(dtype.tz)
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
        return pd.arrays.PeriodArray(to_numpy(column.fill_null(pd.NaT.value), "int64"), dtype=dtype)
    if family == "sparse" and "cells" not in spec and "missing" not in spec and _is_plain_sparse(dtype):
        return pd.arrays.SparseArray(to_numpy(column, dtype.subtype), dtype=dtype)
    if family == "category" and isinstance(spec["dtype"][2], bytes):
        return _decode_many_categories(column, dtype)
    if family == "category":
        return _decode_categorical(column, dtype, spec["entries"] | {"dtype": spec["dtype"][1]})
    if column.type in TEXT_TYPES and spec.keys().isdisjoint({"cells", "missing"}):
        return to_numpy(column, object)
    objects = object_array(cells.decode(column, spec))
    return objects.astype(dtype, copy=False) if isinstance(dtype, np.dtype) else pd.array(objects, dtype)


def is_coded(spec: ColumnSpec) -> bool:
    if spec["dtype"][0] == "arrow":
        return isinstance(_arrow_type(spec), pa.BaseExtensionType)
    return bool(spec.get("coded"))


def category_order(spec: ColumnSpec) -> list[Any] | None:
    family, *details = spec["dtype"]
    if "dictionary" in spec:
        return cells.to_python(arrow.ordered_entries(_arrow_type(spec), spec))
    return dtypes.rebuild(spec["dtype"]).categories.tolist() if family == "category" and details[2] else None


def _arrow_type(spec: ColumnSpec) -> pa.DataType:
    return dtypes.rebuild(spec["dtype"]).pyarrow_dtype


def traits(label: Hashable, column: Column) -> ColumnTraits | None:
    dtype = column.dtype
    if isinstance(dtype, pd.ArrowDtype):
        return column_traits(label, column.array.__arrow_array__())
    if isinstance(dtype, pd.CategoricalDtype) and dtype.ordered:
        return ColumnTraits(label, category_order=dtype.categories.tolist())
    return ColumnTraits(label, is_float32=True) if str(dtype).lower() in ("float16", "float32") else None


def to_masked(column: pa.ChunkedArray, numpy_dtype: np.dtype[Any]) -> Values:
    """Built from values and mask, because other ways take NaN for a missing value."""
    filled = column.fill_null(pa.scalar(np.dtype(numpy_dtype).type(0)))
    return dtypes.MASKED[np.dtype(numpy_dtype).kind](to_numpy(filled, numpy_dtype), to_numpy(column.is_null(), bool))


def _decode_many_categories(column: pa.ChunkedArray, dtype: pd.CategoricalDtype) -> Values:
    """A file's dictionary is usually the categories themselves, and its indices are then the codes."""
    entries = _whole(to_array(encode(dtype.categories).data)).cast(value_type(column.type))
    codes = []
    for chunk in column.chunks if pa.types.is_dictionary(column.type) else ():
        is_same = chunk.dictionary.equals(entries)
        codes.append(chunk.indices if is_same else pc.index_in(chunk.dictionary, entries).take(chunk.indices))
    found = pa.chunked_array(codes, pa.int32()) if pa.types.is_dictionary(column.type) else pc.index_in(column, entries)
    return pd.Categorical.from_codes(to_numpy(found.fill_null(-1), "int32"), dtype=dtype)


def _decode_categorical(column: pa.ChunkedArray, dtype: pd.CategoricalDtype, spec: ColumnSpec) -> Values:
    """The file holds values, not codes, so each distinct one is looked up among the categories."""
    if column.null_count == len(column):
        return pd.Categorical.from_codes(np.full(len(column), -1), dtype=dtype)
    found = (column if pa.types.is_dictionary(column.type) else column.dictionary_encode()).combine_chunks()
    entries = decode(pa.chunked_array([found.dictionary]), spec)
    code_of = {cell: code for code, cell in enumerate(dtype.categories)}
    codes = np.array([*(code_of[cell] for cell in pd.Series(entries, dtype=entries.dtype)), -1])
    return pd.Categorical.from_codes(codes[found.indices.fill_null(-1).to_numpy()], dtype=dtype)

"""pandas to and from Arrow and records, keeping every value."""

import datetime as dt
from collections.abc import Hashable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from refpass.errors import LossyValue, about, brief
from refpass.values.columns import cells, records
from refpass.values.columns.encoded import to_array, unique_names
from refpass.values.columns.records import Record
from refpass.values.dtypes.arrow import CONVERSION_ERRORS, table_of
from refpass.values.dtypes.numpy import object_array
from refpass.values.kinds.pandas import columns
from refpass.values.kinds.pandas.columns import Column, Values
from refpass.values.kinds.pandas.frames import Data, assemble

_TYPED = (str, int, float, np.generic, dt.datetime, dt.timedelta)


def labelled_columns(value: Data, *, exact: bool) -> list[tuple[Hashable, Column]]:
    """The columns, after those levels of the index that are data and not just row numbers."""
    if isinstance(value, pd.Series):
        own = [("value" if value.name is None else value.name, value)]
    else:
        own = list(value.items())
    taken = dict(own)
    levels = []
    for n, label in enumerate(value.index.names):
        level = value.index.get_level_values(n)
        if label is None:
            if not exact or _is_row_numbers(value.index):
                continue
            label = "index" if value.index.nlevels == 1 else f"level_{n}"
        if label not in taken:
            levels.append((label, level))
        elif not taken[label].array.equals(level.array):
            levels.append((f"{label}_index", level))
    return levels + own


def _is_row_numbers(index: pd.Index) -> bool:
    if index.nlevels > 1:
        return False
    level = index.get_level_values(0)
    return bool(level.dtype.kind in "iu" or level.empty)


def to_arrow(value: Data, *, exact: bool = True) -> pa.Table:
    labelled = labelled_columns(value, exact=exact)
    arrays = [_column_to_arrow(column, label, exact) for label, column in labelled]
    names = unique_names(label for label, _ in labelled)
    return table_of(arrays, names, len(value))


def _column_to_arrow(column: Column, label: Hashable, exact: bool) -> pa.Array:
    if isinstance(column.dtype, pd.ArrowDtype):
        return column.array.__arrow_array__()
    if column.dtype != np.dtype(object):
        with suppress(LossyValue):  # a dtype from another library may still have plain cells
            if isinstance(column.dtype, pd.DatetimeTZDtype):
                return columns.with_zone(column)
            encoded = columns.encode(column)
            if not encoded.spec.get("coded"):
                is_ordered = exact and isinstance(column.dtype, pd.CategoricalDtype) and column.dtype.ordered
                return _ordered(column.array) if is_ordered else to_array(encoded.data)
    return cells.to_arrow(column.tolist(), label, exact=exact)


def _ordered(array: pd.Categorical) -> pa.Array:
    entries = pa.table({"": to_array(columns.encode(array.categories).data)})[0].combine_chunks()
    return pa.DictionaryArray.from_arrays(pa.array(array.codes, pa.int32(), array.codes < 0), entries, ordered=True)


def to_records(value: Data, *, for_json: bool) -> list[Record]:
    """A missing value in a typed column is None. NaN stays NaN in a float column, except for JSON."""
    labelled = labelled_columns(value, exact=not for_json)
    lists = []
    for _, column in labelled:
        items = column.tolist()
        if not _keeps_missing_markers(column, for_json):
            for row in np.flatnonzero(column.isna()):
                items[row] = None
        lists.append(items)
    return records.from_columns([label for label, _ in labelled], lists, len(value))


def _keeps_missing_markers(column: Column, for_json: bool) -> bool:
    if not isinstance(column.dtype, np.dtype):
        return False
    if column.dtype.kind == "O":  # pandas 2 holds text as objects, with NaN for a missing value
        return not for_json or pd.api.types.infer_dtype(column) != "string"
    return column.dtype.kind == "c" or (column.dtype.kind == "f" and not for_json)


def from_arrow(table: pa.Table) -> pd.DataFrame:
    arrays = []
    for name, column in zip(table.column_names, table.columns, strict=True):
        with about(f"column {brief(name)}"):
            arrays.append(_column_from_arrow(column))
    return _frame(arrays, table.column_names, table.num_rows)


def _column_from_arrow(column: pa.ChunkedArray) -> Values:
    """`to_pandas` would turn integers with nulls into floats, also inside lists, and merge NaN with null."""
    arrow_type = column.type
    if column.null_count and _needs_a_mask(column):
        return columns.to_masked(column, arrow_type.to_pandas_dtype())
    if pa.types.is_nested(arrow_type) or isinstance(arrow_type, pa.BaseExtensionType):
        return object_array(cells.to_python(column))
    try:
        series = column.to_pandas()
    except CONVERSION_ERRORS:
        return pd.arrays.ArrowExtensionArray(column)
    return series.to_numpy(copy=True) if isinstance(series.dtype, np.dtype) else series.array.copy()


def _needs_a_mask(column: pa.ChunkedArray) -> bool:
    """Whether NaN cannot stand for this column's nulls."""
    if column.type in (pa.float32(), pa.float64()):
        return bool(pc.any(pc.is_nan(column)).as_py())
    return bool(pa.types.is_integer(column.type) or pa.types.is_boolean(column.type))


def from_records(rows: list[Record], labels: Sequence[Hashable]) -> pd.DataFrame:
    by_label = records.to_columns(rows, labels)
    return _frame(list(map(column_from_cells, by_label.values())), list(by_label), len(rows))


def column_from_cells(items: list[Any]) -> Values:
    """A typed column where one holds every cell, and objects otherwise."""
    types = set(map(type, items)) - {type(None)}
    if types in ({float}, {float, int}) and all(abs(v) <= 2**53 for v in items if type(v) is int):
        return np.array(items, "float64")
    if all(issubclass(cls, _TYPED) for cls in types):
        try:
            return _column_from_arrow(pa.chunked_array([cells.to_arrow(items, "")]))
        except LossyValue:
            pass
    return object_array(items)


def _frame(arrays: list[Values], labels: Sequence[Hashable], rows: int) -> pd.DataFrame:
    frame = assemble(arrays, rows)
    frame.columns = pd.Index(labels, tupleize_cols=False)
    return frame

"""pandas to and from Arrow and records, keeping every value."""

import datetime as dt
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from refpass.errors import LossyValue, about, brief
from refpass.values import cells, records, scalars
from refpass.values.pandas import columns
from refpass.values.pandas.frames import assemble
from refpass.values.table import to_array, unique_names

_TYPED = (str, int, float, np.generic, dt.datetime, dt.timedelta)


def _labelled(value: Any, *, exact: bool) -> list[tuple[Any, Any]]:
    """The columns, after those levels of the index that are data and not just row numbers."""
    if isinstance(value, pd.Series):
        own = [("value" if value.name is None else value.name, value)]
    else:
        own = list(value.items())
    taken = dict(own)
    levels = []
    for n, name in enumerate(value.index.names):
        level = value.index.get_level_values(n)
        if name is None and (not exact or (value.index.nlevels == 1 and (level.dtype.kind in "iu" or level.empty))):
            continue
        label = name if name is not None else "index" if value.index.nlevels == 1 else f"level_{n}"
        if label not in taken:
            levels.append((label, level))
        elif not taken[label].array.equals(level.array):
            levels.append((f"{label}_index", level))
    return levels + own


def to_arrow(value: Any, *, exact: bool = True) -> Any:
    labelled = _labelled(value, exact=exact)
    arrays = [_column_to_arrow(column, label, exact) for label, column in labelled]
    names = unique_names(label for label, _ in labelled)
    return pa.table(arrays, names=names) if arrays else pa.table({"": pa.nulls(len(value))}).select([])


def _column_to_arrow(column: Any, label: Any, exact: bool) -> Any:
    if isinstance(column.dtype, pd.ArrowDtype):
        return column.array.__arrow_array__()
    if column.dtype != np.dtype(object):
        try:
            data, spec = columns.encode(column)
            if not spec.get("coded"):
                return to_array(data)
        except LossyValue:  # a dtype from another library may still have plain cells
            pass
    return cells.to_arrow(column.tolist(), label, exact=exact)


def to_records(value: Any, *, exact: bool = True, nan_as_none: bool = False) -> list[dict[Any, Any]]:
    """A gap in a typed column is None. NaN stays in a float column, unless `nan_as_none`."""
    labelled = _labelled(value, exact=exact)
    lists = []
    for _, column in labelled:
        items = column.tolist()
        keeps_gaps = isinstance(column.dtype, np.dtype) and column.dtype.kind in ("Oc" if nan_as_none else "Ocf")
        if nan_as_none and column.dtype == np.dtype(object) and pd.api.types.infer_dtype(column) == "string":
            keeps_gaps = False  # text, as pandas 2 holds it
        for row in () if keeps_gaps else np.flatnonzero(column.isna()):
            items[row] = None
        lists.append(items)
    return records.from_columns([label for label, _ in labelled], lists, len(value))


def from_arrow(table: Any, kind: str) -> Any:
    arrays = []
    for name, column in zip(table.column_names, table.columns, strict=True):
        with about(f"column {brief(name)}"):
            arrays.append(_column_from_arrow(column))
    return _shaped(arrays, table.column_names, table.num_rows, kind)


def _column_from_arrow(column: Any) -> Any:
    """`to_pandas` would turn integers with nulls into floats, also inside lists, and merge NaN with null."""
    kind = column.type
    whole = pa.types.is_integer(kind) or pa.types.is_boolean(kind)
    if column.null_count and (whole or (kind in (pa.float32(), pa.float64()) and pc.any(pc.is_nan(column)).as_py())):
        return columns.to_masked(column, kind.to_pandas_dtype())
    if pa.types.is_nested(kind) or isinstance(kind, pa.BaseExtensionType):
        return scalars.object_array(cells.to_python(column))
    try:
        series = column.to_pandas()
    except cells.REFUSALS:
        return pd.arrays.ArrowExtensionArray(column)
    return series.to_numpy(copy=True) if isinstance(series.dtype, np.dtype) else series.array.copy()


def from_records(value: Any, kind: str) -> Any:
    if kind == "pandas.Series" and not any(isinstance(item, dict) for item in value):
        return pd.Series(array := _column_from_cells(value), dtype=array.dtype)
    by_label = records.columns_of(value)
    return _shaped(list(map(_column_from_cells, by_label.values())), list(by_label), len(value), kind)


def _column_from_cells(items: list[Any]) -> Any:
    """A typed column where one holds every cell, and objects otherwise."""
    types = set(map(type, items)) - {type(None)}
    if types and types <= {float, int} and float in types and all(abs(v) <= 2**53 for v in items if type(v) is int):
        return np.array(items, "float64")
    if all(issubclass(cls, _TYPED) for cls in types):
        try:
            return _column_from_arrow(pa.chunked_array([cells.to_arrow(items, "")]))
        except LossyValue:
            pass
    return scalars.object_array(items)


def _shaped(arrays: list[Any], labels: list[Any], rows: int, kind: str) -> Any:
    frame = assemble(arrays, rows)
    frame.columns = pd.Index(labels, tupleize_cols=False)
    return reshape(frame, kind)


def reshape(value: Any, kind: str) -> Any:
    """Between a Series and a frame of one column."""
    if isinstance(value, pd.Series):
        return value if kind == "pandas.Series" else value.to_frame()
    if kind != "pandas.Series":
        return value
    if value.shape[1] != 1:
        raise LossyValue(f"a Series cannot hold {value.shape[1]} columns. Choose one with refpass.Read(columns=[...]).")
    return value.iloc[:, 0]

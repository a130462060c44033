"""A frame or a Series as columns, with its labels, index, attrs and flags."""

import json
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa

from refpass.errors import about, brief
from refpass.values import zones
from refpass.values.columns.encoded import (
    ColumnSpec,
    EncodedTable,
    Layout,
    Positions,
    label_of,
    unique_names,
    visible,
    with_gaps,
)
from refpass.values.dtypes import pandas as dtypes
from refpass.values.kinds.pandas import axes, columns

Data: TypeAlias = "pd.DataFrame | pd.Series"
# pandas warns about a frame of more blocks than this.
_MAX_BLOCKS = 100
# A key of `attrs` whose entries also go into the footer of the file, for outside readers.
FILE_METADATA = "refpass.parquet"


def encode(value: Data) -> EncodedTable:
    is_series = isinstance(value, pd.Series)
    labels = [value.name] if is_series else value.columns.tolist()
    series = [value] if is_series else [column for _, column in value.items()]
    # pandas makes a range of evenly spaced ids, which filters and outside readers need as a column.
    levels = [] if isinstance(value.index, pd.RangeIndex) and value.index.name is None else axes.levels(value.index)
    spare = [f"__index_level_{n}__" if level.name is None else level.name for n, level in enumerate(levels)]
    names = unique_names([*(["value"] if is_series and value.name is None else labels), *spare])
    layout = {
        "index": axes.describe(value.index) | {"columns": names[len(labels) :]},
        "attrs": value.attrs,
        "unique_labels": not value.flags.allows_duplicate_labels,
    }
    if not is_series:
        with about("the column labels"):
            layout["labels"] = axes.describe(value.columns)
            layout["labels"]["dtypes"] = [dtypes.describe(level.dtype) for level in axes.levels(value.columns)]
    encoded = EncodedTable(len(value), layout)
    for name, label, column in zip(names, labels, series, strict=False):
        with about(f"column {brief(label)}"):
            encoded.add(name, label, columns.encode(column))
    for name, level in zip(names[len(labels) :], levels, strict=True):
        with about("the index"):
            column = columns.encode(level).with_spec(hidden=True)
            is_unnamed = level.name is None
            encoded.add(name, level.name, column._replace(shown=None).with_spec(aside=True) if is_unnamed else column)
    encoded.metadata |= {key.encode(): text.encode() for key, text in value.attrs.get(FILE_METADATA, {}).items()}
    encoded.metadata[b"pandas"] = _for_read_parquet(encoded, dict(zip(names, [*series, *levels], strict=True)))
    return encoded


def _for_read_parquet(encoded: EncodedTable, by_name: dict[str, columns.Column]) -> bytes:
    """pandas' own metadata, so that `pd.read_parquet` restores the index and nullable dtypes without refpass."""
    index, fields = encoded.layout["index"], encoded.layout["fields"]
    unnamed = {name for name in index["columns"] if label_of(name, encoded.layout) is None}
    entries = [_entry(name, column.dtype, fields[name]) for name, column in by_name.items() if name not in unnamed]
    described = [name for name in index["columns"] if name not in unnamed]
    if not index["columns"]:
        bounds = dict(zip(("start", "stop", "step"), index["range"], strict=True))
        described = [{"kind": "range", "name": None, **bounds}]
    return json.dumps({"index_columns": described, "column_indexes": [], "columns": entries}).encode()


def _entry(name: str, dtype: dtypes.Dtype, spec: ColumnSpec) -> dict[str, Any]:
    """fastparquet goes by `numpy_type` for every column, and pyarrow only for extension dtypes."""
    family = spec["dtype"][0]
    entry = {"name": name, "field_name": name, "pandas_type": "object", "numpy_type": "object", "metadata": None}
    of_cells = spec["dtype"][1] if family == "category" else spec["dtype"]
    if of_cells[0] == "zoned":
        _, unit, zone = of_cells
        metadata = {"timezone": zones.for_arrow(zone)}
        return entry | {"pandas_type": "datetimetz", "numpy_type": f"datetime64[{unit}]", "metadata": metadata}
    is_restorable = family in ("numpy", "masked", "period", "string") and "cells" not in spec
    return entry | {"numpy_type": dtype.name if family == "numpy" else str(dtype)} if is_restorable else entry


def _decode_column(table: pa.Table, layout: Layout, name: str) -> columns.Values:
    return with_gaps(columns.decode(table[name], layout["fields"][name]), table, layout, name)


def decode(table: pa.Table, layout: Layout, positions: Positions, *, as_series: bool) -> Data:
    fields, names = layout["fields"], visible(table, layout)
    arrays = [_decode_column(table, layout, name) for name in names]
    if as_series:
        value = pd.Series(arrays[0], dtype=arrays[0].dtype, name=label_of(names[0], layout), copy=False)
    else:
        value = assemble(arrays, len(positions))
        whole = names == [name for name, spec in fields.items() if not spec.get("hidden")]
        value.columns = _decode_labels([label_of(name, layout) for name in names], layout, whole)
    value.index = _decode_index(table, layout, positions)
    value.attrs = layout["attrs"]
    value.flags.allows_duplicate_labels = not layout["unique_labels"]
    return value


def assemble(arrays: list[columns.Values], rows: int) -> pd.DataFrame:
    """A frame of these arrays, numbered, without a copy. A Series keeps pandas from inferring object columns."""
    index = pd.RangeIndex(rows)
    kept = [pd.Series(a, index, dtype=object, copy=False) if a.dtype == np.dtype(object) else a for a in arrays]
    frame = pd.DataFrame(dict(enumerate(kept)), index=index, copy=False)
    return frame.copy() if len(arrays) > _MAX_BLOCKS else frame


def _decode_labels(labels: list[Any], layout: Layout, whole: bool) -> pd.Index:
    axis = layout["labels"]
    if whole and "range" in axis:
        return pd.RangeIndex(*axis["range"], name=axis["names"][0])
    by_level = [[label[n] for label in labels] for n in range(len(axis["dtypes"]))] if axis["multi"] else [labels]
    levels = [dtypes.index_of(cells, dtypes.rebuild(d)) for cells, d in zip(by_level, axis["dtypes"], strict=True)]
    return axes.rebuild(levels, axis, whole)


def _decode_index(table: pa.Table, layout: Layout, positions: Positions) -> pd.Index:
    axis = layout["index"]
    if "range" in axis:
        index = pd.RangeIndex(*axis["range"], name=axis["names"][0])
        if not isinstance(positions, range):
            return index[positions]
        return index if len(positions) == len(index) else index[positions.start : positions.stop]
    arrays = [_decode_column(table, layout, name) for name in axis["columns"]]
    return axes.rebuild([pd.Index(a, a.dtype, tupleize_cols=False) for a in arrays], axis, isinstance(positions, range))

"""A frame or a Series as columns, with its labels, index, attrs and flags."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from refpass.errors import about, brief
from refpass.values.pandas import columns, dtypes
from refpass.values.table import EncodedTable, Layout, label_of, unique_names, visible

# pandas warns about a frame of more blocks than this.
_MAX_BLOCKS = 100


def encode(value: Any) -> EncodedTable:
    is_series = isinstance(value, pd.Series)
    labels = [value.name] if is_series else value.columns.tolist()
    series = [value] if is_series else [column for _, column in value.items()]
    # pandas makes a range of evenly spaced ids, which filters and outside readers need as a column.
    levels = [] if isinstance(value.index, pd.RangeIndex) and value.index.name is None else _levels(value.index)
    spare = [f"__index_level_{n}__" if level.name is None else level.name for n, level in enumerate(levels)]
    names = unique_names([*(["value"] if is_series and value.name is None else labels), *spare])
    layout = {
        "index": _describe_axis(value.index) | {"columns": names[len(labels) :]},
        "attrs": value.attrs,
        "unique_labels": not value.flags.allows_duplicate_labels,
    }
    if not is_series:
        with about("the column labels"):
            layout["labels"] = _describe_axis(value.columns)
            layout["labels"]["dtypes"] = [dtypes.describe(level.dtype) for level in _levels(value.columns)]
    encoded = EncodedTable(len(value), layout)
    for name, label, column in zip(names, labels, series, strict=False):
        with about(f"column {brief(label)}"):
            encoded.add(name, label, *columns.encode(column))
    for name, level in zip(names[len(labels) :], levels, strict=True):
        with about("the index"):
            data, spec = columns.encode(level)
            encoded.add(name, level.name, data, spec | {"hidden": True})
    encoded.metadata[b"pandas"] = _for_read_parquet(encoded, [each.dtype for each in [*series, *levels]])
    return encoded


def _levels(axis: Any) -> list[Any]:
    return [axis.get_level_values(n) for n in range(axis.nlevels)]


def _describe_axis(axis: Any) -> dict[str, Any]:
    description = {"names": list(axis.names), "multi": isinstance(axis, pd.MultiIndex)}
    if isinstance(axis, pd.RangeIndex):
        description["range"] = [axis.start, axis.stop, axis.step]
    if isinstance(axis, pd.DatetimeIndex | pd.TimedeltaIndex):
        description["freq"] = axis.freq
    return description


def _for_read_parquet(encoded: EncodedTable, column_dtypes: list[Any]) -> bytes:
    """pandas' own metadata, so that `pd.read_parquet` restores the index and nullable dtypes without refpass."""
    index = encoded.layout["index"]
    entries = []
    for (name, spec), dtype in zip(encoded.layout["fields"].items(), column_dtypes, strict=True):
        restorable = spec["dtype"][0] in ("masked", "period", "string") and "cells" not in spec
        entries.append(
            {
                "name": None if spec.get("hidden") and spec.get("label", name) is None else name,
                "field_name": name,
                "pandas_type": "object",
                "numpy_type": str(dtype) if restorable else "object",
                "metadata": None,
            }
        )
    described = index["columns"]
    if not described:
        bounds = dict(zip(("start", "stop", "step"), index["range"], strict=True))
        described = [{"kind": "range", "name": None, **bounds}]
    return json.dumps({"index_columns": described, "column_indexes": [], "columns": entries}).encode()


def decode(table: Any, layout: Layout, positions: Sequence[int], kind: str) -> Any:
    """`positions` says which rows of the stored value these are."""
    fields, names = layout["fields"], visible(table, layout)
    arrays = [columns.decode(table[name], fields[name]) for name in names]
    if kind == "pandas.Series":
        value = pd.Series(arrays[0], dtype=arrays[0].dtype, name=label_of(names[0], layout), copy=False)
    else:
        value = assemble(arrays, table.num_rows)
        whole = names == [name for name, spec in fields.items() if not spec.get("hidden")]
        value.columns = _decode_labels([label_of(name, layout) for name in names], layout, whole)
    value.index = _decode_index(table, layout, positions)
    value.attrs = layout["attrs"]
    value.flags.allows_duplicate_labels = not layout["unique_labels"]
    return value


def assemble(arrays: list[Any], rows: int) -> Any:
    """A frame of these arrays, numbered, without a copy. A Series keeps pandas from inferring object columns."""
    index = pd.RangeIndex(rows)
    kept = [pd.Series(a, index, dtype=object, copy=False) if a.dtype == np.dtype(object) else a for a in arrays]
    frame = pd.DataFrame(dict(enumerate(kept)), index=index, copy=False)
    return frame.copy() if len(arrays) > _MAX_BLOCKS else frame


def _decode_labels(labels: list[Any], layout: Layout, whole: bool) -> Any:
    axis = layout["labels"]
    if whole and "range" in axis:
        return pd.RangeIndex(*axis["range"], name=axis["names"][0])
    by_level = [[label[n] for label in labels] for n in range(len(axis["dtypes"]))] if axis["multi"] else [labels]
    levels = [dtypes.index_of(cells, dtypes.rebuild(d)) for cells, d in zip(by_level, axis["dtypes"], strict=True)]
    return _axis(levels, axis, whole)


def _decode_index(table: Any, layout: Layout, positions: Sequence[int]) -> Any:
    axis = layout["index"]
    if "range" in axis:
        index = pd.RangeIndex(*axis["range"], name=axis["names"][0])
        if not isinstance(positions, range):
            return index[positions]
        return index if len(positions) == len(index) else index[positions.start : positions.stop]
    arrays = [columns.decode(table[name], layout["fields"][name]) for name in axis["columns"]]
    return _axis([pd.Index(a, a.dtype, tupleize_cols=False) for a in arrays], axis, isinstance(positions, range))


def _axis(levels: list[Any], axis: dict[str, Any], unbroken: bool) -> Any:
    if axis["multi"]:
        codes, uniques = zip(*map(_factorize, levels), strict=True)
        return pd.MultiIndex(uniques, codes, names=axis["names"], verify_integrity=False)
    index = levels[0]
    if unbroken and axis.get("freq") is not None:
        index = _with_freq(index, axis["freq"])
    index.name = axis["names"][0]
    return index


def _with_freq(index: Any, freq: Any) -> Any:
    try:
        return type(index)(index, freq=freq)
    except ValueError:  # a day is 24 hours to pandas 2, and a calendar day to pandas 3
        return index


def _factorize(level: Any) -> tuple[Any, Any]:
    """Sorted where that is possible, since pandas slices a MultiIndex by the order of its levels."""
    try:
        codes, uniques = level.factorize(sort=True)
    except TypeError:
        codes, uniques = level.factorize()
    return codes, uniques.astype(level.dtype)


def take(value: Any, start: int, stop: int) -> Any:
    return value.iloc[start:stop]

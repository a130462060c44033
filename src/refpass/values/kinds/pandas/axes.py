"""What an index or a row of column labels has beside its values: names, a frequency, and the order of its levels."""

from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from refpass.values.dtypes import pandas as dtypes
from refpass.values.dtypes.numpy import Array

AxisLayout = dict[str, Any]


def levels(axis: pd.Index) -> list[pd.Index]:
    return [axis.get_level_values(n) for n in range(axis.nlevels)]


def describe(axis: pd.Index) -> AxisLayout:
    layout: AxisLayout = {"names": list(axis.names), "multi": isinstance(axis, pd.MultiIndex)}
    if isinstance(axis, pd.RangeIndex):
        layout["range"] = [axis.start, axis.stop, axis.step]
    if isinstance(axis, pd.DatetimeIndex | pd.TimedeltaIndex):
        layout["freq"] = axis.freq
    if isinstance(axis, pd.MultiIndex):
        orders = [_unusual_order(axis, n) for n in range(axis.nlevels)]
        if any(orders):
            layout["level_order"] = orders
    return layout


def describe_joined(axes: list[pd.Index]) -> AxisLayout:
    """The layout of these axes one after another. A level is sorted unless some piece has it in another order."""
    layout: AxisLayout = {"names": list(axes[0].names), "multi": isinstance(axes[0], pd.MultiIndex)}
    if all(isinstance(axis, pd.MultiIndex) for axis in axes):
        layout["level_order"] = [
            list(dict.fromkeys(chain.from_iterable(axis.levels[n] for axis in axes)))
            if any(_unusual_order(axis, n) for axis in axes)
            else None
            for n in range(axes[0].nlevels)
        ]
    return layout


def _unusual_order(axis: pd.MultiIndex, number: int) -> list[Any] | None:
    """A level's values, if they are not in the order that `rebuild` gives by itself. `unstack` follows that order."""
    level, codes = axis.levels[number], axis.codes[number]
    if level.is_monotonic_increasing:
        return None
    used = level.take(np.unique(codes[codes >= 0])).dropna()
    return None if used.equals(_factorize(axis.get_level_values(number))[1]) else used.tolist()


def rebuild(values: list[pd.Index], layout: AxisLayout, unbroken: bool) -> pd.Index:
    """An axis from the values of each level. `unbroken` says that no row was left out, so a frequency still holds."""
    if layout["multi"]:
        orders = layout.get("level_order", [None] * len(values))
        codes, uniques = zip(*map(_codes_and_level, values, orders), strict=True)
        return pd.MultiIndex(uniques, codes, names=layout["names"], verify_integrity=False)
    index = values[0]
    if unbroken and layout.get("freq") is not None:
        index = _with_freq(index, layout["freq"])
    index.name = layout["names"][0]
    return index


def _codes_and_level(values: pd.Index, order: list[Any] | None) -> tuple[Array, pd.Index]:
    if order is None:
        return _factorize(values)
    level = dtypes.index_of(order, values.dtype).dropna()
    return level.get_indexer(values), level


def _factorize(values: pd.Index) -> tuple[Array, pd.Index]:
    """Sorted where that is possible, since pandas slices a MultiIndex by the order of its levels."""
    try:
        codes, uniques = values.factorize(sort=True)
    except TypeError:
        codes, uniques = values.factorize()
    return codes, uniques.astype(values.dtype)


def _with_freq(index: pd.Index, freq: pd.offsets.BaseOffset) -> pd.Index:
    try:
        return type(index)(index, freq=freq)
    except ValueError:  # a day is 24 hours to pandas 2, and a calendar day to pandas 3
        return index

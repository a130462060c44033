"""Tables in Arrow's format inside the pickles that Airflow sends to another Python environment, and back.

The pickle of a frame opens only in the same version of pandas. This file's text is run in the other environment too.
That has no refpass, and may have Python 3.8, so the file imports nothing of ours and uses no newer syntax.
"""

from __future__ import annotations

import copyreg
import io
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from operator import attrgetter
from typing import Any

# The name under which a pickle finds `build` in both environments.
MODULE = "refpass_arrow_bridge"


def _to_ipc(table: Any) -> bytes:
    import pyarrow as pa

    sink = io.BytesIO()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return sink.getvalue()


def _from_ipc(data: bytes) -> Any:
    import pyarrow as pa

    return pa.ipc.open_stream(data).read_all()


def _column_to_ipc(array: Any) -> bytes:
    import pyarrow as pa

    return _to_ipc(pa.table({"values": array}))


class _Packed:
    """Becomes what `build` makes of its fields when the pickle is opened."""

    def __init__(self, *fields: Any) -> None:
        self.fields = fields

    def __reduce__(self) -> tuple[Any, ...]:
        return build, self.fields


def _pack_array(array: Any) -> _Packed:
    """A NumPy array. Python objects other than text have no Arrow type, and stay in the pickle."""
    import pyarrow as pa

    flat, dtype = array.reshape(-1), array.dtype
    if dtype.kind in "biufMm" and dtype.itemsize <= 8 and dtype.isnative:
        numbers = flat.view("int64") if dtype.kind in "Mm" else flat
        return _Packed("numbers", _column_to_ipc(pa.array(numbers)), dtype.str, array.shape)
    if dtype.kind != "O":
        return _Packed("raw", flat.tobytes(), dtype.descr if dtype.names else dtype.str, array.shape)
    if set(map(type, flat)) <= {str, type(None)}:
        try:
            return _Packed("text", _column_to_ipc(pa.array(flat, pa.large_string())), array.shape)
        except UnicodeError:  # a lone surrogate
            pass
    return _Packed("objects", list(flat), array.shape)


def _pack_values(values: Any) -> Any:
    """Those of a Series or an Index."""
    import numpy as np
    import pandas as pd

    dtype, array = values.dtype, values.array
    if isinstance(dtype, np.dtype):
        return _pack_array(values.to_numpy())
    if isinstance(dtype, pd.StringDtype):
        cells = _pack_array(array.to_numpy(dtype=object, na_value=None))
        return _Packed("string", cells, dtype.storage, dtype.na_value is pd.NA)
    if isinstance(dtype, pd.DatetimeTZDtype):
        # By its name if it has one, since the class of a zone may be from a library that the other side lacks.
        zone = getattr(dtype.tz, "key", None) or getattr(dtype.tz, "zone", None) or dtype.tz
        return _Packed("zoned", _pack_array(array.tz_convert(None).to_numpy()), zone)
    if isinstance(dtype, pd.CategoricalDtype):
        return _Packed("categorical", _pack_array(array.codes), _pack_index(array.categories), array.ordered)
    if isinstance(dtype, pd.PeriodDtype):
        return _Packed("period", _pack_array(array.asi8), dtype.freq)
    if isinstance(dtype, pd.IntervalDtype):
        return _Packed("interval", _pack_index(array.left), _pack_index(array.right), array.closed)
    if isinstance(dtype, pd.SparseDtype):
        return _Packed("sparse", _pack_array(np.asarray(array)), dtype.subtype.str, dtype.fill_value)
    if isinstance(dtype, getattr(pd, "ArrowDtype", ())):
        return _Packed("arrow", _column_to_ipc(array.__arrow_array__()))
    if isinstance(array, (pd.arrays.IntegerArray, pd.arrays.FloatingArray, pd.arrays.BooleanArray)):
        filled = array.to_numpy(dtype=dtype.numpy_dtype, na_value=dtype.numpy_dtype.type(0))
        return _Packed("masked", type(array).__name__, _pack_array(filled), _pack_array(array.isna()))
    return array  # another library's own


def _pack_pandas_array(array: Any) -> Any:
    import pandas as pd

    return _pack_values(pd.Series(array, copy=False))


def _pack_index(index: Any) -> _Packed:
    import pandas as pd

    if isinstance(index, pd.RangeIndex):
        return _Packed("range", index.start, index.stop, index.step, index.name)
    if isinstance(index, pd.MultiIndex):
        levels, codes = list(map(_pack_index, index.levels)), list(map(_pack_array, index.codes))
        return _Packed("multi_index", levels, codes, list(index.names))
    is_regular = isinstance(index, (pd.DatetimeIndex, pd.TimedeltaIndex))
    return _Packed("index", _pack_values(index), index.name, index.freq if is_regular else None)


def _pack_frame(frame: Any) -> _Packed:
    columns = [_pack_values(column) for _, column in frame.items()]
    axes = _pack_index(frame.index), _pack_index(frame.columns)
    return _Packed("frame", columns, *axes, dict(frame.attrs), frame.flags.allows_duplicate_labels)


def _pack_series(series: Any) -> _Packed:
    extras = dict(series.attrs), series.flags.allows_duplicate_labels
    return _Packed("series", _pack_values(series), _pack_index(series.index), series.name, *extras)


def _pack_polars(frame: Any) -> _Packed:
    return _Packed("polars", frame.write_ipc(None).getvalue())


def _build_numpy(kind: str, *fields: Any) -> Any:
    import numpy as np

    data, *details, shape = fields
    if kind == "numbers":
        flat = np.array(_from_ipc(data)["values"].to_numpy()).view(details[0])
    elif kind == "raw":
        flat = np.frombuffer(data, np.dtype(details[0])).copy()
    elif kind == "text":
        flat = np.array(_from_ipc(data)["values"].to_numpy(), dtype=object)
    else:
        flat = np.empty(len(data), dtype=object)
        for position, cell in enumerate(data):  # a cell may be a list
            flat[position] = cell
    return flat.reshape(shape)


def _build_string(cells: Any, storage: str, is_missing_na: bool) -> Any:
    import numpy as np
    import pandas as pd

    if is_missing_na:
        return pd.array(cells, pd.StringDtype(storage))
    if int(pd.__version__.partition(".")[0]) >= 3:
        return pd.array(cells, "str")
    cells[pd.isna(cells)] = np.nan  # before pandas 3, the usual column of text holds objects
    return cells


def _build_index(values: Any, name: Any, frequency: Any) -> Any:
    import pandas as pd

    index = pd.Index(values, dtype=values.dtype, name=name, tupleize_cols=False)
    try:
        return index if frequency is None else type(index)(index, freq=frequency)
    except ValueError:  # versions differ in what they call regular, as around a change of the clocks
        return index


def _build_frame(columns: list[Any], index: Any, labels: Any, attrs: Any, allows_duplicates: bool) -> Any:
    import pandas as pd

    by_number = {number: pd.Series(values, dtype=values.dtype) for number, values in enumerate(columns)}
    frame = pd.DataFrame(by_number, index=pd.RangeIndex(len(index)))
    frame.index, frame.columns = index, labels
    return _with_extras(frame, attrs, allows_duplicates)


def _with_extras(table: Any, attrs: Any, allows_duplicates: bool) -> Any:
    table.attrs, table.flags.allows_duplicate_labels = attrs, allows_duplicates
    return table


def _build_pandas(kind: str, *fields: Any) -> Any:
    import pandas as pd

    builders: dict[str, Callable[..., Any]] = {
        "NaT": lambda: pd.NaT,
        "dtype": lambda values: values.dtype,
        "string": _build_string,
        "zoned": lambda instants, zone: pd.array(instants).tz_localize("UTC").tz_convert(zone),
        "categorical": lambda codes, categories, ordered: pd.Categorical.from_codes(codes, categories, ordered),
        "period": lambda ordinals, frequency: pd.arrays.PeriodArray(ordinals, dtype=pd.PeriodDtype(frequency)),
        "interval": pd.arrays.IntervalArray.from_arrays,
        "sparse": lambda dense, subtype, fill: pd.arrays.SparseArray(dense, dtype=pd.SparseDtype(subtype, fill)),
        "arrow": lambda data: pd.arrays.ArrowExtensionArray(_from_ipc(data)["values"]),
        "masked": lambda name, values, mask: getattr(pd.arrays, name)(values, mask),
        "range": lambda start, stop, step, name: pd.RangeIndex(start, stop, step, name=name),
        "multi_index": lambda levels, codes, names: pd.MultiIndex(levels, codes, names=names),
        "index": _build_index,
        "frame": _build_frame,
        "series": lambda values, index, name, *extras: _with_extras(
            pd.Series(values, index, values.dtype, name), *extras
        ),
    }
    return builders[kind](*fields)


def build(kind: str, *fields: Any) -> Any:
    if kind == "table":
        return _from_ipc(*fields)
    if kind == "polars":
        import polars as pl

        return pl.read_ipc(io.BytesIO(*fields))
    is_numpy = kind in ("numbers", "raw", "text", "objects")
    return _build_numpy(kind, *fields) if is_numpy else _build_pandas(kind, *fields)


build.__module__ = MODULE
_INDEXES = "Index RangeIndex MultiIndex DatetimeIndex TimedeltaIndex PeriodIndex IntervalIndex CategoricalIndex"
_PACKERS: dict[str, Callable[[Any], _Packed]] = {
    "pandas.DataFrame": _pack_frame,
    "pandas.Series": _pack_series,
    **{"pandas." + name: _pack_index for name in _INDEXES.split()},
    **{
        "pandas." + name: _pack_pandas_array
        for name in ("arrays.StringArray", "arrays.ArrowStringArray", "Categorical")
    },
    "pandas.StringDtype": lambda dtype: _Packed("dtype", dtype.construct_array_type()._from_sequence([], dtype=dtype)),
    "pandas.NaT.__class__": lambda _: _Packed("NaT"),
    "polars.DataFrame": _pack_polars,
    "pyarrow.Table": lambda table: _Packed("table", _to_ipc(table)),
}


def pickle_as_arrow() -> list[type]:
    """From now on, tables of the libraries that are loaded are pickled as Arrow. Returns their classes."""
    classes = []
    for full_name, pack in _PACKERS.items():
        module, _, name = full_name.partition(".")
        if module in sys.modules:
            classes.append(attrgetter(name)(sys.modules[module]))
            copyreg.pickle(classes[-1], lambda table, pack=pack: pack(table).__reduce__())  # type: ignore[misc]
    return classes


@contextmanager
def on_the_worker(*, sends_arrow: bool) -> Iterator[None]:
    sys.modules[MODULE] = sys.modules[__name__]
    classes = pickle_as_arrow() if sends_arrow else []
    try:
        yield
    finally:
        for cls in classes:
            del copyreg.dispatch_table[cls]


def serving(function: Callable[..., Any]) -> Callable[..., Any]:
    """In the other environment. The function's own pickles, such as those of `to_pickle`, stay as they are."""
    depth = 0

    def call(*args: Any, **kwargs: Any) -> Any:
        nonlocal depth
        depth += 1
        try:
            return function(*args, **kwargs)
        finally:
            depth -= 1
            if not depth:
                pickle_as_arrow()

    return call

"""NumPy arrays: one column named `value`, with a row for each entry of the first axis."""

from collections.abc import Hashable, Sequence
from math import prod
from typing import Any

import numpy as np
import pyarrow as pa

from refpass.errors import LossyValue
from refpass.values.columns import cells, ordinary, records
from refpass.values.columns.encoded import EncodedColumn, EncodedTable, Layout, Positions, to_numpy, with_gaps
from refpass.values.columns.records import Record
from refpass.values.dtypes import numpy as dtypes
from refpass.values.dtypes.arrow import CONVERSION_ERRORS
from refpass.values.dtypes.numpy import Array
from refpass.values.kinds.protocol import ColumnTraits, Kind, join_conflict

_COLUMN = "value"


class NumpyArray(Kind):
    name = "numpy.ndarray"
    is_one_column = True

    def encode(self, value: Array) -> EncodedTable:
        layout = {"dtype": dtypes.describe(value.dtype), "shape": list(value.shape)}
        encoded = EncodedTable(self.count_rows(value), layout)
        flat, spec, *others = _encode_flat(np.ascontiguousarray(value).reshape(-1))
        shown, gaps = (None if each is None else _as_rows(each, value.shape) for each in others)
        encoded.add(_COLUMN, _COLUMN, EncodedColumn(_as_rows(flat, value.shape), spec, shown, gaps))
        return encoded

    def decode(self, table: pa.Table, layout: Layout, positions: Positions) -> Array:
        dtype, shape, spec = dtypes.rebuild(layout["dtype"]), layout["shape"], layout["fields"][_COLUMN]
        column = table[_COLUMN]
        if len(shape) > 1:
            column = pa.chunked_array([chunk.flatten() for chunk in column.chunks], column.type.value_type)
        if spec.get("raw"):
            raw = column.combine_chunks()
            flat = np.frombuffer(raw.buffers()[1] or b"", dtype, len(raw), raw.offset * dtype.itemsize).copy()
        elif dtype.kind in "OU":
            objects = with_gaps(cells.decode(column, spec), table, layout, _COLUMN)
            flat = dtypes.object_array(objects).astype(dtype, copy=False)
        else:
            flat = to_numpy(column, dtype)
        return flat.reshape([table.num_rows, *shape[1:]] if shape else [])

    def to_arrow(self, value: Array, *, exact: bool = True) -> pa.Table:
        """A matrix has a column for each of its columns, as in `pd.DataFrame(matrix)`."""
        if value.dtype.names and value.ndim == 1:
            columns = {name: value[name] for name in value.dtype.names}
        elif value.ndim == 2 and exact:
            columns = {str(number): column for number, column in enumerate(value.T)}
        else:
            columns = {_COLUMN: np.atleast_1d(value)}
        arrays = {}
        for name, column in columns.items():
            flat = column.reshape(-1)
            is_native = _is_native(flat.dtype) and type(flat) is np.ndarray
            arrays[name] = pa.array(flat) if is_native else cells.to_arrow(flat.tolist(), name, exact=exact)
            for axis in reversed(range(1, column.ndim)):
                arrays[name] = _as_rows(arrays[name], (prod(column.shape[:axis]), column.shape[axis]))
        return pa.table(arrays)

    def from_arrow(self, table: pa.Table) -> Array:
        columns = [cells.to_python(column) for column in table.columns]
        return _from_list(columns[0] if len(columns) == 1 else [list(row) for row in zip(*columns, strict=True)])

    def take(self, value: Array, start: int, stop: int) -> Array:
        return value[start:stop] if value.ndim else value

    def join(self, pieces: list[Array]) -> Array:
        filled = [np.atleast_1d(piece) for piece in pieces if self.count_rows(piece)] or pieces[:1]
        if len({piece.shape[1:] for piece in filled}) > 1:
            raise join_conflict(_COLUMN, list(dict.fromkeys(piece.shape for piece in filled)))
        if len({piece.dtype for piece in filled}) == 1:
            return np.concatenate(filled)
        return _from_list([row for piece in filled for row in self.to_records(piece)])

    def count_rows(self, value: Array) -> int:
        return len(value) if value.ndim else 1

    def labels(self, value: Array) -> list[Hashable]:
        return list(value.dtype.names or ())

    def traits(self, value: Array) -> list[ColumnTraits]:
        return [ColumnTraits(_COLUMN, is_float32=True)] if value.dtype.char in "ef" else []

    def to_records(self, value: Array, *, for_json: bool = False) -> list[Any]:
        if value.dtype.names:
            return records.from_arrow(self.to_arrow(value))
        rows = np.atleast_1d(value)
        # tolist() would turn nanoseconds into integers.
        return list(rows) if value.dtype.kind in "Mm" else list(rows.tolist())

    def from_records(self, rows: list[Record], labels: Sequence[Hashable] = ()) -> Array:
        return _from_list(rows)

    def is_coded(self, layout: Layout, name: str) -> bool:
        spec = layout["fields"][name]
        return bool(spec.get("raw") or spec.get("coded"))

    def decode_cells(self, column: pa.ChunkedArray, layout: Layout, name: str) -> list[Any]:
        return list(np.atleast_1d(self.decode(pa.table({name: column}), layout, range(len(column)))))


KINDS = [NumpyArray()]


def _is_native(dtype: np.dtype[Any]) -> bool:
    return dtype.isnative and (dtype.char in "?bBhHiIlLqQfd" or dtype.name[-4:] in ("[ms]", "[us]", "[ns]"))


def _encode_flat(flat: Array) -> EncodedColumn:
    if _is_native(flat.dtype):
        return EncodedColumn(pa.array(flat), {})
    if flat.dtype.char in "?bBhHiIlLqQefd":  # 16-bit floats, or the other byte order
        return EncodedColumn(pa.array(flat.astype("float32" if flat.dtype.char == "e" else flat.dtype.name)), {})
    if flat.dtype.kind in "OU":
        return cells.encode(flat.tolist())
    if not flat.itemsize:
        raise LossyValue(f"an array of {flat.dtype} holds no data. Give it a dtype with a size.")
    raw = pa.Array.from_buffers(pa.binary(flat.itemsize), len(flat), [None, pa.py_buffer(flat.tobytes())])
    is_days = flat.dtype.name == "datetime64[D]"
    shown = ordinary.column(flat.tolist() if is_days or flat.dtype.kind == "S" else list(flat))
    return EncodedColumn(raw, {"raw": True}, shown)


def _as_rows(flat: pa.Array, shape: tuple[int, ...]) -> pa.Array:
    """One list for each entry of the first axis."""
    if len(shape) < 2:
        return flat
    items = flat.combine_chunks() if isinstance(flat, pa.ChunkedArray) else flat
    return pa.LargeListArray.from_arrays(np.arange(shape[0] + 1) * prod(shape[1:]), items)


def _from_list(items: list[Any]) -> Array:
    try:
        array = np.array(items)
        if cells.same(items, list(array) if array.dtype.kind in "Mm" else array.tolist()):
            return array
    except CONVERSION_ERRORS:
        pass
    raise LossyValue("no one dtype and shape holds these values unchanged. Take them as a list or a DataFrame.")

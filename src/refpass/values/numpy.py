"""NumPy arrays: one column named `value`, with a row for each entry of the first axis."""

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np
import pyarrow as pa

from refpass.errors import LossyValue
from refpass.values import arrow, cells, scalars
from refpass.values.table import EncodedTable, Layout


def encode(value: Any) -> EncodedTable:
    rows = len(value) if value.ndim else 1
    encoded = EncodedTable(rows, {"dtype": scalars.describe_dtype(value.dtype), "shape": list(value.shape)})
    column, spec = _encode_flat(np.ascontiguousarray(value).reshape(-1))
    encoded.add("value", "value", _by_row(column, value.shape), spec)
    return encoded


def _by_row(flat: Any, shape: tuple[int, ...]) -> Any:
    if len(shape) < 2:
        return flat
    items = flat.combine_chunks() if isinstance(flat, pa.ChunkedArray) else flat
    return pa.LargeListArray.from_arrays(np.arange(shape[0] + 1) * prod(shape[1:]), items)


def _is_native(dtype: Any) -> bool:
    return bool(dtype.isnative and (dtype.char in "?bBhHiIlLqQfd" or dtype.name[-4:] in ("[ms]", "[us]", "[ns]")))


def _encode_flat(flat: Any) -> tuple[Any, cells.Spec]:
    if _is_native(flat.dtype):
        return pa.array(flat), {}
    if flat.dtype.kind in "OU":
        return cells.encode(flat.tolist())
    if not flat.itemsize:
        raise LossyValue(f"an array of {flat.dtype} holds no data. Give it a dtype with a size.")
    raw = pa.Array.from_buffers(pa.binary(flat.itemsize), len(flat), [None, pa.py_buffer(flat.tobytes())])
    return raw, {"raw": True}


def decode(table: Any, layout: Layout, positions: Sequence[int], kind: str) -> Any:
    dtype, shape, spec = scalars.rebuild_dtype(layout["dtype"]), layout["shape"], layout["fields"]["value"]
    column = table["value"]
    if len(shape) > 1:
        column = pa.chunked_array([chunk.flatten() for chunk in column.chunks], column.type.value_type)
    if spec.get("raw"):
        raw = column.combine_chunks()
        flat = np.frombuffer(raw.buffers()[1] or b"", dtype, len(raw), raw.offset * dtype.itemsize).copy()
    elif dtype.kind in "OU":
        flat = scalars.object_array(cells.decode(column, spec)).astype(dtype, copy=False)
    else:
        flat = writable(column, dtype)
    return flat.reshape([table.num_rows, *shape[1:]] if shape else [])


def writable(column: Any, dtype: Any) -> Any:
    """An Arrow column as an array that the consumer may change. Arrow's own buffers are read-only."""
    array = np.empty(len(column), dtype)
    start = 0
    for chunk in column.chunks:
        array[start : start + len(chunk)] = chunk.to_numpy(zero_copy_only=False)
        start += len(chunk)
    return array


def to_arrow(value: Any, *, exact: bool = True) -> Any:
    """A matrix has a column for each of its columns, as in `pd.DataFrame(matrix)`."""
    if value.dtype.names and value.ndim == 1:
        columns = {name: value[name] for name in value.dtype.names}
    elif value.ndim == 2 and exact:
        columns = {str(number): column for number, column in enumerate(value.T)}
    else:
        columns = {"value": np.atleast_1d(value)}
    arrays = {}
    for name, column in columns.items():
        flat = column.reshape(-1)
        native = _is_native(flat.dtype) and type(flat) is np.ndarray
        arrays[name] = pa.array(flat) if native else cells.to_arrow(flat.tolist(), name, exact=exact)
        for axis in reversed(range(1, column.ndim)):
            arrays[name] = _by_row(arrays[name], (prod(column.shape[:axis]), column.shape[axis]))
    return pa.table(arrays)


def from_arrow(table: Any, kind: str) -> Any:
    columns = [cells.to_python(column) for column in table.columns]
    return from_list(columns[0] if len(columns) == 1 else [list(row) for row in zip(*columns, strict=True)])


def from_list(items: Any) -> Any:
    try:
        array = np.array(items)
        if all(map(cells.same, items, array.tolist())):
            return array
    except cells.REFUSALS:
        pass
    raise LossyValue("no one dtype and shape holds these values unchanged. Take them as a list or a DataFrame.")


def take(value: Any, start: int, stop: int) -> Any:
    return value[start:stop] if value.ndim else value


def join(pieces: list[Any], kind: str) -> Any:
    filled = [piece for piece in map(np.atleast_1d, pieces) if len(piece)] or pieces[:1]
    if len({piece.shape[1:] for piece in filled}) > 1:
        raise arrow.conflict("value", list(dict.fromkeys(piece.shape for piece in filled)))
    if len({piece.dtype for piece in filled}) == 1:
        return np.concatenate(filled)
    return from_list([row for piece in filled for row in piece.tolist()])

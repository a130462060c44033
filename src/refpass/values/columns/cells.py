"""A column of Python objects as an Arrow array: a native type where that is exact, and tagged JSON text if not.

Beside the JSON goes an ordinary column for outside readers, if the cells have a single type.
"""

import datetime as dt
from collections import deque
from collections.abc import Hashable
from decimal import Decimal
from enum import Enum
from functools import partial
from itertools import chain, pairwise
from typing import Any
from uuid import UUID

import numpy as np
import pyarrow as pa

from refpass.errors import LossyValue, about, brief
from refpass.values import classes, models, plain, tagged_json, walk
from refpass.values.columns import ordinary
from refpass.values.columns.encoded import ColumnSpec, EncodedColumn
from refpass.values.dtypes.arrow import CONVERSION_ERRORS, UUID_TYPE, from_python, is_list
from refpass.values.type_names import is_missing

_NONE = type(None)
_SIMPLE = {
    str: pa.string(),
    int: pa.int64(),
    float: pa.float64(),
    bool: pa.bool_(),
    bytes: pa.binary(),
    dt.date: pa.date32(),
    dt.timedelta: pa.duration("us"),
}


def encode(cells: list[Any], *, of_records: bool = False, of_pydantic: bool = False) -> EncodedColumn:
    """Among the numbers of records, NaN is a value, as it is in JSON."""
    present, types, markers = _without_missing(cells, nan_is_a_number=of_records)
    if (native := _encode_native(present, types)) is not None:
        if len(markers) < 2:
            return native.with_spec(missing=markers[0]) if markers and markers[0] is not None else native
        markers = [None, *(marker for marker in markers if marker is not None)]
        codes = {type(marker): code for code, marker in enumerate(markers)}
        gaps = [codes[type(cell)] if kept is None else 0 for cell, kept in zip(cells, present, strict=True)]
        return native.with_spec(markers=markers)._replace(gaps=pa.array(gaps, pa.int8()))

    texts = []
    for row, cell in enumerate(cells):
        try:
            texts.append(None if cell is None else tagged_json.dumps(cell, in_pydantic=of_pydantic))
        except LossyValue as error:
            raise LossyValue(f"in row {row}, {error}") from None
    spec: ColumnSpec = {"cells": "json", "coded": True}
    if (version := tagged_json.version_of(b"".join(filter(None, texts)))) > 1:
        spec["version"] = version
    return EncodedColumn(pa.array(texts, pa.string()), spec, shown=ordinary.column(present))


def _encode_native(cells: list[Any], types: set[type]) -> EncodedColumn | None:
    if types == {UUID}:
        texts = pa.array([cell and str(cell) for cell in cells], pa.string())
        return EncodedColumn(texts, {"cells": "uuid", "coded": True})
    if types == {np.ndarray} and (vectors := _vectors(cells)) is not None:
        return EncodedColumn(vectors, {"cells": "vectors"})
    return None if (array := _native(cells, types)) is None else EncodedColumn(array, {})


def decode(column: pa.ChunkedArray, spec: ColumnSpec, *, exactly: bool = True) -> list[Any]:
    """Where missing values were marked in several ways, they are all None until `with_gaps` has them."""
    how = spec.get("cells")
    cells = to_python(column, vectors=how == "vectors")
    if how in ("uuid", "json"):
        build: Any = UUID if how == "uuid" else tagged_json.loads
        with classes.wanting(classes.Mode.EXACT if exactly else None):
            cells = [None if cell is None else build(cell) for cell in cells]
    if "missing" in spec:
        cells = [spec["missing"] if cell is None else cell for cell in cells]
    return cells


def _without_missing(cells: list[Any], *, nan_is_a_number: bool) -> tuple[list[Any], set[type], list[Any]]:
    """The cells with None for each missing value, the types that are left, and the markers, such as NaN or NaT."""
    types = set(map(type, cells))
    suspects = {cls for cls in types if issubclass(cls, float) or cls.__name__ in ("NAType", "NaTType")}
    if not suspects or (nan_is_a_number and all(issubclass(cls, int | float | None) for cls in types)):
        return cells, types - {_NONE}, [None] if _NONE in types else []
    suspects.add(_NONE)
    present = [None if type(cell) in suspects and is_missing(cell) else cell for cell in cells]
    markers = {type(cell): cell for cell, kept in zip(cells, present, strict=True) if kept is None}
    return present, set(map(type, present)) - {_NONE}, sorted(markers.values(), key=lambda each: type(each).__name__)


def _vectors(cells: list[Any]) -> pa.Array | None:
    """Embeddings: one-dimensional arrays of one numeric dtype."""
    arrays = [cell for cell in cells if cell is not None]
    dtype = arrays[0].dtype
    if dtype.char not in "?bBhHiIlLqQfd" or not dtype.isnative:
        return None
    if any(array.ndim != 1 or array.dtype != dtype for array in arrays):
        return None
    offsets = np.cumsum([0, *(0 if cell is None else len(cell) for cell in cells)])
    return pa.LargeListArray.from_arrays(offsets, np.concatenate(arrays), mask=pa.array([c is None for c in cells]))


def _native(cells: list[Any], types: set[type]) -> pa.Array | None:
    if not types.isdisjoint(walk.CONTAINERS):
        deque(walk.levels(cells), 0)  # refuses a value that contains itself, from which Arrow would not return
    try:
        arrow_type = _native_type(cells, 0, types)
        return None if arrow_type is None else pa.array(cells, arrow_type)
    except CONVERSION_ERRORS:  # an integer past 64 bits, or a surrogate
        return None


def _native_type(cells: list[Any], depth: int, types: set[type] | None = None) -> pa.DataType | None:
    """The Arrow type that gives every cell back as it is, or None."""
    types = set(map(type, cells)) - {_NONE} if types is None else types
    if len(types) != 1 or depth > ordinary.MAX_NESTING:
        return None if types else pa.null()
    (cls,) = types
    if cls in _SIMPLE:
        return _SIMPLE[cls]
    present = [cell for cell in cells if cell is not None]
    if cls in (dt.datetime, dt.time):
        if any(cell.fold for cell in present):
            return None
        if all(cell.tzinfo is None for cell in present):
            return pa.timestamp("us") if cls is dt.datetime else pa.time64("us")
        in_utc = cls is dt.datetime and all(cell.tzinfo is dt.timezone.utc for cell in present)
        return pa.timestamp("us", "UTC") if in_utc else None
    if cls is Decimal:
        exponents = {cell.as_tuple().exponent if cell or not cell.is_signed() else "-0" for cell in present}
        exponent: Any = exponents.pop()
        return pa.decimal128(38, -exponent) if not exponents and exponent in range(-38, 1) else None
    if cls is list:
        inner = _native_type(list(chain.from_iterable(present)), depth + 1)
        return None if inner is None else pa.list_(inner)
    if cls is dict and len(set(map(tuple, present))) == 1 and set(map(type, chain.from_iterable(present))) == {str}:
        members = {key: _native_type([cell[key] for cell in present], depth + 1) for key in present[0]}
        return None if any(t is None or "\0" in key for key, t in members.items()) else pa.struct(members)
    return None


def to_python(column: pa.ChunkedArray, *, vectors: bool = False) -> list[Any]:
    """`to_pylist`, but through NumPy where that is faster, and never dropping digits."""
    if isinstance(column, pa.ChunkedArray):
        return list(chain.from_iterable(to_python(chunk, vectors=vectors) for chunk in column.chunks))
    arrow_type = column.type
    if column.null_count and (is_list(arrow_type) or _is_number(arrow_type) or pa.types.is_struct(arrow_type)):
        present = iter(to_python(column.drop_null(), vectors=vectors))
        return [next(present) if valid else None for valid in column.is_valid().to_numpy(False).tolist()]
    if is_list(arrow_type):
        flat = column.flatten()
        items = flat.to_numpy(False, writable=True) if vectors else to_python(flat)
        ends = np.cumsum(column.value_lengths().to_numpy()).tolist()
        return [items[start:stop] for start, stop in pairwise([0, *ends])]
    if pa.types.is_struct(arrow_type) and arrow_type.num_fields:
        names = [field.name for field in arrow_type]
        return [dict(zip(names, row, strict=True)) for row in zip(*map(to_python, column.flatten()), strict=True)]
    if _is_number(arrow_type) or arrow_type in (pa.string(), pa.large_string(), pa.binary()):
        return list(column.to_numpy(False).tolist())
    try:
        if arrow_type == pa.timestamp("us", "UTC"):
            return [cell and cell.replace(tzinfo=dt.timezone.utc) for cell in column.cast("timestamp[us]").to_pylist()]
        return list((column.cast(pa.time64("us")) if pa.types.is_time64(arrow_type) else column).to_pylist())
    except CONVERSION_ERRORS as error:
        raise LossyValue(f"Python cannot hold every {arrow_type} here ({error}). Take it as a pyarrow.Table.") from None


def _is_number(arrow_type: pa.DataType) -> bool:
    return bool(pa.types.is_integer(arrow_type) or pa.types.is_floating(arrow_type) or pa.types.is_boolean(arrow_type))


def to_arrow(cells: list[Any], label: Hashable, *, exact: bool = True) -> pa.Array:
    """An array that means the same as the cells, for a consumer or an outside reader that wants Arrow types.

    Without `exact`, cells that fit no one type become text.
    """
    with about(f"column {brief(label)}"):
        found = {cls for level in walk.levels(cells, strict=False) for cls in level.types}
        if any(issubclass(cls, Enum) or models.is_model(cls) for cls in found):
            cells = plain.without_models(cells)
        types = set(map(type, cells)) - {_NONE}
        if types <= {float} or types == {int, float}:
            present = cells
        else:
            present = [None if is_missing(cell) else cell for cell in cells]
            types = set(map(type, present)) - {_NONE}
        if (array := _native(present, types)) is not None:
            return array
        if exact and types == {UUID}:  # pyarrow 18 does not infer it
            if UUID_TYPE is None:
                return pa.array([cell and str(cell) for cell in present], pa.string())
            return pa.array([cell and cell.bytes for cell in present], pa.binary(16)).cast(UUID_TYPE)
        for guess in (None, pa.uint64()) if exact or UUID not in types else ():
            try:
                array = from_python(present, guess)
                if same(present, to_python(array), same_offsets=exact):
                    return array
            except (*CONVERSION_ERRORS, LossyValue):
                continue
        if not exact:
            return pa.array(map(plain.as_text, present), pa.string(), size=len(present))
        raise LossyValue(
            f"no Arrow type holds all its values ({', '.join(sorted(t.__name__ for t in types))}) unchanged. "
            "Give the column one type, or take the argument as pandas or as records."
        )


def same(before: Any, after: Any, *, same_offsets: bool = True) -> bool:
    """Whether a conversion kept a value. A tuple or an array may have become a list, and 1 may have become 1.0.

    A dict may have gained keys that hold None, as a record does that becomes a row.
    """
    is_same = partial(same, same_offsets=same_offsets)
    if isinstance(before, list | tuple | np.ndarray):
        return isinstance(after, list | tuple) and len(before) == len(after) and all(map(is_same, before, after))
    if isinstance(before, dict):
        has_its_keys = type(after) is dict and before.keys() <= after.keys()
        return has_its_keys and all(is_same(before.get(key), after[key]) for key in after)
    if isinstance(before, np.number | np.bool_) and not isinstance(before, np.timedelta64):
        before = before.item()
    if isinstance(before, dt.datetime) and isinstance(after, dt.datetime) and before.tzinfo and after.tzinfo:
        if same_offsets and before.utcoffset() != after.utcoffset():
            return False
        # Python calls a time in the repeated hour unequal to any time of another zone.
        return before.astimezone(dt.timezone.utc) == after.astimezone(dt.timezone.utc)
    return (type(before) is bool) == (type(after) is bool) and bool(before == after or before != before)

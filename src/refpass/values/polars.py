"""Polars frames, lazy frames and Series, stored through Arrow."""

from collections.abc import Callable, Sequence
from typing import Any

import polars as pl
import pyarrow as pa

from refpass.errors import LossyValue, brief
from refpass.values import arrow, cells
from refpass.values.table import EncodedTable, Layout


def encode(value: Any) -> EncodedTable:
    frame = _frame(value)
    _check_dtypes(frame)
    # Enums go as text, because Parquet would lose their order. The layout brings them back.
    encoded = arrow.encode(frame.cast({name: _plain(dtype) for name, dtype in frame.schema.items()}).to_arrow())
    encoded.layout["polars"] = arrow.pack(frame.clear().to_arrow().schema)
    for spec, dtype in zip(encoded.layout["fields"].values(), frame.dtypes, strict=True):
        # Each release of Polars has its own way to say this in a schema.
        enums = [leaf.categories.to_list() if isinstance(leaf, pl.Enum) else None for leaf in _leaves(dtype)]
        spec |= {"enums": enums} if enums.count(None) < len(enums) else {}
    return encoded


def decode(table: Any, layout: Layout, positions: Sequence[int], kind: str) -> Any:
    frame = from_arrow(arrow.decode(table, layout, positions, "pyarrow.Table"), "polars.DataFrame")
    found = zip(_dtypes(arrow.unpack(layout["polars"])).items(), layout["fields"].values(), strict=True)
    dtypes = {name: _with_enums(dtype, spec.get("enums", ())) for (name, dtype), spec in found}
    return _shaped(frame.cast({name: dtypes[name] for name in frame.columns}), kind)


def order_of(spec: cells.Spec) -> list[Any] | None:
    return next(iter(spec.get("enums", ())), None)


def _dtypes(schema: Any) -> Any:
    return _read(pa.table([pa.nulls(0, field.type) for field in schema], schema=schema)).schema


def _read(table: Any) -> Any:
    """Polars renames a column whose name is empty."""
    frame = pl.from_arrow(table, rechunk=False)
    frame.columns = table.column_names
    return frame


def _leaves(dtype: Any) -> list[Any]:
    if isinstance(dtype, pl.Struct):
        return [leaf for field in dtype.fields for leaf in _leaves(field.dtype)]
    return _leaves(dtype.inner) if isinstance(dtype, pl.List | pl.Array) else [dtype]


def _check_dtypes(frame: Any) -> None:
    for name, dtype in frame.schema.items():
        if any(str(leaf) in ("Object", "Int128", "UInt128") for leaf in _leaves(dtype)):
            raise LossyValue(f"column {brief(name)}: Parquet cannot hold {dtype}. Cast the column to another type.")


def _changed(dtype: Any, change: Callable[[Any], Any]) -> Any:
    """The dtype with each of its `_leaves` changed."""
    if isinstance(dtype, pl.Struct):
        return pl.Struct({field.name: _changed(field.dtype, change) for field in dtype.fields})
    if isinstance(dtype, pl.List):
        return pl.List(_changed(dtype.inner, change))
    return pl.Array(_changed(dtype.inner, change), dtype.size) if isinstance(dtype, pl.Array) else change(dtype)


def _plain(dtype: Any) -> Any:
    return _changed(dtype, lambda leaf: pl.String if isinstance(leaf, pl.Enum | pl.Categorical) else leaf)


def _with_enums(dtype: Any, enums: Sequence[Any]) -> Any:
    each = iter(enums)
    return _changed(dtype, lambda leaf: leaf if (names := next(each, None)) is None else pl.Enum(names))


def _frame(value: Any) -> Any:
    if isinstance(value, pl.LazyFrame):
        return value.collect()
    return value.to_frame() if isinstance(value, pl.Series) else value


def _shaped(frame: Any, kind: str) -> Any:
    if kind != "polars.Series":
        return frame.lazy() if kind == "polars.LazyFrame" else frame
    if frame.width != 1:
        raise LossyValue(f"a Series cannot hold {frame.width} columns. Choose one with refpass.Read(columns=[...]).")
    return frame.to_series()


def to_arrow(value: Any, *, exact: bool = True) -> Any:
    frame = _frame(value)
    _check_dtypes(frame)
    return frame.to_arrow()


def from_arrow(table: Any, kind: str) -> Any:
    if len(set(table.column_names)) < table.num_columns:
        raise LossyValue("Polars cannot hold two columns of one name. Rename one, or take a pyarrow.Table.")
    columns = [_acceptable(name, column) for name, column in zip(table.column_names, table.columns, strict=True)]
    try:
        return _shaped(_read(pa.table(columns, names=table.column_names) if columns else table), kind)
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, *cells.REFUSALS) as error:
        raise LossyValue(f"Polars cannot hold this table ({brief(str(error))}). Take a pyarrow.Table.") from None


def _acceptable(name: str, column: Any) -> Any:
    """Polars has no UUIDs, zones that are offsets or wide decimals, and dictionaries of text only."""
    kind = column.type
    if kind == pa.uuid():
        return pa.array([cell and str(cell) for cell in column.to_pylist()], pa.string())
    if pa.types.is_decimal256(kind):
        raise LossyValue(f"column {brief(name)}: Polars cannot hold {kind}. Take a pyarrow.Table.")
    if pa.types.is_timestamp(kind) and (kind.tz or "Z")[0] in "+-":
        return column.cast(pa.timestamp(kind.unit, "UTC"))
    if pa.types.is_dictionary(kind) and kind.value_type not in (pa.string(), pa.large_string()):
        return column.cast(kind.value_type)
    return column


def take(value: Any, start: int, stop: int) -> Any:
    return value.slice(start, stop - start)


def join(pieces: list[Any], kind: str) -> Any:
    frames = [_frame(piece) for piece in pieces]
    if all(frame.schema == frames[0].schema for frame in frames):
        return _shaped(pl.concat(frames), kind)
    joined = from_arrow(arrow.join([frame.to_arrow() for frame in frames], "pyarrow.Table"), "polars.DataFrame")
    found = {name: {frame.schema.get(name, pl.Null) for frame in frames} - {pl.Null} for name in joined.columns}
    return _shaped(joined.cast({name: dtypes.pop() for name, dtypes in found.items() if len(dtypes) == 1}), kind)

"""Polars frames, lazy frames and Series, stored through Arrow."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import polars as pl
import pyarrow as pa

from refpass.errors import LossyValue, brief
from refpass.values.columns import records
from refpass.values.columns.arrow import category_order
from refpass.values.columns.encoded import EncodedTable, Layout, Positions
from refpass.values.columns.records import Record
from refpass.values.dtypes.arrow import (
    CONVERSION_ERRORS,
    TEXT_TYPES,
    UUID_TYPE,
    change_leaves,
    pack,
    table_of,
    unpack,
    without_offset,
)
from refpass.values.kinds import arrow
from refpass.values.kinds.protocol import PIECE_BYTES, ColumnTraits, Kind, too_many_columns

DataType = pl.DataType | pl.datatypes.DataTypeClass


class PolarsFrame(Kind):
    name = "polars.DataFrame"

    def to_frame(self, value: Any) -> pl.DataFrame:
        frame: pl.DataFrame = value
        return frame

    def from_frame(self, frame: pl.DataFrame) -> Any:
        return frame

    def encode(self, value: Any) -> EncodedTable:
        frame = self.to_frame(value)
        _check_dtypes(frame)
        # Enums go as text, because Parquet would lose their order. The layout brings them back.
        as_text = _cast(frame, {name: _without_enums(dtype) for name, dtype in frame.schema.items()})
        encoded = arrow.TABLE.encode(as_text.to_arrow())
        encoded.layout["polars"] = pack(frame.clear().to_arrow().schema)
        for spec, dtype in zip(encoded.layout["fields"].values(), frame.dtypes, strict=True):
            # Each release of Polars has its own way to say this in a schema.
            enums = [leaf.categories.to_list() if isinstance(leaf, pl.Enum) else None for leaf in _leaves(dtype)]
            if any(categories is not None for categories in enums):
                spec["enums"] = enums
        return encoded

    def decode(self, table: pa.Table, layout: Layout, positions: Positions) -> Any:
        frame = _from_arrow(arrow.TABLE.decode(table, layout, positions))
        stored = zip(_dtypes(unpack(layout["polars"])).items(), layout["fields"].values(), strict=True)
        dtypes = {name: _with_enums(dtype, spec.get("enums", ())) for (name, dtype), spec in stored}
        return self.from_frame(_cast(frame, dtypes))

    def to_arrow(self, value: Any, *, exact: bool = True) -> pa.Table:
        frame = self.to_frame(value)
        _check_dtypes(frame)
        return frame.to_arrow()

    def from_arrow(self, table: pa.Table) -> Any:
        orders = {
            name: category_order(name, column) for name, column in zip(table.column_names, table.columns, strict=True)
        }
        enums = {name: pl.Enum(order) for name, order in orders.items() if order is not None}
        return self.from_frame(_cast(_cast(_from_arrow(table), dict.fromkeys(enums, pl.String)), enums))

    def take(self, value: Any, start: int, stop: int) -> Any:
        return value.slice(start, stop - start)

    def join(self, pieces: list[Any]) -> Any:
        frames = [self.to_frame(piece) for piece in pieces]
        if all(frame.schema == frames[0].schema for frame in frames):
            return self.from_frame(pl.concat(frames))
        joined = _from_arrow(arrow.join_tables([frame.to_arrow() for frame in frames]))
        for name in joined.columns:
            dtypes = {frame.schema[name] for frame in frames if frame.schema.get(name, pl.Null) != pl.Null}
            if len(dtypes) == 1:  # Arrow does not keep an Enum
                joined = _cast(joined, {name: dtypes.pop()})
        return self.from_frame(joined)

    def count_rows(self, value: Any) -> int:
        return self.to_frame(value).height

    def labels(self, value: Any) -> list[Hashable]:
        return list(self.to_frame(value).columns)

    def traits(self, value: Any) -> list[ColumnTraits]:
        schema = self.to_frame(value).schema.items()
        ordered = [ColumnTraits(name, t.categories.to_list()) for name, t in schema if isinstance(t, pl.Enum)]
        return ordered + [ColumnTraits(name, is_float32=True) for name, dtype in schema if dtype == pl.Float32]

    def with_columns(self, value: Any, labels: Sequence[Hashable], rows: int) -> Any:
        frame, names = self.to_frame(value), map(str, labels)
        columns = {name: frame[name] if name in frame else pl.Series([None] * rows, dtype=pl.Null) for name in names}
        return self.from_frame(pl.DataFrame(columns))

    def category_order(self, layout: Layout, name: str) -> list[Any] | None:
        return next(iter(layout["fields"][name].get("enums", ())), None)


class PolarsLazyFrame(PolarsFrame):
    name = "polars.LazyFrame"
    is_lazy = True

    def to_frame(self, value: pl.LazyFrame) -> pl.DataFrame:
        return value.collect()

    def from_frame(self, frame: pl.DataFrame) -> pl.LazyFrame:
        return frame.lazy()

    def collect(self, value: pl.LazyFrame) -> pl.LazyFrame:
        return value.collect().lazy()

    def count_rows(self, value: pl.LazyFrame) -> int:
        return int(value.select(pl.len()).collect().item())

    def compute(self, value: pl.LazyFrame) -> Iterator[pl.LazyFrame]:
        # Before 1.34, Polars cannot hand out a query's rows as they come.
        batches = value.collect_batches() if hasattr(value, "collect_batches") else [value.collect()]
        gathered, size, has_yielded = [], 0.0, False
        for batch in batches:
            gathered.append(batch)
            if (size := size + batch.estimated_size()) >= PIECE_BYTES:
                yield pl.concat(gathered, rechunk=False).lazy()
                gathered, size, has_yielded = [], 0, True
        if gathered or not has_yielded:
            yield (
                pl.concat(gathered, rechunk=False) if gathered else pl.DataFrame(schema=value.collect_schema())
            ).lazy()

    def saved(self, value: pl.LazyFrame, path: Path) -> pl.LazyFrame:
        value.sink_ipc(path) if hasattr(value, "collect_batches") else value.collect().write_ipc(path)
        with path.open("rb") as file:
            return pl.scan_ipc(file)


class PolarsSeries(PolarsFrame):
    name = "polars.Series"
    is_one_column = True

    def to_frame(self, value: pl.Series) -> pl.DataFrame:
        return value.to_frame()

    def from_frame(self, frame: pl.DataFrame) -> pl.Series:
        if frame.width != 1:
            raise too_many_columns(frame.width)
        return frame.to_series()

    def join(self, pieces: list[pl.Series]) -> Any:
        name = pieces[0].name if len({piece.name for piece in pieces}) == 1 else ""
        return super().join([piece.alias(name) for piece in pieces])

    def from_records(self, rows: list[Record], labels: Sequence[Hashable] = ()) -> Any:
        if records.are_bare_values(rows, labels):
            rows, labels = [{"": item} for item in rows], [""]
        return super().from_records(rows, labels)


KINDS = [PolarsFrame(), PolarsLazyFrame(), PolarsSeries()]


def _cast(frame: pl.DataFrame, dtypes: Mapping[str, DataType]) -> pl.DataFrame:
    """Column by column, since `frame.cast` takes a name such as `*` for a pattern."""
    if all(dtypes.get(name, dtype) == dtype for name, dtype in frame.schema.items()):
        return frame
    return pl.DataFrame({each.name: each.cast(dtypes.get(each.name, each.dtype)) for each in frame})


def _from_arrow(table: pa.Table) -> pl.DataFrame:
    if len(set(table.column_names)) < table.num_columns:
        raise LossyValue("Polars cannot hold two columns of one name. Rename one, or take a pyarrow.Table.")
    columns = list(map(_for_polars, table.column_names, table.columns))
    try:
        return _read(table_of(columns, table.column_names, table.num_rows))
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, *CONVERSION_ERRORS) as error:
        raise LossyValue(f"Polars cannot hold this table ({brief(str(error))}). Take a pyarrow.Table.") from None


def _for_polars(name: str, column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Polars has no UUIDs, no zones that are offsets and no wide decimals, and dictionaries of text only."""
    arrow_type = column.type
    if UUID_TYPE and arrow_type == UUID_TYPE:
        return pa.array([cell and str(cell) for cell in column.to_pylist()], pa.string())
    if "decimal256" in str(arrow_type):
        raise LossyValue(f"column {brief(name)}: Polars cannot hold {arrow_type}. Take a pyarrow.Table.")
    if (in_utc := change_leaves(arrow_type, without_offset)) != arrow_type:
        return column.cast(in_utc)
    if pa.types.is_dictionary(arrow_type) and arrow_type.value_type not in TEXT_TYPES:
        return column.cast(arrow_type.value_type)
    return column


def _read(table: pa.Table) -> pl.DataFrame:
    frame = pl.from_arrow(table, rechunk=False)
    assert isinstance(frame, pl.DataFrame)
    frame.columns = table.column_names  # Polars renames a column whose name is empty
    return frame


def _dtypes(schema: pa.Schema) -> pl.Schema:
    return _read(pa.table([pa.nulls(0, field.type) for field in schema], schema=schema)).schema


def _check_dtypes(frame: pl.DataFrame) -> None:
    for name, dtype in frame.schema.items():
        if any(str(leaf) in ("Object", "Int128", "UInt128") for leaf in _leaves(dtype)):
            raise LossyValue(f"column {brief(name)}: Parquet cannot hold {dtype}. Cast the column to another type.")


def _leaves(dtype: DataType) -> list[DataType]:
    """The types inside a nested type, or else the type itself."""
    if isinstance(dtype, pl.Struct):
        return [leaf for field in dtype.fields for leaf in _leaves(field.dtype)]
    return _leaves(dtype.inner) if isinstance(dtype, pl.List | pl.Array) else [dtype]


def _change_leaves(dtype: DataType, change: Callable[[DataType], DataType]) -> DataType:
    if isinstance(dtype, pl.Struct):
        return pl.Struct({field.name: _change_leaves(field.dtype, change) for field in dtype.fields})
    if isinstance(dtype, pl.List):
        return pl.List(_change_leaves(dtype.inner, change))
    if isinstance(dtype, pl.Array):
        return pl.Array(_change_leaves(dtype.inner, change), dtype.size)
    return change(dtype)


def _without_enums(dtype: DataType) -> DataType:
    return _change_leaves(dtype, lambda leaf: pl.String if isinstance(leaf, pl.Enum | pl.Categorical) else leaf)


def _with_enums(dtype: DataType, enums: Sequence[list[str] | None]) -> DataType:
    each = iter(enums)
    return _change_leaves(dtype, lambda leaf: leaf if (names := next(each, None)) is None else pl.Enum(names))

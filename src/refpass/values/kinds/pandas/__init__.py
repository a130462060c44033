"""pandas frames and Series."""

from collections.abc import Hashable, Sequence
from typing import Any

import pandas as pd
import pyarrow as pa

from refpass.values.columns import records
from refpass.values.columns.encoded import EncodedTable, Layout, Positions
from refpass.values.columns.records import Record
from refpass.values.kinds.pandas import columns, convert, frames, joining
from refpass.values.kinds.pandas.frames import Data
from refpass.values.kinds.protocol import ColumnTraits, Kind, too_many_columns


class PandasFrame(Kind):
    name = "pandas.DataFrame"

    def from_frame(self, frame: pd.DataFrame) -> Data:
        return frame

    def encode(self, value: Data) -> EncodedTable:
        return frames.encode(value)

    def decode(self, table: pa.Table, layout: Layout, positions: Positions) -> Data:
        return frames.decode(table, layout, positions, as_series=self.is_one_column)

    def to_arrow(self, value: Data, *, exact: bool = True) -> pa.Table:
        return convert.to_arrow(value, exact=exact)

    def from_arrow(self, table: pa.Table) -> Data:
        return self.from_frame(convert.from_arrow(table))

    def take(self, value: Data, start: int, stop: int) -> Data:
        return value.iloc[start:stop]

    def join(self, pieces: list[Data]) -> Data:
        return joining.join(pieces)

    def labels(self, value: Data) -> list[Hashable]:
        return [] if self.is_one_column else list(value.columns)

    def traits(self, value: Data) -> list[ColumnTraits]:
        found = (columns.traits(label, column) for label, column in convert.labelled_columns(value, exact=True))
        return [traits for traits in found if traits]

    def with_columns(self, value: Data, labels: Sequence[Hashable], rows: int) -> Data:
        wanted = [label for label in labels if label in value.columns or label not in value.index.names]
        frame = value.reindex(columns=wanted)
        for label in wanted:
            if label not in value.columns:  # as objects, since NaN would call it a column of floats
                frame[label] = pd.Series([None] * rows, frame.index, dtype=object)
        return frame

    def without_index(self, value: Data) -> Data:
        return value.reset_index(drop=True)

    def to_records(self, value: Data, *, for_json: bool = False) -> list[Any]:
        return convert.to_records(value, for_json=for_json)

    def from_records(self, rows: list[Record], labels: Sequence[Hashable] = ()) -> Data:
        return self.from_frame(convert.from_records(rows, labels))

    def from_table(self, value: Any, source: Kind) -> Any:
        if isinstance(source, PandasFrame):  # objects that Arrow cannot hold can still pass within pandas
            return self.from_frame(value.to_frame() if source.is_one_column else value)
        return super().from_table(value, source)

    def is_coded(self, layout: Layout, name: str) -> bool:
        return columns.is_coded(layout["fields"][name])

    def decode_cells(self, column: pa.ChunkedArray, layout: Layout, name: str) -> list[Any]:
        return list(columns.decode(column, layout["fields"][name]))

    def category_order(self, layout: Layout, name: str) -> list[Any] | None:
        return columns.category_order(layout["fields"][name])


class PandasSeries(PandasFrame):
    name = "pandas.Series"
    is_one_column = True

    def from_frame(self, frame: pd.DataFrame) -> Data:
        if frame.shape[1] != 1:
            raise too_many_columns(frame.shape[1])
        return frame.iloc[:, 0]

    def from_records(self, rows: list[Record], labels: Sequence[Hashable] = ()) -> Data:
        if records.are_bare_values(rows, labels):
            array = convert.column_from_cells(rows)
            return pd.Series(array, dtype=array.dtype)
        return super().from_records(rows, labels)

    def from_json_records(self, rows: list[Record], labels: Sequence[Hashable] = ()) -> Data:
        return self._with_index(convert.from_records(rows, [] if rows else ["value"]))

    def from_plain_arrow(self, table: pa.Table) -> Data:
        return self._with_index(convert.from_arrow(table))

    def _with_index(self, frame: pd.DataFrame) -> Data:
        index_labels = list(frame.columns[:-1])  # the index was written as columns before the values
        return self.from_frame(frame.set_index(index_labels) if index_labels else frame)


KINDS = [PandasFrame(), PandasSeries()]

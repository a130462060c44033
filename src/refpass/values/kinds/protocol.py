"""What refpass needs to know about a kind of table.

A list is a kind too, and needs no pyarrow until it becomes a table. So this module imports that only on use.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from refpass.errors import LossyValue, brief

if TYPE_CHECKING:
    import pyarrow as pa

    from refpass.values.columns.encoded import EncodedTable, Layout, Positions
    from refpass.values.columns.records import Record

PIECE_BYTES = 16 * 2**20


class ColumnTraits(NamedTuple):
    """What a filter must know about a column, and JSON would forget."""

    label: Hashable
    category_order: list[Any] | None = None
    is_float32: bool = False


class Kind(Protocol):
    """One class of table. Subclass this, write the methods that have no body, and call `kinds.register`.

    A method keeps every value or raises LossyValue. tests/values/test_kind_conformance.py holds each kind to that.
    """

    name: str
    """The class as `type_name` spells it, such as "pandas.DataFrame". References hold it."""
    is_one_column: bool = False
    is_lazy: bool = False
    """A value is a query, which `compute`, `collect` and `saved` each run once."""

    def encode(self, value: Any) -> EncodedTable:
        """The value as columns that Parquet keeps, with a layout from which `decode` gives it back exactly."""

    def decode(self, table: pa.Table, layout: Layout, positions: Positions) -> Any:
        """The value again. The table may have only some columns, and only the rows at `positions`."""

    def to_arrow(self, value: Any, *, exact: bool = True) -> pa.Table:
        """The same cells as an ordinary Arrow table. Without `exact`, cells that fit no one type become text."""

    def from_arrow(self, table: pa.Table) -> Any:
        """The same cells as this kind."""

    def take(self, value: Any, start: int, stop: int) -> Any:
        """These rows."""

    def join(self, pieces: list[Any]) -> Any:
        """The rows of two or more values of this kind, by the rule of `tables.join`."""

    def count_rows(self, value: Any) -> int:
        return len(value)

    def labels(self, value: Any) -> list[Hashable]:
        """The labels of the columns."""
        return list(self.to_arrow(self.take(value, 0, 0)).column_names)

    def traits(self, value: Any) -> list[ColumnTraits]:
        """One entry for each column that has ordered categories or 32-bit floats."""
        return []

    def collect(self, value: Any) -> Any:
        """A lazy value with its query run, so that it does not run again each time its rows are counted."""
        return value

    def compute(self, value: Any) -> Iterator[Any]:
        """A lazy value's rows as they come, in one or more pieces of about PIECE_BYTES."""
        yield value

    def saved(self, value: Any, path: Path) -> Any:
        """A lazy value that reads this one's rows from a new file."""
        return value

    def with_columns(self, value: Any, labels: Sequence[Hashable], rows: int) -> Any:
        """Just these columns in this order. One that the value lacks is filled with `rows` missing values."""
        return value

    def without_index(self, value: Any) -> Any:
        return value

    def to_records(self, value: Any, *, for_json: bool = False) -> list[Any]:
        """The rows. `for_json` says that they are written for readers that expect null for any missing value."""
        from refpass.values.columns import records

        return records.from_arrow(self.to_arrow(value))

    def from_records(self, rows: list[Record], labels: Sequence[Hashable] = ()) -> Any:
        """The rows as this kind. It has a column for each of `labels`, even if no record has that key."""
        from refpass.values.columns import records

        return self.from_arrow(records.to_arrow(rows, labels))

    def from_json_records(self, rows: list[Record], labels: Sequence[Hashable] = ()) -> Any:
        """The value again from what `to_records(for_json=True)` gave."""
        return self.from_records(rows, labels)

    def from_plain_arrow(self, table: pa.Table) -> Any:
        """The value again from what `to_arrow(exact=False)` gave."""
        return self.from_arrow(table)

    def from_table(self, value: Any, source: Kind) -> Any:
        """A table of another kind as this kind."""
        # A single column has no room for an index, which must not mix with the data.
        return self.from_arrow(source.to_arrow(source.without_index(value) if self.is_one_column else value))

    def is_coded(self, layout: Layout, name: str) -> bool:
        """Whether a stored column holds codes for the user's values, so that a filter needs `decode_cells`."""
        return bool(layout["fields"][name].get("coded"))

    def decode_cells(self, column: pa.ChunkedArray, layout: Layout, name: str) -> list[Any]:
        """The user's values in one stored column."""
        from refpass.values.columns import cells

        return cells.decode(column, layout["fields"][name])

    def category_order(self, layout: Layout, name: str) -> list[Any] | None:
        """The categories of a stored column from lowest to highest, if they are ordered."""
        return None


def join_conflict(label: Hashable, types: Sequence[object]) -> LossyValue:
    return LossyValue(
        f"column {brief(label)} is {' in one piece and '.join(map(str, types[:3]))} in another, and joining them "
        "would change a value. Give it one type in the producer, or take the pieces as a list or an Iterator."
    )


def too_many_columns(count: int) -> LossyValue:
    return LossyValue(f"a Series cannot hold {count} columns. Choose one with refpass.Read(columns=[...]).")

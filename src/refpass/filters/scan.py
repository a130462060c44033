"""A selection applied to an encoded table: the columns to fetch, the row groups to skip, and the rows to keep."""

from collections.abc import Callable, Hashable
from typing import Any

import numpy as np
import pyarrow as pa

from refpass.errors import ConfigError, brief
from refpass.filters import arrow
from refpass.filters.arrow import Mask
from refpass.filters.conditions import Condition
from refpass.filters.selection import Selection
from refpass.values import tables
from refpass.values.columns.encoded import EncodedRows, Layout, is_internal, label_of
from refpass.values.kinds.protocol import Kind

# For a column's name: its lowest and highest value in each row group, or None without statistics.
Statistics = Callable[[str], tuple[pa.Array, pa.Array] | None]


class TableScan:
    """A column that this table lacks counts as all missing, since another piece of a stream may have it."""

    def __init__(self, selection: Selection, layout: Layout, kind: Kind) -> None:
        self._selection, self._layout, self._kind = selection, layout, kind
        self._fields = layout["fields"]
        self._names: dict[Hashable, list[str]] = {}
        for name, spec in self._fields.items():
            if is_internal(name, layout):
                continue
            label = label_of(name, layout)
            if label is None and kind.is_one_column and not spec.get("hidden"):  # a Series without a name
                self._names.setdefault(name, []).append(name)
            self._names.setdefault(label, []).append(name)
        selection.meet(self._names)

        columns = selection.read.columns
        if columns and kind.is_one_column and all(map(self._is_index, columns)):
            raise ConfigError(
                f"{brief(columns[0])} is the index of a Series, which cannot be read without its values. "
                "Remove `columns`, or have the producer call .reset_index()."
            )
        if columns is None or kind.is_one_column:
            self._kept, self._filled = list(self._fields), None
        else:
            asked = [name for label in columns for name in self._names.get(label, ())]
            hidden = [name for name, spec in self._fields.items() if spec.get("hidden")]
            self._kept = list(dict.fromkeys([*asked, *hidden]))
            self._filled = None if all(label in self._names for label in columns) else columns
        tested = [name for condition in selection.conditions if (name := self._column_of(condition))]
        self.fetched = list(dict.fromkeys([*self._kept, *tested]))

    def _is_index(self, label: Hashable) -> bool:
        return label in self._names and all(self._fields[name].get("hidden") for name in self._names[label])

    def _column_of(self, condition: Condition) -> str | None:
        names = self._names.get(condition.label, [])
        own = [name for name in names if not self._fields[name].get("hidden")] or names
        if len(own) > 1:
            raise ConfigError(
                f"the filter on {brief(condition.label)} fits {len(own)} columns. Give each its own name."
            )
        return own[0] if own else None

    def _is_coded(self, name: str | None) -> bool:
        return name is not None and not self._layout.get("plain") and self._kind.is_coded(self._layout, name)

    def _for_column(self, condition: Condition, name: str) -> Condition:
        if self._layout.get("plain") or not condition.is_ordering:
            return condition
        return condition.by_category_order(self._kind.category_order(self._layout, name))

    def row_groups(self, count: int, statistics: Statistics) -> list[int]:
        """The row groups that must be read."""
        conditions = self._selection.conditions
        coded = [name for name in map(self._column_of, conditions) if name and self._is_coded(name)]
        # In a column of mixed types, any one cell can decide whether the filter is an error.
        if not conditions or any(self._fields[name].get("cells") == "json" for name in coded):
            return list(range(count))

        def may_match(condition: Condition) -> Mask:
            name = self._column_of(condition)
            if name is None or name in coded or (bounds := statistics(name)) is None:
                return np.ones(count, bool)
            return arrow.may_match(*bounds, self._for_column(condition, name))

        needed: list[int] = np.flatnonzero(self._selection.mask(may_match)).tolist()
        # A condition must meet its column, in the statistics or in a row group, to refuse a value of another type.
        return needed if needed or all(each.has_met_cells for each in conditions) else list(range(min(count, 1)))

    def narrow(self, rows: EncodedRows) -> EncodedRows:
        """Just the selected columns and rows."""
        table, positions = rows.table.select(self._kept), rows.positions
        if self._selection.conditions:
            mask = self._selection.mask(lambda condition: self._match(rows.table, len(positions), condition))
            if not mask.all():
                table = table.filter(pa.array(mask)) if self._kept else table
                positions = rows.position_array()[mask]
        return EncodedRows(table, rows.layout, positions, self._filled)

    def _match(self, table: pa.Table, rows: int, condition: Condition) -> Mask:
        name = self._column_of(condition)
        if name is None:
            return np.full(rows, condition.matches_missing)
        condition = self._for_column(condition, name)
        if self._is_coded(name):
            return np.array(condition.match(self._kind.decode_cells(table[name], self._layout, name)), bool)
        mask = arrow.match(table[name], condition)
        if not self._selection.pieces_differ:  # no later row has another type, so an Iterator can fail at once
            condition.check()
        return mask


def select(table: Any, selection: Selection) -> Any:
    """Some columns and rows of a table in memory."""
    kind = tables.kind_of(table)
    encoded = kind.encode(table)
    rows = EncodedRows(encoded.take(0, encoded.rows), encoded.layout, range(encoded.rows))
    return tables.decode_rows([TableScan(selection, encoded.layout, kind).narrow(rows)], kind)

"""Lists of records, which have rows as tables do."""

from collections.abc import Hashable, Sequence
from itertools import chain
from typing import Any

import pyarrow as pa

from refpass.errors import LossyValue, about, brief
from refpass.values.columns import cells, records
from refpass.values.columns.encoded import EncodedTable, Layout, Positions, label_of, unique_names, visible
from refpass.values.columns.records import Record
from refpass.values.kinds.protocol import Kind
from refpass.values.type_names import type_name


class Records(Kind):
    name = "list"

    def encode(self, value: Any) -> EncodedTable:
        rows = records.as_dicts(value)
        if other_types := set(map(type, rows)) - {dict}:
            name = type_name(other_types.pop())
            raise LossyValue(f"Parquet would turn a {name} into a dict. Convert it, or use format='json'.")
        columns = records.to_columns(rows)
        encoded = EncodedTable(len(rows))
        *names, keys_column = unique_names([*columns, "__keys__"])
        for name, (label, column) in zip(names, columns.items(), strict=True):
            with about(f"column {brief(label)}"):
                encoded.add(name, label, *cells.encode(column, convert_to_plain=True))
        key_orders = {keys: number for number, keys in enumerate(dict.fromkeys(map(tuple, rows)))}
        if len(key_orders) > 1:  # remember which keys each record has, and in what order
            numbers = pa.array([key_orders[tuple(row)] for row in rows], pa.int32())
            encoded.add(keys_column, keys_column, numbers, {"hidden": True})
            encoded.layout |= {"shapes": [list(keys) for keys in key_orders], "shape_column": keys_column}
        return encoded

    def decode(self, table: pa.Table, layout: Layout, positions: Positions) -> list[Record]:
        fields = layout["fields"]
        columns = {label_of(name, layout): cells.decode(table[name], fields[name]) for name in visible(table, layout)}
        rows = records.from_columns(list(columns), list(columns.values()), len(positions))
        if "shapes" not in layout:
            return rows
        key_orders = [[key for key in keys if key in columns] for keys in layout["shapes"]]
        numbers = cells.to_python(table[layout["shape_column"]])
        return [{key: row[key] for key in key_orders[number]} for row, number in zip(rows, numbers, strict=True)]

    def to_arrow(self, value: Any, *, exact: bool = True) -> pa.Table:
        return records.to_arrow(value, exact=exact)

    def from_arrow(self, table: pa.Table) -> list[Record]:
        return records.from_arrow(table)

    def take(self, value: Any, start: int, stop: int) -> Any:
        return value[start:stop]

    def join(self, pieces: list[Any]) -> list[Any]:
        return list(chain.from_iterable(pieces))

    def labels(self, value: Any) -> list[Hashable]:
        return list(dict.fromkeys(chain.from_iterable(records.as_dicts(value))))

    def to_records(self, value: Any, *, for_json: bool = False) -> list[Any]:
        return list(value)

    def from_records(self, rows: list[Record], labels: Sequence[Hashable] = ()) -> list[Record]:
        return rows

    def from_table(self, value: Any, source: Kind) -> list[Any]:
        return source.to_records(value)


KINDS = [Records()]

"""Lists of records as columns, and back."""

from collections.abc import Hashable, Sequence
from itertools import chain
from typing import Any

import pyarrow as pa

from refpass.errors import LossyValue, NotATable, about, brief
from refpass.values import models, plain, tagged_json
from refpass.values.columns import cells
from refpass.values.columns.encoded import (
    EncodedColumn,
    EncodedTable,
    Layout,
    Positions,
    label_of,
    unique_names,
    visible,
    with_gaps,
)
from refpass.values.dtypes.arrow import table_of
from refpass.values.type_names import type_name

Record = dict[Any, Any]


def to_columns(records: list[Any], labels: Sequence[Hashable] = (), *, exact: bool = True) -> dict[Hashable, list[Any]]:
    """The cells under `labels`, and under every other key that any record has."""
    dicts = as_dicts(records, exact=exact)
    keys = dict.fromkeys(chain(labels, chain.from_iterable(dicts)))
    return {key: [record.get(key) for record in dicts] for key in keys}


def as_dicts(records: list[Any], *, exact: bool = True) -> list[Record]:
    """The records, with each model as a dict."""
    if type(records) is not list:
        raise NotATable(f"a {type_name(type(records))} is not a table. Use a list of dicts, or keep it as JSON.")
    if set(map(type, records)) <= {dict}:
        return records
    for row, record in enumerate(records):
        if not models.is_record(record):
            raise NotATable(
                f"at [{row}], a {type_name(type(record))} is not a record, so the list is not a table. "
                "Use a dict for each row, or keep it as JSON and take it as a list."
            )
    if not exact:
        return list(plain.without_models(records))
    return [r if isinstance(r, dict) else tagged_json.decode(tagged_json.Encoder().encode(r)) for r in records]


def from_columns(labels: Sequence[Hashable], columns: list[list[Any]], rows: int) -> list[Record]:
    if len(set(labels)) < len(labels):
        raise LossyValue("a record cannot hold two columns of one name. Rename one, or keep the value as a table.")
    if not labels:
        return [{} for _ in range(rows)]
    return [dict(zip(labels, row, strict=True)) for row in zip(*columns, strict=True)]


def to_arrow(records: list[Any], labels: Sequence[Hashable] = (), *, exact: bool = True) -> pa.Table:
    """`Table.from_pylist` would look only at the keys of the first record."""
    columns = to_columns(records, labels, exact=exact)
    arrays = [cells.to_arrow(column, label, exact=exact) for label, column in columns.items()]
    return table_of(arrays, unique_names(columns), len(records))


def from_arrow(table: pa.Table) -> list[Record]:
    columns = []
    for name, column in zip(table.column_names, table.columns, strict=True):
        with about(f"column {brief(name)}"):
            columns.append(cells.to_python(column))
    return from_columns(table.column_names, columns, table.num_rows)


def encode(value: Any) -> EncodedTable:
    rows = as_dicts(value)
    if other_types := set(map(type, rows)) - {dict}:
        name = type_name(other_types.pop())
        raise LossyValue(f"Parquet would turn a {name} into a dict. Convert it, or use format='json'.")
    columns = to_columns(rows)
    encoded = EncodedTable(len(rows))
    *names, keys_column = unique_names([*columns, "__keys__"])
    for name, (label, column) in zip(names, columns.items(), strict=True):
        with about(f"column {brief(label)}"):
            encoded.add(name, label, cells.encode(column, of_records=True))
    key_orders = {keys: number for number, keys in enumerate(dict.fromkeys(map(tuple, rows)))}
    if len(key_orders) > 1:  # remember which keys each record has, and in what order
        numbers = pa.array([key_orders[tuple(row)] for row in rows], pa.int32())
        encoded.add(keys_column, keys_column, EncodedColumn(numbers, {"hidden": True, "aside": True}))
        encoded.layout |= {"shapes": [list(keys) for keys in key_orders], "shape_column": keys_column}
    return encoded


def decode(table: pa.Table, layout: Layout, positions: Positions) -> list[Record]:
    fields = layout["fields"]
    columns = {
        label_of(name, layout): with_gaps(cells.decode(table[name], fields[name]), table, layout, name)
        for name in visible(table, layout)
    }
    rows = from_columns(list(columns), list(columns.values()), len(positions))
    if "shapes" not in layout:
        return rows
    key_orders = [[key for key in keys if key in columns] for keys in layout["shapes"]]
    numbers = cells.to_python(table[layout["shape_column"]])
    return [{key: row[key] for key in key_orders[number]} for row, number in zip(rows, numbers, strict=True)]


def are_bare_values(items: list[Any], labels: Sequence[Hashable]) -> bool:
    """Whether a list holds the values of one column, and not records."""
    return not any(isinstance(item, dict) for item in items) and bool(items or not labels)

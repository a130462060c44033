"""Lists of records as tables: for Parquet, and for consumers that ask for a frame or for records."""

from collections.abc import Hashable, Sequence
from itertools import chain
from typing import Any

import pyarrow as pa

from refpass.errors import LossyValue, about, brief
from refpass.values import cells, models, tagged
from refpass.values.scalars import type_name
from refpass.values.table import EncodedTable, Layout, label_of, unique_names, visible


def columns_of(records: Any, *, exact: bool = True) -> dict[Hashable, list[Any]]:
    """The cells under every key that any record has. `Table.from_pylist` looks only at the first record."""
    records = _dicts(records, exact=exact)
    return {key: [record.get(key) for record in records] for key in dict.fromkeys(chain.from_iterable(records))}


def _dicts(records: Any, *, exact: bool = True) -> list[dict[Any, Any]]:
    if type(records) is not list:
        raise LossyValue(f"a {type_name(type(records))} is not a table. Use a list of dicts, or keep it as JSON.")
    if set(map(type, records)) <= {dict}:
        return records
    for row, record in enumerate(records):
        if not (isinstance(record, dict) or models.is_model(type(record))):
            raise LossyValue(
                f"at [{row}], a {type_name(type(record))} is not a record, so the list is not a table. "
                "Use a dict for each row, or keep it as JSON and take it as a list."
            )
    if not exact:
        try:
            return list(map(models.as_plain, records))
        except RecursionError:
            raise LossyValue("a record contains itself, or is nested too deeply. Flatten it.") from None
    return [r if isinstance(r, dict) else tagged.decode(tagged.Encoder().encode(r)) for r in records]


def encode(value: Any) -> EncodedTable:
    records = _dicts(value)
    if odd := set(map(type, records)) - {dict}:
        raise LossyValue(f"Parquet would turn a {type_name(odd.pop())} into a dict. Convert it, or use format='json'.")
    columns = columns_of(records)
    encoded = EncodedTable(len(records))
    *names, spare = unique_names([*columns, "__keys__"])
    for name, (label, column) in zip(names, columns.items(), strict=True):
        with about(f"column {brief(label)}"):
            encoded.add(name, label, *cells.encode(column))
    shapes = {shape: number for number, shape in enumerate(dict.fromkeys(map(tuple, records)))}
    if len(shapes) > 1:  # which keys each record has, and in what order
        encoded.add(spare, spare, pa.array([shapes[tuple(record)] for record in records], pa.int32()), {"hidden": True})
        encoded.layout |= {"shapes": [list(shape) for shape in shapes], "shape_column": spare}
    return encoded


def decode(table: Any, layout: Layout, positions: Sequence[int], kind: str) -> list[dict[Any, Any]]:
    fields = layout["fields"]
    columns = {label_of(name, layout): cells.decode(table[name], fields[name]) for name in visible(table, layout)}
    records = from_columns(list(columns), list(columns.values()), table.num_rows)
    if "shapes" not in layout:
        return records
    shapes = [[key for key in shape if key in columns] for shape in layout["shapes"]]
    numbers = cells.to_python(table[layout["shape_column"]])
    return [{key: record[key] for key in shapes[number]} for record, number in zip(records, numbers, strict=True)]


def from_columns(labels: list[Any], columns: list[list[Any]], rows: int) -> list[dict[Any, Any]]:
    if len(set(labels)) < len(labels):
        raise LossyValue("a record cannot hold two columns of one name. Rename one, or keep the value as a table.")
    if not labels:
        return [{} for _ in range(rows)]
    return [dict(zip(labels, row, strict=True)) for row in zip(*columns, strict=True)]


def to_arrow(value: Any, *, exact: bool = True) -> Any:
    columns = columns_of(value, exact=exact)
    arrays = [cells.to_arrow(column, label, exact=exact) for label, column in columns.items()]
    return pa.table(arrays, names=unique_names(columns)) if arrays else pa.table({"": pa.nulls(len(value))}).select([])


def from_arrow(table: Any, kind: str) -> list[dict[Any, Any]]:
    columns = []
    for name, column in zip(table.column_names, table.columns, strict=True):
        with about(f"column {brief(name)}"):
            columns.append(cells.to_python(column))
    return from_columns(table.column_names, columns, table.num_rows)

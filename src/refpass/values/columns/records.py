"""Lists of records as columns, and back."""

from collections.abc import Hashable, Sequence
from itertools import chain
from typing import Any

import pyarrow as pa

from refpass.errors import LossyValue, NotATable, about, brief
from refpass.values import classes, models, tagged_json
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
_HIDDEN = {"hidden": True, "aside": True}


def to_columns(records: list[Any], labels: Sequence[Hashable] = ()) -> dict[Hashable, list[Any]]:
    """The cells under `labels`, and under every other key that any record has."""
    dicts = as_dicts(records)
    keys = dict.fromkeys(chain(labels, chain.from_iterable(dicts)))
    return {key: [record.get(key) for record in dicts] for key in keys}


def as_dicts(records: list[Any]) -> list[Record]:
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
    return list(map(models.as_dict, records))


def from_columns(labels: Sequence[Hashable], columns: list[list[Any]], rows: int) -> list[Record]:
    if len(set(labels)) < len(labels):
        raise LossyValue("a record cannot hold two columns of one name. Rename one, or keep the value as a table.")
    if not labels:
        return [{} for _ in range(rows)]
    return [dict(zip(labels, row, strict=True)) for row in zip(*columns, strict=True)]


def to_arrow(records: list[Any], labels: Sequence[Hashable] = (), *, exact: bool = True) -> pa.Table:
    """`Table.from_pylist` would look only at the keys of the first record."""
    columns = to_columns(records, labels)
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
    columns, encoded = to_columns(rows), EncodedTable(len(rows))
    model_classes = set(filter(models.is_model, set(map(type, value))))
    of_pydantic = any(map(models.is_pydantic, model_classes))
    *names, keys_column, state_column = unique_names([*columns, "__keys__", "__state__"])
    for name, (label, column) in zip(names, columns.items(), strict=True):
        with about(f"column {brief(label)}"):
            encoded.add(name, label, cells.encode(column, of_records=True, of_pydantic=of_pydantic))

    # A record's shape is which keys it has, in what order, and which model it is.
    class_names = [models.name_of(row) if type(row) in model_classes else "" for row in value]
    of_rows = list(zip(map(tuple, rows), class_names, strict=True))
    shapes = {shape: number for number, shape in enumerate(dict.fromkeys(of_rows))}
    if len(shapes) > 1:
        numbers = pa.array(map(shapes.__getitem__, of_rows), pa.int32())
        encoded.add(keys_column, keys_column, EncodedColumn(numbers, _HIDDEN))
        encoded.layout |= {"shapes": [list(keys) for keys, _ in shapes], "shape_column": keys_column}
    if model_classes:
        encoded.layout["models"] = [[name, list(keys)] for keys, name in shapes]
        states = [models.state_of(row) if type(row) in model_classes else {} for row in value]
        if any(states):
            texts = [tagged_json.dumps(state, in_pydantic=of_pydantic) if state else None for state in states]
            of_states = EncodedColumn(pa.array(texts, pa.string()), _HIDDEN | {"cells": "json"})
            encoded.add(state_column, state_column, of_states)
            encoded.layout["state_column"] = state_column
    return encoded


def decode(table: pa.Table, layout: Layout, positions: Positions) -> list[Any]:
    fields, stored_models = layout["fields"], layout.get("models", [])
    with classes.wanting():
        model_classes = [models.class_to_restore(name, keys) for name, keys in stored_models]
    columns = {
        label_of(name, layout): with_gaps(
            cells.decode(table[name], fields[name], exactly=any(model_classes)), table, layout, name
        )
        for name in visible(table, layout)
    }
    rows = from_columns(list(columns), list(columns.values()), len(positions))
    numbers = [0] * len(rows)
    if "shapes" in layout:
        key_orders = [[key for key in keys if key in columns] for keys in layout["shapes"]]
        numbers = cells.to_python(table[layout["shape_column"]])
        rows = [{key: row[key] for key in key_orders[number]} for row, number in zip(rows, numbers, strict=True)]
    if not any(model_classes):
        return rows

    name = layout.get("state_column")
    states = cells.decode(table[name], fields[name]) if name else [None] * len(rows)
    unset = [models.unset_among(keys, name) for name, keys in stored_models]
    return [
        models.restore(cls, row | {models.STATE: state or {}}, unset[number]) if (cls := model_classes[number]) else row
        for row, number, state in zip(rows, numbers, states, strict=True)
    ]


def are_bare_values(items: list[Any], labels: Sequence[Hashable]) -> bool:
    """Whether a list holds the values of one column, and not records."""
    return not any(isinstance(item, dict) for item in items) and bool(items or not labels)

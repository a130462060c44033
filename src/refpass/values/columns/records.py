"""Lists of records as columns, and back."""

from collections.abc import Hashable, Sequence
from itertools import chain
from typing import Any

import pyarrow as pa

from refpass.errors import LossyValue, NotATable, about, brief
from refpass.values import models, tagged_json
from refpass.values.columns import cells
from refpass.values.columns.encoded import unique_names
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
        return list(models.as_plain(records))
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


def are_bare_values(items: list[Any], labels: Sequence[Hashable]) -> bool:
    """Whether a list holds the values of one column, and not records."""
    return not any(isinstance(item, dict) for item in items) and bool(items or not labels)

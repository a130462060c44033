"""Data that is in memory, as a table, as a list, or as the items of an Iterator."""

from collections.abc import Hashable, Iterator, Sequence
from typing import Any

from refpass.errors import LossyValue
from refpass.handoff import validating
from refpass.handoff.annotations import ArgumentSpec, Scan, Shape
from refpass.values import kinds, rebuilding, tables, walk


def to_table(pieces: list[Any], spec: ArgumentSpec, labels: Sequence[Hashable] = ()) -> Any:
    """The rows of all pieces as the table that `spec` names. Records get a column for each of `labels`."""
    table = joined(pieces, str(spec.table_type), labels)
    if spec.scan and spec.scan is not Scan.POLARS:
        from refpass.handoff import scans

        return scans.of_table(table, spec.scan)
    return validating.validated(table, spec)


def joined(pieces: list[Any], table_type: str, labels: Sequence[Hashable]) -> Any:
    kind = kinds.named(table_type)
    if not kind.is_one_column:
        pieces = list(map(_tuples_as_records, pieces))
    return tables.join(pieces, kind, [] if kind.is_one_column and len(labels) > 1 else labels)


def _tuples_as_records(rows: Any) -> Any:
    """A query's rows. Their columns have the names of a named tuple's fields, and are else numbered from 0."""
    if type(rows) is not list or not rows or not all(isinstance(row, tuple) for row in rows):
        return rows
    if len({(len(row), getattr(row, "_fields", None)) for row in rows}) > 1:
        raise LossyValue(
            "the tuples differ in their lengths or fields, so they are not one table. Take them as a list."
        )
    labels = getattr(rows[0], "_fields", range(len(rows[0])))
    return [dict(zip(labels, row, strict=True)) for row in rows]


def to_list(value: Any, item: ArgumentSpec) -> list[Any]:
    """A table's records, or its values if the annotation or the table itself says that there is only one column."""
    rows = tables.to_list(value)
    if not rows or tables.is_array_type(tables.type_of(value)):
        return rows
    if item.origin is dict and walk.is_named_tuple(type(rows[0])):
        return list(_tuples_as_records(rows))
    if not item.is_row and _is_one_column(value, rows, item):
        return [next(reversed(list(walk.members(row))), None) for row in rows]
    return rows


def _is_one_column(value: Any, rows: list[Any], item: ArgumentSpec) -> bool:
    if not tables.is_table(value):
        is_one_selected = len(item.read.columns or ()) == 1 and all(map(walk.is_container, set(map(type, rows))))
        return is_one_selected and not item.is_open
    kind = tables.kind_of(value)
    has_one_column = len(rows[0]) == 1 or len(kind.labels(value)) == 1  # the records have the index too
    return sum([has_one_column, kind.is_one_column, not item.is_open]) >= 2


def to_items(batch: Any, item: ArgumentSpec) -> Iterator[Any]:
    """One batch as the items of an Iterator: the batch itself, or each of its rows."""
    is_table = tables.is_table(batch)
    if item.is_table and batch is not None:
        yield to_table([batch], item)
    elif not tables.has_rows(batch) or item.is_reference or (is_table and item.is_open):
        yield rebuilding.rebuild(batch, item.hint)
    elif item.shape is Shape.LIST and (is_table or not any(type(row) is list for row in batch)):
        yield rebuilding.rebuild(to_list(batch, item.member()), item.hint)
    else:
        yield from rebuilding.rebuild(to_list(batch, item), list[item.hint])  # type: ignore[name-defined]

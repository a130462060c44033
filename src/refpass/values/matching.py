"""Filters on plain Python values. As in pyarrow, a missing cell fails every comparison, and is `in` only with None."""

import datetime as dt
from collections.abc import Hashable, Iterable
from enum import Enum
from numbers import Number
from typing import Any
from uuid import UUID

from refpass.errors import ConfigError, brief
from refpass.values.selection import COMPARISONS, MEMBERSHIP, Read, Term, is_missing

_FAMILIES = (Number, str, bytes, dt.date, dt.time, dt.timedelta)


def matches(cells: list[Any], term: Term) -> list[bool]:
    label, op, wanted = term
    samples = {type(cell): cell for cell in cells if not is_missing(cell)}.values()
    try:
        values = [_comparable(value, samples) for value in (wanted if op in MEMBERSHIP else [wanted])]
        if op in MEMBERSHIP:
            return [((None if is_missing(cell) else cell) in values) == (op == "in") for cell in cells]
        compare, (value,) = COMPARISONS[op], values
        return [value is not None and not is_missing(cell) and bool(compare(cell, value)) for cell in cells]
    except (TypeError, ValueError):
        raise incomparable(label, " and ".join(type(cell).__name__ for cell in samples), wanted) from None


def _family(value: Any) -> Any:
    if hasattr(value, "dtype") and hasattr(value, "item"):
        return {"M": (dt.datetime, True), "m": dt.timedelta}.get(value.dtype.kind) or _family(value.item())
    if isinstance(value, dt.datetime):
        return dt.datetime, value.tzinfo is None
    return next((family for family in _FAMILIES if isinstance(value, family)), type(value))


def _comparable(value: Any, samples: Iterable[Any]) -> Any:
    """The value in the type of the cells. Python's `==` would call any other type unequal, and keep no rows."""
    families = set(map(_family, samples))
    value = value.value if isinstance(value, Enum) else value
    if value is None or not families or _family(value) in families:
        return value
    for sample in samples:
        if (read := _read_as(value, sample)) is not None and _family(read) in families:
            return read
    raise TypeError


def _read_as(value: Any, sample: Any) -> Any:
    if isinstance(value, str):
        if isinstance(sample, dt.date | dt.time):
            return type(sample).fromisoformat(value)
        if type(sample).__name__ == "Period":
            return type(sample)(value, sample.freq)
        return UUID(value) if isinstance(sample, UUID) else None
    return dt.datetime.combine(value, dt.time()) if _family(value) is dt.date else None


def incomparable(label: Hashable, holds: object, wanted: Any) -> ConfigError:
    return ConfigError(
        f"the filter on {brief(label)} compares {holds} with {brief(wanted)}. Give it a value of the column's type."
    )


def select_records(value: Any, read: Read) -> list[dict[Any, Any]]:
    if type(value) is not list or not all(isinstance(record, dict) for record in value):
        raise ConfigError("columns and filters need a table or a list of records. Remove them for this value.")
    records: list[dict[Any, Any]] = value
    if clauses := read.clauses():
        kept: set[int] = set()
        for clause in clauses:
            rows = list(range(len(records)))
            for term in clause:
                found = matches([records[row].get(term[0]) for row in rows], term)
                rows = [row for row, keep in zip(rows, found, strict=True) if keep]
            kept.update(rows)
        records = [records[row] for row in sorted(kept)]
    if read.columns is None:
        return records
    return [{label: record[label] for label in read.columns if label in record} for record in records]

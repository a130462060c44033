"""The kinds of table, and conversions between them. A new kind is one module and its lines in `_MODULES`.

A kind's module has `encode`, `decode`, `to_arrow`, `from_arrow`, `take` and `join`, and `order_of` if it has ordered
categories. It is imported on first use.
"""

from collections.abc import Sequence
from importlib import import_module
from itertools import chain
from typing import Any

from refpass.errors import ConfigError, LossyValue
from refpass.reference import unknown
from refpass.values.models import is_model
from refpass.values.scalars import type_name

RECORDS = "list"
ARRAY = "numpy.ndarray"
_MODULES = {
    "pandas.DataFrame": "pandas",
    "pandas.Series": "pandas",
    "pyarrow.Table": "arrow",
    "pyarrow.RecordBatch": "arrow",
    "polars.DataFrame": "polars",
    "polars.LazyFrame": "polars",
    "polars.Series": "polars",
    ARRAY: "numpy",
    RECORDS: "records",
}
TABLES = frozenset(_MODULES) - {RECORDS}
ONE_COLUMN = frozenset({"pandas.Series", "polars.Series", ARRAY})


def table_kind(cls: Any) -> str | None:
    """The kind of table that this class is, or derives from."""
    return next((name for name in map(type_name, getattr(cls, "__mro__", ())) if name in TABLES), None)


def kind_of(value: Any) -> str:
    return table_kind(type(value)) or type_name(type(value))


def stored_kind(value: Any, *, exact: bool) -> str:
    """The kind for a reference's `type`."""
    kind = kind_of(value)
    if exact and kind in TABLES and type_name(type(value)) != kind:
        raise LossyValue(
            f"a {type_name(type(value))} would come back as a plain {kind}. Convert it to one, or pass exact=False."
        )
    if kind in TABLES or type(value).__module__ == "builtins":
        return kind
    return "dict" if is_model(type(value)) else "object"


def module(kind: str) -> Any:
    if kind not in _MODULES:
        raise unknown(f"the value is a table of the type {kind}")
    try:
        return import_module(f"refpass.values.{_MODULES[kind]}")
    except ModuleNotFoundError as error:
        if error.name != "polars":
            raise
        raise ConfigError(
            "the value is a Polars frame, and this machine lacks Polars: pip install 'refpass[polars]'"
        ) from None


def order_of(kind: str, spec: dict[str, Any]) -> list[Any] | None:
    """The categories of a stored column, if they are ordered."""
    find = getattr(module(kind), "order_of", None) if kind in TABLES and spec else None
    return find(spec) if find else None


def settled(value: Any) -> Any:
    """A lazy frame's query runs once, here, however often its rows are counted or sliced afterwards."""
    return value.collect().lazy() if kind_of(value) == "polars.LazyFrame" else value


def snapshot(value: Any) -> Any:
    """A table that later changes to this one do not reach."""
    copy = getattr(value, "copy", None) or getattr(value, "clone", None)
    return copy() if copy else value


def count_rows(value: Any) -> int:
    """The length of a table or a collection. Any other value is one row, unless it is empty."""
    kind = kind_of(value)
    if kind == "polars.LazyFrame":
        return int(value.collect().height)
    if (kind in TABLES and getattr(value, "ndim", 1) > 0) or isinstance(value, list | tuple | set | frozenset):
        return len(value)
    return 0 if value is None or (isinstance(value, dict | bytes) and not value) else 1


def take(value: Any, start: int, stop: int) -> Any:
    kind = kind_of(value)
    return module(kind).take(value, start, stop) if kind in TABLES else value[start:stop]


def convert(value: Any, kind: str) -> Any:
    """The value as another kind of table, or as records, with every cell unchanged."""
    source = kind_of(value)
    if source == kind:
        return value
    if isinstance(value, tuple | set | frozenset):
        return convert(list(value), kind)
    if source not in _MODULES:
        raise LossyValue(f"a {source} cannot become a {kind}. Change the annotation, or what the producer returns.")
    route = _MODULES[source], _MODULES[kind]
    # Object cells that Arrow cannot hold can still pass between pandas, NumPy and lists.
    if route == ("pandas", "pandas"):
        return module(kind).reshape(value, kind)
    if route == ("records", "pandas"):
        return module(kind).from_records(value, kind)
    if route == ("pandas", "records"):
        return module(source).to_records(value)
    if route == ("records", "numpy"):
        return module(kind).from_list(value)
    if route == ("numpy", "records") and not value.dtype.names:
        return _rows(value)
    if route[0] == "pandas" and kind in ONE_COLUMN:  # these have no place for labels, which must not mix with the data
        value = value.reset_index(drop=True)
    if kind == "polars.Series" and source == RECORDS and not any(isinstance(item, dict) for item in value):
        value = [{"": item} for item in value]
    return module(kind).from_arrow(module(source).to_arrow(value), kind)


def to_json_rows(table: Any) -> list[Any]:
    """A table's rows for a JSON file. pandas marks a gap with NaN, and JSON's readers expect null."""
    kind = kind_of(table)
    from_pandas = _MODULES[kind] == "pandas"
    rows: list[Any] = (
        module(kind).to_records(table, exact=False, nan_as_none=True) if from_pandas else convert(table, RECORDS)
    )
    return rows


def labels_of(table: Any) -> list[str]:
    return [str(label) for label in getattr(table, "column_names", getattr(table, "columns", ()))]


def restore(rows: Any, kind: str, labels: Sequence[Any] = ()) -> Any:
    """The stored kind of table again, from records or Arrow columns that were written with no layout."""
    if kind not in TABLES:
        return convert(rows, RECORDS) if kind_of(rows) in TABLES else rows
    if labels and type(rows) is list and not rows and kind not in ONE_COLUMN:
        return take(convert([dict.fromkeys(labels)], kind), 0, 0)
    if kind in ONE_COLUMN and not count_rows(rows) and type(rows) is list:
        return take(convert([{"value": None}] if kind != ARRAY else [0.0], kind), 0, 0)
    if kind == "pandas.Series" and (frame := convert(rows, "pandas.DataFrame")).shape[1] > 1:
        return frame.set_index(list(frame.columns[:-1])).iloc[:, 0]  # its index was written as columns
    return convert(rows, kind)


def _rows(array: Any) -> list[Any]:
    if array.dtype.kind in "Mm":  # tolist() would turn nanoseconds into integers
        return list(array) if array.ndim else [array[()]]
    return list(array.tolist()) if array.ndim else [array.item()]


def join(pieces: list[Any], kind: str) -> Any:
    """One value of this kind from the rows of all pieces, in order."""
    if kind == RECORDS or all(type(piece) is list for piece in pieces):
        return convert(list(chain.from_iterable(convert(piece, RECORDS) for piece in pieces)), kind)
    tables = [convert(piece, kind) for piece in pieces]
    return tables[0] if len(tables) == 1 else module(kind).join(tables, kind)

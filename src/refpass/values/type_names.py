"""Types are known by name, so that NumPy, pandas and Polars are imported only for a value that needs them."""

from functools import lru_cache
from typing import Any


def type_name(cls: type) -> str:
    """The public name, such as `pandas.Timestamp` or `tuple`. It stays the same when a library moves the class."""
    return f"{cls.__module__.partition('.')[0]}.{cls.__name__}".removeprefix("builtins.")


def is_a(value: object, *names: str) -> bool:
    """`isinstance`, for classes that are given by name."""
    return is_subclass(type(value), *names)


def is_subclass(cls: type, *names: str) -> bool:
    return not _lineage(cls).isdisjoint(names)


@lru_cache(maxsize=256)
def _lineage(cls: Any) -> frozenset[str]:
    return frozenset(map(type_name, cls.__mro__))


def is_missing(cell: object) -> bool:
    """Whether a cell is None, NaN, or pandas' NA or NaT."""
    return cell is None or type(cell).__name__ in ("NAType", "NaTType") or (isinstance(cell, float) and cell != cell)

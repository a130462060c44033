"""The kinds of table: one module for each library, and the registry that finds them by name."""

from importlib import import_module
from typing import TYPE_CHECKING

from refpass.errors import ConfigError
from refpass.reference import unknown
from refpass.values.type_names import type_name

if TYPE_CHECKING:
    from refpass.values.kinds.protocol import Kind

RECORDS = "list"
ARRAY = "numpy.ndarray"
# A kind's name is that of its class. A module name stands in for its kinds until one of them is used.
_REGISTRY: "dict[str, Kind | str]" = {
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


def register(kind: "Kind") -> None:
    _REGISTRY[kind.name] = kind


def names() -> list[str]:
    return list(_REGISTRY)


def named(name: str) -> "Kind":
    """The kind that a reference's `type` names."""
    if name not in _REGISTRY:
        raise unknown(f"the value is a table of the type {name}")
    entry = _REGISTRY[name]
    if not isinstance(entry, str):
        return entry
    try:
        module = import_module(f"{__name__}.{entry}")
    except ModuleNotFoundError as error:
        if error.name != "polars":
            raise
        raise ConfigError(
            "the value is a Polars frame, and this machine lacks Polars: pip install 'refpass[polars]'"
        ) from None
    for kind in module.KINDS:
        register(kind)
    return named(name)


def is_table_name(name: object) -> bool:
    """Whether this names a kind of table. A list has rows too, but is not a table."""
    return isinstance(name, str) and name in _REGISTRY and name != RECORDS


def table_name(cls: object) -> str | None:
    """The name of the kind of table that this class is, or derives from."""
    return next(filter(is_table_name, map(type_name, getattr(cls, "__mro__", ()))), None)

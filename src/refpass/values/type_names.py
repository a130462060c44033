"""Types are known by name, so that NumPy, pandas and Polars are imported only for a value that needs them."""


def type_name(cls: type) -> str:
    """The public name, such as `pandas.Timestamp` or `tuple`. It stays the same when a library moves the class."""
    return f"{cls.__module__.partition('.')[0]}.{cls.__name__}".removeprefix("builtins.")


def is_missing(cell: object) -> bool:
    """Whether a cell is None, NaN, or pandas' NA or NaT."""
    return cell is None or type(cell).__name__ in ("NAType", "NaTType") or (isinstance(cell, float) and cell != cell)

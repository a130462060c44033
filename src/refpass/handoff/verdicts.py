"""What the return value of a `check` says."""

from typing import Any

from refpass.errors import LossyValue
from refpass.handoff import outline
from refpass.values import models, tables
from refpass.values.type_names import is_missing, type_name


def read(verdict: Any, value: Any) -> bool | None:
    """Whether the value passed, or None if the verdict cannot be read."""
    if verdict is False or (verdict is not None and is_missing(verdict)):
        return False
    if verdict is None or verdict is value:
        return True
    truths = _truths(verdict)
    if truths is not None:
        return all(truths)
    return True if _is_copy(verdict, value) else None


def _truths(verdict: Any) -> list[bool | None] | None:
    """Each cell of a boolean, or of a column, table or list of booleans. A missing one is None, and so fails."""
    if tables.is_table(verdict):
        return _truths_of_table(verdict)
    if type_name(type(verdict)).startswith(("pyarrow.", "numpy.", "pandas.")):
        convert = next((getattr(verdict, n) for n in ("as_py", "to_pylist", "tolist") if hasattr(verdict, n)), None)
        verdict = convert() if convert else verdict
    cells = list(verdict) if isinstance(verdict, list | tuple) else [verdict]
    if all(is_missing(cell) or type(cell).__name__ in ("bool", "bool_") for cell in cells):
        return [None if is_missing(cell) else bool(cell) for cell in cells]
    return None


def _truths_of_table(verdict: Any) -> list[bool | None] | None:
    kind = tables.kind_of(verdict)
    if tables.is_array_type(kind.name):
        verdict = verdict.reshape(-1)
    try:
        columns = kind.to_arrow(kind.without_index(verdict)).columns
    except LossyValue:
        return None
    if not columns or any(str(column.type) != "bool" for column in columns):
        return None
    return [truth for column in columns for truth in column.unique().to_pylist()]


def _is_copy(verdict: Any, value: Any) -> bool:
    """A validator, such as one of pandera or Pydantic, returns what it has accepted."""
    if tables.count_rows(verdict) != tables.count_rows(value):
        return False
    if tables.is_table(value):
        return tables.type_of(verdict) == tables.type_of(value)
    return models.is_model(type(verdict)) or outline.is_records(verdict)

"""pandera's annotations, such as `DataFrame[Orders]`. pandera is imported only by whoever wrote one."""

from collections.abc import Callable
from importlib import import_module
from typing import Any

from refpass.errors import CheckFailed
from refpass.handoff.annotations import ArgumentSpec
from refpass.values import tables, walk


def validated(table: Any, spec: ArgumentSpec) -> Any:
    """The table as its model returns it, which may have coerced it."""
    if (model := spec.table_model) is None:
        return table
    config = import_module("pandera.config")
    try:
        # Left alone, pandera looks at a LazyFrame's schema and not at its values.
        with config.config_context(validation_depth=config.ValidationDepth.SCHEMA_AND_DATA):
            return model.validate(table)
    except MemoryError:
        raise
    except Exception as error:
        raise CheckFailed(f"the table is not a valid {model.__name__}: {error}\nFix the data, or the model.") from error


def check_for(promised: ArgumentSpec) -> Callable[[Any], None] | None:
    """What a return annotation asks of a result, or of each batch of a stream."""
    if not promised.mentions_table_model:
        return None
    is_stream = promised.member().is_table and (promised.is_stream or promised.origin is not list)

    def check(value: Any) -> None:
        _validate_each(value, promised.member() if is_stream and tables.is_table(value) else promised)

    return check


def _validate_each(value: Any, spec: ArgumentSpec) -> None:
    spec = spec.for_type(tables.type_of(value))
    if value is None and spec.is_optional:
        return
    if spec.table_model is not None:
        validated(value, spec)
    elif spec.mentions_table_model and walk.is_container(type(value)):
        for key, member in walk.items(value):
            _validate_each(member, spec.member(key))

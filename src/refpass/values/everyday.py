"""Values that come back as a plain type: database rows, enums, views, and subclasses that add no state."""

import enum
import keyword
from collections import namedtuple
from collections.abc import ItemsView, Iterable, KeysView, Mapping, MutableMapping, ValuesView
from functools import lru_cache
from typing import Any

from refpass.errors import LossyValue
from refpass.values.type_names import type_name

NOT_PLAIN = object()


def as_plain(value: Any) -> Any:
    """The value as its plain type, or NOT_PLAIN. Its members stay as they are."""
    if isinstance(value, enum.Enum):
        return value.value
    if isinstance(value, memoryview):
        return value.tobytes() if value.format in "Bc" and value.ndim == 1 else value.tolist()
    if isinstance(value, KeysView | ValuesView | ItemsView):
        return list(value)
    if (names := _column_names(value)) is not None:
        return _row(value, names)
    if isinstance(value, Mapping) and not isinstance(value, MutableMapping) and not getattr(value, "__dict__", None):
        return dict(value)  # a read-only view of something else
    if isinstance(value, dict | list | str) and not _has_state(value):
        return (
            dict(value.items())
            if isinstance(value, dict)
            else list(value)
            if isinstance(value, list)
            else str.__str__(value)
        )
    return NOT_PLAIN


def _has_state(value: object) -> bool:
    slots = (getattr(cls, "__slots__", ()) for cls in type(value).__mro__)
    names = [name for each in slots for name in ([each] if isinstance(each, str) else each) if name[:2] != "__"]
    state = getattr(value, "__dict__", None)
    return any(hasattr(value, name) for name in names) or (bool(state) and state is not value)


def _column_names(value: Any) -> list[Any] | None:
    """A database row has names for its columns, and iterating over it gives their values."""
    cls = type(value)
    if isinstance(value, Mapping) or not all(hasattr(cls, name) for name in ("__iter__", "__len__", "__getitem__")):
        return None
    if hasattr(cls, "shape"):  # a table or an array of some library
        return None
    if hasattr(cls, "_fields"):
        return list(value._fields)
    if not hasattr(cls, "keys"):
        return None
    names, cells = list(value.keys()), list(value)
    is_row = len(names) == len(cells) and (cells != names or all(value[name] == name for name in names))
    return names if is_row else None


def _row(row: Any, names: list[Any]) -> Any:
    """A named tuple if the driver's row is one, and else a record."""
    is_unique = len(set(names)) == len(names)
    if hasattr(row, "_fields") and is_unique and all(map(_is_field_name, names)):
        return named_tuple("Row", tuple(names))._make(row)
    if not is_unique:
        raise LossyValue(f"a {type_name(type(row))} has two columns of one name. Give each its own name with AS.")
    return dict(zip(names, row, strict=True))


def _is_field_name(name: object) -> bool:
    return isinstance(name, str) and name.isidentifier() and not keyword.iskeyword(name) and name[0] != "_"


@lru_cache(maxsize=256)
def named_tuple(name: str, fields: tuple[str, ...]) -> Any:
    """A class of this name and these fields. It can be pickled, as the arguments of a virtualenv task are."""
    cls = namedtuple(name, fields, rename=True)  # type: ignore[misc]
    setattr(cls, "__reduce__", lambda self: (_Maker(cls), tuple(self)))  # noqa: B010
    return cls


class _Maker:
    """Stands for a named tuple's class in a pickle, where it becomes a call that needs no refpass."""

    def __init__(self, cls: Any) -> None:
        self._cls = cls

    def __call__(self, *members: Iterable[Any]) -> Any:
        return self._cls(*members)

    def __reduce__(self) -> tuple[Any, ...]:
        return namedtuple, (self._cls.__name__, self._cls._fields)

"""Making a value plain. Each function goes further than the one before it.

as_plain        one value as the built-in type that holds all of it: a driver's row, a view, a subclass
without_models  each model in a value as a dict, and each enum as its value
to_json         data for outside readers (`exact=False`): no tags, ISO dates, and NaN as null
"""

import datetime as dt
import enum
import keyword
from collections import deque
from collections.abc import ItemsView, KeysView, Mapping, MutableMapping, ValuesView
from decimal import Decimal
from functools import partial
from typing import Any

import msgspec

from refpass.errors import LossyValue, brief
from refpass.values import models, walk
from refpass.values.type_names import is_a, type_name

# The classes that become text, beside dates, times, durations, decimals, UUIDs and bytes.
_PRINTED_IN_FULL = {
    *("str", "complex", "fractions.Fraction", "decimal.Decimal", "uuid.UUID"),
    *("pathlib.PurePath", "airflow.ObjectStoragePath", "ipaddress._IPAddressBase", "bson.ObjectId"),
    *("numpy.dtype", "pandas.ExtensionDtype", "pyarrow.DataType", "pandas.Period", "pandas.Interval"),
    *("pendulum.Duration", "pydantic.AnyUrl", "pydantic_core.Url"),
}


def as_plain(value: Any) -> Any:
    """The value as its plain type, or the value itself if it has none. Its members stay as they are."""
    if isinstance(value, memoryview):
        holds_bytes = value.format in "Bc" and value.ndim == 1
        return value.tobytes() if holds_bytes else value.tolist()
    if isinstance(value, KeysView | ValuesView | ItemsView):
        return list(value)
    if (names := _column_names(value)) is not None:
        return _row(value, names)
    if _is_read_only_view(value):
        _refuse_repeats(value, list(value))
        return dict(value)
    if not isinstance(value, dict | list | str) or _has_state(value):
        return value
    if isinstance(value, dict):
        return dict(value.items())
    return list(value) if isinstance(value, list) else str.__str__(value)


def _is_read_only_view(value: object) -> bool:
    is_read_only = isinstance(value, Mapping) and not isinstance(value, MutableMapping)
    return is_read_only and not getattr(value, "__dict__", None)


def _has_state(value: object) -> bool:
    """Whether a subclass holds something that its base class would lose."""
    for cls in type(value).__mro__:
        slots = getattr(cls, "__slots__", ())
        names = [slots] if isinstance(slots, str) else slots
        if any(hasattr(value, name) for name in names if not name.startswith("__")):
            return True
    attributes = getattr(value, "__dict__", None)
    return bool(attributes) and attributes is not value  # some dicts are their own `__dict__`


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
    if len(names) != len(cells):
        return None
    iterates_over_keys = cells == names and not all(value[name] == name for name in names)
    return None if iterates_over_keys else names


def _row(row: Any, names: list[Any]) -> Any:
    """A named tuple if the driver's row is one, and else a record."""
    _refuse_repeats(row, names)
    if hasattr(row, "_fields") and all(map(_is_field_name, names)):
        return walk.named_tuple("Row", tuple(names))._make(row)
    return dict(zip(names, row, strict=True))


def _refuse_repeats(row: object, names: list[Any]) -> None:
    if len(set(names)) < len(names):
        raise LossyValue(f"a {type_name(type(row))} has two columns of one name. Give each its own name with AS.")


def _is_field_name(name: object) -> bool:
    return isinstance(name, str) and name.isidentifier() and not keyword.iskeyword(name) and name[0] != "_"


def without_models(value: Any) -> Any:
    """The value with each model as a dict, and each enum as its value."""
    walker = walk.Walker()

    def visit(item: Any) -> Any:
        if isinstance(item, enum.Enum):
            return visit(item.value)
        if models.is_model(type(item)):
            record = models.fields(item)
            return walk.with_members(record, walker.visit(item, record.items(), visit))
        return walker.rebuild(item, visit) if type(item) in (dict, list, tuple) else item

    return visit(value)


def to_json(value: Any, *, decimals_as_numbers: bool = False) -> Any:
    """The value as data that any JSON reader understands."""
    try:
        return value if walk.is_plain_json(value) else _to_json(value, walk.Walker(), decimals_as_numbers)
    except (TypeError, ValueError) as error:
        raise LossyValue(
            f"the value has no JSON form ({brief(error)}). Convert it to a table, records, text or bytes."
        ) from None


def as_text(value: Any) -> str | None:
    """A cell for a text column: a string as it is, and anything else as JSON."""
    data = to_json(value)
    return data if data is None or type(data) is str else msgspec.json.encode(data).decode()


def _to_json(value: Any, walker: walk.Walker, decimals_as_numbers: bool) -> Any:
    plain, visit = _as_builtin(value), partial(_to_json, walker=walker, decimals_as_numbers=decimals_as_numbers)
    if isinstance(plain, Mapping):
        keys = [as_text(key) or str(key) for key in plain]
        if len(set(keys)) < len(keys):
            raise LossyValue("two keys of a dict are the same as text. Rename one.")
        return dict(zip(keys, walker.visit(value, plain.items(), visit), strict=True))
    if isinstance(plain, list | tuple | set | frozenset):
        return walker.visit(value, enumerate(plain), visit)
    if decimals_as_numbers and isinstance(plain, Decimal):
        return msgspec.Raw(str(plain).encode()) if plain.is_finite() else None
    if isinstance(plain, dt.date | dt.time):
        return plain.isoformat()
    return msgspec.json.decode(msgspec.json.encode(plain, enc_hook=_own_text))


def _as_builtin(value: Any) -> Any:
    """Like `as_plain`, but it may lose the type: models, named tuples and NumPy's values become Python's own."""
    if type(value) in walk.JSON_TYPES:
        return value
    name = type_name(type(value))
    if isinstance(value, enum.Enum):
        return _as_builtin(value.value)
    if models.is_model(type(value)):
        return models.fields(value)
    if hasattr(value, "_asdict"):
        return value._asdict()
    if hasattr(value, "shape") and isinstance(value, Mapping):  # a sparse matrix, whose entries are not all of it
        raise TypeError(f"{name} has no text")
    if isinstance(value, deque | range):
        return list(value)
    if name.startswith("numpy."):
        return _from_numpy(value)
    if name.startswith("pandas."):
        return _from_pandas(value, name)
    return as_plain(value)


def _from_numpy(value: Any) -> Any:
    if not hasattr(value, "tolist"):
        return value
    if value.dtype.kind not in "Mm":
        return value.tolist()
    # Of a time, tolist() would turn the nanoseconds into an integer.
    if value.ndim:
        return list(value)
    return None if str(value) == "NaT" else str(value)


def _from_pandas(value: Any, name: str) -> Any:
    if name in ("pandas.NAType", "pandas.NaTType"):
        return None
    if name == "pandas.Timedelta":
        return value.isoformat()
    if name == "pandas.Series":  # a list would lose its index
        return value
    return value.tolist() if hasattr(value, "tolist") else value


def _own_text(value: object) -> str:
    """Any other object prints as a summary or an address, which is not its data."""
    if not is_a(value, *_PRINTED_IN_FULL):
        raise TypeError(f"{type_name(type(value))} has no text")
    return str(value)

"""`exact=False`: JSON data for outside readers, with no tags, with ISO dates, and with NaN as null."""

import datetime as dt
from collections import deque
from collections.abc import Mapping
from typing import Any

import msgspec

from refpass.errors import LossyValue, brief
from refpass.values import everyday, models, walk
from refpass.values.type_names import type_name

# The classes that become text, beside dates, times, durations, decimals, UUIDs and bytes.
_PRINTED_IN_FULL = {
    *("str", "complex", "fractions.Fraction", "decimal.Decimal", "uuid.UUID"),
    *("pathlib.PurePath", "airflow.ObjectStoragePath", "ipaddress._IPAddressBase", "bson.ObjectId"),
    *(
        "numpy.dtype",
        "pandas.ExtensionDtype",
        "pyarrow.DataType",
        "pandas.Period",
        "pandas.Interval",
        "pendulum.Duration",
        "pydantic.AnyUrl",
        "pydantic_core.Url",
    ),
}


def encode(value: Any) -> Any:
    """The value as data that any JSON reader understands."""
    try:
        return value if walk.is_plain_json(value) else _encode(value, walk.Walker())
    except (TypeError, ValueError) as error:
        raise LossyValue(
            f"the value has no JSON form ({brief(error)}). Convert it to a table, records, text or bytes."
        ) from None


def as_text(value: Any) -> str | None:
    """A cell for a text column: a string as it is, and anything else as JSON."""
    data = encode(value)
    return data if data is None or type(data) is str else msgspec.json.encode(data).decode()


def _encode(value: Any, walker: walk.Walker) -> Any:
    plain = _as_builtin(value)
    if isinstance(plain, Mapping):
        keys = [as_text(key) or str(key) for key in plain]
        if len(set(keys)) < len(keys):
            raise LossyValue("two keys of a dict are the same as text. Rename one.")
        return dict(zip(keys, walker.visit(value, plain.items(), lambda item: _encode(item, walker)), strict=True))
    if isinstance(plain, list | tuple | set | frozenset):
        return walker.visit(value, enumerate(plain), lambda item: _encode(item, walker))
    if isinstance(plain, dt.date | dt.time):
        return plain.isoformat()
    return msgspec.json.decode(msgspec.json.encode(plain, enc_hook=_own_text))


def _as_builtin(value: Any) -> Any:
    """Models, named tuples and the values of NumPy and pandas as Python's own types."""
    if type(value) in walk.JSON_TYPES:
        return value
    name = type_name(type(value))
    if name in ("pandas.NAType", "pandas.NaTType"):
        return None
    if name == "pandas.Timedelta":
        return value.isoformat()
    if models.is_model(type(value)):
        return models.fields(value)
    if hasattr(value, "_asdict"):
        return value._asdict()
    if hasattr(value, "shape") and isinstance(value, Mapping):  # a sparse matrix, whose entries are not all of it
        raise TypeError(f"{name} has no text")
    if isinstance(value, deque | range):
        return list(value)
    if not name.startswith(("numpy.", "pandas.")) and (plain := everyday.as_plain(value)) is not everyday.NOT_PLAIN:
        return plain
    if not name.startswith(("numpy.", "pandas.")) or not hasattr(value, "tolist") or name == "pandas.Series":
        return value
    if name.startswith("numpy.") and value.dtype.kind in "Mm":  # tolist() would turn nanoseconds into an integer
        return list(value) if value.ndim else None if str(value) == "NaT" else str(value)
    return value.tolist()


def _own_text(value: object) -> str:
    """Any other object prints as a summary or an address, which is not its data."""
    if _PRINTED_IN_FULL.isdisjoint(map(type_name, type(value).__mro__)):
        raise TypeError(f"{type_name(type(value))} has no text")
    return str(value)

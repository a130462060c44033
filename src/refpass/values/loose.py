"""`exact=False`: JSON data for outside readers, with no tags, ISO dates and NaN as null."""

import datetime as dt
from collections.abc import Mapping
from typing import Any

import msgspec

from refpass.errors import LossyValue, brief
from refpass.values import models
from refpass.values.scalars import type_name
from refpass.values.survey import MAX_DEPTH, is_plain


def loosen(value: Any) -> Any:
    try:
        return value if is_plain(value) else _loosen(value, 0)
    except (TypeError, ValueError) as error:
        raise LossyValue(f"the value has no JSON form ({brief(error)}). Convert it to text first.") from None


def as_text(value: Any) -> str | None:
    """A cell for a text column: a string as it is, and anything else as JSON."""
    data = loosen(value)
    return data if data is None or type(data) is str else msgspec.json.encode(data).decode()


def _loosen(value: Any, depth: int) -> Any:
    if depth > MAX_DEPTH:
        raise LossyValue(f"the value contains itself, or is nested more than {MAX_DEPTH} levels deep. Flatten it.")
    name = type_name(type(value))
    if name in ("pandas.NAType", "pandas.NaTType"):
        return None
    if models.is_model(type(value)):
        value = models.fields(value)
    elif hasattr(value, "_asdict"):
        value = value._asdict()
    elif name.startswith(("numpy.", "pandas.")) and hasattr(value, "tolist") and name != "pandas.Series":
        if name.startswith("numpy.") and value.dtype.kind in "Mm":  # tolist() would turn nanoseconds into an integer
            return [_loosen(item, depth + 1) for item in value] if value.ndim else _unless_nat(str(value))
        value = value.tolist()
    if isinstance(value, Mapping):
        loosened = {as_text(key) or str(key): _loosen(item, depth + 1) for key, item in value.items()}
        if len(loosened) < len(value):
            raise LossyValue("two keys of a dict are the same as text. Rename one.")
        return loosened
    if isinstance(value, list | tuple | set | frozenset):
        return [_loosen(item, depth + 1) for item in value]
    if isinstance(value, dt.date | dt.time) or name == "pandas.Timedelta":
        return value.isoformat()
    return msgspec.json.decode(msgspec.json.encode(value, enc_hook=_own_text))


def _unless_nat(text: str) -> str | None:
    return None if text == "NaT" else text


def _own_text(value: Any) -> str:
    """Paths, addresses and periods have a text of their own. The default repr of an object is not data."""
    if not any("__str__" in vars(cls) for cls in type(value).__mro__[:-1]) and not isinstance(value, complex):
        raise TypeError(f"{type_name(type(value))} has no text")
    return str(value)

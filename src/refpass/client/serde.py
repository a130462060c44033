"""What Airflow's serializer wrote, read without Airflow. Only a closed list of its classes is built."""

import datetime as dt
from collections.abc import Callable
from decimal import Decimal
from importlib import import_module
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

from refpass.errors import LossyValue, brief
from refpass.handoff import key_order, xcom
from refpass.values import walk


def decode(value: Any) -> Any:
    """Each stored value is its plain reference."""
    return key_order.restored(_built(xcom.bare(value)))


def _built(value: Any) -> Any:
    return walk.replace(value, _is_object, _build)


def _is_object(value: Any) -> bool:
    return type(value) is dict and "__classname__" in value and "__data__" in value


def _build(serialized: dict[str, Any]) -> Any:
    name, data = str(serialized["__classname__"]), _built(serialized["__data__"])
    if name.startswith("numpy.") and isinstance(data, int | float):
        return import_module("numpy").dtype(name.removeprefix("numpy.").rstrip("_")).type(data)
    if name.endswith(".ObjectStoragePath"):
        from refpass.airflow import compat

        return compat.object_storage_path(data["path"], data.get("conn_id"))
    if name not in _BUILDERS:
        raise LossyValue(f"only Airflow's serializer can build a {brief(name)}. Read this value in a task.")
    return _BUILDERS[name](data)


def _datetime(data: dict[str, Any]) -> dt.datetime:
    zone = data["tz"] and data["tz"][0]
    if zone is None:
        return dt.datetime.fromtimestamp(data["timestamp"])
    tz = ZoneInfo(zone) if isinstance(zone, str) else dt.timezone(dt.timedelta(seconds=zone))
    return dt.datetime.fromtimestamp(data["timestamp"], tz)


_BUILDERS: dict[str, Callable[[Any], Any]] = {
    "builtins.tuple": tuple,
    "builtins.set": set,
    "builtins.frozenset": frozenset,
    "datetime.date": dt.date.fromisoformat,
    "datetime.datetime": _datetime,
    "datetime.timedelta": lambda seconds: dt.timedelta(seconds=seconds),
    "decimal.Decimal": lambda number: Decimal(str(number)),
    "pendulum.date.Date": lambda text: import_module("pendulum").Date.fromisoformat(text),
    "pendulum.datetime.DateTime": lambda data: import_module("pendulum").instance(_datetime(data)),
    "uuid.UUID": UUID,
}

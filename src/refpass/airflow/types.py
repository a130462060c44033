"""Airflow's own classes that tasks return, taught to refpass through its entry point in `refpass.types`."""

from typing import Any

from refpass.airflow import compat
from refpass.errors import LossyValue
from refpass.values.registry import register


def register_all() -> None:
    for home in compat.OBJECT_STORAGE_PATH_NAMES:
        register(home, dump=_dump_path, load=_load_path)


def _dump_path(path: Any) -> list[str | None]:
    options = dict(path.storage_options)
    conn_id = options.pop("conn_id", None) or getattr(path, "conn_id", None)
    if options:  # they may hold secrets
        raise LossyValue("an ObjectStoragePath with options of its own is not stored. Give it a connection instead.")
    return [f"{path.protocol}://{path.path}" if path.protocol else path.path, conn_id]


def _load_path(parts: list[Any]) -> Any:
    return compat.object_storage_path(*parts)

"""Pass DataFrames and lists between Airflow tasks by reference.

Airflow parses DAG files all day, so each public name is loaded on first use.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from refpass.errors import (
    CheckFailed,
    ConfigError,
    CorruptData,
    EmptyData,
    LossyValue,
    MissingData,
    RefpassError,
    StorageError,
)
from refpass.reference import Ref, is_ref

if TYPE_CHECKING:
    from refpass.airflow.backend.hooks import XComBackend
    from refpass.airflow.cleanup import cleanup
    from refpass.airflow.decorators import inputs, output, task
    from refpass.airflow.enable import enable
    from refpass.airflow.history.previous import previous
    from refpass.airflow.runtime.pulling import pull_reference
    from refpass.airflow.stored import Stored
    from refpass.api import load, save
    from refpass.client import Client
    from refpass.filters.read import Read
    from refpass.values.registry import register

__all__ = [
    "CheckFailed",
    "Client",
    "ConfigError",
    "CorruptData",
    "EmptyData",
    "LossyValue",
    "MissingData",
    "Read",
    "Ref",
    "RefpassError",
    "StorageError",
    "Stored",
    "XComBackend",
    "cleanup",
    "enable",
    "inputs",
    "is_ref",
    "load",
    "output",
    "previous",
    "pull_reference",
    "register",
    "save",
    "task",
]

_HOMES = {
    "Client": "client",
    "Read": "filters.read",
    "Stored": "airflow.stored",
    "XComBackend": "airflow.backend",
    "cleanup": "airflow.cleanup",
    "enable": "airflow.enable",
    "inputs": "airflow.decorators",
    "load": "api",
    "output": "airflow.decorators",
    "previous": "airflow.history.previous",
    "pull_reference": "airflow.runtime.pulling",
    "register": "values.registry",
    "save": "api",
    "task": "airflow.decorators",
}


if not TYPE_CHECKING:  # a type checker would take any misspelt name for one of these

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'refpass' has no attribute {name!r}")
        value = globals()[name] = getattr(import_module(f"refpass.{_HOMES[name]}"), name)
        return value


def __dir__() -> list[str]:
    return __all__

"""The XCom backend, which stores large values of tasks that have no refpass decorators."""

from refpass.airflow import compat


def __getattr__(name: str) -> type:
    if name != "XComBackend":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    # Importing Airflow asks for the configured backend, so that must not happen half way through `hooks`.
    compat.base_xcom()
    from refpass.airflow.backend.hooks import XComBackend

    return XComBackend

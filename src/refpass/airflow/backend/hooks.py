"""The methods that Airflow calls on a backend, in all supported versions."""

from types import SimpleNamespace
from typing import Any

from refpass.airflow import compat

_Base = compat.base_xcom()


class XComBackend(_Base):  # type: ignore[misc, valid-type]
    """An XCom backend that keeps small values in the database, and stores larger ones below `base_uri`.

    It takes no arguments. The settings `[refpass] threshold` and `backend_dags` say what it stores.

    Example:
        AIRFLOW__CORE__XCOM_BACKEND=refpass.XComBackend
    """

    # Airflow loads this class in every process, so the code behind it is imported on first use.

    @staticmethod
    def serialize_value(
        value: Any,
        *,
        key: str | None = None,
        task_id: str | None = None,
        dag_id: str | None = None,
        run_id: str | None = None,
        map_index: int | None = None,
    ) -> Any:
        from refpass.airflow.backend import offloading

        row = offloading.XComId(
            dag_id or "", run_id or "", task_id or "", key or "", -1 if map_index is None else map_index
        )
        return offloading.serialize(value, row)

    @staticmethod
    def deserialize_value(result: Any) -> Any:
        from refpass.airflow.backend import offloading

        return offloading.resolve(_Base.deserialize_value(result))

    @classmethod
    def store_value(cls, coordinate: Any, key: str, value: Any) -> Any:
        ids = {name: getattr(coordinate, name) for name in ("dag_id", "run_id", "task_id")}
        return cls.serialize_value(value, key=key, map_index=coordinate.region_index, **ids)

    @classmethod
    def load_value(cls, stored: Any) -> Any:
        return cls.deserialize_value(SimpleNamespace(value=stored))

    @staticmethod
    def purge(xcom: Any, session: Any = None) -> None:
        from refpass.airflow.backend import offloading

        offloading.purge(xcom.value)

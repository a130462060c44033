"""The methods that Airflow calls on a backend, in all supported versions."""

from types import SimpleNamespace
from typing import Any

from refpass import reference
from refpass.airflow import compat
from refpass.airflow.compat.xcoms import Row
from refpass.errors import RefpassError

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
        from refpass.airflow import settings
        from refpass.airflow.backend import offloading

        row = Row(dag_id or "", run_id or "", task_id or "", key or "", -1 if map_index is None else map_index)
        is_ours = settings.backend_stores(row.dag_id)
        return _Base.serialize_value(offloading.for_the_backend(value, row) if is_ours else value)

    @staticmethod
    def deserialize_value(result: Any) -> Any:
        from refpass.airflow import extending, stored
        from refpass.airflow.backend import legacy

        extending.install()  # this may be a script, in which no plugin is loaded
        return stored.read_row(lambda: legacy.of_other_backends(_Base.deserialize_value(result)))

    @classmethod
    def store_value(cls, coordinate: Any, key: str, value: Any) -> Any:
        ids = {name: getattr(coordinate, name) for name in ("dag_id", "run_id", "task_id")}
        return cls.serialize_value(value, key=key, map_index=coordinate.region_index, **ids)

    @classmethod
    def load_value(cls, stored: Any) -> Any:
        return cls.deserialize_value(SimpleNamespace(value=stored))

    @staticmethod
    def purge(xcom: Any, session: Any = None) -> None:
        """Delete what the backend stored for this row. A failure here must not stop a retry."""
        from refpass.airflow import templates
        from refpass.airflow.history import cleaning
        from refpass.storage.store import log
        from refpass.values import walk

        rows = walk.find(xcom.value, lambda item: reference.of_row(item) is not None)
        refs = [reference.of_row(row) for row in rows if "refpass_xcom" in row or reference.of_row(row).get("purge")]
        refs += [each.ref for each in templates.stored_in(xcom.value) if each.ref.get("purge")]
        try:
            cleaning.delete(refs)
        except RefpassError as error:
            log.warning("An earlier try's data stays until it is pruned: %s", error)

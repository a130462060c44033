"""Opens the backend's store before an async task starts.

The backend is called on that task's event loop. It could not look a connection up there while another coroutine is
waiting for an answer from Airflow.
"""

from typing import Any

from refpass.airflow import compat
from refpass.airflow.compat import tasks


@compat.listener_hook()  # type: ignore[untyped-decorator]
def on_task_instance_running(previous_state: Any, task_instance: Any) -> None:
    if tasks.is_async(getattr(task_instance, "task", None)) and compat.xcom_class().__module__.startswith("refpass."):
        from refpass.airflow import connections, settings

        connections.open_store(settings.base())

"""What refpass does when a task starts and ends."""

from typing import Any

from refpass.airflow import compat, settings
from refpass.airflow.compat import tasks
from refpass.airflow.runtime import running

_hook = compat.listener_hook()


@_hook  # type: ignore[untyped-decorator]
def on_task_instance_running(task_instance: Any) -> None:
    running.recorder()  # an earlier try's entry must go, even if this one pushes nothing
    # An async task reads XComs on its event loop, where no connection can be looked up while others wait.
    if tasks.is_async(getattr(task_instance, "task", None)) and not settings.base().is_local:
        from refpass.airflow import connections

        connections.open_store(settings.base())


@_hook  # type: ignore[untyped-decorator]
def before_stopping() -> None:
    running.end()


@_hook  # type: ignore[untyped-decorator]
def on_task_instance_success() -> None:
    """`dag.test()` of Airflow 2 calls only this and the next."""
    running.end()


@_hook  # type: ignore[untyped-decorator]
def on_task_instance_failed() -> None:
    running.remove_copies()  # on Airflow 2, its callbacks are still to come

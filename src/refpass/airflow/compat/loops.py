"""Loops, which Airflow has from 3.4 on. Their results are read without `xcom_pull`."""

from collections.abc import Callable
from typing import Any

from refpass.airflow.compat import Operator
from refpass.airflow.compat.internals import is_instance


def is_loop(value: object) -> bool:
    return is_instance(value, "LoopContextAccessor")


def with_resolved_results(loop: Any, resolve: Callable[[Any], Any]) -> Any:
    """The same `loop`, whose `previous` and `result` go through `resolve`."""

    class Resolving(type(loop)):  # type: ignore[misc]
        def _result(self, **which: bool) -> Any:
            return resolve(loop._result(**which))

    return Resolving(loop._descriptor, loop._ti)


def result_task_id(task: Operator) -> str | None:
    """The task whose result is `loop.result` for this one."""
    group = task.task_group
    while group is not None and not hasattr(group, "terminal_task_id"):
        group = group.parent_group
    return None if group is None else str(group.terminal_task_id)

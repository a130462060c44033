"""`refpass.cleanup()`: the last task of a DAG, which deletes what the run wrote below `base_uri`."""

from datetime import timedelta
from typing import TYPE_CHECKING, Any

from refpass.airflow import compat
from refpass.airflow.compat import tasks
from refpass.airflow.dag.spec import layers
from refpass.errors import ConfigError, check_duration

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from refpass.airflow.task_types import OperatorOptions


def cleanup(*, keep_for: timedelta | None = None, **options: "Unpack[OperatorOptions]") -> Any:
    """Add a task that deletes the run's stored data. Call it last in the DAG: it follows every task defined so far.

    It deletes only if every other task succeeded or was skipped. As a teardown, it never decides the run's state.
    It spares what is still needed, such as the results that `keep` or `previous` protect.

    Args:
        keep_for: Leave a run's data for this long, so that its tasks can be cleared. A later run then deletes it.
        **options: Arguments for `@task`, such as `queue` or `task_id`.

    Example:
        with DAG("orders"):
            load(extract())
            refpass.cleanup(keep_for=timedelta(days=7))
    """
    dag = options.get("dag") or compat.current_dag()
    if dag is None:
        raise ConfigError("refpass.cleanup() needs a DAG. Call it last inside the DAG's definition, or pass dag=.")
    check_duration("keep_for", keep_for or None)
    earlier, seconds = list(dag.tasks), keep_for.total_seconds() if keep_for else 0
    last = compat.task()(**{"task_id": "refpass_cleanup", **options})(_clean_up)(seconds).as_teardown()
    for task in earlier:
        # A branch would skip it, and a setup would make it that setup's teardown. Their followers lead to it.
        decides = tasks.decides_what_runs(tasks.operator_class(task))
        if not task.is_setup and not (decides and task.downstream_task_ids):
            task.set_downstream(last.operator)
    return last


def is_cleanup(task: compat.Operator) -> bool:
    return any(layer is _clean_up for layer in layers(tasks.callable_of(task)))


def _clean_up(keep_for_seconds: float) -> None:
    """Deletes the data that this run's tasks passed to one another."""
    from refpass.airflow.history import cleaning

    cleaning.clean_up(compat.current_context(), keep_for_seconds)

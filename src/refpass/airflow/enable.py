"""`refpass.enable()`: keep a whole DAG's large results out of the database. This runs each time the file is parsed."""

import inspect
import logging
from collections.abc import Callable, Iterable
from functools import wraps
from typing import Any

from refpass.airflow import compat
from refpass.airflow.compat import Dag, Operator, tasks
from refpass.airflow.dag import wrappers
from refpass.airflow.dag.spec import ENABLED_ATTRIBUTE, output_of
from refpass.errors import ConfigError, brief
from refpass.handoff.options import Output


def enable(dag: Any = None, *, skip: Iterable[str] = ()) -> None:
    """Store the large results of a whole DAG. Call it last: it serves the tasks that are defined so far.

    It changes where a value is kept, and nothing else. Tasks that have refpass' decorators keep their options.

    Args:
        dag: The default is the DAG that is being defined. In a cluster's `dag_policy`, pass its argument.
        skip: The ids of tasks whose results stay in the database.

    Example:
        with DAG("orders"):
            load(extract())
            refpass.enable()
    """
    dag = compat.current_dag() if dag is None else dag
    if not hasattr(dag, "task_dict"):
        raise ConfigError("refpass.enable() needs a DAG. Call it last inside the DAG's definition, or pass the DAG.")
    skipped = {skip} if isinstance(skip, str) else set(skip)
    _check_ids(dag, skipped)

    before = vars(dag).get(ENABLED_ATTRIBUTE, {})
    served = {task_id: before.get(task_id, True) and task_id not in skipped for task_id in dag.task_dict}
    vars(dag)[ENABLED_ATTRIBUTE] = served
    for task in dag.tasks:
        if served[task.task_id]:
            _serve_generator(task)


def _check_ids(dag: Dag, skipped: set[str]) -> None:
    """One policy serves many DAGs, so there a task that this DAG lacks is no mistake."""
    unknown = sorted(skipped - dag.task_dict.keys(), key=str)
    if unknown and compat.is_being_defined(dag):
        raise ConfigError(
            f"skip names {brief(unknown)}, but the tasks so far are {brief(dag.task_ids, 300)}. Fix skip."
        )
    if unknown:
        logging.getLogger("refpass").debug("DAG %r has no task %s to skip.", dag.dag_id, brief(unknown))
    if not dag.tasks and compat.is_being_defined(dag):
        raise ConfigError("refpass.enable() found no task. Call it last, after the tasks are defined.")


def _serve_generator(task: Operator) -> None:
    """A result is stored when Airflow pushes it. That is too late for a stream."""
    cls, function = tasks.operator_class(task), tasks.callable_of(task)
    if function is None or output_of(task) or not tasks.is_python_operator(cls) or tasks.runs_in_subprocess(cls):
        return
    if inspect.isasyncgenfunction(function):
        tasks.set_callable(task, wrappers.wrap(function, {"output": Output(), "is_task": True, "all_keys": True}))
    elif inspect.isgeneratorfunction(function):
        tasks.set_callable(task, _storing_its_stream(function))


def _storing_its_stream(function: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        from refpass.airflow.backend import offloading

        return offloading.of_generator(function(*args, **kwargs))

    return call

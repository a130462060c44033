"""`refpass.enable()`: `inputs` and `output` for a whole DAG. This runs each time the DAG file is parsed."""

import inspect
import logging
from collections.abc import Iterable
from functools import cache
from typing import Any

from refpass.airflow import compat
from refpass.airflow.compat import Dag, Operator, tasks
from refpass.airflow.dag import operators, wrappers
from refpass.airflow.dag.spec import ATTRIBUTE, SKIPPED_ATTRIBUTE, Function, Output, specs_of, specs_of_function
from refpass.errors import ConfigError, brief

_OUTPUT = Output(by_enable=True)
_INPUTS = {"inputs": True, "inputs_by_enable": True}


def enable(dag: Any = None, *, skip: Iterable[str] = ()) -> None:
    """Pass data by reference in a whole DAG. Call it last: it serves the tasks that are defined so far.

    Python tasks get `inputs` and `output`, and other operators and callbacks get `inputs`. Tasks that have refpass'
    decorators keep their options. A task gets the type that Airflow gave it, whatever its annotations say.

    Args:
        dag: The default is the DAG that is being defined. In a cluster's `dag_policy`, pass its argument.
        skip: The ids of tasks to leave as they are.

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
    skipped |= vars(dag).get(SKIPPED_ATTRIBUTE, set())
    vars(dag)[SKIPPED_ATTRIBUTE] = skipped
    _serve_callbacks(dag)
    dag.user_defined_macros = _served_macros(dag.user_defined_macros)
    dag.user_defined_filters = _served_macros(dag.user_defined_filters)
    for task in dag.tasks:
        if task.task_id not in skipped:
            _serve_callbacks(task)
            _serve(task)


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


def _serve(task: Operator) -> None:
    cls, function = tasks.operator_class(task), tasks.callable_of(task)
    if tasks.runs_on_another_machine(cls):
        return
    specs = specs_of(task)
    asked: dict[str, Any] = {} if any(spec.inputs for spec in specs) else dict(_INPUTS)
    if function is not None and not any(spec.output for spec in specs):
        if tasks.has_users_execute(cls):
            cls = _with_output(cls)
        else:
            asked |= {"output": _OUTPUT, "all_keys": True}
    if function is not None and tasks.runs_in_subprocess(cls):
        cls = _around_subprocess(task, cls, function, asked)
    elif function is not None and asked:
        tasks.set_callable(task, wrappers.wrap(function, asked))
    if not any(spec.inputs and not spec.function for base in cls.__mro__ if (spec := vars(base).get(ATTRIBUTE))):
        cls = operators.with_inputs(cls, by_enable="inputs" in asked)
    tasks.set_operator_class(task, cls)


@cache
def _with_output(cls: type) -> Any:
    return operators.with_output(cls, _OUTPUT)


def _around_subprocess(task: Operator, cls: type, function: Function, asked: dict[str, Any]) -> Any:
    """Decorators on a classic operator's function cannot run in the subprocess, so their options move to the class."""
    spec = operators.subprocess_spec(cls)
    if on_function := wrappers.own_spec(function):
        tasks.set_callable(task, on_function.function)  # type: ignore[arg-type]
        spec = on_function
        asked = {name: value for name, value in asked.items() if not getattr(spec, name.partition("_by_")[0])}
    return operators.around_subprocess(cls, wrappers.merge(spec, function, asked)) if asked or on_function else cls


def _serve_callbacks(owner: Any) -> None:
    for name, given in tasks.callbacks(owner).items():
        served = list(map(_served, given)) if isinstance(given, list | tuple) else _served(given)
        tasks.set_callback(owner, name, served)


def _served(callback: Any) -> Any:
    if not callable(callback) or any(spec.inputs for spec in specs_of_function(callback)):
        return callback
    # A notifier's templates are plain readers, like any other, and may ask for the pointer.
    if any("xcom_pull" in str(getattr(callback, name, "")) for name in tasks.nested_template_fields(callback)):
        return callback
    return wrappers.wrap(callback, _INPUTS)


def _served_macros(macros: dict[str, Any] | None) -> dict[str, Any] | None:
    """A macro that is given `ti` may pull."""
    return macros and {name: _served(each) if inspect.isfunction(each) else each for name, each in macros.items()}

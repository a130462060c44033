"""Operators, mapped tasks and `@task` decorators."""

from collections.abc import Callable
from typing import Any

from refpass.airflow.compat import Operator
from refpass.airflow.compat.internals import is_instance, is_subclass


def is_task_decorator(value: object) -> bool:
    """Whether this is what `@task` makes of a function."""
    return is_instance(value, "_TaskDecorator")


def infers_multiple_outputs(decorator: Any) -> bool:
    return bool(decorator._infer_multiple_outputs())


def is_operator_class(value: object) -> bool:
    return isinstance(value, type) and is_subclass(value, "BaseOperator")


def is_mapped(task: Operator) -> bool:
    return is_instance(task, "MappedOperator")


def operator_class(task: Operator) -> Any:
    """A mapped task only stands in for its operator."""
    return task.operator_class if is_mapped(task) else type(task)


def argument(task: Operator, name: str) -> Any:
    """An argument of the operator as the DAG gave it, or None. For a mapped task, only one that is not mapped."""
    return task.partial_kwargs.get(name) if is_mapped(task) else getattr(task, name, None)


def callable_of(task: Operator) -> Callable[..., Any] | None:
    function: Callable[..., Any] | None = getattr(task, "python_callable", None) or argument(task, "python_callable")
    return function


def expansion(task: Operator) -> Any:
    """What a task maps over: a dict by name, a list of dicts, or an upstream result. None if it is not mapped."""
    return task._get_specified_expand_input().value if is_mapped(task) else None


def group_expansion(group: Any) -> Any:
    return group._expand_input.value


def is_taskflow(cls: type) -> bool:
    return is_subclass(cls, "DecoratedOperator")


def is_python_operator(cls: type) -> bool:
    return is_subclass(cls, "PythonOperator")


def decides_what_runs(cls: type) -> bool:
    """Whether the operator is a branch or a short circuit."""
    return is_subclass(cls, "BranchMixIn", "ShortCircuitOperator")


def runs_in_subprocess(cls: type) -> bool:
    """Whether the operator sends the text of its function to another Python, where no wrapper around it runs."""
    return is_subclass(cls, "_BasePythonVirtualenvOperator")


def runs_on_another_machine(cls: type) -> bool:
    # The function of @task.kubernetes_cmd runs in the worker, and only builds the command.
    is_command = label(cls).endswith("_cmd")
    return is_subclass(cls, "DockerOperator", "KubernetesPodOperator", "_StubOperator") and not is_command


def label(cls: type) -> str:
    """What a user calls the operator, such as `@task.docker`."""
    return str(getattr(cls, "custom_operator_name", cls.__name__))


def is_sensor_result(value: object) -> bool:
    return is_instance(value, "PokeReturnValue")


def is_dag_result(task: Operator) -> bool:
    """Whether the API hands this task's result out as that of the DAG. Only recent versions can."""
    return bool(getattr(task, "returns_dag_result", False))


def is_async(task: Operator) -> bool:
    """Whether Airflow awaits the task's function itself, as it can from 3.2 on."""
    return bool(getattr(task, "is_async", False))

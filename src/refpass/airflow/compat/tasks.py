"""Operators, mapped tasks and `@task` decorators."""

import inspect
import warnings
from collections.abc import Callable
from threading import Event
from typing import Any

from refpass.airflow.compat import Operator
from refpass.airflow.compat.internals import is_instance, is_subclass

_CALLBACKS = [f"on_{event}_callback" for event in ("execute", "success", "failure", "retry", "skipped")]
_DAG_CALLBACKS = ("on_success_callback", "on_failure_callback")
_HOOKS = {"pre_execute": "_pre_execute_hook", "post_execute": "_post_execute_hook"}


def is_task_decorator(value: object) -> bool:
    """Whether this is what `@task` makes of a function."""
    return is_instance(value, "_TaskDecorator")


def infers_multiple_outputs(decorator: Any) -> bool:
    with warnings.catch_warnings():  # Airflow has warned once already about a name that it cannot find
        warnings.simplefilter("ignore")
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


def set_operator_class(task: Operator, cls: type) -> None:
    object.__setattr__(task, "operator_class" if is_mapped(task) else "__class__", cls)


def set_callable(task: Operator, function: Callable[..., Any]) -> None:
    if hasattr(task, "python_callable"):
        task.python_callable = function
    if is_mapped(task) and "python_callable" in task.partial_kwargs:
        task.partial_kwargs = task.partial_kwargs | {"python_callable": function}


def callbacks(owner: Any) -> dict[str, Any]:
    """The callbacks and hooks of a task or a DAG, by name. Each is a callable or a list of them."""
    if is_mapped(owner):
        found = {name: owner.partial_kwargs.get(name) for name in (*_CALLBACKS, *_HOOKS)}
    else:
        names = (*_CALLBACKS, *_HOOKS) if is_instance(owner, "BaseOperator") else _DAG_CALLBACKS
        found = {name: getattr(owner, _HOOKS.get(name, name)) for name in names}
    return {name: callback for name, callback in found.items() if callback}


def set_callback(owner: Any, name: str, callback: Any) -> None:
    if is_mapped(owner):
        owner.partial_kwargs = owner.partial_kwargs | {name: callback}
    else:
        setattr(owner, _HOOKS.get(name, name), callback)


def call_at_the_end(task: Operator, function: Callable[[], None]) -> None:
    """Have the running task call this after its own callbacks, however it ends."""
    for name in _CALLBACKS[1:]:
        own = getattr(task, name) or []
        setattr(task, name, [*(own if isinstance(own, list | tuple) else [own]), lambda context: function()])


def kill_event(task: Operator) -> Event:
    """It is set when the running task is told to stop. On 3.x a SIGTERM only calls `on_kill`, and raises nothing."""
    if "_refpass_killed" not in task.__dict__:
        killed, own = Event(), task.on_kill

        def on_kill() -> None:
            killed.set()
            own()

        task.__dict__.update(_refpass_killed=killed, on_kill=on_kill)
    event: Event = task.__dict__["_refpass_killed"]
    return event


def expansion(task: Operator) -> Any:
    """What a task maps over: a dict by name, a list of dicts, or an upstream result. None if it is not mapped."""
    return task._get_specified_expand_input().value if is_mapped(task) else None


def group_expansion(group: Any) -> Any:
    return group._expand_input.value


def is_taskflow(cls: type) -> bool:
    return is_subclass(cls, "DecoratedOperator")


def is_python_operator(cls: type) -> bool:
    return is_subclass(cls, "PythonOperator")


def has_users_execute(cls: type) -> bool:
    """Whether a class outside Airflow overrides `execute`, and so may do anything with its function's result."""
    # Our own subclasses have the module of their base, whose `execute` they only call.
    users = [
        base for base in cls.__mro__ if not base.__module__.startswith("airflow.") and "__refpass__" not in vars(base)
    ]
    return any("execute" in vars(base) for base in users)


def has_users_post_execute(cls: type) -> bool:
    return len([base for base in cls.__mro__ if "post_execute" in vars(base) and "__refpass__" not in vars(base)]) > 1


def is_sensor(cls: type) -> bool:
    return is_subclass(cls, "BaseSensorOperator")


def is_short_circuit(cls: type) -> bool:
    return is_subclass(cls, "ShortCircuitOperator")


def triggers_a_run(cls: type) -> bool:
    return is_subclass(cls, "TriggerDagRunOperator")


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


def starts_in_the_triggerer(task: Operator) -> bool:
    """Whether Airflow renders the task's fields in the triggerer, where none of the operator's methods run."""
    return bool(argument(task, "start_from_trigger"))


def is_deferral(error: BaseException) -> bool:
    return is_instance(error, "TaskDeferred")


def is_resumed(ti: Any) -> bool:
    """Whether the task was deferred, so that another process ran its first part."""
    return bool(getattr(getattr(ti, "_ti_context_from_server", ti), "next_method", None))


def waits_for_its_run(task: Operator) -> bool:
    return bool(argument(task, "wait_for_completion"))


def nested_template_fields(value: object) -> list[str]:
    """Airflow also renders these attributes of an object in a field, unless that is a task of its own."""
    is_task = is_instance(value, "BaseOperator", "MappedOperator")
    fields = inspect.getattr_static(value, "template_fields", None)
    return list(fields) if isinstance(fields, list | tuple | set) and not is_task else []

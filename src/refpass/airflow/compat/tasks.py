"""Operators, mapped tasks and `@task` decorators."""

import warnings
from collections.abc import Callable
from threading import Event
from typing import Any

from refpass.airflow.compat import Operator
from refpass.airflow.compat.internals import find, is_airflow_2, is_instance, is_subclass

_CALLBACKS_AT_THE_END = [f"on_{event}_callback" for event in ("success", "failure", "retry", "skipped")]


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


def set_callable(task: Operator, function: Callable[..., Any]) -> None:
    if hasattr(task, "python_callable"):
        task.python_callable = function
    if is_mapped(task) and "python_callable" in task.partial_kwargs:
        task.partial_kwargs = task.partial_kwargs | {"python_callable": function}


def call_at_the_end(task: Operator, function: Callable[[], None]) -> None:
    """Have the running task call this after its own callbacks, however it ends."""
    for name in _CALLBACKS_AT_THE_END:
        own = getattr(task, name) or []
        setattr(task, name, [*(own if isinstance(own, list | tuple) else [own]), lambda context: function()])


def give_to_post_execute(task: Operator, result: Callable[[], Any]) -> None:
    """Have the running task's `post_execute` get this in place of what the task returned to Airflow."""
    name = "_post_execute_hook"
    if is_airflow_2() and type(task).post_execute is not find("BaseOperator").post_execute:
        name = "post_execute"  # which calls the hook. On 3.x it gets no result.
    if own := getattr(task, name):
        task.__dict__[name] = lambda context, _=None, **named: own(context, result())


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


def runs_in_container(cls: type) -> bool:
    """Whether the operator sends the text of its function to Docker or to a pod."""
    is_command = label(cls).endswith("_cmd")  # its function runs in the worker, and only builds the command
    return is_taskflow(cls) and is_subclass(cls, "DockerOperator", "KubernetesPodOperator") and not is_command


def is_stub(cls: type) -> bool:
    """Whether the task is written in another language."""
    return is_subclass(cls, "_StubOperator")


def label(cls: type) -> str:
    """What a user calls the operator, such as `@task.docker`."""
    return str(getattr(cls, "custom_operator_name", cls.__name__))


def is_sensor_result(value: object) -> bool:
    return is_instance(value, "PokeReturnValue")


def is_dag_result(task: Operator) -> bool:
    """Whether the API hands this task's result out as that of the DAG. Only recent versions can."""
    return bool(getattr(task, "returns_dag_result", False))


def is_in_a_loop(task: Operator) -> bool:
    """Loops are new in 3.4."""
    loop_of = find("get_enclosing_loop")
    return loop_of is not None and loop_of(task) is not None


def has_callbacks(dag: Any) -> bool:
    return bool(dag.on_success_callback or dag.on_failure_callback)


def is_async(task: Operator) -> bool:
    """Whether Airflow awaits the task's function itself, as it can from 3.2 on."""
    return bool(getattr(task, "is_async", False))


def is_deferral(error: BaseException) -> bool:
    return is_instance(error, "TaskDeferred")


def is_resumed(ti: Any) -> bool:
    """Whether the task was deferred, so that another process ran its first part."""
    return bool(getattr(getattr(ti, "_ti_context_from_server", ti), "next_method", None))


def waits_for_its_run(task: Operator) -> bool:
    return bool(argument(task, "wait_for_completion"))


def permit_to_execute(base: type, task: Operator) -> dict[str, Any]:
    """The arguments that let a subclass call its base's `execute`. Airflow 2 would take that for a nested operator."""
    is_guarded = is_airflow_2() and hasattr(base.execute, "__wrapped__")  # type: ignore[attr-defined]
    return {f"{type(task).__name__}__sentinel": find("_sentinel")} if is_guarded else {}


def is_counted_in_vain(task: Operator) -> bool:
    """Whether Airflow takes the length of a result that no task maps over, as 2.x does for `expand(x=[result])`."""
    return is_airflow_2() and next(task.iter_mapped_dependants(), None) is not None

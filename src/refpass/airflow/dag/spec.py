"""What refpass' decorators and `enable` ask of a task."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from refpass.airflow.compat import Dag, Operator, tasks
from refpass.handoff.options import Output

ATTRIBUTE = "__refpass__"
# On a DAG under `enable`: for the id of each task that it has seen, whether it serves that task.
ENABLED_ATTRIBUTE = "_refpass_enabled"
Function = Callable[..., Any]
_MAX_WRAPPERS = 100


def layers(function: object) -> Iterator[Any]:
    """A callable, and each one that it wraps."""
    for _ in range(_MAX_WRAPPERS):
        yield function
        inner = (getattr(function, name) for name in ("__func__", "__wrapped__", "func") if hasattr(function, name))
        if (function := next(inner, None)) is None:
            return


@dataclass(frozen=True)
class TaskSpec:
    function: Function | None  # None on an operator's class
    # For postponed annotations that name a class defined inside the DAG's function.
    local_names: Mapping[str, Any] = field(default_factory=dict)
    inputs: bool = False
    output: Output | None = None
    is_task: bool = False  # the function is that of a `@task`, so a direct call of it is on purpose
    all_keys: bool = False  # multiple_outputs was asked for, and not inferred


def specs_of(task: Operator) -> list[TaskSpec]:
    """What refpass' decorators ask of a task: on its class, and on its function unless that runs in a subprocess."""
    cls = tasks.operator_class(task)
    found = [vars(base)[ATTRIBUTE] for base in cls.__mro__ if ATTRIBUTE in vars(base)]
    return found + ([] if tasks.runs_in_subprocess(cls) else specs_of_function(tasks.callable_of(task)))


def specs_of_function(function: object) -> list[TaskSpec]:
    return [spec for layer in layers(function) if isinstance(spec := getattr(layer, ATTRIBUTE, None), TaskSpec)]


def has_inputs(task: Operator) -> bool:
    return any(spec.inputs for spec in specs_of(task))


def output_of(task: Operator) -> Output | None:
    return next((spec.output for spec in specs_of(task) if spec.output), None)


def is_enabled(dag: Dag | None, task_id: str) -> bool:
    return bool(getattr(dag, ENABLED_ATTRIBUTE, {}).get(task_id))

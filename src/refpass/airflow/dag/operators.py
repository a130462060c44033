"""Subclasses of operators, for where wrapping a function cannot do the job."""

import ast
import inspect
import sys
from collections.abc import Callable
from functools import cache, partial
from typing import Any

from refpass.airflow.compat import Context, Operator, tasks
from refpass.airflow.dag.spec import ATTRIBUTE, TaskSpec
from refpass.errors import ConfigError
from refpass.handoff.options import Output


def runs_elsewhere(label: str) -> ConfigError:
    return ConfigError(
        f"{label} runs its function outside the worker, where refpass' decorators cannot serve it. Remove them, "
        "annotate its arguments as refpass.Ref, and call refpass.load and refpass.save inside the function."
    )


def _subclass(base: Any, spec: TaskSpec, **methods: Callable[..., Any]) -> Any:
    """Under the base's name, so that the UI and the serialized DAG show the operator that the user chose."""
    members = {"__module__": base.__module__, "__doc__": base.__doc__, ATTRIBUTE: spec, **methods}
    return type(base)(base.__name__, (base,), members)


def _running_methods(base: Any, spec: TaskSpec) -> dict[str, Callable[..., Any]]:
    """A deferrable operator ends in `resume_execution`, and any other in `execute`."""

    def execute(self: Operator, context: Context, **more: Any) -> Any:
        from refpass.airflow.runtime import task_call

        more |= tasks.permit_to_execute(base, self)
        return task_call.call_operator(spec, context, partial(base.execute, self, context=context, **more))

    def resume_execution(self: Operator, next_method: str, next_kwargs: Any, context: Context) -> Any:
        from refpass.airflow.runtime import task_call

        return task_call.call_operator(
            spec, context, partial(base.resume_execution, self, next_method, next_kwargs, context)
        )

    return {"execute": execute, "resume_execution": resume_execution}


@cache
def with_inputs(base: Any) -> Any:
    spec = TaskSpec(None, inputs=True)

    def pre_execute(self: Operator, context: Context) -> None:
        from refpass.airflow.runtime import task_call

        task_call.before_operator(self, context, partial(base.pre_execute, self, context))

    return _subclass(base, spec, pre_execute=pre_execute, **_running_methods(base, spec))


def with_output(base: Any, output: Output) -> Any:
    if any(vars(cls)[ATTRIBUTE].output for cls in base.__mro__ if ATTRIBUTE in vars(cls)):
        raise ConfigError(f"{base.__name__} has `output` twice. Keep one.")
    spec = TaskSpec(None, output=output, all_keys=True)
    return _subclass(base, spec, **_running_methods(base, spec))


def subprocess_spec(cls: type) -> TaskSpec | None:
    """What `around_subprocess` made this class for."""
    spec: TaskSpec | None = vars(cls).get(ATTRIBUTE)
    return spec if spec and spec.function else None


def around_subprocess(operator: Any, spec: TaskSpec) -> Any:
    """The worker reads and stores, so the other environment needs neither refpass nor credentials."""
    base, function = operator.__base__ if subprocess_spec(operator) else operator, spec.function
    assert function is not None
    if inspect.isgeneratorfunction(function):
        raise ConfigError(f"{function.__name__} runs in a subprocess and cannot stream. Return the value instead.")

    def execute_callable(self: Operator) -> Any:
        from refpass.airflow.runtime import task_call

        def run(*args: Any, **kwargs: Any) -> Any:
            self.op_args, self.op_kwargs = args, kwargs
            return base.execute_callable(self)

        return task_call.call_in_subprocess(spec, run, tuple(self.op_args), dict(self.op_kwargs))

    def get_python_source(self: Operator) -> str:
        return _without_our_decorators(base.get_python_source(self), {**function.__globals__, **spec.local_names})

    return _subclass(base, spec, execute_callable=execute_callable, get_python_source=get_python_source)


def _without_our_decorators(source: str, names: dict[str, Any]) -> str:
    lines = source.splitlines(keepends=True)
    for decorator in reversed(ast.parse(source).body[0].decorator_list):  # type: ignore[attr-defined]
        root = next(node.id for node in ast.walk(getattr(decorator, "func", decorator)) if isinstance(node, ast.Name))
        found = names.get(root, sys.modules.get(root))
        # A name that the DAG's own function imported is not known here, and would not be in the subprocess.
        if found is None or getattr(found, "__module__", getattr(found, "__name__", "")).partition(".")[0] == "refpass":
            del lines[decorator.lineno - 1 : decorator.end_lineno]
    return "".join(lines)

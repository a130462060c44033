"""Subclasses of operators, for where wrapping a function cannot do the job."""

import ast
import inspect
import sys
from functools import cache
from typing import Any

from refpass.airflow.compat import Context
from refpass.airflow.dag.spec import ATTRIBUTE, TaskSpec
from refpass.errors import ConfigError


def runs_elsewhere(label: str) -> ConfigError:
    return ConfigError(
        f"{label} runs its function outside the worker, where refpass' decorators cannot serve it. Remove them, "
        "annotate its arguments as refpass.Ref, and call refpass.load and refpass.save inside the function."
    )


def _subclass(base: Any, **members: Any) -> Any:
    """Under the base's name, so that the UI and the serialized DAG show the operator that the user chose."""
    return type(base)(base.__name__, (base,), {"__module__": base.__module__, "__doc__": base.__doc__, **members})


@cache
def with_inputs(base: Any) -> Any:
    def pre_execute(self: Any, context: Context) -> Any:
        from refpass.airflow.runtime import inputs

        inputs.resolve_fields(self, context)
        return base.pre_execute(self, context)

    return _subclass(base, pre_execute=pre_execute, **{ATTRIBUTE: TaskSpec(base, {}, inputs=True)})


def around_subprocess(operator: Any, spec: TaskSpec) -> Any:
    """The worker reads and stores, so the other environment needs neither refpass nor credentials."""
    base = operator.__base__ if hasattr(operator, ATTRIBUTE) else operator
    if inspect.isgeneratorfunction(spec.function):
        raise ConfigError(f"{spec.function.__name__} runs in a subprocess and cannot stream. Return the value instead.")

    def execute_callable(self: Any) -> Any:
        from refpass.airflow.runtime import task_call

        def run(*args: Any, **kwargs: Any) -> Any:
            self.op_args, self.op_kwargs = args, kwargs
            return base.execute_callable(self)

        return task_call.call_in_subprocess(spec, run, tuple(self.op_args), dict(self.op_kwargs))

    def get_python_source(self: Any) -> str:
        return _without_our_decorators(base.get_python_source(self), {**spec.function.__globals__, **spec.local_names})

    return _subclass(base, execute_callable=execute_callable, get_python_source=get_python_source, **{ATTRIBUTE: spec})


def _without_our_decorators(source: str, names: dict[str, Any]) -> str:
    lines = source.splitlines(keepends=True)
    for decorator in reversed(ast.parse(source).body[0].decorator_list):  # type: ignore[attr-defined]
        root = next(node.id for node in ast.walk(getattr(decorator, "func", decorator)) if isinstance(node, ast.Name))
        found = names.get(root, sys.modules.get(root))
        # A name that the DAG's own function imported is not known here, and would not be in the subprocess.
        if found is None or getattr(found, "__module__", getattr(found, "__name__", "")).partition(".")[0] == "refpass":
            del lines[decorator.lineno - 1 : decorator.end_lineno]
    return "".join(lines)

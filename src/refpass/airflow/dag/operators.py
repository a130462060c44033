"""Subclasses of operators, for where wrapping a function cannot do the job."""

import ast
import inspect
import sys
import textwrap
from collections.abc import Callable
from functools import cache, partial
from typing import Any

from refpass.airflow.compat import Context, Operator, tasks
from refpass.airflow.dag import signatures
from refpass.airflow.dag.spec import ATTRIBUTE, TaskSpec
from refpass.errors import ConfigError, about
from refpass.handoff.options import Output

POD_ANSWER = "_refpass_answer"
# The end of a container's script. It must run in any Python, to say what the image lacks.
_CONTAINER_SCRIPT = """
def {name}(order, function={name}):
    globals()[{name!r}] = function
    try:
        from refpass.container import serve
    except ImportError as error:
        return dict(refpass_report=None, cause=str(error))
    return serve(function, order)
"""


def _subclass(base: Any, spec: TaskSpec, **methods: Callable[..., Any]) -> Any:
    """Under the base's name, so that the UI and the serialized DAG show the operator that the user chose."""
    members = {"__module__": base.__module__, "__doc__": base.__doc__, ATTRIBUTE: spec, **methods}
    return type(base)(base.__name__, (base,), members)


def _running_methods(base: Any, spec: TaskSpec) -> dict[str, Callable[..., Any]]:
    """A deferrable operator ends in `resume_execution`, and any other in `execute`."""

    def serve(context: Context, run: Callable[[], Any]) -> Any:
        if spec.function:
            from refpass.airflow.runtime import containers

            return containers.run(spec, context, run)
        from refpass.airflow.runtime import task_call

        return task_call.call_operator(spec, context, run)

    def execute(self: Operator, context: Context, **more: Any) -> Any:
        more |= tasks.permit_to_execute(base, self)
        return serve(context, partial(base.execute, self, context=context, **more))

    def resume_execution(self: Operator, next_method: str, next_kwargs: Any, context: Context) -> Any:
        return serve(context, partial(base.resume_execution, self, next_method, next_kwargs, context))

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


def own_spec(cls: type) -> TaskSpec | None:
    """What `around_subprocess` or `around_container` made this class for."""
    spec: TaskSpec | None = vars(cls).get(ATTRIBUTE)
    return spec if spec and spec.function else None


def around_subprocess(operator: Any, spec: TaskSpec) -> Any:
    """The worker reads and stores, so the other environment needs neither refpass nor credentials."""
    base, function = operator.__base__ if own_spec(operator) else operator, spec.function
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
        return _without_our_decorators(base.get_python_source(self), spec, tasks.label(base))

    return _subclass(base, spec, execute_callable=execute_callable, get_python_source=get_python_source)


def around_container(operator: Any, spec: TaskSpec) -> Any:
    """The container reads and stores, by `refpass.container`."""
    base, function = operator.__base__ if own_spec(operator) else operator, spec.function
    assert function is not None
    with about(function.__name__):
        code_for_container(spec)  # what cannot be sent is an error now

    def __new__(cls: type, *args: Any, **kwargs: Any) -> Any:  # by now the task has all its decorators
        if not spec.output and (inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function)):
            raise ConfigError(f"{function.__name__} yields in a container. Add @refpass.output, to store its stream.")
        return base.__new__(cls)

    def extract_xcom(self: Operator, *args: Any, **kwargs: Any) -> None:
        """Kept from the pod's operator, which would push it as the result of a pod that then fails."""
        self.__dict__[POD_ANSWER] = base.extract_xcom(self, *args, **kwargs)

    def get_python_source(self: Operator) -> str:
        source = _without_our_decorators(base.get_python_source(self), spec, tasks.label(base))
        return source + _CONTAINER_SCRIPT.format(name=function.__name__)

    own = {"__new__": __new__, "extract_xcom": extract_xcom, "get_python_source": get_python_source}
    return _subclass(base, spec, **own, **_running_methods(base, spec))


def code_for_container(spec: TaskSpec) -> dict[str, Any]:
    """The definitions of the function's annotations and of its check."""
    from refpass.handoff.definitions import Definer

    assert spec.function is not None
    definer = Definer(spec.function, spec.local_names)
    are_obeyed = spec.inputs or signatures.may_mention_refpass(spec.function)
    names = [name for name in spec.function.__annotations__ if (spec.output if name == "return" else are_obeyed)]
    return {
        "annotations": definer.annotations(names),
        "check": definer.value(spec.output and spec.output.contract.check),
    }


def _without_our_decorators(source: str, spec: TaskSpec, label: str) -> str:
    """Those that are ours by their name, and any above the task's own, which do not belong to the function."""
    assert spec.function is not None
    names = {**getattr(spec.function, "__globals__", {}), **spec.local_names}
    written = [ast.unparse(each) for each in _decorators(textwrap.dedent(inspect.getsource(spec.function)))]
    above = next((written[:number] for number, text in enumerate(written) if label.removeprefix("@") in text), [])
    lines = source.splitlines(keepends=True)
    for decorator in reversed(_decorators(source)):
        root = next(node.id for node in ast.walk(getattr(decorator, "func", decorator)) if isinstance(node, ast.Name))
        found = names.get(root, sys.modules.get(root))
        is_ours = getattr(found, "__module__", getattr(found, "__name__", "")).partition(".")[0] == "refpass"
        if is_ours or (found is None and ast.unparse(decorator) in above):
            del lines[decorator.lineno - 1 : decorator.end_lineno]
    return "".join(lines)


def _decorators(source: str) -> list[ast.expr]:
    return list(getattr(ast.parse(source).body[0], "decorator_list", []))

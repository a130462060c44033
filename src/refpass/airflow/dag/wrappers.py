"""The wrapper that refpass puts around a function. The work itself is imported only when the function is called."""

import ast
import functools
import inspect
import re
import sys
from collections.abc import Mapping
from dataclasses import replace
from types import FrameType
from typing import Any

from refpass.airflow import compat
from refpass.airflow.compat import tasks
from refpass.airflow.dag.spec import ATTRIBUTE, Function, TaskSpec
from refpass.errors import ConfigError

_SELF = "_refpass_wrapper"  # `functools.wraps` copies attributes, so this tells our wrapper from one around it


def own_spec(function: object) -> TaskSpec | None:
    """What the function asks for, if it is itself one of our wrappers."""
    is_ours = getattr(function, _SELF, None) is function
    return getattr(function, ATTRIBUTE) if is_ours else None


def merge(spec: TaskSpec | None, function: Function, asked: dict[str, Any]) -> TaskSpec:
    if spec and spec.output and "output" in asked:
        raise ConfigError(f"{function.__name__} has `output` twice, perhaps once from @refpass.task. Keep one.")
    return replace(spec or TaskSpec(function, _defining_names(function)), **asked)


def wrap(target: Function, asked: dict[str, Any]) -> Any:
    """Stacked decorators become one wrapper, so that their order does not matter."""
    spec = merge(own_spec(target), target, asked)
    function = spec.function
    assert function is not None

    def call(*args: Any, **kwargs: Any) -> Any:
        from refpass.airflow.runtime import task_call

        return task_call.call(spec, wrapper, args, kwargs)

    def generate(*args: Any, **kwargs: Any) -> Any:
        return (yield from call(*args, **kwargs))

    # Without `output`, what a generator yields is for Airflow's runner, which looks for a generator function.
    wrapper = generate if spec.output is None and inspect.isgeneratorfunction(function) else call
    functools.update_wrapper(wrapper, function)
    vars(wrapper).update({ATTRIBUTE: spec, _SELF: wrapper})
    if spec.output and not spec.is_task:
        vars(wrapper)["__wrapped__"] = _SourceGuard(wrapper, function)
    if isinstance(wrapper.__annotations__.get("return"), str):  # Airflow would evaluate the text in our module
        wrapper.__annotations__ = wrapper.__annotations__ | {"return": dict if returns_mapping(function) else Any}
    return wrapper


class _SourceGuard:
    """A classic virtualenv operator never calls its function: it unwraps it, and runs its text in a subprocess.

    That unwrapping is our only chance to say that `output` would have no effect.
    """

    def __init__(self, wrapper: Function, function: Function) -> None:
        self._wrapper, self._function = wrapper, function

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._function(*args, **kwargs)

    @property
    def __wrapped__(self) -> Function:
        context = compat.current_context()
        task = None if context is None else context["ti"].task
        if getattr(task, "python_callable", None) is self._wrapper and tasks.runs_in_subprocess(type(task)):
            name = type(task).__name__
            raise ConfigError(
                f"{name} runs only the text of its function, so `output` on that function has no effect. "
                f"Remove it there, and build the task with refpass.output({name})."
            )
        return self._function


def returns_mapping(function: Function) -> bool:
    """From the text of a postponed return annotation, of which only the outermost name must be known."""
    function = inspect.unwrap(function)
    text = getattr(function, "__annotations__", {}).get("return")
    if not isinstance(text, str):
        return False
    name = text.strip("'\" ").partition("[")[0]
    try:
        if isinstance(ast.parse(text.strip("'\" "), mode="eval").body, ast.BinOp):
            return False
        found = eval(name, getattr(function, "__globals__", {}))
    except (AttributeError, NameError, SyntaxError):
        return name.rpartition(".")[2] in ("Dict", "Mapping", "MutableMapping")
    found = getattr(found, "__origin__", found)
    return isinstance(found, type) and issubclass(found, Mapping)


def _defining_names(function: Function) -> dict[str, Any]:
    """The names of postponed annotations, as they are now. A loop that makes tasks goes on to change them."""
    texts = [hint for hint in getattr(function, "__annotations__", {}).values() if isinstance(hint, str)]
    if not texts:
        return {}
    frame: FrameType = sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("refpass."):
        frame = frame.f_back
    if frame.f_locals is not frame.f_globals:
        return dict(frame.f_locals)
    own = getattr(inspect.unwrap(function), "__globals__", {})
    return {name: own[name] for name in re.findall(r"\w+", " ".join(texts)) if name in own}

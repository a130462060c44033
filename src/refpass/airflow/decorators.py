"""`output`, `inputs` and `task`. This runs each time a DAG file is parsed, so the real work is imported later."""

import ast
import functools
import inspect
import linecache
import os
import re
import sys
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, Literal, TypeVar, overload

from refpass.airflow import compat, operators
from refpass.airflow.plan import ATTRIBUTE, Output, Plan
from refpass.errors import ConfigError, brief
from refpass.handoff.contracts import Contract

_Target = TypeVar("_Target", bound=Callable[..., Any])
_Format = Literal["parquet", "json", "jsonl"]
_OnEmpty = Literal["warn", "fail", "skip", "allow"]
_OUTPUT_OPTIONS = ("format", "conn_id", "exact", "min_rows", "on_empty", "check", "chunk_rows")
_SHIPS_SOURCE = re.compile(r"\s*@(?:\w+\.)*(task\.(?:(?:branch_)?(?:virtualenv|external_python)|docker|kubernetes))\b")


@overload
def output(uri: _Target, /) -> _Target: ...
@overload
def output(
    uri: str | os.PathLike[str] | None = None,
    *,
    format: _Format | None = None,
    conn_id: str | None = None,
    exact: bool = True,
    min_rows: int | None = None,
    on_empty: _OnEmpty = "warn",
    check: Callable[[Any], Any] | None = None,
    chunk_rows: int | None = None,
) -> Callable[[_Target], _Target]: ...
def output(
    uri: Any = None,
    *,
    format: _Format | None = None,
    conn_id: str | None = None,
    exact: bool = True,
    min_rows: int | None = None,
    on_empty: _OnEmpty = "warn",
    check: Callable[[Any], Any] | None = None,
    chunk_rows: int | None = None,
) -> Any:
    """Store the task's result, and send a reference through XCom.

    uri: a Jinja template. With a file suffix it is one file, and else a prefix. The default is `[refpass] base_uri`.
    format: overrides the default, which is Parquet for tables and JSON for the rest.
    conn_id: the Airflow connection for the store.
    exact: False writes for outside readers, with no tags and no index.
    min_rows, on_empty, check: what the result must be, or the task fails.
    chunk_rows: return a list of references to this many rows each, for `.expand()`.
    """
    target, uri = (uri, None) if callable(uri) else (None, uri)
    if isinstance(uri, os.PathLike) or hasattr(uri, "protocol"):
        conn_id, uri = conn_id or getattr(uri, "conn_id", None), str(uri)
    options = Output(uri, format, conn_id, exact, chunk_rows, Contract(min_rows, on_empty, check))

    def decorate(target: Any) -> Any:
        return _apply(target, output=options)

    return decorate if target is None else decorate(target)


@overload
def inputs(target: _Target, /) -> _Target: ...
@overload
def inputs() -> Callable[[_Target], _Target]: ...
def inputs(target: Any = None, /) -> Any:
    """Replace each reference in the task's arguments by its data. An operator class gets a subclass that does."""
    if target is None:
        return inputs
    if hasattr(target, "__mro__") and hasattr(target, "template_fields"):
        return operators.with_inputs(target)
    return _apply(target, inputs=True)


def task(uri: Any = None, **options: Any) -> Any:
    """`@task`, `inputs` and `output` in one. It takes the arguments of `output` and of `@task`."""
    function, uri = (uri, None) if callable(uri) else (options.pop("python_callable", None), uri)
    stored = output(uri, **{name: options.pop(name) for name in _OUTPUT_OPTIONS if name in options})

    def decorate(function: Any) -> Any:
        if _is_task(function):
            raise ConfigError(f"{function.__name__} has both @refpass.task and @task. Remove @task, which it includes.")
        return compat.task()(**options)(
            stored(_apply(function, inputs=True, all_keys=bool(options.get("multiple_outputs"))))
        )

    return decorate if function is None else decorate(function)


def _is_task(target: Any) -> bool:
    return hasattr(target, "_airflow_is_task_decorator")


def _apply(target: Any, **asked: Any) -> Any:
    if not _is_task(target):
        if compat.is_asset(target) or compat.is_a(target, "MultiAssetDefinition"):
            raise ConfigError("refpass' decorators go below @asset. Move them there.")
        if not callable(target) or inspect.isclass(target):
            raise ConfigError(f"refpass decorates a function or a task, not {brief(target)}.")
        if (
            getattr(target, "__qualname__", "").endswith(".execute")
            and "context" in inspect.signature(target).parameters
        ):
            raise ConfigError(
                "refpass cannot decorate an operator's execute. Use refpass.inputs(YourOperator) for its template "
                "fields, or call refpass.load and refpass.save in it."
            )
        _refuse_below_shipped_source(target)
        return _wrap(target, asked)
    from attr import evolve

    if operators.runs_in_subprocess(target.operator_class):
        plan = _merge(getattr(target.operator_class, ATTRIBUTE, None), target.function, asked)
        changes = {"operator_class": operators.around_subprocess(target.operator_class, plan)}
    else:
        changes = {"function": _wrap(target.function, asked)}
    # Airflow gives up on an annotation that it cannot evaluate.
    splits = target.multiple_outputs or (_returns_mapping(target.function) and not target._infer_multiple_outputs())
    return evolve(target, multiple_outputs=splits, **changes)


def _merge(plan: Plan | None, function: Any, asked: dict[str, Any]) -> Plan:
    if plan and plan.output and "output" in asked:
        raise ConfigError(f"{function.__name__} has `output` twice, perhaps once from @refpass.task. Keep one.")
    return replace(plan or Plan(function, _defining_names(function)), **asked)


def _wrap(function: Any, asked: dict[str, Any]) -> Any:
    """Stacked decorators become one wrapper, so that their order does not matter."""
    below: Plan | None = getattr(function, ATTRIBUTE, None)
    plan = _merge(below if below and function.__wrapped__ is below.function else None, function, asked)

    def call(*args: Any, **kwargs: Any) -> Any:
        from refpass.airflow import running

        return running.call(plan, wrapper, args, kwargs)

    def generate(*args: Any, **kwargs: Any) -> Any:
        return (yield from call(*args, **kwargs))

    # Without `output`, what a generator yields is for Airflow's runner, which looks for a generator function.
    wrapper = generate if plan.output is None and inspect.isgeneratorfunction(plan.function) else call
    functools.update_wrapper(wrapper, plan.function)
    setattr(wrapper, ATTRIBUTE, plan)
    if isinstance(wrapper.__annotations__.get("return"), str):  # Airflow would evaluate the text in our module
        wrapper.__annotations__ = wrapper.__annotations__ | {"return": dict if _returns_mapping(plan.function) else Any}
    return wrapper


def _returns_mapping(function: Any) -> bool:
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


def _defining_names(function: Any) -> dict[str, Any]:
    if not any(isinstance(hint, str) for hint in getattr(function, "__annotations__", {}).values()):
        return {}
    frame: Any = sys._getframe()
    while frame.f_globals.get("__name__", "").startswith("refpass."):
        frame = frame.f_back
    return {} if frame.f_locals is frame.f_globals else dict(frame.f_locals)


def _refuse_below_shipped_source(function: Any) -> None:
    """Such a task would send our decorator's line along with the function, to a place that lacks refpass."""
    code = getattr(inspect.unwrap(function), "__code__", None)
    lines = linecache.getlines(code.co_filename)[code.co_firstlineno - 1 :] if code else []
    for line in lines if lines and lines[0].lstrip().startswith("@") else ():
        if re.match(r"\s*(async )?def ", line):
            return
        if match := _SHIPS_SOURCE.match(line):
            if "python" in match[1] or "virtualenv" in match[1]:
                raise ConfigError(
                    f"refpass' decorators on {function.__name__} must stand above @{match[1]}. Move them."
                )
            raise operators.runs_elsewhere(f"@{match[1]}")

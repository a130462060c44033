"""`output`, `inputs` and `task`. This runs each time a DAG file is parsed, so the real work is imported later."""

import inspect
import linecache
import os
import re
from collections.abc import Callable
from datetime import timedelta
from typing import TYPE_CHECKING, Any, Literal, TypeVar, overload

from refpass.airflow import compat
from refpass.airflow.compat import assets, tasks
from refpass.airflow.dag import operators, wrappers
from refpass.airflow.dag.spec import Function
from refpass.errors import ConfigError, brief
from refpass.handoff.contracts import Contract
from refpass.handoff.options import Output

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from refpass.airflow.task_types import OutputOptions, Parameters, Result, Task, TaskOptions

_Target = TypeVar("_Target", bound=Function)
_Uri = str | os.PathLike[str] | None
_SHIPS_SOURCE = re.compile(r"\s*@(?:\w+\.)*(task\.(?:(?:branch_)?(?:virtualenv|external_python)|docker|kubernetes))\b")


@overload
def output(target: _Target, /, uri: _Uri = None, **options: "Unpack[OutputOptions]") -> _Target: ...
@overload
def output(uri: _Uri = None, **options: "Unpack[OutputOptions]") -> Callable[[_Target], _Target]: ...
def output(  # type: ignore[misc]
    target: Any = None,
    /,
    uri: Any = None,
    *,
    format: Literal["parquet", "json", "jsonl"] | None = None,
    conn_id: str | None = None,
    exact: bool = True,
    min_rows: int | None = None,
    on_empty: Literal["warn", "fail", "skip", "allow"] = "warn",
    check: Callable[[Any], object] | None = None,
    chunk_rows: int | None = None,
    keep: int | timedelta | None = None,
    on_schema_change: Literal["ignore", "warn", "fail"] = "ignore",
    max_row_drop: float | None = None,
) -> Any:
    """Store the task's result, and send a reference through XCom.

    Args:
        target: A function or a task. For an operator class, the result is a subclass. The URI may stand here too.
        uri: A Jinja template. With a file suffix it is one file, and else a prefix. The default is `base_uri`.
        format: "parquet", "json" or "jsonl". The default is Parquet for tables, and JSON for the rest.
        conn_id: The Airflow connection for the store.
        exact: False writes a file for other tools, with no tags and no index.
        min_rows: Fail the task if the result has fewer rows.
        on_empty: What to do when the result has no rows: "warn", "fail", "skip" or "allow".
        check: A function that gets the result. The task fails if it raises or returns False.
        chunk_rows: Split the result into chunks of this many rows, for `.expand()`.
        keep: Protect this many of the task's latest results, or those of this span of time, from `cleanup` and `prune`.
        on_schema_change: What to do when a column of the previous run is gone or has another type.
        max_row_drop: Fail if the rows fall by more than this fraction, against the median of seven earlier runs.

    Example:
        @refpass.output("s3://my-bucket/orders/{{ ds }}.parquet", min_rows=1)
        @task
        def extract() -> pd.DataFrame: ...
    """
    if target is not None and not callable(target):
        if uri is not None:
            raise ConfigError(f"refpass.output got two URIs, {brief(target)} and {brief(uri)}. Keep one.")
        target, uri = None, target
    if isinstance(uri, os.PathLike) or hasattr(uri, "protocol"):
        conn_id, uri = conn_id or getattr(uri, "conn_id", None), str(uri)
    contract = Contract(min_rows, on_empty, check)
    options = Output(uri, format, conn_id, exact, chunk_rows, contract, keep, on_schema_change, max_row_drop)

    def decorate(target: Any) -> Any:
        if tasks.is_operator_class(target):
            return operators.with_output(target, options)
        return _apply(target, output=options)

    return decorate if target is None else decorate(target)


_OUTPUT_OPTIONS = list(inspect.signature(output).parameters)[2:]


@overload
def inputs(target: _Target, /) -> _Target: ...
@overload
def inputs() -> Callable[[_Target], _Target]: ...
def inputs(target: Any = None, /) -> Any:
    """Give the task its arguments in the form that their annotations name, and fetch only what those ask for.

    It also reads a plain reference, such as `save` and `put` make, in an argument or an `xcom_pull`.

    Args:
        target: A function, a task, a callback or a condition. For an operator class, the result is a subclass.

    Example:
        @refpass.inputs
        @task
        def total(orders: pd.DataFrame) -> int: ...
    """
    if target is None:
        return inputs
    if tasks.is_operator_class(target):
        return operators.with_inputs(target)
    return _apply(target, inputs=True)


@overload
def task(uri: "Callable[Parameters, Result]", /, **options: "Unpack[TaskOptions]") -> "Task[Parameters, Result]": ...
@overload
def task(
    *, python_callable: "Callable[Parameters, Result]", uri: _Uri = None, **options: "Unpack[TaskOptions]"
) -> "Task[Parameters, Result]": ...
@overload
def task(
    uri: _Uri = None, **options: "Unpack[TaskOptions]"
) -> "Callable[[Callable[Parameters, Result]], Task[Parameters, Result]]": ...
def task(uri: Any = None, **options: Any) -> Any:
    """`@task`, `inputs` and `output` in one. Use it in place of Airflow's `@task`.

    Args:
        uri: Where the result is stored, as in `refpass.output`.
        **options: The arguments of `refpass.output`, such as `min_rows`, and those of `@task`, such as `retries`.

    Example:
        @refpass.task(min_rows=1, retries=2)
        def clean(orders: pd.DataFrame) -> pd.DataFrame:
            return orders.dropna()
    """
    function, uri = (uri, None) if callable(uri) else (options.pop("python_callable", None), uri)
    stored = output(uri, **{name: options.pop(name) for name in _OUTPUT_OPTIONS if name in options})

    def decorate(function: Function) -> Any:
        if tasks.is_task_decorator(function):
            raise ConfigError(f"{function.__name__} has both @refpass.task and @task. Remove @task, which it includes.")
        wrapped = stored(_apply(function, inputs=True, is_task=True, all_keys=bool(options.get("multiple_outputs"))))
        return compat.task()(**options)(wrapped)

    return decorate if function is None else decorate(function)


def _apply(target: Any, **asked: Any) -> Any:
    if not tasks.is_task_decorator(target):
        if assets.is_asset_definition(target):
            raise ConfigError("refpass' decorators go below @asset. Move them there.")
        if not callable(target) or inspect.isclass(target):
            raise ConfigError(f"refpass decorates a function or a task, not {brief(target)}.")
        if (
            getattr(target, "__qualname__", "").endswith(".execute")
            and "context" in inspect.signature(target).parameters
        ):
            raise ConfigError(
                "refpass cannot decorate an operator's execute. Use refpass.inputs(YourOperator) for its template "
                "fields, and refpass.output(YourOperator) for its result."
            )
        _refuse_below_shipped_source(target)
        return wrappers.wrap(target, asked)
    from attr import evolve

    cls = target.operator_class
    if tasks.is_stub(cls):
        raise ConfigError(
            f"{tasks.label(cls)} runs no Python. Remove refpass' decorators, and use `refpass get` and `put`."
        )
    if tasks.runs_in_container(cls):
        spec = wrappers.merge(operators.own_spec(cls), target.function, asked)
        defaults = {"do_xcom_push": True} if spec.output else {}  # a pod's default is False
        changes = {"operator_class": operators.around_container(cls, spec), "kwargs": defaults | target.kwargs}
    elif tasks.runs_in_subprocess(cls):
        spec = wrappers.merge(operators.own_spec(cls), target.function, asked)
        changes = {"operator_class": operators.around_subprocess(cls, spec)}
    else:
        changes = {"function": wrappers.wrap(target.function, asked | {"is_task": True})}
    # Airflow gives up on an annotation that it cannot evaluate.
    splits = target.multiple_outputs or (
        wrappers.returns_mapping(target.function) and not tasks.infers_multiple_outputs(target)
    )
    return evolve(target, multiple_outputs=splits, **changes)


def _refuse_below_shipped_source(function: Function) -> None:
    """Such a task would send our decorator's line along with the function, to a place that lacks its names."""
    code = getattr(inspect.unwrap(function), "__code__", None)
    lines = linecache.getlines(code.co_filename)[code.co_firstlineno - 1 :] if code else []
    for line in lines if lines and lines[0].lstrip().startswith("@") else ():
        if re.match(r"\s*(async )?def ", line):
            return
        if match := _SHIPS_SOURCE.match(line):
            raise ConfigError(f"refpass' decorators on {function.__name__} must go above @{match[1]}. Move them.")

"""What type checkers and editors know about `@refpass.task`. Nothing here is imported at run time."""

from collections.abc import Callable, Collection, Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any, Literal, ParamSpec, Protocol, TypeVar

from airflow.sdk import XComArg
from typing_extensions import TypedDict, Unpack

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")
_Callbacks = Callable[..., Any] | Collection[Callable[..., Any]] | None


class OutputOptions(TypedDict, total=False):
    format: Literal["parquet", "json", "jsonl"] | None
    conn_id: str | None
    exact: bool
    min_rows: int | None
    on_empty: Literal["warn", "fail", "skip", "allow"]
    check: Callable[[Any], object] | None
    chunk_rows: int | None
    keep: int | timedelta | None
    on_schema_change: Literal["ignore", "warn", "fail"]
    max_row_drop: float | None


class OperatorOptions(TypedDict, total=False):
    """The arguments of `@task` in any supported version of Airflow. They are listed so that a typo is an error."""

    task_id: str
    task_display_name: str | None
    dag: Any
    task_group: Any
    default_args: dict[str, Any] | None
    params: Any
    owner: str
    email: str | Sequence[str] | None
    email_on_retry: bool
    email_on_failure: bool
    retries: int | None
    retry_delay: timedelta | float
    retry_exponential_backoff: float
    max_retry_delay: timedelta | float | None
    retry_policy: Any
    execution_timeout: timedelta | None
    sla: timedelta | None
    start_date: datetime | None
    end_date: datetime | None
    depends_on_past: bool
    ignore_first_depends_on_past: bool
    wait_for_past_depends_before_skipping: bool
    wait_for_downstream: bool
    trigger_rule: str
    priority_weight: int
    weight_rule: Any
    queue: str
    pool: str | None
    pool_slots: int
    task_concurrency: int | None
    max_active_tis_per_dag: int | None
    max_active_tis_per_dagrun: int | None
    executor: str | None
    executor_config: dict[str, Any] | None
    resources: dict[str, Any] | None
    run_as_user: str | None
    on_execute_callback: _Callbacks
    on_failure_callback: _Callbacks
    on_success_callback: _Callbacks
    on_retry_callback: _Callbacks
    on_skipped_callback: _Callbacks
    pre_execute: Callable[..., Any] | None
    post_execute: Callable[..., Any] | None
    do_xcom_push: bool
    multiple_outputs: bool | None
    show_return_value_in_logs: bool
    inlets: Any
    outlets: Any
    map_index_template: str | None
    templates_dict: dict[str, Any] | None
    templates_exts: Sequence[str] | None
    render_template_as_native_obj: bool | None
    doc: str | None
    doc_md: str | None
    doc_json: str | None
    doc_yaml: str | None
    doc_rst: str | None
    logger_name: str | None
    allow_nested_operators: bool


class TaskOptions(OutputOptions, OperatorOptions, total=False):
    pass


class Task(Protocol[Parameters, Result]):
    """A function under `@refpass.task`. As with `@task`, calling it adds the task to the DAG."""

    __call__: Callable[Parameters, XComArg]
    function: Callable[Parameters, Result]

    @property
    def __wrapped__(self) -> Callable[Parameters, Result]: ...

    def partial(self, **kwargs: Any) -> "Task[Parameters, Result]": ...

    def expand(self, **kwargs: XComArg | Sequence[Any] | Mapping[Any, Any]) -> XComArg: ...

    def expand_kwargs(
        self, kwargs: XComArg | Sequence[XComArg | Mapping[str, Any]], *, strict: bool = True
    ) -> XComArg: ...

    def override(self, **kwargs: Unpack[OperatorOptions]) -> "Task[Parameters, Result]": ...

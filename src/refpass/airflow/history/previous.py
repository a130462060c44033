"""`refpass.previous`: an argument that stands for earlier runs' results. It is imported while a DAG is parsed."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, ClassVar, NamedTuple

from refpass.airflow import compat
from refpass.airflow.compat import assets
from refpass.airflow.dag.spec import has_inputs, is_enabled
from refpass.errors import ConfigError, brief, check_count, check_duration

CONF_KEY = "refpass_previous"


def way_out(task_id: str, run_id: str = "RUN_ID") -> str:
    example = json.dumps({CONF_KEY: {task_id: run_id}})
    return (
        f"To go on from a run's result, trigger a run with the conf {example}. "
        "With null in place of the run's id, it starts again."
    )


class Origin(NamedTuple):
    dag_id: str
    run_id: str
    task_id: str
    key: str


class Earlier(NamedTuple):
    """What a `previous` or an asset argument stands for."""

    value: Any
    origins: list[Origin]  # oldest first
    is_asset: bool = False  # from the events that started this run


@dataclass(frozen=True, repr=False)
class Previous:
    source: Any  # a task id, or an asset
    dag_id: str | None
    key: str
    runs: int | None  # None for all that are within the time
    min_runs: int
    within: timedelta | None
    formerly: tuple[str, ...] = ()
    # Whether this process has made one. If not, no DAG need be searched for them.
    is_used: ClassVar[bool] = False

    def __post_init__(self) -> None:
        Previous.is_used = True

    def task_in(self, dag: compat.Dag) -> str | None:
        """The task of this DAG whose results these are. For an asset, it must be the only one to publish that."""
        if isinstance(self.source, str):
            return self.source if self.dag_id in (None, dag.dag_id) else None
        producers = [task.task_id for task in dag.tasks if assets.is_outlet(self.source, task)]
        return producers[0] if len(producers) == 1 else None

    @property
    def keep_needed(self) -> str:
        """For a task of another DAG, with room for it to go on while it is read."""
        return str(self.runs + 1) if self.runs else f"timedelta(days={self.within.days + 2 if self.within else 0})"

    @property
    def source_name(self) -> str:
        if not isinstance(self.source, str):
            return f"the asset {assets.name_of(self.source)!r}"
        return f"task {self.source!r}" + (f" of DAG {self.dag_id!r}" if self.dag_id else "")

    def __repr__(self) -> str:
        """It goes into the serialized DAG, so it must be the same at every parse."""
        options = f"key={self.key!r}, runs={self.runs}, min_runs={self.min_runs}, within={self.within}"
        options += f", formerly={self.formerly}" if self.formerly else ""
        return f"refpass.previous({self.source_name}, {options})"

    def resolve(self, context: Any) -> "Previous":
        """Airflow 3 calls this while it renders a task's arguments."""
        task = context["dag"].get_task(context["ti"].task_id)
        if not has_inputs(task) and not is_enabled(context["dag"], task.task_id):
            raise ConfigError(
                f"task {task.task_id!r} takes refpass.previous, which only `inputs` can turn into data. "
                "Use @refpass.task or @refpass.inputs on it."
            )
        return self

    @property
    def template_fields(self) -> tuple[()]:
        """Airflow 2 looks at this instead."""
        if (context := compat.current_context()) is not None:
            self.resolve(context)
        return ()


def previous(
    source: Any,
    *,
    dag_id: str | None = None,
    key: str = "return_value",
    runs: int | None = None,
    min_runs: int | None = None,
    within: timedelta | None = None,
    formerly: str | Sequence[str] = (),
) -> Any:
    """An argument that gets the result of an earlier run. The task needs `inputs`. It adds no dependency.

    Args:
        source: The id of a task, or an asset.
        dag_id: The task's DAG, if it is another one. That task must have `keep`.
        key: The XCom key.
        runs: How many runs to take. Several arrive as a fan-in, oldest first. The default is 1, or with `within`, all.
        min_runs: Fail if fewer runs are found. The default is `runs`, or 1. A first run may get None instead.
        within: Look no further back than this.
        formerly: The id that the task had before it was renamed, or a list of them.

    Example:
        @refpass.task
        def merge(new: pd.DataFrame, so_far: pd.DataFrame | None) -> pd.DataFrame: ...

        merge(extract(), refpass.previous("merge"))
    """
    if assets.is_asset(source):
        if dag_id is not None or key != "return_value" or formerly:
            raise ConfigError("an asset's events carry a result, so previous takes no dag_id, key or formerly for it.")
    elif not isinstance(source, str) or not source:
        raise ConfigError(f"previous takes a task id, such as 'merge', or an asset, not {brief(source)}.")
    if not isinstance(key, str) or not (dag_id is None or isinstance(dag_id, str)):
        raise ConfigError(f"dag_id and key must be text, not {brief(dag_id)} and {brief(key)}.")
    former_ids: tuple[Any, ...] = tuple(formerly) if isinstance(formerly, list | tuple) else (formerly,)
    if not all(isinstance(each, str) and each not in ("", source) for each in former_ids):
        raise ConfigError(f"formerly must be the id that the task had before, not {brief(formerly)}.")
    check_count("runs", runs, least=1)
    runs = 1 if runs is None and within is None else runs
    check_count("min_runs", min_runs, least=0)
    if runs and min_runs and min_runs > runs:
        raise ConfigError(f"min_runs is {min_runs}, which runs={runs} can never reach. Raise runs.")
    check_duration("within", within)
    return Previous(source, dag_id, key, runs, (runs or 1) if min_runs is None else min_runs, within, former_ids)

"""DAG runs and the states of their tasks. A task on 2.x reads the database, and one on 3.x asks the API."""

import re
import sys
from collections.abc import Collection
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from refpass.airflow.compat import Context, TaskInstance
from refpass.airflow.compat.internals import find, is_airflow_2

# For each run, the state of each instance of one task by its map index.
States = dict[str, dict[int, str | None]]

_TIME_IN_RUN_ID = re.compile(r"__(\d{4}-\d\d-\d\dT[\d:.]+[+-]\d\d:\d\d)")
_IDS_PER_REQUEST = 50


class Run(NamedTuple):
    time: datetime  # the logical date, or `run_after` if there is none
    run_id: str


def _as_run(dag_run: Any) -> Run:
    return Run(dag_run.logical_date or dag_run.run_after, dag_run.run_id)


def current(context: Context) -> Run:
    return _as_run(context["dag_run"])


def may_lack_a_logical_date(run_id: str = "") -> bool:
    return not is_airflow_2() and not run_id.startswith(("scheduled__", "backfill__"))


def _ask(message: str, **fields: object) -> Any:
    runner = sys.modules[find("RuntimeTaskInstance").__module__]
    return runner.SUPERVISOR_COMMS.send(find(message)(**fields))


def dated_run_before(dag_id: str, time: datetime) -> Run | None:
    """The latest run whose logical date is before this time."""
    if is_airflow_2():
        model = find("DagRun")
        with find("create_session")() as session:
            query = session.query(model.execution_date, model.run_id).filter_by(dag_id=dag_id)
            row = query.filter(model.execution_date < time).order_by(model.execution_date.desc()).first()
            return Run(*row) if row else None
    found = _ask("GetPreviousDagRun", dag_id=dag_id, logical_date=time).dag_run
    return _as_run(found) if found else None


def time_in_id(run_id: str) -> datetime | None:
    """When the run was due, if its id is the one that Airflow gives by default."""
    match = _TIME_IN_RUN_ID.search(run_id)
    return datetime.fromisoformat(match[1]) if match else None


def named(dag_id: str, run_id: str) -> Run | None:
    """None if there is no such run. Before 3.2, also if its id is custom."""
    if is_airflow_2():
        return next(map(_as_run, find("DagRun").find(dag_id=dag_id, run_id=run_id)), None)
    if not count_runs(dag_id, run_id):
        return None
    if find("GetDagRun"):
        return _as_run(_ask("GetDagRun", dag_id=dag_id, run_id=run_id))
    if (due := time_in_id(run_id)) is None:
        return None
    before = due + timedelta(microseconds=1)
    for _ in range(2):  # a scheduled run's logical date may be one interval before it is due
        if (run := dated_run_before(dag_id, before)) is None or run.run_id == run_id:
            return run or Run(due, run_id)
        before = run.time
    return Run(due, run_id)


def task_states(dag_id: str, task_id: str, run_ids: Collection[str] | None) -> States:
    """In these runs, or in all of them."""
    listed = sorted(run_ids or ())
    found: States = {}
    batches = [listed[n : n + _IDS_PER_REQUEST] for n in range(0, len(listed), _IDS_PER_REQUEST)]
    for batch in [None] if run_ids is None else batches:
        for run_id, index, state in _instances(dag_id, task_id, batch):
            found.setdefault(run_id, {})[index] = getattr(state, "value", state)
    return found


def _instances(dag_id: str, task_id: str, run_ids: list[str] | None) -> list[tuple[str, int, Any]]:
    if is_airflow_2():
        model = find("TaskInstance")
        with find("create_session")() as session:
            query = session.query(model.run_id, model.map_index, model.state).filter_by(dag_id=dag_id, task_id=task_id)
            return list(query.filter(model.run_id.in_(run_ids)) if run_ids else query)
    by_run = find("RuntimeTaskInstance").get_task_states(dag_id=dag_id, task_ids=[task_id], run_ids=run_ids)
    return [
        (run_id, int(name[len(task_id) + 1 :] or -1), state)
        for run_id, states in by_run.items()
        for name, state in states.items()
    ]


def has_succeeded(states: dict[int, str | None]) -> bool:
    """A mapped task has, if some instance succeeded and all the others were skipped."""
    return "success" in states.values() and set(states.values()) <= {"success", "skipped", "removed"}


def has_ended(states: dict[int, str | None]) -> bool:
    return set(states.values()) <= {"success", "skipped", "removed", "failed", "upstream_failed"}


def has_instances(dag_id: str, task_id: str) -> bool:
    if is_airflow_2():
        with find("create_session")() as session:
            model = find("TaskInstance")
            return session.query(model.run_id).filter_by(dag_id=dag_id, task_id=task_id).first() is not None
    return bool(find("RuntimeTaskInstance").get_ti_count(dag_id=dag_id, task_ids=[task_id]))


def count_runs(dag_id: str, run_id: str | None = None, *, unfinished: bool = False) -> int:
    """With this id, or among all the DAG's runs."""
    states = ["queued", "running"] if unfinished else None
    if is_airflow_2():
        model = find("DagRun")
        with find("create_session")() as session:
            query = session.query(model.id).filter_by(dag_id=dag_id, **{"run_id": run_id} if run_id else {})
            return int((query.filter(model.state.in_(states)) if states else query).count())
    return int(find("RuntimeTaskInstance").get_dr_count(dag_id=dag_id, run_ids=run_id and [run_id], states=states))


def count_unsettled(ti: TaskInstance, ignored_task_ids: Collection[str]) -> int:
    """How many of the run's task instances have neither succeeded nor been skipped."""
    settled = ["success", "skipped", "removed"]
    if is_airflow_2():
        instances = ti.get_dagrun().get_task_instances()
        return sum(each.state not in settled and each.task_id not in ignored_task_ids for each in instances)

    def count(**which: object) -> int:
        run = {"dag_id": ti.dag_id, "run_ids": [ti.run_id], **which}
        return int(ti.get_ti_count(**run) - ti.get_ti_count(**run, states=settled))

    return count() - count(task_ids=list(ignored_task_ids))


def xcom(dag_id: str, run_id: str, task_id: str, key: str, map_index: int) -> Any:
    return find("XCom").get_one(dag_id=dag_id, run_id=run_id, task_id=task_id, key=key, map_index=map_index)

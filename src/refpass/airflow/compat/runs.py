"""DAG runs and the states of their tasks. A task on 2.x reads the database, and one on 3.x asks the API."""

import heapq
import re
import sys
from collections.abc import Callable, Collection, Iterator
from datetime import datetime, timedelta, timezone
from functools import cached_property
from typing import Any, NamedTuple

from refpass.airflow.compat import Dag, TaskInstance, parse_dags
from refpass.airflow.compat.internals import find, is_airflow_2
from refpass.errors import MissingData

# The state of each instance of one task in one run, by its map index.
States = dict[int, str | None]

UNFINISHED = ("queued", "running")
FAILED = ("failed", "upstream_failed")
DROPPED = ("skipped", "removed")
# Before 3.2, Airflow does not tell a task when a run with a custom id and no logical date was triggered.
UNKNOWN_TIME = datetime.min.replace(tzinfo=timezone.utc)
_IDS_PER_REQUEST = 50

_DEFAULT_ID = re.compile(r"(?P<type>\w+)__(?P<time>\d{4}-\d\d-\d\dT[\d:.]+[+-]\d\d:\d\d)(?P<suffix>_.*)?")


class Run(NamedTuple):
    due: datetime
    run_id: str
    partition: str | None = None


class RunInfo(NamedTuple):
    """A run as it is seen from outside a task."""

    due: datetime
    run_id: str
    partition: str | None
    logical_date: datetime | None

    @property
    def time(self) -> datetime:
        """The one by which people know it."""
        return self.logical_date or self.due


def due_time(run_type: str, logical_date: Any, interval_end: Any, run_after: Any) -> Any:
    """When a run falls due. Runs stand in the order of these times."""
    if run_type in ("scheduled", "backfill") and interval_end:
        return interval_end
    return logical_date or run_after


def type_of(dag_run: Any) -> str:
    return str(getattr(dag_run.run_type, "value", dag_run.run_type))


def as_run(dag_run: Any) -> Run:
    due = due_time(
        type_of(dag_run), dag_run.logical_date, dag_run.data_interval_end, getattr(dag_run, "run_after", None)
    )
    return Run(due, dag_run.run_id, getattr(dag_run, "partition_key", None))


def has_time_partition(dag_run: Any) -> bool:
    """Whether its partition is a span of time, so that each run has its own. 3.2 shows that only in the key."""
    key = getattr(dag_run, "partition_key", None) or ""
    return bool(getattr(dag_run, "partition_date", None) or re.match(r"\d{4}-\d\d-\d\d", key))


def time_in_id(run_id: str) -> datetime | None:
    """About when the run was made or fell due, if its id is the one that Airflow gives by default."""
    match = _DEFAULT_ID.fullmatch(run_id)
    return datetime.fromisoformat(match["time"]) if match else None


def is_temporary(run_id: str) -> bool:
    """`airflow tasks test` makes such a run, and deletes it afterwards."""
    return run_id.startswith("__airflow_temporary_run_")


def has_succeeded(states: States) -> bool:
    """A mapped task has, if some instance succeeded and all the others were skipped."""
    return "success" in states.values() and set(states.values()) <= {"success", *DROPPED}


def has_failed(states: States) -> bool:
    return not set(states.values()).isdisjoint(FAILED)


def has_ended(states: States) -> bool:
    return set(states.values()) <= {"success", *DROPPED, *FAILED}


class Runs:
    """What Airflow tells a task about the runs of one DAG."""

    def __init__(self, dag_id: str) -> None:
        self.dag_id = dag_id

    def count(self, run_ids: Collection[str] = (), states: Collection[str] = ()) -> int:
        """Among these runs and in these states. No runs, or no states, means any."""
        if is_airflow_2():
            return len(self._rows("DagRun", ["id"], run_id=run_ids, state=states))
        asked = {"run_ids": list(run_ids) or None, "states": list(states) or None}
        return int(find("RuntimeTaskInstance").get_dr_count(dag_id=self.dag_id, **asked))

    def count_instances(
        self, run_ids: Collection[str] = (), task_ids: Collection[str] = (), states: Collection[str] = ()
    ) -> int:
        if is_airflow_2():
            return len(self._rows("TaskInstance", ["map_index"], run_id=run_ids, task_id=task_ids, state=states))
        asked = {"run_ids": list(run_ids) or None, "task_ids": list(task_ids) or None, "states": list(states) or None}
        return int(find("RuntimeTaskInstance").get_ti_count(dag_id=self.dag_id, **asked))

    def is_registered(self) -> bool:
        """Whether Airflow has a DAG of this id. 3.0 and 3.1 do not tell a task."""
        if is_airflow_2():
            return bool(self._rows("DagModel", ["dag_id"]))
        try:
            return find("GetDag") is not None and _ask("GetDag", dag_id=self.dag_id) is not None
        except Exception:  # "not found" has one class on a worker, and another in `dag.test()`
            return False

    def states(self, task_id: str, run_ids: Collection[str] = ()) -> dict[str, States]:
        """By run. With no runs, or too many for one request, it gives all of them."""
        asked = list(run_ids) if len(run_ids) <= _IDS_PER_REQUEST else []
        found: dict[str, States] = {}
        for run_id, index, state in self._instances(task_id, asked):
            found.setdefault(run_id, {})[index] = getattr(state, "value", state)
        return found

    def unfinished(self, states: dict[str, States]) -> dict[str, str]:
        """The runs in which a task with these states is still to run, and whether each is "queued" or "running"."""
        pending = [run_id for run_id, each in states.items() if not has_ended(each)]
        batches = [pending[n : n + _IDS_PER_REQUEST] for n in range(0, len(pending), _IDS_PER_REQUEST)]
        return {each: state for state in UNFINISHED for batch in batches for each in self._in_state(batch, state)}

    def _in_state(self, run_ids: list[str], state: str) -> list[str]:
        """A task can only count runs."""
        count, half = self.count(run_ids, [state]), len(run_ids) // 2
        if count in (0, len(run_ids)):
            return run_ids[:count]
        return self._in_state(run_ids[:half], state) + self._in_state(run_ids[half:], state)

    def conf(self, run_id: str) -> Any:
        """On 3.x. Before 3.2, only that of a run with a logical date can be read."""
        run = (
            _ask("GetDagRun", dag_id=self.dag_id, run_id=run_id) if find("GetDagRun") else self._dated_runs.get(run_id)
        )
        if run is None:
            raise MissingData(
                f"this Airflow does not tell a task the conf of the unfinished run {run_id!r} of DAG {self.dag_id!r}, "
                "which may refer to old data. Try again when that run has ended."
            )
        return run.conf

    def _instances(self, task_id: str, run_ids: list[str]) -> list[Any]:
        if is_airflow_2():
            return self._rows("TaskInstance", ["run_id", "map_index", "state"], task_id=[task_id], run_id=run_ids)
        ask = find("RuntimeTaskInstance").get_task_states
        return [
            (run_id, int(name[len(task_id) + 1 :] or -1), state)
            for run_id, states in ask(dag_id=self.dag_id, task_ids=[task_id], run_ids=run_ids or None).items()
            for name, state in states.items()
        ]

    def _rows(self, model_name: str, columns: list[str], **choices: Collection[str]) -> list[Any]:
        model = find(model_name)
        tests = [getattr(model, name).in_(values) for name, values in choices.items() if values]
        with find("create_session")() as session:
            query = session.query(*(getattr(model, name) for name in columns))
            return list(query.filter(model.dag_id == self.dag_id, *tests))

    def _runs_in_database(self, run_ids: Collection[str] = ()) -> list[Run]:
        rows = self._rows("DagRun", ["run_id", "run_type", "execution_date", "data_interval_end"], run_id=run_ids)
        return [Run(due_time(kind, date, end, None), run_id) for run_id, kind, date, end in rows]

    def last_success_before(self, time: datetime) -> str | None:
        """The id of the successful run with the latest logical date before this time."""
        if is_airflow_2():
            model = find("DagRun")
            with find("create_session")() as session:
                query = session.query(model.run_id).filter_by(dag_id=self.dag_id, state="success")
                latest = query.filter(model.execution_date < time).order_by(model.execution_date.desc()).first()
        else:
            latest = _ask("GetPreviousDagRun", dag_id=self.dag_id, logical_date=time, state="success").dag_run
        return latest.run_id if latest else None

    def named(self, run_id: str) -> Run | None:
        """None if there is no such run."""
        if is_airflow_2():
            return next(iter(self._runs_in_database([run_id])), None)
        return self._looked_up(run_id) if self.count([run_id]) else None

    def _looked_up(self, run_id: str) -> Run:
        if find("GetDagRun"):
            return as_run(_ask("GetDagRun", dag_id=self.dag_id, run_id=run_id))
        if (due := _due_time_in_id(run_id)) is not None:
            return Run(due, run_id)
        return as_run(self._dated_runs[run_id]) if run_id in self._dated_runs else Run(UNKNOWN_TIME, run_id)

    @cached_property
    def _dated_runs(self) -> dict[str, Any]:
        """Before 3.2, a run can be found only by going back from one logical date to the next."""
        found, before = {}, datetime.now(timezone.utc) + timedelta(days=36500)
        while run := _ask("GetPreviousDagRun", dag_id=self.dag_id, logical_date=before).dag_run:
            found[run.run_id], before = run, run.logical_date
        return found

    def newest_first(self, run_ids: Collection[str], until: datetime) -> Iterator[Run]:
        """Those of these runs that fell due up to this time. On 3.x each is a call, so it is made only when needed."""
        if is_airflow_2():
            known = self._runs_in_database() if run_ids else []
            yield from sorted((run for run in known if run.run_id in run_ids and run.due <= until), reverse=True)
            return
        possible = [run_id for run_id in run_ids if (_due_time_in_id(run_id) or until) <= until]
        waiting: list[tuple[timedelta, Run]] = []
        # A run falls due no later than the time in its id, so it waits until no later one can come.
        for latest, run_id in sorted(((time_in_id(each) or until, each) for each in possible), reverse=True):
            while waiting and waiting[0][1].due > latest:
                yield heapq.heappop(waiting)[1]
            if (run := self._looked_up(run_id)).due <= until:
                heapq.heappush(waiting, (until - run.due, run))
        yield from (run for _, run in sorted(waiting))

    def xcom(self, run_id: str, task_id: str, key: str, map_index: int) -> Any:
        return find("XCom").get_one(dag_id=self.dag_id, run_id=run_id, task_id=task_id, key=key, map_index=map_index)

    def xcoms(self, run_id: str, task_id: str, key: str) -> list[Any]:
        """Those of all of a mapped task's instances that have one, in map order."""
        if not is_airflow_2():
            return find("XCom").get_all(dag_id=self.dag_id, run_id=run_id, task_id=task_id, key=key) or []
        rows = self._rows("XCom", ["map_index", "value"], run_id=[run_id], task_id=[task_id], key=[key])
        return [find("XCom").deserialize_value(row) for row in sorted(rows, key=lambda row: row.map_index)]


def confs_of_unfinished_runs(ti: TaskInstance) -> Callable[[], list[Any]]:
    """A function that looks them up. A task on 3.x cannot list DAGs, so it parses those of its own bundle."""

    def from_the_database() -> list[Any]:
        model = find("DagRun")
        with find("create_session")() as session:
            return [conf for (conf,) in session.query(model.conf).filter(model.state.in_(UNFINISHED))]

    def from_the_api() -> list[Any]:
        confs: list[Any] = []
        for dag in dags:
            of_dag = Runs(dag.dag_id)
            for task in dag.leaves if of_dag.count(states=UNFINISHED) else ():
                confs += map(of_dag.conf, of_dag.unfinished(of_dag.states(task.task_id)))
        return confs

    if is_airflow_2():
        return from_the_database
    dags = [dag for dag in dags_of_bundle(ti) if dag.dag_id != ti.dag_id]
    return from_the_api


def dags_of_bundle(ti: TaskInstance) -> list[Dag]:
    bundle = getattr(ti, "bundle_instance", None)  # `airflow dags test` sets none
    return parse_dags(str(bundle.path if bundle else ti.task.dag.folder))[0]


def _due_time_in_id(run_id: str) -> datetime | None:
    """The id of a manual run with a logical date says only when it was triggered. One without has a random suffix."""
    match = _DEFAULT_ID.fullmatch(run_id)
    return time_in_id(run_id) if match and (match["type"] != "manual" or match["suffix"]) else None


def _ask(message: str, **fields: object) -> Any:
    runner = sys.modules[find("RuntimeTaskInstance").__module__]
    return runner.SUPERVISOR_COMMS.send(find(message)(**fields))

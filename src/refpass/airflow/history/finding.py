"""Which earlier runs of a task count. An older run never stands in for one that should count."""

import heapq
from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import NamedTuple

from refpass.airflow.compat import runs
from refpass.airflow.compat.runs import Run
from refpass.airflow.history.index import Entry
from refpass.errors import MissingData

# After this many runs in a row without a success, it is cheaper to ask for all successes at once.
_FRUITLESS_STEPS = 20
_MAX_CUSTOM_IDS = 100


class Found(NamedTuple):
    """A run in which the task succeeded."""

    run: Run
    map_indexes: list[int]  # of the instances that succeeded; -1 for a task that is not mapped


class Window(NamedTuple):
    current: Run
    includes_current_time: bool
    within: timedelta | None

    @property
    def end(self) -> datetime:
        """The first time that is too late."""
        return self.current.time + timedelta(microseconds=self.includes_current_time)

    def is_too_old(self, time: datetime) -> bool:
        return self.within is not None and time < self.current.time - self.within

    def has(self, time: datetime) -> bool:
        return time < self.end and not self.is_too_old(time)


def outcome(dag_id: str, task_id: str, key: str, run: Run) -> Found | None:
    """None if the task failed or was skipped. While it is still to run, what counts cannot be known."""
    states = runs.task_states(dag_id, task_id, [run.run_id]).get(run.run_id, {})
    if runs.has_succeeded(states):
        return Found(run, sorted(index for index, state in states.items() if state == "success"))
    if runs.has_ended(states):
        return None
    if runs.count_runs(dag_id, run.run_id, unfinished=True):
        raise MissingData(
            f"task {task_id!r} has not finished in the earlier run {run.run_id!r}, "
            "and taking an older result would skip that run. Run this task again when it has. "
            "To keep runs in order, set max_active_runs=1 or depends_on_past."
        )
    # A task can be cleared while its run stays finished, as `dag.test` does. Its XCom shows that it had a result.
    if any(runs.xcom(dag_id, run.run_id, task_id, key, index) is not None for index in states):
        raise MissingData(
            f"task {task_id!r} was cleared in the earlier run {run.run_id!r} and has not run again, "
            "and taking an older result would skip that run. Clear that run so that it runs again, "
            "or mark the task there as a success to use its result."
        )
    return None


class Search:
    """Airflow gives the runs with a logical date, one after another. The index adds those without one."""

    def __init__(self, dag_id: str, task_id: str, key: str, window: Window, entries: list[Entry]) -> None:
        self._dag_id, self._task_id, self._key, self._window = dag_id, task_id, key, window
        self._entries = {entry.run.run_id: entry for entry in entries}
        self._visited: set[str] = set()
        self._all_successes: set[str] | None = None

    def latest(self, count: int) -> list[Found]:
        """The newest first."""
        found = self._from_airflow_and_index(count)
        is_covered = len(found) == count and found[-1].run.run_id in self._entries
        is_covered |= any(self._window.is_too_old(entry.run.time) for entry in self._entries.values())
        if runs.may_lack_a_logical_date() and not is_covered:
            found += self._from_before_the_index(found[-1].run.time if len(found) == count else None, bool(found))
        return sorted(found, reverse=True)[:count]

    def _from_airflow_and_index(self, count: int) -> list[Found]:
        indexed = sorted(((entry.run.time, False, entry.run.run_id) for entry in self._entries.values()), reverse=True)
        dated = ((time, True, run_id) for time, run_id in self._dated_runs())
        found: list[Found] = []
        last_dated, fruitless = None, 0
        for time, is_dated, run_id in heapq.merge(dated, indexed, reverse=True):
            if self._window.is_too_old(time):
                break
            # Two runs cannot share a logical date, so an entry of that date is of this run or of one that it replaced.
            if not self._window.has(time) or run_id in self._visited or (not is_dated and time == last_dated):
                continue
            last_dated = time if is_dated else last_dated
            self._visited.add(run_id)
            if each := outcome(self._dag_id, self._task_id, self._key, Run(time, run_id)):
                found, fruitless = [*found, each], 0
            elif not is_dated:
                self._refuse_if_forgotten(self._entries[run_id])
            fruitless += each is None
            if len(found) == count or (fruitless >= _FRUITLESS_STEPS and not self._unvisited_successes()):
                break
        return found

    def _dated_runs(self) -> Iterator[Run]:
        before = self._window.end
        while run := runs.dated_run_before(self._dag_id, before):
            yield run
            before = run.time

    def _refuse_if_forgotten(self, entry: Entry) -> None:
        if entry.notes.has_ended and not runs.count_runs(self._dag_id, entry.run.run_id):
            raise MissingData(
                f"task {self._task_id!r} had a result in the run {entry.run.run_id!r}, which Airflow no longer knows. "
                f"It was deleted, or `airflow db clean` removed it. To go on without that run, delete {entry.uri}."
            )

    def _unvisited_successes(self) -> set[str]:
        if self._all_successes is None:
            states = runs.task_states(self._dag_id, self._task_id, None)
            self._all_successes = {run_id for run_id, each in states.items() if runs.has_succeeded(each)}
        later = {run_id for run_id, entry in self._entries.items() if not self._window.has(entry.run.time)}
        return self._all_successes - self._visited - later - {self._window.current.run_id}

    def _from_before_the_index(self, after: datetime | None, has_others: bool) -> list[Found]:
        """Runs without a logical date, from before the task had `keep`. This asks about every run, but only rarely."""

        def is_wanted(time: datetime) -> bool:
            return self._window.has(time) and (after is None or time > after)

        unknown = sorted(filter(runs.may_lack_a_logical_date, self._unvisited_successes()), reverse=True)
        custom = [run_id for run_id in unknown if runs.time_in_id(run_id) is None]
        likely = [run_id for run_id in unknown if (time := runs.time_in_id(run_id)) and is_wanted(time)]
        looked_up = [runs.named(self._dag_id, run_id) for run_id in likely + custom[:_MAX_CUSTOM_IDS]]
        wanted = [run for run in looked_up if run and is_wanted(run.time)]
        if not wanted and not has_others and (None in looked_up or custom[_MAX_CUSTOM_IDS:]):
            raise MissingData(
                f"task {self._task_id!r} succeeded in runs such as {unknown[0]!r}, "
                "whose time Airflow does not tell a task. "
                "Clear that task in the latest of them, so that it is noted."
            )
        return [each for run in wanted if (each := outcome(self._dag_id, self._task_id, self._key, run))]

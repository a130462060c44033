"""The result that came before a run's own, seen from outside a task. The rules are those of `history/series.py`."""

from collections.abc import Iterator
from datetime import datetime
from typing import Any

from refpass.airflow.compat.runs import DROPPED, FAILED, RunInfo, Runs
from refpass.airflow.history.index import CHOICE, TURN, Entry, Index, Notes, partition_name
from refpass.airflow.history.series import Step, steps_of
from refpass.client import items, serde
from refpass.client.items import TaskInstance
from refpass.client.lookup import Lookup, run_name
from refpass.errors import RefpassError
from refpass.handoff import outline
from refpass.handoff.resolver import Resolver
from refpass.handoff.statistics import Statistics
from refpass.storage import names, uri
from refpass.storage.uri import Location


class NoRunBefore(Exception):
    """Its text says why."""


class History:
    """The runs of one task instance: Airflow's, with what the index adds if the task has one. `value` is its result."""

    def __init__(
        self, lookup: Lookup, resolver: Resolver, instance: TaskInstance, base: Location | None, value: Any
    ) -> None:
        self._lookup, self._instance = lookup, instance
        self._runs = {run.run_id: run for run in lookup.source.runs(instance.where.dag_id)}
        self.own_run = self._runs[instance.where.run_id]
        self._task_ids = [instance.where.task_id]
        self._steps: dict[str, Step] = {}
        self.problems: list[str] = []
        try:
            for index in _indexes(resolver, instance.where.dag_id, base, value):
                if entries := self._entries(index, instance.where.task_id):
                    self._read(index, entries)
                    break
        except RefpassError as error:
            self._note_problem(error)

    def _note_problem(self, error: RefpassError) -> None:
        self.problems[:] = [f"The task's history cannot be read, so it is left out. {type(error).__name__}: {error}"]

    def _entries(self, index: Index, task_id: str) -> list[Entry]:
        """Those of 0.2 say nothing about the order, and have no statistics."""
        own = index.entries(task_id, self._instance.map_index)
        listed = own + index.entries(task_id, TURN) + index.entries(task_id, CHOICE) if own else []
        return [entry for entry in listed if entry.partition is not None]

    def _read(self, index: Index, entries: list[Entry]) -> None:
        formerly = max(entries, key=lambda each: (each.is_of_an_instance, each.time)).notes.formerly
        self._task_ids += formerly
        entries = entries + [entry for task_id in formerly for entry in self._entries(index, task_id)]
        self._steps = {step.run_id: step for step in steps_of(entries, Runs(self._instance.where.dag_id))}

    def _notes(self, run_id: str) -> Notes:
        step = self._steps.get(run_id)
        try:
            entry = step.instances.get(self._instance.map_index) if step else None
            return entry.notes if entry else Notes(run_id, "")
        except RefpassError as error:
            self._note_problem(error)
            return Notes(run_id, "")

    def statistics(self, run_id: str) -> dict[str, Statistics]:
        return self._notes(run_id).statistics

    def result_before(self, key: str) -> tuple[RunInfo, Any]:
        """It never passes over a run that may still get a result, or that has lost one."""
        series = self._series()
        for run in self._going_back(series):
            if (value := self._result(run, key)) is None:
                continue
            if run.partition and not self.own_run.partition and len({each.partition for each in series} - {None}) > 1:
                raise NoRunBefore("The earlier runs are of several partitions, and this run has none.")
            return run, value
        of_partition = f" of the partition {self.own_run.partition!r}" if self.own_run.partition else ""
        raise NoRunBefore(f"No earlier run{of_partition} has a result.")

    def _series(self) -> list[RunInfo]:
        """The latest first. The index still knows a run that was deleted, unless its date was run again."""
        known = {(run.due, partition_name(run.partition)) for run in self._runs.values()}
        deleted = [
            RunInfo(step.due, step.run_id, names.text_of(step.partition) or None, None)
            for step in self._steps.values()
            if step.run_id not in self._runs and (step.due, step.partition) not in known
        ]
        own = self.own_run.partition
        runs = [run for run in [*self._runs.values(), *deleted] if not own or run.partition in (own, None)]
        return sorted(runs, key=self._order, reverse=True)

    def _order(self, run: RunInfo) -> tuple[datetime, str]:
        step = self._steps.get(run.run_id)
        return step.order if step and step.turn else (run.due, run.run_id)

    def _going_back(self, series: list[RunInfo]) -> Iterator[RunInfo]:
        for run in series[series.index(self.own_run) :]:
            if run != self.own_run:
                yield run
            step = self._steps.get(run.run_id)
            if step and step.choice and self._state(run)[1] not in FAILED:
                chosen = [each for each in series if each.run_id == step.choice.notes.chosen]
                yield from chosen
                raise NoRunBefore(f"The run {run_name(run)} started the history again, with `refpass_previous`.")

    def _state(self, run: RunInfo) -> tuple[TaskInstance, str | None]:
        """Under the id that the task had then. The state is None if Airflow does not know the instance."""
        for task_id in self._task_ids:
            then = self._instance._replace(where=self._instance.where._replace(run_id=run.run_id, task_id=task_id))
            if (state := items.state_of(self._lookup, then)) not in (None, "removed"):
                break
        return then, state

    def _result(self, run: RunInfo, key: str) -> Any:
        then, state = self._state(run)
        if state in (*FAILED, *DROPPED):
            return None
        if state not in (None, "success"):
            raise NoRunBefore(f"The task has not finished in the run before, {run_name(run)}.")
        value = items.sound_value(self._lookup, then, key) if state else None
        if value is None and (notes := self._notes(run.run_id)).has(key):
            if key not in notes.rows:
                raise NoRunBefore(f"Airflow no longer has the result of the run before, {run_name(run)}.")
            return items.checked(serde.decode(notes.rows[key]))
        return value


def _indexes(resolver: Resolver, dag_id: str, base: Location | None, value: Any) -> Iterator[Index]:
    """Where the index may be. A machine that lacks the deployment's settings finds it beside the result."""
    folder = uri.join(base.uri, names.segment(dag_id)) if base else None
    if base and folder:
        yield Index(resolver.open_store(base), folder)
    for ref in outline.refs(value)[:1]:
        name = names.of_reference(ref)
        if name and name.owner.task and (beside := name.stem.rsplit("/", 3)[0]) != folder:
            yield Index(resolver.resolve(ref).store, beside)

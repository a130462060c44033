"""The one model of earlier runs. `previous`, drift checks, `keep`, `cleanup` and `prune` all go by it.

A series    is the results of one task and key, for one partition. Runs without a partition belong to every one.
The order   is that in which runs fall due. `turns.py` may put a run later, if it builds on the series.
A result    is an XCom of a task that succeeded. A task that failed, was skipped or pushed nothing has none.
Needed      are the latest results of each series, as `retention.py` counts them.

Going back through a series never passes over a run that has a result, may still get one, or had one that is lost.
"""

import heapq
import json
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from typing import Any, NamedTuple

from refpass.airflow import stored
from refpass.airflow.compat import runs, xcoms
from refpass.airflow.compat.runs import Run, Runs, States
from refpass.airflow.history.index import CHOICE, TURN, Entry, Index, partition_name
from refpass.airflow.history.previous import CONF_KEY, way_out
from refpass.errors import MissingData, brief
from refpass.handoff import drift
from refpass.handoff.incoming import FanIn
from refpass.storage import names

# The index always has this many of a series' latest results: one run, and those that its drift checks look at.
LEAST_RESULTS = drift.BASELINE_RUNS + 1


@dataclass
class Step:
    """One run in a series."""

    run_id: str
    task_id: str
    due: datetime
    partition: str  # as the index spells it
    instances: dict[int, Entry] = field(default_factory=dict)
    turn: Entry | None = None
    choice: Entry | None = None
    entries: list[Entry] = field(default_factory=list)

    @property
    def place(self) -> datetime:
        return self.turn.time if self.turn else self.due

    @property
    def order(self) -> tuple[datetime, str]:
        return self.place, self.run_id

    def noted(self, key: str) -> bool:
        """Whether the index says that the task pushed this key."""
        return any(entry.notes.has(key) for entry in self.instances.values())


class Result(NamedTuple):
    dag_id: str
    step: Step
    value: Any


class Reader(NamedTuple):
    """The run that looks back."""

    run: Run
    is_of_the_same_dag: bool = True
    goes_before: Collection[str] = ()  # the queued runs that will build on it


def steps_of(entries: Iterable[Entry], of_dag: Runs) -> list[Step]:
    """The newest first."""
    steps: dict[tuple[str, str], Step] = {}
    for entry in sorted(entries, key=lambda entry: (entry.partition is not None, entry.kind != TURN, entry.time)):
        is_first = (entry.run_id, entry.task_id) not in steps
        step = steps.setdefault((entry.run_id, entry.task_id), Step(entry.run_id, entry.task_id, entry.time, ""))
        step.entries.append(entry)
        if entry.partition is None and is_first and (run := of_dag.named(entry.run_id)):
            step.due = entry.time if run.due == runs.UNKNOWN_TIME else run.due
            step.partition = partition_name(run.partition)
        elif entry.partition is not None:
            step.due = step.due if entry.kind == TURN else entry.time
            step.partition = entry.partition

        if entry.kind == TURN:
            step.turn = entry
        elif entry.kind == CHOICE:
            step.choice = entry
        else:
            step.instances[int(entry.kind)] = entry
    return sorted(steps.values(), key=lambda step: step.order, reverse=True)


class Series:
    """`task_ids` has the task's id, and then any that it had before. With a `map_index`, it is that instance's.

    `dags_task_ids` has all the ids that the DAG has or had, where the DAG is at hand.
    """

    def __init__(
        self,
        index: Index,
        of_dag: Runs,
        task_ids: Sequence[str],
        partition: str | None,
        *,
        map_index: int | None = None,
        dags_task_ids: Collection[str] = (),
    ) -> None:
        self.index, self.runs, self.task_ids, self._map_index = index, of_dag, task_ids, map_index
        self._dags_task_ids = dags_task_ids
        self.task_id, self._partition = task_ids[0], partition_name(partition)
        self._states: dict[tuple[str, str], States] = {}
        self._has_all_states: set[str] = set()
        self.reload()

    def reload(self) -> None:
        entries = [entry for task_id in self.task_ids for entry in self.index.entries(task_id, self._map_index)]
        self.of_all_partitions = steps_of(entries, self.runs)
        self.steps = [step for step in self.of_all_partitions if self._includes(step.partition)]
        self._states.clear()
        self._has_all_states.clear()
        vars(self).pop("unfinished", None)

    def _includes(self, partition: str) -> bool:
        return not partition or not self._partition or partition == self._partition

    def step_of(self, run_id: str) -> Step | None:
        return next((step for step in self.of_all_partitions if step.run_id == run_id), None)

    def states(self, step: Step) -> States:
        """Those of the steps that come next are fetched with it."""
        if (step.run_id, step.task_id) not in self._states and step.task_id not in self._has_all_states:
            following = [each.run_id for each in self.steps if each.order < step.order]
            is_long_way = len(self._states) > 2 * LEAST_RESULTS
            self._fetch_states(step.task_id, [] if is_long_way else [step.run_id, *following[:LEAST_RESULTS]])
        return self._states.get((step.run_id, step.task_id), {})

    def _fetch_states(self, task_id: str, run_ids: list[str]) -> None:
        found = {run_id: States() for run_id in run_ids} | self.runs.states(task_id, run_ids)
        self._states |= {(run_id, task_id): states for run_id, states in found.items()}
        self._has_all_states |= set() if run_ids else {task_id}

    def _all_states(self, task_id: str) -> dict[str, States]:
        if task_id not in self._has_all_states:
            self._fetch_states(task_id, [])
        return {run_id: states for (run_id, each), states in self._states.items() if each == task_id}

    @cached_property
    def unfinished(self) -> dict[str, str]:
        """The runs in which the task is still to run, and whether each is "queued" or "running"."""
        return self.runs.unfinished(self._all_states(self.task_id))

    def other_unfinished(self, reader: Reader) -> dict[str, str]:
        """Most runs are alone, and one count shows that."""
        if self.runs.count(states=runs.UNFINISHED) <= reader.is_of_the_same_dag:
            return {}
        own = reader.run.run_id if reader.is_of_the_same_dag else None
        return {run_id: state for run_id, state in self.unfinished.items() if run_id != own}

    def place_of(self, reader: Reader) -> datetime:
        own = self.step_of(reader.run.run_id) if reader.is_of_the_same_dag else None
        return own.turn.time if own and own.turn else reader.run.due

    def _earlier(self, steps: Iterable[Step], reader: Reader) -> Iterator[Step]:
        if not reader.is_of_the_same_dag:
            return (step for step in steps if step.due <= reader.run.due)
        own = self.place_of(reader), reader.run.run_id
        return (step for step in steps if step.order < own and step.run_id != reader.run.run_id)

    def noted_before(self, reader: Reader) -> list[Step]:
        return list(self._earlier(self.steps, reader))

    def noted_after(self, reader: Reader) -> list[Step]:
        own = self.place_of(reader), reader.run.run_id
        return [step for step in self.steps if step.order > own and step.run_id != reader.run.run_id]

    def _unnoted(self, task_id: str, run_ids: Iterable[str], reader: Reader) -> Iterator[Step]:
        noted = {step.run_id for step in self.of_all_partitions}
        found = self.runs.newest_first(set(run_ids) - noted, self.place_of(reader))
        steps = (Step(run.run_id, task_id, run.due, partition_name(run.partition)) for run in found)
        return self._earlier((step for step in steps if self._includes(step.partition)), reader)

    def unnoted_successes(self, reader: Reader) -> Iterator[Step]:
        """Those from before the task had a history, or that the index has dropped. This asks about every run."""
        complete_since = self._complete_since()

        def may_be_unnoted(run_id: str) -> bool:
            made = runs.time_in_id(run_id)
            return not (complete_since and made and made >= complete_since)

        streams = []
        for task_id in self.task_ids:
            succeeded = [run_id for run_id, states in self._all_states(task_id).items() if runs.has_succeeded(states)]
            streams.append(self._unnoted(task_id, filter(may_be_unnoted, succeeded), reader))
        yield from _merged(streams)

    def _complete_since(self) -> datetime | None:
        """A young partition has lost no entry, so the many that other partitions have lost need not be looked up."""
        if not self._partition or len(self.steps) >= LEAST_RESULTS:
            return None
        entries = (entry for step in self.of_all_partitions for entry in step.instances.values())
        return next((entry.notes.since for entry in entries), None)

    def _steps_before(self, reader: Reader, unfinished: Collection[str]) -> Iterator[Step]:
        """The newest first. For the latest run of a series, the index is enough as far as it goes."""
        noted = self.noted_before(reader)
        streams = [iter(noted), self._unnoted(self.task_id, set(unfinished) - set(reader.goes_before), reader)]
        last_success = self.runs.last_success_before(reader.run.due)
        has_gap = last_success is not None and self.step_of(last_success) is None
        if has_gap or self.noted_after(reader):
            yield from _merged([*streams, self.unnoted_successes(reader)])
        else:
            yield from _merged(streams)
            yield from self.unnoted_successes(reader)

    def results(self, reader: Reader, key: str, oldest: datetime | None = None) -> Iterator[Result]:
        """Those before the reader's run, the newest first."""
        unfinished, forgives_losses = self.other_unfinished(reader), False
        for step in self._steps_before(reader, unfinished):
            if step.due == runs.UNKNOWN_TIME:
                raise self.lost(f"succeeded in the run {step.run_id!r}, whose time Airflow does not tell a task.", step)
            if oldest and step.place < oldest:
                return
            is_overtaken = step.run_id in reader.goes_before and unfinished.get(step.run_id) == "queued"
            if is_overtaken or (oldest and step.due < oldest):
                continue
            if step.run_id in unfinished:
                raise self._not_finished(step)
            if result := self._result(step, key, reader, forgives_losses):
                if reader.is_of_the_same_dag:
                    self._refuse_guessing_a_partition(result)
                yield result
            if step.choice and not runs.has_failed(self.states(step)):
                if reader.is_of_the_same_dag:
                    yield from self.results_from(step.choice.notes.chosen, reader, key, oldest)
                    return
                forgives_losses = True
        if not forgives_losses and (former := self.possible_former_name()):
            raise self.lost(
                f"has no earlier result, but the task {former!r} has, which is gone from the DAG. "
                f"If it was renamed, write previous({self.task_id!r}, formerly={former!r})."
            )

    def results_from(self, run_id: str | None, reader: Reader, key: str, oldest: datetime | None) -> Iterator[Result]:
        """That of a run that an operator chose, and those before it. What is lost no longer stands in the way."""
        if run_id is None:
            return
        chosen = self.step_of(run_id) or self._named(run_id)
        if not (first := chosen and self._result(chosen, key, reader, forgives_losses=True)):
            raise self.lost(f"has no result in the run {run_id!r}, which {CONF_KEY} names.")
        yield first
        from_there = Reader(Run(first.step.due, run_id))
        for step in self._steps_before(from_there, ()):
            is_in_time = oldest is None or step.due >= oldest
            if is_in_time and (result := self._result(step, key, reader, forgives_losses=True)):
                yield result

    def _named(self, run_id: str) -> Step | None:
        run = self.runs.named(run_id)
        steps = [Step(run_id, task_id, run.due, "") for task_id in self.task_ids] if run else []
        return next((step for step in steps if runs.has_succeeded(self.states(step))), None)

    def _result(self, step: Step, key: str, reader: Reader, forgives_losses: bool) -> Result | None:
        states = self.states(step)
        if states and runs.has_ended(states) and not runs.has_succeeded(states):
            return None
        values = values_of(self.runs, step, key, states) if runs.has_succeeded(states) else {}
        missing = [index for index in step.instances if _may_be_lost(index, states) and values.get(index) is None]
        lost = {index: notes for index in missing if (notes := step.instances[index].notes).has(key)}
        if lost and not forgives_losses and not self._is_replaced(step, reader):
            raise self.lost(_what_is_lost(step, key, states), step)
        if lost and forgives_losses and all(key in notes.rows for notes in lost.values()):
            values |= {
                index: xcoms.from_row_bytes(json.dumps(notes.rows[key]).encode()) for index, notes in lost.items()
            }
        elif lost or all(value is None for value in values.values()):
            return None
        value = values[-1] if -1 in values else FanIn(values[index] for index in sorted(values))
        return Result(self.runs.dag_id, step, value)

    def _is_replaced(self, step: Step, reader: Reader) -> bool:
        """`airflow dags test` deletes the run of its date, and so may an operator who then runs that date again."""
        others = [each.run_id for each in self.steps if (each.due, each.partition) == (step.due, step.partition)]
        others += [reader.run.run_id] if reader.is_of_the_same_dag and reader.run.due == step.due else []
        return not self.states(step) and len(set(others)) > 1 and self.runs.count(others) > 0

    def confirm_first_run(self, reader: Reader, key: str, *, has_time_partitions: bool) -> None:
        """With no earlier result: fail if that is more likely a mistake than a beginning."""
        earlier = self.noted_before(reader)
        if any(step.choice for step in earlier):
            return
        has_others = any(step.noted(key) for step in self.of_all_partitions if not self._includes(step.partition))
        if has_others and (has_time_partitions or not reader.is_of_the_same_dag):
            raise self.lost(
                f"has results, but none for this run's partition {reader.run.partition!r}, and `previous` stays inside "
                "that. To look back over time, use a schedule without partitions."
            )
        notes = [entry.notes for step in earlier for entry in step.instances.values()]
        pushed = sorted({name for each in notes for name in (*each.keys, *each.keys_that_are_none)})
        succeeded = any(runs.has_succeeded(self.states(step)) for step in earlier)
        if key != xcoms.RETURN_KEY and pushed and key not in pushed and succeeded:
            raise self.lost(f"has pushed the keys {brief(pushed, 300)}, but never {key!r}. Check the key.")

    def possible_former_name(self) -> str | None:
        """A series that ended before this one began, and whose task is gone from the DAG, may be its first part."""
        begin = min((step.due for step in self.steps), default=None)
        for task_id, entries in by_task(self.index.entries() if self._dags_task_ids else []).items():
            steps = [] if task_id in self._dags_task_ids else steps_of(entries, self.runs)
            latest = next((step for step in steps if self._includes(step.partition)), None)
            if latest and (begin is None or latest.due <= begin):
                return task_id
        return None

    def _refuse_guessing_a_partition(self, result: Result) -> None:
        partitions = sorted({names.text_of(step.partition) for step in self.steps if step.partition})
        if result.step.partition and not self._partition and partitions[1:]:
            raise self.lost(
                f"has a series for each of the partitions {brief(partitions, 300)}, and this run has no partition. "
                "Trigger it with a partition key.",
                result.step,
            )

    def _not_finished(self, step: Step) -> MissingData:
        return MissingData(
            f"task {self.task_id!r} has not finished in the earlier run {step.run_id!r}, and taking an older result "
            "would skip that run. Run this task again when it has. To keep runs in order, set max_active_runs=1."
        )

    def lost(self, fact: str, step: Step | None = None) -> MissingData:
        return MissingData(f"task {self.task_id!r} {fact} {way_out(self.task_id, step.run_id if step else 'RUN_ID')}")


def values_of(of_dag: Runs, step: Step, key: str, states: States) -> dict[int, Any]:
    """The XComs of the instances that succeeded. Skipped and removed ones may have one too, from before a clear."""
    succeeded = sorted(index for index, state in states.items() if state == "success")
    others = states.keys() - succeeded

    def one(index: int) -> Any:
        value = of_dag.xcom(step.run_id, step.task_id, key, index)
        if value is None and key != xcoms.RETURN_KEY and index < 0:
            return stored.keys_without_rows(of_dag.xcom(step.run_id, step.task_id, xcoms.RETURN_KEY, index)).get(key)
        return value

    if len(succeeded) > len(others) + 1:  # one call gives all, but without their indexes
        values = of_dag.xcoms(step.run_id, step.task_id, key)
        if len(values) == len(succeeded) and all(one(index) is None for index in others):
            return dict(zip(succeeded, values, strict=True))
    return {index: one(index) for index in succeeded}


def _may_be_lost(index: int, states: States) -> bool:
    """An instance that Airflow does not know is lost, unless the task has since become mapped, or is no longer so."""
    if index in states:
        return states[index] not in runs.DROPPED
    return not states or (index >= 0 and -1 not in states)


def _what_is_lost(step: Step, key: str, states: States) -> str:
    if not runs.has_ended(states):
        return (
            f"was cleared in the earlier run {step.run_id!r} and has not run again, and taking an older result would "
            "skip that run. Clear that run so that it runs again."
        )
    return (
        f"had an XCom {key!r} in the run {step.run_id!r}, which Airflow no longer has. It was deleted with its task "
        "or its run, or by `airflow db clean`."
    )


def _merged(streams: list[Iterator[Step]]) -> Iterator[Step]:
    return heapq.merge(*streams, key=lambda step: step.order, reverse=True)


def by_task(entries: list[Entry]) -> dict[str, list[Entry]]:
    found: dict[str, list[Entry]] = {}
    for entry in entries:
        found.setdefault(entry.task_id, []).append(entry)
    return found

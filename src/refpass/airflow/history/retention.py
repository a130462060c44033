"""Which results of a DAG's series are still needed. `cleanup` and `prune` both ask here.

Only real results are counted, so failed, skipped and empty runs push none out. One that Airflow has lost is not counted
either, but it is kept, since an operator may go on from it.
"""

from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from itertools import groupby
from operator import attrgetter

from refpass.airflow.compat import runs
from refpass.airflow.compat.runs import Run, Runs, States
from refpass.airflow.compat.xcoms import RETURN_KEY
from refpass.airflow.history.index import Entry, Index, Notes, partition_name
from refpass.airflow.history.series import LEAST_RESULTS, Step, by_task, steps_of
from refpass.storage import names

# This many of the latest runs can be cleared and run again, and still find what they read.
RERUNS = 3


@dataclass
class Sorted:
    """The runs of a DAG's series. Each outdated one is also expired."""

    kept: list[Step] = field(default_factory=list)
    expired: list[Step] = field(default_factory=list)  # their data may go
    outdated: list[Step] = field(default_factory=list)  # their entries may go too


def tokens_of(steps: list[Step]) -> set[str]:
    """Those of the stored values that these runs' results refer to. Unlike a path, a token survives a move."""
    notes = (entry.notes for step in steps for entry in step.instances.values())
    return {names.token_of(stem) for each in notes if each.keep for stem in each.stems}


def sort_out(
    index: Index, of_dag: Runs, current: Run | None = None, also: Collection[str] = (), least: int = LEAST_RESULTS
) -> Sorted:
    """With a `current` run, results are counted back from it, and only its series and those of `also` are looked at."""
    found = Sorted()
    for steps in _series_in(index, of_dag):
        if current is None:
            _sort(steps, of_dag, found, least)
            continue
        own = next((step for step in steps if step.run_id == current.run_id), None)
        if own or steps[0].partition == partition_name(current.partition) or any(s.run_id in also for s in steps):
            place = own.place if own else current.due
            found.kept += [step for step in steps if step.place > place]
            _sort([step for step in steps if step.place <= place], of_dag, found, least)
    return found


def _series_in(index: Index, of_dag: Runs) -> Iterator[list[Step]]:
    entries = by_task(index.entries())
    for task_id, own in list(entries.items()):
        newest = _newest_notes(own)
        for former in newest.formerly if newest and task_id in entries else ():
            entries[task_id] += entries.pop(former, [])
    for own in entries.values():
        by_partition = sorted(steps_of(own, of_dag), key=attrgetter("partition"))
        yield from (list(steps) for _, steps in groupby(by_partition, attrgetter("partition")))


def _newest_notes(entries: list[Entry]) -> Notes | None:
    """They say what the DAG asks for today."""
    newest = max((each for each in entries if each.is_of_an_instance), key=attrgetter("info.modified"), default=None)
    return newest.notes if newest else None


def _sort(steps: list[Step], of_dag: Runs, found: Sorted, least: int) -> None:
    asked = _newest_notes([entry for step in steps for entry in step.entries]) or Notes("", "")
    recent = [entry.notes for step in steps[:LEAST_RESULTS] for entry in step.instances.values()]
    keys = {RETURN_KEY, *asked.read_keys, *(key for notes in recent for key in notes.keys)}
    keys = {key for key in keys if any(step.noted(key) for step in steps)}
    main_keys = {RETURN_KEY} & keys or keys
    states = _states_of(steps, of_dag)
    counts: Counter[str] = Counter()
    times: list[datetime] = []  # of the results so far

    for position, step in enumerate(steps):
        own_states, own_keys = states.get((step.run_id, step.task_id), {}), set(filter(step.noted, keys))
        is_in_time = _is_in_time(step, times, asked)
        has_no_result = bool(own_states) and runs.has_ended(own_states) and not runs.has_succeeded(own_states)
        is_kept = not has_no_result and (is_in_time or any(counts[key] < asked.keep for key in own_keys))
        (found.kept if is_kept else found.expired).append(step)

        # The index has no holes, so an entry stays while an older one is needed.
        is_short = any(counts[key] < (max(asked.keep, least) if key in main_keys else asked.keep) for key in keys)
        if not (is_in_time or is_short or position < least):
            found.outdated.append(step)
        if runs.has_succeeded(own_states) and own_keys:
            counts.update(own_keys)
            times.append(step.due)


def _is_in_time(step: Step, later_times: list[datetime], asked: Notes) -> bool:
    """`keep` counts from the latest result. `within` counts from the oldest run that may be run again."""
    spans = [(asked.keep_seconds, later_times[:1]), (asked.within_seconds, later_times[: RERUNS + 1])]
    return any(
        seconds and step.due >= min(times, default=step.due) - timedelta(seconds=seconds) for seconds, times in spans
    )


def _states_of(steps: list[Step], of_dag: Runs) -> dict[tuple[str, str], States]:
    found: dict[tuple[str, str], States] = {}
    for task_id in {step.task_id for step in steps}:
        states = of_dag.states(task_id, [step.run_id for step in steps if step.task_id == task_id])
        found |= {(run_id, task_id): each for run_id, each in states.items()}
    return found


def delete_entries(index: Index, steps: list[Step]) -> None:
    index.delete(entry for step in steps for entry in step.entries)

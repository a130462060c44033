"""What a running task writes into the index, and the baseline that it reads from it."""

from functools import partial
from typing import Any

from refpass.airflow import connections, settings
from refpass.airflow.compat import Context, Dag, runs, tasks
from refpass.airflow.dag import graph
from refpass.airflow.dag.spec import output_of
from refpass.airflow.history import index
from refpass.airflow.history.index import Index, Notes
from refpass.handoff import drift, outline
from refpass.handoff.drift import Baseline, DriftCheck
from refpass.handoff.options import Output
from refpass.storage import names

ACCEPT_DRIFT = "refpass_accept_drift"
# This run, and those that its drift checks look at.
LEAST_ENTRIES = drift.BASELINE_RUNS + 1
# Without `cleanup`, a task trims its own entries once it has this many too many.
_SLACK = 50


def open_index(dag_id: str) -> Index:
    base = settings.base_for_writing()
    return Index(connections.open_store(base), base.uri, names.segment(dag_id))


def keep_of(dag: Dag, task_id: str) -> int:
    """`previous` implies it. One run more than it reads lets the latest run be cleared and run again."""
    output = output_of(dag.get_task(task_id))
    declared = (output and output.keep) or 0
    readers = [each for each in graph.previous_in(dag) if each.is_of_a_task_in(dag.dag_id) and each.source == task_id]
    needed = max((each.runs for each in readers), default=0)
    return declared if declared >= needed else needed + 1


class Recorder:
    """The entry of the running task instance."""

    def __init__(self, output: Output, context: Context, keep: int) -> None:
        self._ti, self._run = context["ti"], runs.current(context)
        self._index = open_index(self._ti.dag_id)
        self._states_of = partial(runs.task_states, self._ti.dag_id, self._ti.task_id)
        entries = self._index.entries(self._ti.task_id, self._ti.map_index)
        earlier = [entry for entry in entries if entry.run < self._run and entry.run.run_id != self._run.run_id]
        own = [entry for entry in entries if entry.run == self._run and tasks.is_resumed(self._ti)]
        self._notes = own[0].notes if own else Notes(self._run.run_id, self._ti.task_id, keep)
        self._notes.is_accepted = str((context["dag_run"].conf or {}).get(ACCEPT_DRIFT)).lower() == "true"
        self.drift = self._drift_check(output, earlier) if output.checks_drift else None
        if len(earlier) > keep + _SLACK:
            self._index.delete(index.split(earlier, max(keep, LEAST_ENTRIES), self._states_of)[1])
        self._write()

    def _drift_check(self, output: Output, earlier: list[index.Entry]) -> DriftCheck:
        baselines = []
        for entry in index.split(earlier, drift.BASELINE_RUNS, self._states_of)[0]:
            if entry.notes.profile is not None:
                baselines.append(Baseline(entry.run.run_id, entry.notes.profile))
            if entry.notes.is_accepted:
                break
        return DriftCheck(
            output.on_schema_change,
            output.max_row_drop,
            [] if self._notes.is_accepted else baselines,
            allows_empty=output.contract.allows_empty,
            remedy=f'If the change is intended, run it with {{"{ACCEPT_DRIFT}": true}} in the run\'s conf.',
        )

    def add(self, key: str, sent: Any, value: Any = None) -> None:
        """A stored container may pass on references of its own, which only `value` shows."""
        found = map(names.of_reference, outline.refs(sent))
        passed_on = map(names.of_reference, outline.refs(value) if outline.holds_tables(value, or_refs=True) else ())
        self._notes.stems = sorted({*self._notes.stems, *(name.stem for name in (*found, *passed_on) if name)})
        if sent is None:
            self._notes.keys_that_are_none.append(key)

    def close(self) -> None:
        self._notes.has_ended = True
        self._notes.profile = self.drift.profile if self.drift else None
        self._write()

    def _write(self) -> None:
        self._index.write(self._run, self._ti.map_index, self._notes)

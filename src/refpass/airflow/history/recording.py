"""What a running task writes into the index, and the baselines that its drift checks read from it."""

import json
from collections.abc import Collection, Mapping, Sequence
from datetime import datetime, timedelta, timezone
from itertools import islice
from typing import Any

import msgspec

from refpass.airflow import connections, settings
from refpass.airflow.compat import Context, Dag, runs, tasks
from refpass.airflow.compat.runs import Run, Runs
from refpass.airflow.compat.xcoms import RETURN_KEY
from refpass.airflow.dag import graph
from refpass.airflow.dag.spec import output_of
from refpass.airflow.history import retention
from refpass.airflow.history.index import Index, Notes
from refpass.airflow.history.series import Reader, Series, Step
from refpass.airflow.stored import as_references, references_kept
from refpass.errors import ConfigError, MissingData
from refpass.handoff import drift, outline, statistics, xcom
from refpass.handoff.drift import Baseline, DriftCheck
from refpass.handoff.options import Output
from refpass.reference import Ref
from refpass.storage import names, uri
from refpass.storage.store import log

ACCEPT_DRIFT = "refpass_accept_drift"
_TO_ACCEPT = f'run it with {{"{ACCEPT_DRIFT}": true}} in the run\'s conf'
_ATTRIBUTE = "_refpass_recorder"
_COPIED_ROW_BYTES = 16 * 2**10
# For its statistics, a task reads no more footers than this, and notes no more bytes.
_FOOTERS = 100
_STATISTICS_BYTES = 32 * 2**10
# Without `cleanup`, a task trims the index each time it has added this many entries.
_TRIM_EVERY = 50


def open_index(dag_id: str) -> Index:
    base = settings.base_for_writing()
    return Index(connections.open_store(base), uri.join(base.uri, names.segment(dag_id)))


def asked_for(dag: Dag, task_id: str) -> Notes:
    """What the DAG asks of a task's history. `previous` implies `keep`, unless the task's own is enough for it."""
    output, readers = output_of(dag.get_task(task_id)), graph.previous_reading(dag, task_id)
    declared = (output and output.keep) or 0
    asked = Notes("", task_id, read_keys=sorted({each.key for each in readers}))
    asked.formerly = sorted({name for each in readers for name in each.formerly})
    if isinstance(declared, timedelta):
        asked.keep, asked.keep_seconds = 1, declared.total_seconds()
    else:
        asked.keep = declared
    for each in readers:
        if each.runs is None and each.within:
            asked.within_seconds = max(asked.within_seconds, each.within.total_seconds())
        if isinstance(declared, timedelta) or each.runs is None or declared < each.runs:
            asked.keep = max(asked.keep, (each.runs or 1) + retention.RERUNS)
    return asked


def task_ids_of(dag: Dag) -> set[str]:
    """Those that it has, and those that it says it had."""
    return {*dag.task_dict, *(name for each in graph.previous_in(dag) for name in each.formerly)}


def of(context: Context) -> "Recorder | None":
    """That of the running task instance, which the first call starts. Most tasks have none."""
    ti, dag = context["ti"], context["dag"]
    if _ATTRIBUTE not in vars(ti.task):
        asked, output = asked_for(dag, ti.task_id), output_of(ti.task)
        recorder = None
        if (asked.keep or (output and output.checks_drift)) and not runs.is_temporary(ti.run_id):
            refuse_loop(dag.get_task(ti.task_id))
            run, map_index = runs.as_run(context["dag_run"]), -1 if ti.map_index is None else ti.map_index
            recorder = Recorder(open_index(ti.dag_id), Runs(ti.dag_id), run, map_index, asked)
            recorder.start(is_resumed=tasks.is_resumed(ti))
        vars(ti.task)[_ATTRIBUTE] = recorder
    found: Recorder | None = vars(ti.task)[_ATTRIBUTE]
    return found


def refuse_loop(task: Any) -> None:
    if tasks.is_in_a_loop(task):
        raise ConfigError(
            f"task {task.task_id!r} is in a loop, so a run has no single result of it for `previous`, `keep` or a "
            "drift check. Use a task after the loop that returns the loop's result."
        )


class Recorder:
    """The entry of one task instance."""

    def __init__(self, index: Index, of_dag: Runs, run: Run, map_index: int, asked: Notes) -> None:
        self._run, self._map_index, self._notes = run, map_index, asked
        self._notes.run_id = run.run_id
        self._footers_left = _FOOTERS
        self._series = Series(index, of_dag, [asked.task_id, *asked.formerly], run.partition, map_index=map_index)

    def start(self, *, is_resumed: bool = False) -> None:
        """Airflow has just deleted the instance's XComs, unless it was deferred. Its entry follows."""
        series, notes = self._series, self._notes
        own = series.step_of(self._run.run_id)
        before = own.instances[self._map_index].notes if own else None
        if before and is_resumed:
            self._notes = before
            return
        notes.had_result = bool(before and (before.has_any or before.had_result))
        known = (entry.notes.since for step in series.of_all_partitions[:1] for entry in step.instances.values())
        notes.since = next(known, None) or datetime.now(timezone.utc)
        path = self._write()
        series.index.delete(entry for entry in (own.entries if own else ()) if entry.info.uri != path)

        count = len(series.steps)
        if self._map_index <= 0 and count > _TRIM_EVERY and count % _TRIM_EVERY == 0:
            outdated = retention.sort_out(series.index, series.runs, self._run, least=_TRIM_EVERY).outdated
            retention.delete_entries(series.index, [step for step in outdated if step.task_id in series.task_ids])

    def add_row(self, key: str, row: bytes | None, *, may_copy: bool = True) -> None:
        """An XCom that is about to be written, as the database will hold it. None is for the value None."""
        notes = self._notes
        notes.keys = sorted({*notes.keys, key} if row else set(notes.keys) - {key})
        notes.keys_that_are_none = sorted({*notes.keys_that_are_none, key} - set(notes.keys))
        notes.rows.pop(key, None)
        if row and row[:1] != b"\x80":  # 2.x can be set to pickle
            value = json.loads(row)
            self.add_references(value)
            self._add_statistics(xcom.bare(value))
            if may_copy and len(row) <= _COPIED_ROW_BYTES and key in (RETURN_KEY, *notes.read_keys):
                notes.rows[key] = value
        self._write()

    def add_references(self, value: Any) -> None:
        """Stored values that the result needs. They are noted with the next row."""
        found = map(names.of_reference, outline.refs(value))
        self._notes.stems = sorted({*self._notes.stems, *(name.stem for name in found if name)})

    def _add_statistics(self, value: Any) -> None:
        """With them, a run can be compared with the next one after its data is gone."""
        is_tuple = type(value) is dict and value.get("__classname__") == "builtins.tuple"
        noted = self._notes.statistics
        for refs in statistics.tables_in(tuple(value["__data__"]) if is_tuple else value).values():
            try:
                name, files = statistics.fingerprint(refs), statistics.file_count(refs)
                if name in noted or files > self._footers_left or not statistics.can_have(refs):
                    continue
                self._footers_left -= files
                # The Data page shows them, so they come only from where it may read.
                found = statistics.from_footers(refs, connections.resolver(settings.read_policy(trusted_only=True)))
            except Exception as error:  # they are only for people, and must not fail the task
                log.info("The history gets no statistics of this result (%s).", type(error).__name__)
                continue
            noted[name] = found
            while found.columns and len(msgspec.json.encode(noted)) > _STATISTICS_BYTES:
                found.columns, found.has_all_columns = found.columns[: len(found.columns) // 2], False

    def close(self, check: DriftCheck | None) -> None:
        self._notes.profile = check.profile if check else None
        self._write()

    def _write(self) -> str:
        return self._series.index.write(self._map_index, self._run, self._notes)

    def drift_check(self, output: Output, conf: Mapping[str, Any], dag: Dag) -> DriftCheck:
        is_accepted = self._notes.is_accepted = str(conf.get(ACCEPT_DRIFT)).lower() == "true"
        reader = Reader(self._run)
        baselines = [] if is_accepted else self._baselines(self._series.noted_before(reader))
        if not baselines and not is_accepted:
            self._refuse_lost_history(reader, task_ids_of(dag), has_own_uri=output.uri is not None)
            log.info("The drift check has no earlier result to compare with yet. This one will be its baseline.")
        later = self._series.noted_after(reader) if baselines else []
        accepted = [step for step in later if step.instances[self._map_index].notes.is_accepted]
        return DriftCheck(
            output.on_schema_change,
            output.max_row_drop,
            baselines,
            accepted_later=self._baselines(accepted),
            allows_empty=output.contract.allows_empty,
            remedy=f"If the change is intended, {_TO_ACCEPT}.",
        )

    def _baselines(self, steps: Sequence[Step]) -> list[Baseline]:
        """The index has the profile, so a run that Airflow has lost still serves."""
        found = []
        for step in steps:
            notes, states = step.instances[self._map_index].notes, self._series.states(step)
            if notes.profile is not None and (runs.has_succeeded(states) or not states):
                found.append(Baseline(step.run_id, notes.profile))
                if notes.is_accepted or len(found) == drift.BASELINE_RUNS:
                    break
        return found

    def _refuse_lost_history(self, reader: Reader, dags_task_ids: Collection[str], *, has_own_uri: bool) -> None:
        if self._map_index > 0:  # the first instance speaks for all
            return
        own = self._series
        series = Series(own.index, own.runs, own.task_ids, self._run.partition, dags_task_ids=dags_task_ids)
        if any(entry.notes.profile for step in series.steps for entry in step.instances.values()):
            return
        if former := series.possible_former_name():
            raise MissingData(
                f"its drift check has no baseline, but the task {former!r} has a history, and is gone from the DAG. "
                f"If it was renamed, add formerly={former!r} to the `previous` that reads it. Or else {_TO_ACCEPT}."
            )
        for step in islice(series.unnoted_successes(reader), 1):
            with references_kept():
                refs = outline.refs(as_references(series.runs.xcoms(step.run_id, step.task_id, RETURN_KEY)))
            if any(ref.get("checked") or (_is_below_another_base(ref) and not has_own_uri) for ref in refs):
                raise MissingData(
                    f"its drift check finds no history below {own.index.dag_folder}, although the task had a result "
                    f"in the run {step.run_id!r}. If base_uri has changed, copy all that is below the old one to the "
                    f"new one. To start a new baseline, {_TO_ACCEPT}."
                )


def _is_below_another_base(ref: Ref) -> bool:
    """The references of 0.2 do not say whether they were checked."""
    name = names.of_reference(ref)
    is_of_a_task = bool(name and name.owner.task) and "release" not in ref
    return is_of_a_task and not uri.is_below(ref["path"], [settings.base().uri])

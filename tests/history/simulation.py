"""A DAG's runs in memory, which a test moves one task at a time. refpass' own code and a real folder do the rest.

The DAG is `load(extract(previous("load")))` with `cleanup()`. Each result lists the runs that went into it.
"""

import json
from copy import copy
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from types import SimpleNamespace

import refpass
from refpass.airflow.compat import runs
from refpass.airflow.dag import graph
from refpass.airflow.history import cleaning, recording, results
from refpass.handoff.annotations import AS_STORED
from refpass.storage import names
from tests.rig import airflow

TASKS = ("extract", "load", "refpass_cleanup")


def make_dag():
    with airflow.dag("simulated") as dag:
        extracted = refpass.task(task_id="extract")(lambda so_far: None)(refpass.previous("load"))
        refpass.task(task_id="load")(lambda rows: None)(extracted)
        refpass.cleanup()
    return dag


@dataclass(eq=False)
class DagRun:
    run_id: str
    run_type: str
    run_after: datetime
    logical_date: datetime | None = None
    data_interval_end: datetime | None = None
    partition_key: str | None = None
    conf: dict = field(default_factory=dict)
    clear_number: int = 0
    state: str = "queued"
    states: dict = field(default_factory=lambda: dict.fromkeys(TASKS))
    xcom: dict | None = None
    so_far: list | None = None

    @property
    def due(self):
        return runs.as_run(self).due

    @property
    def next_task(self):
        return next((task_id for task_id in TASKS if self.states[task_id] is None), None)


class Airflow(runs.Runs):
    """Answers what a task can ask, and counts the questions."""

    def __init__(self, dag, base, monkeypatch):
        super().__init__(dag.dag_id)
        self.dag, self.base, self.runs, self.calls = dag, base, {}, 0
        for module in (results, recording, cleaning):
            monkeypatch.setattr(module, "Runs", lambda dag_id: self)

    def _among(self, run_ids):
        self.calls += 1
        return [run for run in self.runs.values() if not run_ids or run.run_id in run_ids]

    def count(self, run_ids=(), states=()):
        return sum(not states or run.state in states for run in self._among(run_ids))

    def count_instances(self, run_ids=(), task_ids=(), states=()):
        found = [run.states[task_id] for run in self._among(run_ids) for task_id in task_ids or TASKS]
        return sum(not states or state in states for state in found)

    def states(self, task_id, run_ids=()):
        return {run.run_id: {-1: run.states[task_id]} for run in self._among(run_ids)}

    def last_success_before(self, time):
        dated = [run for run in self._among(()) if run.state == "success" and run.logical_date]
        return max(((run.logical_date, run.run_id) for run in dated if run.logical_date < time), default=[None])[-1]

    def named(self, run_id):
        return next(map(runs.as_run, self._among([run_id])), None)

    def newest_first(self, run_ids, until):
        return iter(sorted((run for run in map(self.named, run_ids) if run.due <= until), reverse=True))

    def xcom(self, run_id, task_id, key, map_index):
        return next((run.xcom for run in self._among([run_id])), None)

    def _context(self, run, task_id):
        task = copy(self.dag.get_task(task_id))
        ti = SimpleNamespace(
            dag_id=self.dag_id,
            run_id=run.run_id,
            task_id=task_id,
            map_index=-1,
            task=task,
            xcom_push=lambda key, value: None,
        )
        return {"dag": self.dag, "dag_run": run, "ti": ti}

    def store(self, run, task_id, value):
        stem = names.task_stem(names.owner(self.dag_id, run.run_id, task_id), "return_value", -1, 1)
        (file := Path(self.base, f"{stem}.json")).parent.mkdir(parents=True, exist_ok=True)
        file.write_text(json.dumps(value))
        return {"refpass": 2, "path": str(file)}

    def extract(self, run):
        """Raises what the task would."""
        run.states["extract"] = "running"
        previous = graph.previous_in(self.dag)[0]
        ref = results.of_previous(previous, AS_STORED, self._context(run, "extract")).value
        run.so_far = ref and json.loads(Path(getattr(ref, "ref", ref)["path"]).read_text())
        self.store(run, "extract", [run.run_id])
        run.states["extract"] = "success"

    def load(self, run, outcome):
        """`outcome` is "result", "none", "failed" or "skipped". Only a task that starts loses its earlier XCom."""
        if outcome != "skipped":
            recorder, run.xcom = recording.of(self._context(run, "load")), None
        if outcome == "result":
            run.xcom = self.store(run, "load", [*(run.so_far or []), run.run_id])
            recorder.add_row("return_value", json.dumps(run.xcom).encode())
        run.states["load"] = outcome if outcome in ("failed", "skipped") else "success"

    def finish(self, run):
        has_failed = not set(run.states.values()).isdisjoint(runs.FAILED)
        if not has_failed:
            run.states["refpass_cleanup"] = "running"
            cleaning.clean_up(self._context(run, "refpass_cleanup"), 0)
        run.states["refpass_cleanup"], run.state = ("skipped", "failed") if has_failed else ("success", "success")

    def files_of(self, run):
        return set(Path(self.base, self.dag_id, names.segment(run.run_id)).rglob("*.json"))

"""Whatever operators do to a DAG: no green run has a wrong earlier result, nothing needed goes, each way out works."""

import json
import re
import tempfile
import time
from datetime import timedelta

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

import refpass
from refpass.ops import prune
from refpass.storage import names
from refpass.storage.local import LocalStore
from tests.history.simulation import TASKS, Airflow, DagRun, make_dag
from tests.rig import airflow

HOUR = timedelta(hours=1)
picks = st.integers(0, 5)
outcomes = st.sampled_from(["result"] * 5 + ["none", "failed", "skipped"])


class Operations(RuleBasedStateMachine):
    dag = None

    def __init__(self):
        super().__init__()
        self.folder, self.patch = tempfile.TemporaryDirectory(), pytest.MonkeyPatch()
        self.patch.setenv("AIRFLOW__REFPASS__BASE_URI", self.folder.name)
        Operations.dag = Operations.dag or make_dag()
        self.airflow, self.now, self.made = Airflow(self.dag, self.folder.name, self.patch), airflow.DAY, {}
        self.counted = set()  # the runs that each new run of their partition must build on
        self.failed_files = {}
        self.cleared, self.has_losses = set(), False

    def teardown(self):
        self.patch.undo()
        self.folder.cleanup()

    @initialize(max_active_runs=st.sampled_from([1, 3]), has_partitions=st.booleans())
    def configure(self, max_active_runs, has_partitions):
        self.max_active_runs, self.partitions = max_active_runs, ["us", "eu"] if has_partitions else [None]

    def in_state(self, *states):
        return [run for run in self.airflow.runs.values() if run.state in states][::-1]

    def pick(self, number, *states):
        found = self.in_state(*states)
        return found[number % len(found)]

    def add(self, kind, partition, **fields):
        self.now += HOUR
        late = self.now - 2.5 * HOUR  # the scheduler makes a run only when there is room for it
        times = {
            "scheduled": {"logical_date": late - 24 * HOUR, "data_interval_end": late},
            "manual": {"logical_date": self.now},
            "asset_triggered": {},
        }
        run = DagRun(
            f"{kind}-{len(self.made)}", kind, self.now, partition_key=partition, **times.get(kind, {}) | fields
        )
        self.airflow.runs[run.run_id] = self.made[run.run_id] = run
        return run

    kinds = st.sampled_from(["scheduled", "manual", "asset_triggered"])

    @rule(kind=kinds, partition=picks)
    def trigger(self, kind, partition):
        self.add(kind, self.partitions[partition % len(self.partitions)])

    @precondition(lambda self: len(self.in_state("running")) < self.max_active_runs)
    @rule(kind=kinds, partition=picks, outcomes=st.lists(outcomes, min_size=1, max_size=4))
    def run_some(self, kind, partition, outcomes):
        for outcome in outcomes:
            self.complete(self.add(kind, self.partitions[partition % len(self.partitions)]), outcome)

    @rule(age=st.integers(3, 8), partition=picks)
    def backfill(self, age, partition):
        due = self.now - (age + 0.25) * HOUR
        self.add("backfill", self.partitions[partition % len(self.partitions)], logical_date=due, data_interval_end=due)

    @precondition(lambda self: self.in_state("queued") and len(self.in_state("running")) < self.max_active_runs)
    @rule(number=picks)
    def start(self, number):
        self.pick(number, "queued").state = "running"

    @precondition(lambda self: self.in_state("running"))
    @rule(number=picks, outcome=outcomes, tasks=st.integers(1, 3))
    def advance(self, number, outcome, tasks):
        run = self.pick(number, "running")
        for _ in range(tasks):
            if run.state == "running":
                self.run_task(run, outcome)

    def complete(self, run, outcome="result"):
        run.state = "running"
        while run.state == "running":
            self.run_task(run, outcome)
        return run

    def is_new(self, run):
        return run.run_type != "backfill" and not run.clear_number

    def run_task(self, run, outcome):
        if run.next_task == "extract":
            self.extract(run)
        elif run.next_task == "load":
            self.airflow.load(run, outcome)
            if outcome == "result" and self.is_new(run):
                self.assert_builds_on_all(run)
                self.counted.add(run.run_id)
        else:
            self.airflow.finish(run)
            if run.state == "failed":
                self.failed_files[run.run_id] = self.airflow.files_of(run)

    def extract(self, run):
        try:
            self.airflow.extract(run)
        except (refpass.MissingData, FileNotFoundError) as error:
            run.states |= {"extract": "failed", "load": "upstream_failed"}
            run.error = str(error)
            self.assert_is_justified(run, error)
        else:
            so_far = run.so_far or []
            assert all(self.made[each].partition_key == run.partition_key for each in so_far)
            assert run.run_id not in so_far or run.conf, "its own row would count twice"
            if run.run_type == "backfill" and so_far and not self.cleared:
                assert self.made[so_far[-1]].due <= run.due or self.made[so_far[-1]].run_type != "backfill"

    def assert_builds_on_all(self, run):
        expected = {each for each in self.counted if self.made[each].partition_key == run.partition_key}
        assert expected <= set(run.so_far or []), "a run has dropped out"

    def assert_is_justified(self, run, error):
        if isinstance(error, FileNotFoundError):
            is_far_back = run.run_type == "backfill" or len(self.cleared) > 3 or run.clear_number > 0
            assert is_far_back or self.has_losses, "a needed result was deleted"
        elif "has not finished" in str(error):
            assert len(self.in_state("running")) > 1 or run.run_type == "backfill"
        else:
            assert self.has_losses, error

    @precondition(lambda self: self.in_state("success", "failed"))
    @rule(number=picks)
    def clear(self, number):
        run = self.pick(number, "success", "failed")
        run.state, run.states, run.clear_number = "queued", dict.fromkeys(TASKS), run.clear_number + 1
        self.cleared.add(run.run_id)
        self.counted.discard(run.run_id)
        self.failed_files.pop(run.run_id, None)

    @precondition(lambda self: not self.in_state("running", "queued") and not self.cleared and not self.has_losses)
    @rule()
    def rerun_the_last_three(self):
        last = [run for run in self.in_state("success") if run.run_type == "asset_triggered"]
        last = [run for run in self.in_state("success", "failed")[:3] if run in last]
        for run in last:
            run.state, run.states, run.clear_number = "queued", dict.fromkeys(TASKS), 1
            self.cleared.add(run.run_id)
            self.counted.discard(run.run_id)
        assert [self.complete(run).state for run in last[::-1]] == ["success"] * len(last)

    @precondition(lambda self: self.in_state("failed"))
    @rule(number=picks)
    def mark_as_a_success(self, number):
        run = self.pick(number, "failed")
        run.state, run.states = "success", dict.fromkeys(TASKS, "success")
        self.failed_files.pop(run.run_id)
        self.has_losses |= run.xcom is not None  # its result from before a clear counts again, and may be gone

    @precondition(lambda self: self.in_state("success", "failed"))
    @rule(number=picks, only_xcom=st.booleans())
    def delete(self, number, only_xcom):
        run = self.pick(number, "success", "failed")
        run.xcom, self.has_losses = None, True
        if not only_xcom:
            del self.airflow.runs[run.run_id]

    @precondition(lambda self: self.has_losses and not self.in_state("running", "queued"))
    @rule(partition=picks, starts_again=st.booleans())
    def follow_the_way_out(self, partition, starts_again):
        partition = self.partitions[partition % len(self.partitions)]
        stuck = self.complete(self.add("manual", partition))
        if stuck.state == "success" or not (advice := re.search(r"the conf (\{.*\}\})", stuck.error)):
            return
        conf = {"refpass_previous": {"load": None}} if starts_again else json.loads(advice[1])
        if starts_again:
            self.counted -= {each for each in self.counted if self.made[each].partition_key == partition}
        rescue = self.complete(self.add("manual", partition, conf=conf))
        assert rescue.state == "success" or len(self.cleared) > 3, rescue.error
        if rescue.state == "success":
            assert self.complete(self.add("scheduled", partition)).so_far[-1] == rescue.run_id

    @rule()
    def prune_all(self):
        unfinished = {names.segment(run.run_id) for run in self.in_state("running", "queued")}
        in_use = prune.InUse(lambda owner: owner.run in unfinished, set())
        everything = prune.Rule(time.time() + 1, lambda: in_use, lambda dag_id: self.airflow)
        prune.prune(LocalStore(), self.folder.name, everything, delete=True)
        self.failed_files = dict.fromkeys(self.failed_files, frozenset())

    @invariant()
    def cleanup_leaves_the_data_of_failed_runs(self):
        assert all(file.exists() for files in self.failed_files.values() for file in files)


TestOperations = Operations.TestCase
TestOperations.settings = settings(max_examples=150, stateful_step_count=30)


@pytest.fixture
def simulated(base, monkeypatch):
    return Airflow(make_dag(), base, monkeypatch)


@pytest.mark.parametrize("skipped", [5, 200])
def test_skipped_runs_cost_no_calls_of_their_own(simulated, skipped):
    for number, outcome in enumerate(["result", *["skipped"] * skipped, "result"]):
        run = simulated.runs[str(number)] = DagRun(str(number), "manual", airflow.DAY, airflow.DAY + number * HOUR)
        run.state, simulated.calls = "running", 0
        simulated.extract(run)
        calls = simulated.calls
        simulated.load(run, outcome)
        run.state = "success"
    assert run.so_far == ["0"] and calls <= 8

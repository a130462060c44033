"""What `refpass.previous` costs a task: in an old DAG, after many skipped runs, and for a widely mapped task."""

import os
import sqlite3
import sys
import time
import uuid
from contextlib import closing
from datetime import timedelta
from pathlib import Path
from unittest import mock

import msgspec

import refpass
from benchmarks import measuring
from benchmarks.measuring import Figure
from refpass.airflow.compat.runs import Run
from refpass.airflow.history import recording
from tests.rig import airflow


def figures():
    young, old = (measuring.in_new_process("history", "old", runs) for runs in (100, 10_000))
    yield Figure("Time of previous at 10,000 runs, to 100", "", old / young, 1.5, 1.1, f"{old:.0f} ms, {young:.0f} ms")
    for case, what, count in (("skipped", "after {:,} skipped runs", 500), ("mapped", "of {:,} instances", 1000)):
        calls = measuring.in_new_process("history", case, count)
        yield Figure("API calls of previous", what.format(count), calls, 25, 10, "")


def copy_rows(run, table, changes, task_id=None):
    """Copies of a real run's first row in a table, one for each dict of changes."""
    with closing(sqlite3.connect(f"{run.home}/airflow.db")) as db, db:
        db.row_factory = sqlite3.Row
        rows = map(dict, db.execute(f"SELECT * FROM {table} WHERE run_id = ?", [run.run_id]).fetchall())
        row = next(row for row in rows if task_id in (None, row.get("task_id")))
        for change in changes:
            change["id"] = None if table == "dag_run" else uuid.uuid4().hex
            copy = {name: change.get(name, value) for name, value in row.items()}
            names = ", ".join(f'"{name}"' for name in copy)
            db.execute(f"INSERT INTO {table} ({names}) VALUES ({', '.join('?' * len(copy))})", list(copy.values()))


def copy_run(run, times):
    for table in ("dag_run", "task_instance"):
        dates = {f"scheduled__{each.isoformat()}": f"{each:%Y-%m-%d %H:%M:%S.%f}" for each in times}
        copy_rows(run, table, [{"run_id": name, "logical_date": at, "run_after": at} for name, at in dates.items()])


def copy_notes(run, task_id, places):
    """The history of the copied runs or instances. A place is a map index and a run's time, or None for this run."""
    index = recording.open_index(run.dag_id)
    entry = next(each for each in index.entries(task_id) if each.run_id == run.run_id and each.is_of_an_instance)
    for map_index, due in places:
        copy = Run(due, f"scheduled__{due.isoformat()}") if due else Run(entry.time, run.run_id)
        index.write(map_index, copy, msgspec.structs.replace(entry.notes, run_id=copy.run_id))


def days(numbers):
    return [airflow.DAY + timedelta(days=number) for number in numbers]


def api_calls(dag, day, calls):
    from airflow.sdk.execution_time.supervisor import InProcessSupervisorComms as Comms

    with mock.patch.object(Comms, "send", autospec=True, side_effect=Comms.send) as send:
        calls["count"] = lambda: send.call_count
        airflow.run(dag, day).assert_green()
    return calls["at the start of the function"] - calls["before"]


def counted(calls, function):
    """A task that notes the calls that are made for its argument."""

    def take(earlier, dag_run=None):
        calls["at the start of the function"] = calls["count"]()
        return function(earlier, dag_run)

    return refpass.task(pre_execute=lambda context: calls.update(before=calls["count"]()))(take)


def calls_after_skipped_runs(count):
    def merge(so_far, dag_run):
        if dag_run.conf:
            raise airflow.AirflowSkipException
        assert so_far == (None if dag_run.logical_date == airflow.DAY else 1)
        return 1

    calls = {"count": int}
    with airflow.dag() as dag:
        counted(calls, merge)(refpass.previous("take"))
    airflow.run(dag).assert_green()
    skipped = airflow.run(dag, *days([1]), run_conf={"skip": True})
    copy_run(skipped, times := days(range(2, count + 1)))
    copy_notes(skipped, "take", [(-1, due) for due in times])
    return api_calls(dag, *days([count + 1]), calls)


def calls_for_a_mapped_task(count):
    calls, seen = {"count": int}, []
    with airflow.dag() as dag:
        refpass.task(task_id="each")(lambda n: n).expand(n=[1])
        take = counted(calls, lambda earlier, dag_run: seen.append(earlier))(refpass.previous("each"))
        take << dag.get_task("each")
    first = airflow.run(dag).assert_green()
    for table in ("task_instance", "xcom"):
        copy_rows(first, table, [{"map_index": index} for index in range(1, count)], task_id="each")
    copy_notes(first, "each", [(index, None) for index in range(1, count)])
    found = api_calls(dag, *days([1]), calls)
    assert len(seen[-1]) == count
    return found


def milliseconds_until_the_function_starts(earlier_runs):
    started, waits = [], []
    with airflow.dag() as dag:

        @refpass.task(pre_execute=lambda context: started.append(time.perf_counter()))
        def merge(so_far: list[dict] | None):
            waits.append(time.perf_counter() - started[-1])
            return [{"days": 1 + (so_far[0]["days"] if so_far else 0)}]

        merge(refpass.previous("merge"))
    copy_run(airflow.run(dag).assert_green(), days(range(-1, -earlier_runs, -1)))
    for day in range(1, 9):
        airflow.run(dag, airflow.DAY + timedelta(days=day)).assert_green()
    return 1000 * min(waits[1:])


if __name__ == "__main__":
    with measuring.folder() as (home, _):
        os.environ.update(airflow.SETTINGS, AIRFLOW_HOME=home)
        airflow.make_home(Path(home))
        cases = {
            "old": milliseconds_until_the_function_starts,
            "skipped": calls_after_skipped_runs,
            "mapped": calls_for_a_mapped_task,
        }
        print(cases[sys.argv[1]](int(sys.argv[2])))

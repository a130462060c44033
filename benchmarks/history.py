"""What `refpass.previous` costs a task, in a young DAG and in an old one."""

import os
import sqlite3
import sys
import time
import uuid
from contextlib import closing
from datetime import timedelta
from pathlib import Path

from benchmarks import measuring
from benchmarks.measuring import Figure
from tests.rig import airflow


def figures():
    young, old = (measuring.in_new_process("history", runs) for runs in (100, 10_000))
    yield Figure("Time of previous at 10,000 runs, to 100", "", old / young, 1.5, 1.1, f"{old:.0f} ms, {young:.0f} ms")


def add_earlier_runs(first, count):
    """Copies of a real run, one for each day before it."""
    with closing(sqlite3.connect(f"{first.home}/airflow.db")) as db, db:
        db.row_factory = sqlite3.Row
        for table in ("dag_run", "task_instance"):
            row = dict(db.execute(f"SELECT * FROM {table}").fetchone())
            for age in range(1, count):
                date = f"{airflow.DAY - timedelta(days=age):%Y-%m-%d %H:%M:%S.%f}"
                changes = {"run_id": f"scheduled__{date}", "id": None if table == "dag_run" else uuid.uuid4().hex}
                copy = row | changes | {name: date for name in ("logical_date", "run_after") if name in row}
                names = ", ".join(f'"{name}"' for name in copy)
                db.execute(f"INSERT INTO {table} ({names}) VALUES ({', '.join('?' * len(copy))})", list(copy.values()))


def milliseconds_until_the_function_starts(earlier_runs):
    import refpass

    started, waits = [], []
    with airflow.dag() as dag:

        @refpass.task(pre_execute=lambda context: started.append(time.perf_counter()))
        def merge(so_far: list[dict] | None):
            waits.append(time.perf_counter() - started[-1])
            return [{"days": 1 + (so_far[0]["days"] if so_far else 0)}]

        merge(refpass.previous("merge"))
    add_earlier_runs(airflow.run(dag).assert_green(), earlier_runs)
    for day in range(1, 9):
        airflow.run(dag, airflow.DAY + timedelta(days=day)).assert_green()
    return 1000 * min(waits[1:])


if __name__ == "__main__":
    with measuring.folder() as (home, _):
        os.environ.update(airflow.SETTINGS, AIRFLOW_HOME=home)
        airflow.make_home(Path(home))
        print(milliseconds_until_the_function_starts(int(sys.argv[1])))

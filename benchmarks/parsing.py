"""What refpass adds to parsing a DAG file of 100 functions, in a new process that has Airflow loaded."""

import runpy
import sys
import time
from pathlib import Path

from benchmarks import measuring
from benchmarks.measuring import Figure

HEADS = {"plain": "from airflow.sdk import task", "refpass": "from refpass import task"}


def figures():
    with measuring.folder() as (folder, _):
        for name, head in HEADS.items():
            functions = (f"@task\ndef step{n}(rows: list[dict]) -> list[dict]:\n    return rows\n" for n in range(100))
            Path(folder, f"{name}_dag.py").write_text("\n".join([head, *functions]))
        plain, ours = (
            min(measuring.in_new_process("parsing", f"{folder}/{name}_dag.py") for _ in range(measuring.ROUNDS))
            for name in HEADS
        )
    yield Figure(
        "Milliseconds more than @task to import and decorate",
        "100 functions",
        ours - plain,
        50,
        10,
        f"{ours:.0f} ms, {plain:.0f} ms",
    )
    added = min(measuring.in_new_process("parsing") for _ in range(measuring.ROUNDS))
    yield Figure("Milliseconds to import refpass and call enable", "200 tasks", added, 50, 25, "")


def enable_200_tasks():
    from airflow.providers.standard.operators.bash import BashOperator
    from airflow.sdk import DAG, task

    with DAG("large", default_args={"on_failure_callback": lambda context: None}):
        for n in range(100):
            task(task_id=f"step{n}")(lambda: None)() >> BashOperator(task_id=f"bash{n}", bash_command="true")
        started = time.perf_counter()
        import refpass

        refpass.enable()
    return started


if __name__ == "__main__":
    from airflow.sdk import task

    task(lambda: None)
    started = time.perf_counter() if sys.argv[1:] else enable_200_tasks()
    for file in sys.argv[1:]:
        runpy.run_path(file)
    print(1000 * (time.perf_counter() - started))

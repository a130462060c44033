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


if __name__ == "__main__":
    from airflow.sdk import task

    task(lambda: None)
    started = time.perf_counter()
    runpy.run_path(sys.argv[1])
    print(1000 * (time.perf_counter() - started))

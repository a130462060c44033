"""Runs that leave data behind. `during` prunes while it is running."""

import json
import os

import pandas as pd

import refpass
from tests.rig import airflow
from tests.rig.airflow import Asset, task

FRAME = pd.DataFrame({"n": [1, 2]})

with airflow.dag("old") as old:
    refpass.task(task_id="frame")(lambda: FRAME)()
    refpass.task(task_id="parts")(lambda: iter([FRAME, FRAME]))()
    refpass.task(os.environ["AIRFLOW__REFPASS__BASE_URI"] + "/old/exact.parquet", task_id="exact")(lambda: FRAME)()
    refpass.task(task_id="published", outlets=[Asset("life")])(lambda: FRAME)()

with airflow.dag("deleted") as deleted:
    refpass.task(task_id="frame")(lambda: FRAME)()

with airflow.dag("recent") as recent:
    refpass.task(task_id="nested")(lambda: {1: FRAME, 2: FRAME})()
    task(task_id="by_the_backend")(lambda: "x" * 50_000)()

with airflow.dag("during") as during:

    @refpass.task
    def stream():
        yield from [FRAME] * 4
        printed = airflow.command("refpass", "prune", "--orphans", "--grace", "0s", "--yes", "--json").stdout
        assert json.loads(printed)["listed"] >= 2
        yield FRAME

    @refpass.task
    def count(frame: pd.DataFrame) -> int:
        return len(frame)

    count(stream())

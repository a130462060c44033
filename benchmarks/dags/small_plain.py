"""The baseline. Each style has a file of its own, since a task pays for all that its file imports."""

import stopwatch
from airflow.sdk import DAG, task

with DAG("small_plain"):

    @task
    def begin() -> dict:
        return {"n": 1}

    @task(on_success_callback=stopwatch.stop)
    def add_one(value: dict) -> dict:
        return {"n": value["n"] + 1}

    add_one(begin())

"""small_plain.py with `enable`."""

import stopwatch
from airflow.sdk import DAG, task

import refpass

with DAG("small_enable"):

    @task
    def begin() -> dict:
        return {"n": 1}

    @task(on_success_callback=stopwatch.stop)
    def add_one(value: dict) -> dict:
        return {"n": value["n"] + 1}

    add_one(begin())
    refpass.enable()

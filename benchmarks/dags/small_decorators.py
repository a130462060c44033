"""small_plain.py with the decorators."""

import stopwatch
from airflow.sdk import DAG

import refpass

with DAG("small_decorators"):

    @refpass.task
    def begin() -> dict:
        return {"n": 1}

    @refpass.task(on_success_callback=stopwatch.stop)
    def add_one(value: dict) -> dict:
        return {"n": value["n"] + 1}

    add_one(begin())

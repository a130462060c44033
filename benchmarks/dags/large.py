"""One producer, then rows of ten tasks that each take a result of the row before, and then `cleanup`."""

import stopwatch
from airflow.sdk import DAG, get_parsing_context, task

import refpass

TIMED = {"pre_execute": stopwatch.start, "on_success_callback": stopwatch.stop}


def produce() -> list[dict]:
    return [{"id": number} for number in range(1000)]


def step(rows: list[dict]) -> list[dict]:
    return rows


for style, decorate in (("decorators", refpass.task), ("enable", task)):
    for size in (100, 1000):
        if get_parsing_context().dag_id not in (None, f"{style}_{size}"):
            continue
        with DAG(f"{style}_{size}"):
            results = [decorate(**TIMED)(produce)()] * 10
            for number in range(size - 2):
                results.append(decorate(task_id=f"step{number}")(step)(results[-10]))
            if style == "enable":
                refpass.enable()
            refpass.cleanup(**TIMED)

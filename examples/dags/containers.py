"""A pod scores a table. The data goes from the store to the pod and back, and never through the worker.

It needs the Kubernetes provider, a bucket as `base_uri`, and an image as in docs/containers.md.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

import refpass

try:
    from airflow.sdk import DAG, task
except ImportError:  # Airflow 2.11
    from airflow import DAG
    from airflow.decorators import task

if TYPE_CHECKING:
    import pandas as pd


with DAG("containers", schedule=None):

    @refpass.task
    def extract() -> list[dict]:
        return [{"id": n, "cents": n % 500, "note": "not needed in the pod"} for n in range(100_000)]

    @refpass.output(min_rows=1, check=lambda scores: scores.score.between(0, 1))
    @refpass.inputs
    @task.kubernetes(image="my-image")
    def score(orders: Annotated[pd.DataFrame, refpass.Read(columns=["id", "cents"])]) -> pd.DataFrame:
        return orders.assign(score=orders.cents / orders.cents.max())

    @task
    def report(scores: refpass.Ref) -> int:
        return scores["row_count"]

    report(score(extract()))
    refpass.cleanup()

"""One DAG on several stores. Each result has its own URI, and a consumer need not know any of them.

Trigger it with, for example, {"raw": "s3://aws_default@my-bucket/raw", "reports": "gs://my-bucket/reports"}.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

from airflow.configuration import AIRFLOW_HOME

import refpass

try:
    from airflow.sdk import dag
except ImportError:  # Airflow 2.11
    from airflow.decorators import dag

if TYPE_CHECKING:
    import pandas as pd


@dag(schedule=None, params={"raw": f"{AIRFLOW_HOME}/refpass/raw", "reports": f"{AIRFLOW_HOME}/refpass/reports"})
def several_stores():
    @refpass.task("{{ params.raw }}/", format="parquet")
    def readings() -> list[dict]:
        return [{"sensor": f"s{n % 4}", "celsius": n % 40 - 5, "note": "x" * 50} for n in range(10_000)]

    @refpass.task  # no URI: below [refpass] base_uri
    def frosts(
        readings: Annotated[pd.DataFrame, refpass.Read(columns=["sensor"], filters=[("celsius", "<", 0)])],
    ) -> pd.Series:
        return readings.sensor.value_counts()

    @refpass.task("{{ params.reports }}/{{ run_id }}/frosts.json", exact=False)  # for a reader that is not Python
    def report(counts: list[dict]) -> list[dict]:
        return sorted(counts, key=lambda row: row["sensor"])

    report(frosts(readings()))


several_stores()

"""A daily extract, transform and load. Two results pass by reference, and one plain task uses the pointer."""

from __future__ import annotations

import sqlite3
from contextlib import closing
from typing import TYPE_CHECKING

import pendulum
from airflow.configuration import AIRFLOW_HOME

import refpass

try:
    from airflow.sdk import dag, task
except ImportError:  # Airflow 2.11
    from airflow.decorators import dag, task

if TYPE_CHECKING:
    import pandas as pd


@dag(
    schedule="@daily",
    start_date=pendulum.datetime(2026, 1, 1),
    catchup=False,
    params={"lake": f"{AIRFLOW_HOME}/refpass/lake"},  # or s3://my-bucket/lake, which you add to allowed_uris
)
def daily_orders():
    @refpass.task(min_rows=1, keep=3, retries=2)
    def extract() -> pd.DataFrame:
        """Made-up orders. Your query or API call goes here."""
        import numpy as np
        import pandas as pd

        rng, rows = np.random.default_rng(0), 200_000
        return pd.DataFrame(
            {
                "order_id": np.arange(rows),
                "country": pd.Categorical(rng.choice(["BR", "DE", "JP", "US"], rows)),
                "cents": rng.integers(-500, 20_000, rows),
            }
        )

    # A URI with a file suffix is a fixed file path: a rerun of the day replaces it, and cleanup leaves it.
    @refpass.task("{{ params.lake }}/orders/{{ ds }}/orders.parquet", check=lambda orders: orders.order_id.is_unique)
    def transform(orders: pd.DataFrame) -> pd.DataFrame:
        return orders[orders.cents > 0].reset_index(drop=True)

    @refpass.task
    def load(orders: pd.DataFrame) -> int:
        """SQLite stands in for your warehouse."""
        with closing(sqlite3.connect(f"{AIRFLOW_HOME}/warehouse.db")) as warehouse:
            return orders.to_sql("orders", warehouse, if_exists="replace", index=False)

    @task
    def announce(orders: refpass.Ref) -> str:
        return f"{orders['row_count']:,} orders are at {orders['path']}"

    orders = transform(extract())
    load(orders)
    announce(orders)
    refpass.cleanup()  # deletes all but the three latest results of extract


daily_orders()

"""A daily load that takes only new rows and notices drift, and a weekly report over the last week's results."""

from __future__ import annotations

import sqlite3
from contextlib import closing
from datetime import timedelta
from typing import TYPE_CHECKING

import pendulum
from airflow.configuration import AIRFLOW_HOME

import refpass

try:
    from airflow.sdk import dag
except ImportError:  # Airflow 2.11
    from airflow.decorators import dag

if TYPE_CHECKING:
    import pandas as pd

START = pendulum.datetime(2026, 1, 1)


@dag(schedule="@daily", start_date=START, catchup=False, max_active_runs=1, params={"new_orders": 1000})
def incremental_orders():
    # The report reads seven days. One more lets it run while the next day is being loaded.
    @refpass.task(keep=timedelta(days=8), on_schema_change="fail", max_row_drop=0.5)
    def extract(watermark: int | None, params=None) -> pd.DataFrame:
        """Made-up orders. Your `SELECT ... WHERE order_id > :watermark` goes here."""
        import pandas as pd

        first = 1 if watermark is None else watermark + 1
        return pd.DataFrame({"order_id": range(first, first + params["new_orders"]), "cents": 250})

    @refpass.task
    def load(orders: pd.DataFrame) -> int:
        """Returns the new watermark, which therefore moves only after the rows are loaded."""
        with closing(sqlite3.connect(f"{AIRFLOW_HOME}/warehouse.db")) as warehouse, warehouse:
            warehouse.execute("CREATE TABLE IF NOT EXISTS all_orders (order_id INTEGER PRIMARY KEY, cents INTEGER)")
            warehouse.executemany("INSERT OR REPLACE INTO all_orders VALUES (?, ?)", orders.to_numpy().tolist())
        return int(orders.order_id.max())

    load(extract(refpass.previous("load")))
    refpass.cleanup()  # leaves eight days of extract's results


@dag(schedule="0 6 * * MON", start_date=START, catchup=False)
def weekly_report():
    @refpass.task
    def report(week: pd.DataFrame) -> dict:
        orders = week.drop_duplicates("order_id")  # after a failed load, the next day extracts its rows again
        return {"orders": len(orders), "cents": int(orders.cents.sum())}

    report(refpass.previous("extract", dag_id="incremental_orders", within=timedelta(days=7)))


incremental_orders()
weekly_report()

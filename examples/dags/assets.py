"""Data across DAGs. The producer's event carries the reference, and the consumer takes the asset as an argument."""

from __future__ import annotations

from typing import TYPE_CHECKING

import pendulum

import refpass

try:
    from airflow.sdk import Asset, dag
except ImportError:  # Airflow 2.11
    from airflow.datasets import Dataset as Asset
    from airflow.decorators import dag

if TYPE_CHECKING:
    import pandas as pd

PRICES = Asset("prices")


@dag(schedule=None)
def prices_producer():
    @refpass.task(outlets=[PRICES])
    def publish() -> pd.DataFrame:
        import pandas as pd

        return pd.DataFrame({"sku": ["tea", "rice", "salt"], "cents": [450, 220, 90]})

    publish()
    refpass.cleanup()  # keeps what is attached to an asset


@dag(schedule=[PRICES], start_date=pendulum.datetime(2026, 1, 1))
def prices_consumer():
    @refpass.task
    def cheapest(prices: pd.DataFrame) -> str:
        return prices.sort_values("cents").sku.iloc[0]

    cheapest(PRICES)


prices_producer()
prices_consumer()

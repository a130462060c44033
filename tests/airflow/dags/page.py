import os

import pandas as pd

import refpass
from tests.rig import airflow

MARKUP = "<script>document.title = 'ran'</script><b>bold</b>"
ORDERS = pd.DataFrame(
    {
        "order_id": range(1001, 49_001),
        "placed": pd.date_range("2026-01-31", periods=48_000, freq="s"),
        "country": ["BR", "DE", "JP", "US"] * 12_000,
        "total": [19.9, 4.5, 120.0] * 16_000,
    }
)

with airflow.dag("orders") as orders:
    refpass.task(task_id="extract")(lambda: ORDERS)()
    refpass.task(task_id="markup")(lambda: [{MARKUP: MARKUP}])()
    refpass.task(task_id="pruned")(lambda: ORDERS[:1])()
    refpass.task(task_id="mapped")(lambda n: [{"n": n}]).expand(n=[111, 222])
    refpass.task(f"{os.environ['AIRFLOW_HOME']}/private.json", task_id="elsewhere")(lambda: [{"a": "top secret"}])()
    refpass.task(task_id="small")(lambda: 1)()

with airflow.dag("other") as other:
    refpass.task(task_id="small")(lambda: 1)()

import datetime as dt
import os
import signal

import pandas as pd

import refpass
from tests.rig import airflow

with airflow.dag("shop") as shop:

    @refpass.task
    def extract(ds=None) -> pd.DataFrame:
        return pd.DataFrame({"day": ds, "cents": range(int(ds[-2:]))})

    @refpass.task
    def clean(orders: list[dict], settings, password, before=None, ds=None):
        if ds == "2026-01-03":
            raise RuntimeError("a bad night")
        return [len(orders), settings["since"].isoformat(), before]

    @refpass.task
    def gather(scores: pd.DataFrame):
        return len(scores)

    orders = extract()
    since = refpass.task(task_id="since")(lambda: dt.date(2026, 1, 1))()
    clean(orders, {"since": since}, "{{ 'hunter' ~ 2 }}", refpass.previous("since"))
    refpass.task(task_id="pair")(lambda: (pd.DataFrame({"a": [1]}), pd.DataFrame({"b": [2]})))()
    batches = refpass.task(task_id="batches")(lambda: [{"n": 1}, {"n": 2, "text": "x" * 3000}])()
    gather(refpass.task(task_id="score")(lambda batch: [batch]).expand(batch=batches))

with airflow.dag("cleaned") as cleaned:
    refpass.task(task_id="extract")(lambda: [{"n": 1}])()
    refpass.cleanup()

with airflow.dag("killed") as killed:
    refpass.task(task_id="dies")(lambda rows: os.kill(os.getpid(), signal.SIGKILL))(
        refpass.task(task_id="extract")(lambda: [{"n": 1}])()
    )

with airflow.dag("long") as long:

    @refpass.task
    def push(ti=None):
        for number in range(105):
            ti.xcom_push(f"key_{number:03}", number)
        return ["only"]

    refpass.task(task_id="each")(lambda name: name).expand(name=push())

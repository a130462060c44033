import datetime as dt
import io
import os
import time
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import refpass
from tests.rig import airflow

HOME = Path(os.environ["AIRFLOW_HOME"])
MARKUP = "<script>document.title = 'ran'</script><b>bold</b>"
CELLS = pd.DataFrame(
    {
        "text": [None, "None", "", " a ", "long " * 100],
        "mixed": [1, "1", Decimal("1.50"), (1, 2), None],
        "month": pd.period_range("2026-01", periods=5, freq="M"),
    },
    index=pd.Index(list("vwxyz"), name="letter"),
)


class Model:
    pass


refpass.register(Model, dump=lambda model: b"\0\1weights" * 100_000, load=lambda data: Model(), name="tests.Model")


def orders(logical_date):
    rows = 48_000 - 900 * (airflow.DAY - logical_date).days
    frame = pd.DataFrame(
        {
            "order_id": range(1001, 1001 + rows),
            "placed": pd.date_range(logical_date.date().isoformat(), periods=rows, freq="s"),
            "country": ["BR", "DE", "JP", None] * (rows // 4),
            "total": [19.9, 4.5, 120.0] * (rows // 3),
        }
    )
    if logical_date == airflow.DAY:
        frame["coupon"] = frame.order_id % 7 == 0
    return frame if logical_date >= airflow.DAY - dt.timedelta(days=1) else frame.astype({"total": str})


with airflow.dag("orders"):

    @refpass.task(keep=2)
    def extract(logical_date=None):
        return orders(logical_date)

    @refpass.task
    def load(orders: pd.DataFrame, logical_date=None):
        if logical_date == airflow.DAY:
            raise ValueError("the warehouse is full")
        return len(orders)

    load(extract())
    refpass.cleanup()


def files():
    (folder := HOME / "export").mkdir()
    for number in range(260):
        (folder / f"{number}.csv").write_text("id,cents\n1,250\n")
    Figure(figsize=(1, 1), dpi=40).savefig(HOME / "plot.png")
    return {"folder": folder, "csv": folder / "0.csv", "png": HOME / "plot.png", "buffer": io.BytesIO(b"\xff\0")}


def in_parts():
    for number in range(20):
        yield pd.DataFrame({"n": [number, None], "noise": np.random.default_rng(0).bytes(100_000)})


with airflow.dag("kinds") as kinds:
    RESULTS = {
        "markup": lambda: [{MARKUP: MARKUP}],
        "cells": lambda: CELLS,
        "pruned": lambda: CELLS,
        "wide": lambda: pd.DataFrame(np.zeros((30, 600))),
        "files": files,
        "others": lambda: {"array": np.zeros((4, 3, 2)), "model": Model(), "day": dt.date(2026, 1, 31)},
        "inside": lambda: {7: CELLS, 8: pd.DataFrame({"model": [Model()]})},
        "escapes": lambda: pd.DataFrame({"text": ["a\nb", "a\\nb"]}),
        "one_part": lambda: iter([CELLS]),
        "cleared": lambda: CELLS,
        "small": lambda: dt.date(2026, 1, 31),
        "damaged": lambda: {"refpass": 1, "path": "/a"},
    }
    for task_id, function in RESULTS.items():
        refpass.task(task_id=task_id, multiple_outputs=False)(function)()
    refpass.task(task_id="chunks", chunk_rows=1)(lambda: [{"n": n} for n in range(60)])()
    mapped = refpass.task(task_id="mapped")(lambda n: [{"n": n}]).expand(n=[111, 222])
    refpass.task(task_id="fan_in")(lambda parts: len(parts))(mapped)
    refpass.task(f"{HOME}/private/a.json", task_id="elsewhere")(lambda: [{"a": "top secret"}])()
    refpass.task(f"{os.environ['LAKE']}/", conn_id="lake", task_id="on_s3")(in_parts)()
    refpass.task(task_id="long_json", format="json")(lambda: [{"n": n} for n in range(50_000)])()

    @refpass.task(retries=1)
    def retried(ti=None):
        if ti.try_number == 1:
            raise ValueError("the first try fails")
        return [{"try": ti.try_number}]

    @refpass.task
    def pulls(ti=None):
        return len(ti.xcom_pull("cells"))

    retried()
    kinds.get_task("cells") >> pulls()

with airflow.dag("items"):

    @refpass.task
    def fails(country, password):
        raise ValueError("the item is wrong")

    fails.partial(password="hunter2").expand(country=[MARKUP])

with airflow.dag("far"):

    @refpass.task(f"{os.environ['LAKE']}/", conn_id="lake")
    def daily(logical_date=None):
        return pd.DataFrame({"day": [logical_date.day]})

    @refpass.task(f"{os.environ['LAKE']}/latest.json", conn_id="lake")
    def fixed(logical_date=None):
        return [{"day": logical_date.day}] * 50_000

    daily()
    fixed()

with airflow.dag("live"):

    @refpass.task
    def waits(ti=None):
        ti.xcom_push("early", CELLS)
        deadline = time.monotonic() + 120
        while not (HOME / "go on").exists() and time.monotonic() < deadline:
            time.sleep(0.1)
        return [{"is": "done"}]

    waits()

with airflow.dag("report"):

    @refpass.task
    def peek(run_id=None, ti=None):
        return len(ti.xcom_pull("extract", dag_id="orders", run_id=run_id))

    peek()
    refpass.task(task_id="count")(lambda orders: len(orders))(refpass.previous("extract", dag_id="orders"))

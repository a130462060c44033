"""DAGs without refpass in them, for processes whose XCom backend is set. Their tasks assert what they get."""

import dataclasses
import datetime as dt
import os
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd

from refpass.storage.local import LocalStore
from tests.rig import airflow
from tests.rig.airflow import BaseOperator, BaseOperatorLink, DateTimeTrigger, task
from tests.rig.same import assert_same

LARGE = [{"n": n, "text": "x" * 100} for n in range(500)]


@dataclasses.dataclass
class Model:
    text: str


class OnlyAirflowKnows:
    __version__ = 1

    def __init__(self, text):
        self.text = text

    def serialize(self):
        return {"text": self.text}

    @staticmethod
    def deserialize(data, version):
        return OnlyAirflowKnows(data["text"])


def exact_values():
    return {
        "records": [row | {"day": dt.date(2026, 1, 31)} for row in LARGE],
        "few_numbers": np.arange(3.0),
        "bytes": b"Airflow refuses these at any size",
        "frame": pd.DataFrame(LARGE * 100).astype({"n": "Int16"}),
        "tables": {"train": pd.DataFrame(LARGE * 100), "rate": 0.5},
        "text": "é" * 50_000,
    }


with airflow.dag("values") as values:

    @task
    def push(ti=None):
        from tests.airflow.dags import backend  # Airflow's serializer imports a class by its module's name

        for key, value in exact_values().items():
            ti.xcom_push(key, value)
        ti.xcom_push("model", backend.Model("x" * 50_000))
        ti.xcom_push("custom", [backend.OnlyAirflowKnows("x" * 50_000)])
        ti.xcom_push("small", (1, dt.date(2026, 1, 31)))
        for size in (5, 20_000):
            ti.xcom_push(f"keys_{size}", {n: (n, Decimal("0.5")) for n in range(size)})
        ti.xcom_push("by_year", {2026: pd.DataFrame({"n": [1]})})
        return LARGE

    @task
    def pull(returned, ti=None):
        assert_same(returned, LARGE)
        assert_same({key: ti.xcom_pull("push", key=key) for key in exact_values()}, exact_values())
        assert type(ti.xcom_pull("push", key="model")).__name__ == "Model"
        assert ti.xcom_pull("push", key="custom")[0].text == "x" * 50_000
        small, large = (ti.xcom_pull("push", key=f"keys_{size}") for size in (5, 20_000))
        assert_same(large["1"], small["1"])
        assert_same(ti.xcom_pull("push", key="by_year"), {"2026": pd.DataFrame({"n": [1]})})
        assert ti.xcom_pull("push", key="small") == (1, dt.date(2026, 1, 31))

    pull(push())


with airflow.dag("mapping") as mapping:
    fetched, read = [], LocalStore.read
    LocalStore.read = lambda *arguments: fetched.append(len(data := read(*arguments))) or data

    @task
    def items():
        return [letter * 50_000 for letter in "abc"]

    @task(max_active_tis_per_dag=1)
    def each(item, ti=None):
        assert item == "abc"[ti.map_index] * 50_000
        assert 50_000 < max(fetched) < 100_000, fetched
        return item.upper()

    @task
    def gather(results):
        assert list(results) == [letter * 50_000 for letter in "ABC"]
        assert results[1] == "B" * 50_000

    gather(each.expand(item=items()))


class Link(BaseOperatorLink):
    name = "report"

    def get_link(self, operator, *, ti_key):
        return "https://example.org/report"


class Deferring(BaseOperator):
    template_fields = ("rows",)
    operator_extra_links = (Link(),)

    def __init__(self, rows, **options):
        super().__init__(**options)
        self.rows = rows

    def execute(self, context):
        self.defer(trigger=DateTimeTrigger(airflow.DAY), method_name="resume")

    def resume(self, context, event=None):
        return self.rows


with airflow.dag("machinery") as machinery:
    rows = task(task_id="rows")(lambda: LARGE)()
    deferred = Deferring(task_id="deferred", rows=rows)
    check = task(task_id="check")(lambda rows: assert_same(rows, LARGE))(deferred.output)
    task.branch(task_id="branch")(lambda: "check")() >> [check, task(task_id="not_taken")(lambda: 1 / 0)()]


with airflow.dag("retry") as retry:

    @task(retries=1)
    def flaky(ti=None):
        ti.xcom_push("rows", LARGE)
        assert ti.try_number > 1

    flaky()


with airflow.dag("lost") as lost:
    for name, harm in {"deleted": os.unlink, "cut": lambda path: os.truncate(path, 50)}.items():

        @task(task_id=f"{name}_harm")
        def damage(name=name, harm=harm):
            for path in Path(os.environ["AIRFLOW__REFPASS__BASE_URI"]).glob(f"lost/*/{name}/**/*.json*"):
                harm(path)

        made = task(task_id=name)(lambda: list(range(20_000)))()
        made >> damage() >> task(task_id=f"{name}_use")(lambda numbers: None)(made)

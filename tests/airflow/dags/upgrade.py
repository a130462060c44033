"""Three DAGs write, and a fourth reads their XComs in a later process. The last one builds on its earlier runs."""

from decimal import Decimal

import pandas as pd

import refpass
from tests.rig import airflow
from tests.rig.airflow import task
from tests.rig.same import assert_same

RECORDS = [{"n": n, "text": "x" * 100} for n in range(500)]
VALUES = {"records": RECORDS, "tables": {"train": pd.DataFrame(RECORDS), "seed": 1}, "price": Decimal("1.5")}


def write(decorator):
    for name in VALUES:
        decorator(task_id=name)(lambda name: VALUES[name])(name)


with airflow.dag("decorated") as decorated:
    write(refpass.task)

with airflow.dag("enabled") as enabled:
    write(task)
    refpass.enable()

with airflow.dag("plain") as plain:
    write(task)

with airflow.dag("reader") as reader:

    @task
    def read(counts, ti=None):
        for dag_id in counts:
            assert_same({name: ti.xcom_pull(dag_id=dag_id, task_ids=name) for name in VALUES}, VALUES)
        assert set(counts.values()) == {"500 500"}
        return len(counts)

    template = "{%% set it = ti.xcom_pull(dag_id='%s', task_ids='records') %%}{{ it | length }} {{ it.row_count }}"
    read({dag_id: template % dag_id for dag_id in ("decorated", "enabled", "plain")})

with airflow.dag("merging") as merging:

    @refpass.task(max_row_drop=0.5)
    def merge(so_far: pd.DataFrame | None, ds=None):
        return pd.concat([so_far, pd.DataFrame({"day": [int(ds[-2:])]})], ignore_index=True)

    merge(refpass.previous("merge"))
    refpass.cleanup()

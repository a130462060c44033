"""One DAG writes, and another reads its XComs in a later process with other settings."""

import pandas as pd

import refpass
from tests.rig import airflow
from tests.rig.airflow import task

LARGE = [{"n": n, "text": "x" * 100} for n in range(500)]

with airflow.dag("writer") as writer:

    @task
    def write(ti=None):
        ti.xcom_push("small", {"n": 1})
        ti.xcom_push("rows", LARGE)

    write()


def pull(ti, key):
    return ti.xcom_pull(dag_id="writer", task_ids="write", key=key)  # both runs have one id


with airflow.dag("reader") as reader:

    @task
    def plain(ti=None):
        assert (pull(ti, "small"), pull(ti, "rows")) == ({"n": 1}, LARGE)

    @refpass.task
    def decorated(ti=None):
        assert pull(ti, "rows") == LARGE

    @task
    def write_again():
        return LARGE

    @refpass.task
    def by_reference():
        return pd.DataFrame(LARGE)

    @task
    def pointer(ref: refpass.Ref):
        assert ref["row_count"] == len(LARGE)

    plain(), decorated(), write_again(), pointer(by_reference())

"""Each line that ends in `# error` or `# warning` is one that `refpass check` must report."""

from __future__ import annotations

from typing import Annotated

import pandas as pd

import refpass
from tests.rig import airflow
from tests.rig.airflow import BaseOperator, BashOperator, PythonOperator, task


def rows_of(ti):
    return ti.xcom_pull(task_ids="records")  # error


def notify(context):
    print(context["ti"].xcom_pull("frame"))  # error


@refpass.inputs
def served(context):
    print(context["ti"].xcom_pull("frame"))


class Pulling(BaseOperator):
    def execute(self, context):
        return self.xcom_pull(context, "frame")  # error


with airflow.dag("mistakes") as mistakes:

    @refpass.task(on_success_callback=[notify, served])
    def frame() -> pd.DataFrame:
        return pd.DataFrame()

    @refpass.task
    def records():
        rows = [{"n": n} for n in range(3)]
        return rows  # noqa: RET504

    @refpass.task
    def count() -> int:
        return 1

    @task
    def plain(orders): ...  # error

    @refpass.task
    def loose(orders: dict): ...  # warning

    @refpass.task
    def typo(orders: Annotated[pd.DataFrame, refpass.Read(filter=[])]): ...  # error

    @task.run_if(lambda context: bool(context["ti"].xcom_pull("records")))  # error
    @task
    def harmless(ti=None):
        return ti.xcom_pull("count"), ti.xcom_pull("frame", key="path")

    @task
    def expects_references(ti=None):
        return refpass.load(ti.xcom_pull("frame"))

    @refpass.task
    def incremental(ti=None):
        return len(ti.xcom_pull("frame", include_prior_dates=True))  # error

    made = frame()
    plain(made), loose(made), typo(made), records(), count(), harmless(), expects_references(), incremental()
    PythonOperator(task_id="through_a_helper", python_callable=lambda ti: len(rows_of(ti)))
    Pulling(task_id="operator")
    BashOperator(task_id="measures", bash_command="echo {{ ti.xcom_pull('frame') | length }}")  # error
    BashOperator(task_id="prints", bash_command="echo {{ ti.xcom_pull('records') }}")  # warning
    BashOperator(task_id="fine", bash_command="echo {{ ti.xcom_pull('frame').path }} {{ ti.xcom_pull('count') }}")
    refpass.cleanup()

with airflow.dag("another") as another:
    BashOperator(task_id="far", bash_command="echo {{ ti.xcom_pull('records', 'mistakes')[0] }}")  # error

with airflow.dag("enabled") as enabled:
    source = task(task_id="source")(lambda: [{"n": 1}])()
    source >> PythonOperator(task_id="pulls", python_callable=lambda ti: ti.xcom_pull("source"))
    source >> BashOperator(task_id="shows", bash_command="echo {{ ti.xcom_pull('source') }}")
    refpass.enable()

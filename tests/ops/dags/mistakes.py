"""Each line that ends in `# error` or `# warning` is one that `refpass check` must report."""

from __future__ import annotations

import sys
from typing import Annotated

import pandas as pd

import refpass
from tests.rig import airflow
from tests.rig.airflow import BashOperator, ExternalPythonOperator, task


def rows():
    return [{"n": 1}]


with airflow.dag("mistakes") as mistakes:

    @refpass.task
    def frame() -> pd.DataFrame:
        return pd.DataFrame()

    @refpass.task
    def count() -> int:
        return 1

    @task
    def plain(orders: dict, ref: refpass.Ref, ti=None):
        return ti.xcom_pull("frame"), ti.xcom_pull("count", include_prior_dates=True)

    @refpass.task
    def loose(orders: dict): ...  # warning

    @refpass.task
    def typo(orders: Annotated[pd.DataFrame, refpass.Read(filter=[])]): ...  # error

    @refpass.task
    def incremental(ti=None):
        return len(ti.xcom_pull("frame", include_prior_dates=True))  # error

    @refpass.task
    def unchunked() -> pd.DataFrame: ...  # error

    made = frame()
    plain(made, made), loose(made), typo(made), count(), incremental()
    loose.override(task_id="each").expand(orders=unchunked())
    BashOperator(task_id="measures", bash_command="echo {{ ti.xcom_pull('frame') | length }}")
    stored = refpass.output(rows)
    ExternalPythonOperator(task_id="external", python_callable=stored, python=sys.executable)  # error
    refpass.cleanup()

with airflow.dag("another") as another:
    far = "echo {{ ti.xcom_pull('frame', 'mistakes', include_prior_dates=true).path }}"  # error
    BashOperator(task_id="far", bash_command=far)

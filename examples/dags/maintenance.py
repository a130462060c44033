"""Each day: check the store, then delete what finished runs stored more than 14 days ago. It needs no shell."""

import pendulum

import refpass.dags

try:
    from airflow.sdk import DAG
except ImportError:  # Airflow 2.11
    from airflow import DAG

with DAG("refpass_maintenance", schedule="@daily", start_date=pendulum.datetime(2026, 1, 1), catchup=False):
    refpass.dags.doctor(readers=1) >> refpass.dags.prune(older_than="14d")

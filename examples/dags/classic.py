"""A DAG of classic operators, before and after. One line converts it."""

import refpass

try:
    from airflow.providers.standard.operators.python import PythonOperator
    from airflow.sdk import DAG
except ImportError:  # Airflow 2.11
    from airflow import DAG
    from airflow.operators.python import PythonOperator


def extract(ti):
    ti.xcom_push(key="users", value=[{"id": n, "active": n % 4 == 0} for n in range(5000)])


def count_active(ti):
    return sum(user["active"] for user in ti.xcom_pull(task_ids="extract", key="users"))


with DAG("classic_before", schedule=None):  # 5,000 records go into the metadata database
    first = PythonOperator(task_id="extract", python_callable=extract)
    first >> PythonOperator(task_id="count_active", python_callable=count_active)

with DAG("classic_after", schedule=None):  # one reference does
    first = PythonOperator(task_id="extract", python_callable=extract)
    first >> PythonOperator(task_id="count_active", python_callable=count_active)
    refpass.enable()

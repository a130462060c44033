"""Run this once before you roll refpass out. It checks the store on the workers, and that they all see one store."""

import refpass.dags

try:
    from airflow.sdk import DAG
except ImportError:  # Airflow 2.11
    from airflow import DAG

with DAG("refpass_doctor", schedule=None):
    refpass.dags.doctor()  # queues=["default", "gpu"] puts a reader on each queue

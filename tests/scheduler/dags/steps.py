"""A plain DAG, for the tests of the rig itself."""

import probes

if probes.IS_2:
    from airflow import DAG
    from airflow.decorators import task
else:
    from airflow.sdk import DAG, task

with DAG("steps", schedule=None):

    @task
    def first(ti=None, dag_run=None):
        return {"try": ti.try_number, "conf": dag_run.conf, "date": str(dag_run.logical_date)}

    @task
    def second(number):
        print(f"This is item {number}")

    first() >> second.expand(number=[7])

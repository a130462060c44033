"""This file never imports refpass. Its DAGs read the run of another DAG that has the same id as their own."""

import probes

if probes.IS_2:
    from airflow import DAG
    from airflow.decorators import task
else:
    from airflow.sdk import DAG, task


def pull(context, source):
    with probes.noting(context["dag"].dag_id) as note:
        note["value"] = context["ti"].xcom_pull(dag_id=source, task_ids="produce")


for style in ("decorated", "enabled"):
    source = f"unread_{style}"

    with DAG(f"stranger_task_{style}", schedule=None):

        @task
        def read(source, **context):
            pull(context, source)

        read(source)

    with DAG(f"stranger_callback_{style}", schedule=None, on_success_callback=lambda c, source=source: pull(c, source)):
        task(task_id="nothing")(lambda: None)()

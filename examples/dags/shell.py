"""A table goes through command-line tools in a Bash task, and back to Python."""

from __future__ import annotations

import json
import os
from typing import TYPE_CHECKING

import refpass

try:
    from airflow.providers.standard.operators.bash import BashOperator
    from airflow.sdk import DAG
except ImportError:  # Airflow 2.11
    from airflow import DAG
    from airflow.operators.bash import BashOperator

if TYPE_CHECKING:
    import pandas as pd


def share_connection(context):
    """On Airflow 3, a command cannot read connections from the database, so it gets the store's in a variable."""
    reference = json.loads(context["ti"].task.env["EVENTS"])
    if conn_id := reference.get("conn_id"):
        os.environ[f"AIRFLOW_CONN_{conn_id.upper()}"] = context["conn"].get(conn_id).get_uri()


with DAG("shell", schedule=None):

    @refpass.task(format="jsonl")
    def events() -> list[dict]:
        return [{"user": n % 7, "level": "error" if n % 10 == 0 else "info"} for n in range(1000)]

    # A Bash task's result is its last line, which is the reference that `refpass put` prints.
    errors = BashOperator(
        task_id="errors",
        env={"EVENTS": "{{ ti.xcom_pull('events') | tojson }}"},
        append_env=True,
        pre_execute=share_connection,
        bash_command="""
            set -euo pipefail
            refpass get "$EVENTS" -o events.jsonl
            grep '"level":"error"' events.jsonl | sort --unique > errors.jsonl
            refpass put errors.jsonl
        """,
    )

    @refpass.task
    def count(errors: pd.DataFrame) -> int:
        return len(errors)

    events() >> errors
    count(errors.output)

"""What became of a stored result since it was written, as far as Airflow's database shows it."""

import json
import os

from refpass.airflow import metadata_db, settings
from refpass.airflow.compat.xcoms import INPUTS_KEY
from refpass.airflow.history.cleaning import DELETED_KEY
from refpass.airflow.metadata_db import Database
from refpass.client.lookup import TaskRun, run_name
from refpass.reference import Ref
from refpass.storage import names, uri


def replaced(db: Database, producer: TaskRun, ref: Ref) -> str | None:
    """Says so if the task has since written other bytes to this path. That can happen only to a fixed one."""
    if "path" not in ref or names.of_reference(ref):
        return None
    sql = (
        f"SELECT run_id, xcom_key, {db.raw()} FROM {db.xcoms} "
        f"WHERE dag_id = :dag AND task_id = :task AND {db.text()} LIKE :mark ORDER BY written DESC"
    )
    rows = list(db.rows(sql, dag=producer.dag_id, task=ref.get("task", producer.task_id), mark="%xxh3:%"))
    writes = (
        (run_id, each.get("checksum"))
        for run_id, key, row in rows
        for each in metadata_db.refs_in(row)
        if key != INPUTS_KEY and each.get("path") == ref["path"]
    )
    run_id, checksum = next(writes, (None, ref["checksum"]))
    if checksum == ref["checksum"]:
        return None
    if run_id == producer.run_id:
        who = "A later try or another instance of its task replaced this file."
    else:
        name = next((run_name(run) for run in db.runs(producer.dag_id) if run.run_id == run_id), run_id)
        who = f"A later run replaced this file. It now holds the result of the run {name}."
    return f"{who} To keep each run's result, give the task a `uri` that has the run in it, or that ends in a slash."


def gone(db: Database, dag_id: str, ref: Ref) -> str:
    """Why the store does not have it."""
    name, location = names.of_reference(ref), uri.parse(settings.relocated(ref)["path"])
    if name and uri.is_below(location.uri, [settings.base().uri]) and _is_cleaned_up(db, dag_id, name.owner):
        return "The DAG's `cleanup` has deleted this data. To keep a task's latest results, give it keep=N."
    if location.is_local and not os.path.isdir(settings.base().uri):
        return "This data is on a worker's disk, which the API server lacks. Use a shared folder or a bucket."
    return "This data is gone, and no `cleanup` noted that it deleted it. It was pruned, or deleted in another way."


def _is_cleaned_up(db: Database, dag_id: str, owner: names.Owner) -> bool:
    sql = f"SELECT {db.raw()} FROM {db.xcoms} WHERE dag_id = :dag AND xcom_key = :key AND {db.text()} LIKE :run"
    for (row,) in list(db.rows(sql, dag=dag_id, key=DELETED_KEY, run=f"%{owner.run}%")):
        deleted = json.loads(metadata_db.as_text(row)) if row[:1] in ("{", b"{") else {}
        if owner.run in deleted and owner.task not in deleted[owner.run]:
            return True
    return False

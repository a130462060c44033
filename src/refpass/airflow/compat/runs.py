"""The state of DAG runs and their tasks. A task on 2.x reads the database, and one on 3.x asks the API."""

from refpass.airflow.compat import TaskInstance
from refpass.airflow.compat.internals import find, is_airflow_2


def count_unsettled(ti: TaskInstance) -> int:
    """How many of the run's other task instances have neither succeeded nor been skipped."""
    settled = ["success", "skipped", "removed"]
    if is_airflow_2():
        others = [each for each in ti.get_dagrun().get_task_instances() if each.task_id != ti.task_id]
        return sum(each.state not in settled for each in others)
    run = {"dag_id": ti.dag_id, "run_ids": [ti.run_id]}
    return int(ti.get_ti_count(**run) - ti.get_ti_count(**run, states=settled) - 1)


def count_unfinished_runs(ti: TaskInstance, dag_id: str, run_id: str | None) -> int:
    """Of this run, or of all the DAG's runs."""
    states = ["queued", "running"]
    if is_airflow_2():
        return sum(run.state in states for run in find("DagRun").find(dag_id=dag_id, run_id=run_id))
    return int(ti.get_dr_count(dag_id=dag_id, run_ids=run_id and [run_id], states=states))

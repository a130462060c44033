"""`None` means a first run and nothing else, and each failure's way out works."""

import logging
import shutil

import pandas as pd
import pytest

import refpass
from tests.airflow.test_previous import run
from tests.rig import airflow
from tests.rig.airflow import AirflowSkipException

pytestmark = pytest.mark.usefixtures("base")


def loading(task_id="load", dag_id=None, drift=None, **options):
    with airflow.dag(dag_id) as dag:

        @refpass.task(task_id=task_id, **drift or {})
        def load(so_far: pd.DataFrame | None, dag_run=None):
            if dag_run.conf.get("skip"):
                raise AirflowSkipException
            if dag_run.conf.get("no_rows"):
                return None
            return pd.concat([so_far, pd.DataFrame({"day": [dag_run.conf["day"]]})], ignore_index=True)

        load(refpass.previous(task_id, **options))
    return dag


def days(done, task_id="load"):
    return refpass.load(done.assert_green().xcom(task_id)).day.tolist()


def test_a_run_that_returned_none_or_was_skipped_is_passed_over():
    dag = loading()
    run(dag, 1), run(dag, 2, no_rows=True), run(dag, 3, skip=True)
    assert days(run(dag, 4)) == [1, 4]


def test_a_renamed_task_fails_until_it_names_its_former_id():
    dag_id = run(loading(), 1).dag_id
    assert "previous('load_orders', formerly='load')" in run(loading("load_orders", dag_id), 2).error("load_orders")
    renamed = loading("load_orders", dag_id, formerly="load")
    assert [days(run(renamed, number), "load_orders") for number in (2, 3)] == [[1, 2], [1, 2, 3]]


@pytest.mark.skipif(airflow.VERSION >= (3, 4), reason="3.4 keeps XComs by the instance's id")
@pytest.mark.parametrize("tables", [["xcom"], ["xcom", "task_instance"], ["xcom", "task_instance", "dag_run"]], ids=str)
def test_deleted_rows_fail_the_next_run_and_the_advised_conf_loses_nothing(tables):
    dag = loading()
    run(dag, 1)
    airflow.delete(second := run(dag, 2), *tables)
    assert f'{{"refpass_previous": {{"load": "{second.run_id}"}}}}' in run(dag, 3).error("load")
    assert days(run(dag, 3, refpass_previous={"load": second.run_id})) == [1, 2, 3]
    assert days(run(dag, 4)) == [1, 2, 3, 4]


def test_null_starts_again_and_later_runs_go_on_from_there():
    dag = loading()
    run(dag, 1)
    assert days(run(dag, 2, refpass_previous={"load": None})) == [2]
    assert days(run(dag, 3)) == [2, 3]


@pytest.mark.parametrize(
    ("choice", "message"),
    [("load", "must be like"), ({"laod": None}, "Fix the id"), ({"load": "no such run"}, "has no result in the run")],
)
def test_a_mistake_in_the_conf_is_an_error(choice, message):
    assert message in run(loading(), 1, refpass_previous=choice).error("load")


def test_data_that_was_moved_is_found_through_former_base_uris(base, monkeypatch):
    dag = loading()
    run(dag, 1)
    monkeypatch.setenv("AIRFLOW__REFPASS__BASE_URI", shutil.move(str(base), f"{base}-new"))
    assert "former_base_uris" in run(dag, 2).error("load")
    monkeypatch.setenv("AIRFLOW__REFPASS__FORMER_BASE_URIS", f"s3://older/still, {base}/")
    assert days(run(dag, 2)) == [1, 2]


def test_a_drift_check_does_not_turn_itself_off_when_base_uri_changes(base, monkeypatch, logged):
    with airflow.dag() as dag:
        checked = refpass.task(task_id="extract", max_row_drop=0.5)
        checked(lambda dag_run: pd.DataFrame({"id": range(dag_run.conf["rows"])}))()
    run(dag, 1, rows=100).assert_green()
    assert any("no earlier result to compare with yet" in line for line in logged(logging.INFO))
    monkeypatch.setenv("AIRFLOW__REFPASS__BASE_URI", f"{base}-new")
    assert "copy all that is below the old one" in run(dag, 2, rows=1).error("extract")
    shutil.copytree(base, f"{base}-new", dirs_exist_ok=True)
    assert "99% fewer rows" in run(dag, 2, rows=1).error("extract")


def test_a_drift_check_follows_a_renamed_task():
    drift = {"max_row_drop": 0.4}
    dag = loading(drift=drift)
    run(dag, 1), run(dag, 2), run(dag, 3)
    renamed = loading("load_orders", dag.dag_id, drift, formerly="load")
    assert "fewer rows" in run(renamed, 4, refpass_previous={"load_orders": None}).error("load_orders")


@pytest.mark.skipif(airflow.VERSION < (3, 4), reason="loops are new in 3.4")
def test_previous_of_a_task_in_a_loop_is_a_clear_error():
    with airflow.dag() as dag:
        body = airflow.task_group(group_id="body")(lambda: refpass.task(task_id="step")(lambda: [1])())
        body.loop(max_iterations=1, until=lambda *, loop: True)
        refpass.task(task_id="take")(lambda before: 1)(refpass.previous("body.step"))
    assert "is in a loop" in run(dag, 1).error("take")

"""`refpass.output(Operator)`, and each place where `output` on a function could not do its job."""

import json
import sys

import pandas as pd
import pytest
from airflow.providers.common.sql.operators.sql import SQLExecuteQueryOperator

import refpass
from tests.rig import airflow
from tests.rig.airflow import BaseOperator, DateTimeTrigger, ExternalPythonOperator, PythonOperator, task

pytestmark = pytest.mark.usefixtures("base")


def records():
    return [{"by_year": {2026: 2}}]


def collect(seen, name, result):
    refpass.task(task_id=f"take_{name}")(lambda given: seen.update({name: given}))(result)


class Calling(BaseOperator):
    def __init__(self, python_callable, **options):
        super().__init__(**options)
        self.python_callable = python_callable

    def execute(self, context):
        return self.python_callable()


class Waiting(BaseOperator):
    template_fields = ("rows",)

    def __init__(self, rows, **options):
        super().__init__(**options)
        self.rows = rows

    def execute(self, context):
        context["ti"].xcom_push("row_count", "my own")
        self.defer(trigger=DateTimeTrigger(airflow.DAY), method_name="resume")

    def resume(self, context, event=None):
        return pd.DataFrame(self.rows)


def test_a_querys_rows_are_stored_and_checked(tmp_path, monkeypatch):
    monkeypatch.setenv("AIRFLOW_CONN_SHOP", json.dumps({"conn_type": "sqlite", "host": f"{tmp_path}/shop.db"}))
    numbers = "with recursive t(n) as (select 1 union all select n + 1 from t where n < {}) select n, 'a' from t"
    query, seen = refpass.output(SQLExecuteQueryOperator, min_rows=2), {}
    with airflow.dag() as dag:
        collect(seen, "one", query(task_id="one", conn_id="shop", sql=numbers.format(1000)).output)
        each = query.partial(task_id="each", conn_id="shop").expand(sql=[numbers.format(n) for n in (2, 1000)])
        collect(seen, "each", each.output)
        query(task_id="few", conn_id="shop", sql=numbers.format(1))
    run = airflow.run(dag)
    rows = [(n, "a") for n in range(1, 1001)]
    assert seen == {"one": rows, "each": [rows[:2], rows]}
    assert run.xcom("one")["row_count"] == 1000 and run.error("few").startswith("EmptyData")
    assert dag.get_task("one").task_type == "SQLExecuteQueryOperator"


def test_a_deferrable_operator_combines_inputs_and_output(tmp_path):
    seen = {}
    with airflow.dag() as dag:
        served = refpass.output(refpass.inputs(Waiting), uri=f"{tmp_path}/{{{{ ds }}}}.parquet")
        waited = served(task_id="wait", rows=refpass.task(task_id="rows")(lambda: [{"n": 1}])()).output
        collect(seen, "frame", waited), collect(seen, "path", waited["path"]), collect(seen, "own", waited["row_count"])
    airflow.run(dag).assert_green()
    assert (seen["frame"].n.tolist(), seen["path"], seen["own"]) == ([1], f"{tmp_path}/2026-01-31.parquet", "my own")


@pytest.fixture(scope="module")
def misplaced_outputs(module_base):
    stored, seen = refpass.output(min_rows=1)(records), {}
    external = {"python": sys.executable, "expect_airflow": False}
    with airflow.dag() as dag:
        PythonOperator(task_id="under_a_lambda", python_callable=lambda: refpass.output(min_rows=5)(records)())
        Calling(task_id="custom", python_callable=stored)
        ExternalPythonOperator(task_id="external", python_callable=stored, **external)
        refpass.task(task_id="checked_helper")(lambda: refpass.output(min_rows=5)(records)())()
        collect(seen, "a", PythonOperator(task_id="a", python_callable=refpass.output(lambda: records())).output)
        collect(seen, "b", refpass.output(Calling)(task_id="b", python_callable=records).output)
        collect(
            seen, "c", refpass.output(ExternalPythonOperator)(task_id="c", python_callable=records, **external).output
        )
    with module_base():
        return airflow.run(dag), seen


@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("under_a_lambda", "Move `output` to the task's own function"),
        ("custom", "refpass.output(Calling)"),
        ("external", "refpass.output(ExternalPythonOperator)"),
    ],
)
def test_output_that_cannot_store_is_an_error_with_advice(name, advice, misplaced_outputs):
    run, _ = misplaced_outputs
    assert advice in run.error(name)


@pytest.mark.parametrize("name", ["a", "b", "c"], ids=["under_a_lambda", "custom", "external"])
def test_the_advice_for_such_an_output_works(name, misplaced_outputs):
    _, seen = misplaced_outputs
    assert seen[name] == records()


def test_output_on_a_helper_of_a_served_task_still_checks(misplaced_outputs):
    run, _ = misplaced_outputs
    assert run.error("checked_helper").startswith("EmptyData: function 'records'")


def test_a_short_circuits_result_and_a_fan_in_that_is_passed_on_are_exact():
    seen = {}
    with airflow.dag() as dag:
        collect(seen, "circuit", refpass.output(task.short_circuit(records))())
        numbers = task(task_id="numbers")(lambda n: n).expand(n=[1, 2])
        collect(seen, "fan_in", refpass.output(task(task_id="relay")(lambda results: results))(numbers))
    airflow.run(dag).assert_green()
    assert seen == {"circuit": records(), "fan_in": [1, 2]}

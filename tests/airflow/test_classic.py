import datetime as dt
import sqlite3
from contextlib import closing

import pandas as pd
import pytest
from airflow.providers.amazon.aws.operators.s3 import S3CopyObjectOperator
from airflow.providers.common.sql.operators.sql import SQLExecuteQueryOperator

import refpass
from tests.rig import airflow
from tests.rig.airflow import BaseOperator, BranchPythonOperator, PythonOperator, task
from tests.rig.same import assert_same

pytestmark = pytest.mark.usefixtures("base")


def frame(rows=3):
    return pd.DataFrame({"id": range(rows)})


class Count(BaseOperator):
    template_fields = ("rows",)

    def __init__(self, rows, **options):
        super().__init__(**options)
        self.rows = rows

    def execute(self, context):
        return [type(self.rows).__name__, len(self.rows)]


def test_python_callables_push_and_pull_by_reference():
    seen = {}

    @refpass.output
    def push(ti):
        ti.xcom_push(key="orders", value=frame())
        ti.xcom_push("day", dt.date(2026, 1, 31))
        ti.xcom_push("count", 3)
        return frame(1)

    @refpass.inputs
    def pull(given, **context):
        ti = context["ti"]
        seen.update({key: ti.xcom_pull(task_ids="push", key=key) for key in ("orders", "day", "count")}, given=given)

    @refpass.output
    @refpass.inputs
    def choose(ti):
        return ["pull"] if len(ti.xcom_pull(task_ids="push", key="orders")) == 3 else []

    with airflow.dag() as dag:
        first = PythonOperator(task_id="push", python_callable=push)
        last = PythonOperator(task_id="pull", python_callable=pull, op_kwargs={"given": first.output})
        first >> BranchPythonOperator(task_id="choose", python_callable=choose) >> last
    run = airflow.run(dag).assert_green()
    assert_same(seen, {"orders": frame(), "day": dt.date(2026, 1, 31), "count": 3, "given": frame(1)})
    assert refpass.is_ref(run.xcom("push", "orders"))
    assert run.xcom("push", "count") == 3


def test_an_operator_with_inputs_gets_data_in_its_template_fields():
    with airflow.dag() as dag:
        counting = refpass.inputs(Count)
        counting(task_id="one", rows=refpass.task(frame)())
        counting.partial(task_id="each").expand(rows=refpass.task(task_id="chunks", chunk_rows=2)(frame)())
        counting(task_id="all", rows=refpass.task(task_id="mapped")(frame).expand(rows=[5]))
    run = airflow.run(dag).assert_green()
    counts = [run.xcom(name) for name in ("one", "each[0]", "each[1]", "all")]
    assert counts == [["DataFrame", 3], ["DataFrame", 2], ["DataFrame", 1], ["list", 1]]
    assert dag.get_task("one").task_type == "Count"


class Sizing(BaseOperator):
    """Its argument is no template field, and only its constructor sees it."""

    def __init__(self, rows, **options):
        super().__init__(**options)
        self.size = rows.shape[0]

    def execute(self, context):
        return self.size


def test_a_plain_operator_gets_data_in_its_fields_and_its_constructor():
    with airflow.dag() as dag:
        Count(task_id="count", rows=refpass.task(frame)())
        Sizing.partial(task_id="each").expand(rows=refpass.task(task_id="chunks", chunk_rows=2)(frame)())
    run = airflow.run(dag).assert_green()
    assert [run.xcom(name) for name in ("count", "each[0]", "each[1]")] == [["DataFrame", 3], 2, 1]


def test_a_querys_result_feeds_a_decorated_task_and_a_result_feeds_a_query(tmp_path, monkeypatch):
    monkeypatch.setenv("AIRFLOW_CONN_SHOP", f'{{"conn_type": "sqlite", "host": "{tmp_path}/shop.db"}}')
    with airflow.dag() as dag:
        query = SQLExecuteQueryOperator(task_id="query", conn_id="shop", sql="select 1, 'a' union select 2, 'b'")

        @refpass.task
        def summarize(rows: list):
            return {"text": "".join(row[1] for row in rows) * 2000}

        refpass.inputs(SQLExecuteQueryOperator)(
            task_id="insert",
            conn_id="shop",
            sql="create table t as select :text as text",
            parameters=summarize(query.output),
        )
    airflow.run(dag).assert_green()
    with closing(sqlite3.connect(tmp_path / "shop.db")) as db:
        assert db.execute("select text from t").fetchall() == [("ab" * 2000,)]


def test_bucket_and_key_feed_an_s3_operator_and_the_value_is_one_file(s3, monkeypatch):
    monkeypatch.setenv("AIRFLOW_CONN_LAKE", s3.connection())
    with airflow.dag() as dag:
        made = refpass.task(s3.uri, conn_id="lake")(frame)(3_000_000)
        S3CopyObjectOperator(
            task_id="copy",
            aws_conn_id="lake",
            source_bucket_name=made["bucket"],
            source_bucket_key=made["key"],
            dest_bucket_name=made["bucket"],
            dest_bucket_key="copy.parquet",
        )
        made >> task(task_id="say")(lambda text: text)(f"{made['row_count']} rows")
    run = airflow.run(dag).assert_green()
    assert len(pd.read_parquet(f"{s3.uri}/copy.parquet", storage_options=s3.options)) == 3_000_000
    assert run.xcom("say") == "3000000 rows"
    assert {key for name, key in run.xcoms() if name == "frame"} == {"return_value", "bucket", "key", "row_count"}


def test_a_path_is_given_even_for_a_small_value_and_a_local_disk_has_no_bucket():
    with airflow.dag() as dag:
        read = task(lambda path: open(path).read())  # noqa: SIM115
        read.override(task_id="read")(refpass.task(task_id="small")(lambda: [1, 2])()["path"])
        read.override(task_id="never")(refpass.task(frame)()["bucket"])
    run = airflow.run(dag)
    assert run.xcom("read") == "[1,2]"
    assert "has no bucket" in run.error("frame")

"""Each way to ask for the reference in place of the data."""

import json
from decimal import Decimal
from pathlib import Path
from typing import Annotated

import pandas as pd
import pytest

import refpass
from refpass.airflow import metadata_db
from tests.rig import airflow
from tests.rig.airflow import TriggerDagRunOperator, task
from tests.rig.same import assert_same

pytestmark = pytest.mark.usefixtures("base")
FRAME = pd.DataFrame({"id": [1, 2], "cents": [5, 6]})


def producer(value, task_id="make", **options):
    return refpass.task(task_id=task_id, **options)(lambda: value)()


def test_the_row_holds_the_reference_in_its_class():
    with airflow.dag() as dag:
        producer(FRAME)
    row = airflow.run(dag).assert_green().rows()["make", "return_value"]
    assert (row["__classname__"], row["__version__"], row["__data__"]["row_count"]) == ("refpass.Stored", 3, 2)
    assert_same([refpass.load(row), refpass.load(json.dumps(row))], [FRAME, FRAME])


def test_one_plain_task_takes_a_result_as_reference_as_data_and_in_part():
    seen = []

    def take(ref: refpass.Ref, data, part: Annotated[pd.DataFrame, refpass.Read(columns=["id"])]):
        seen.extend([ref["row_count"], data, part])

    with airflow.dag() as dag:
        task(take)(*[producer(FRAME)] * 3)
    airflow.run(dag).assert_green()
    assert_same(seen, [2, FRAME, FRAME[["id"]]])


@pytest.mark.parametrize("value", [[1, 2], Decimal("1.10")], ids=str)
def test_a_small_value_has_a_reference_too(value):
    seen = []

    def take(ref: refpass.Ref):
        seen.extend(refpass.load(each) for each in (ref, refpass.pull_reference("make")) if Path(each["path"]).exists())

    with airflow.dag() as dag:
        task(take)(producer(value))
    airflow.run(dag).assert_green()
    assert_same(seen, [value, value])


def test_a_plain_task_takes_the_references_of_a_fan_in():
    def take(refs: list[refpass.Ref]):
        pulled = refpass.pull_reference(task_ids="each")
        return [[ref["row_count"] for ref in each] for each in (refs, pulled)]

    with airflow.dag() as dag:
        task(take)(refpass.task(task_id="each")(lambda n: FRAME[:n]).expand(n=[2, 1]))
    assert airflow.run(dag).assert_green().xcom("take") == [[2, 1], [2, 1]]


@pytest.mark.parametrize("decorator", [task, refpass.task], ids=["plain", "decorated"])
def test_pull_reference_reads_nothing_and_takes_the_arguments_of_xcom_pull(decorator):
    def take():
        Path(refpass.pull_reference("make", key="extra")["path"]).unlink()
        found = refpass.pull_reference(task_ids=["make"], key="extra")
        return [found[0]["row_count"], refpass.pull_reference("make", key="absent")]

    with airflow.dag() as dag:
        refpass.task(task_id="make")(lambda ti: ti.xcom_push("extra", FRAME))() >> decorator(take)()
    assert airflow.run(dag).assert_green().xcom("take") == [2, None]


def test_pull_reference_needs_a_task():
    with pytest.raises(refpass.ConfigError, match="needs a running task"):
        refpass.pull_reference("make")


def test_loading_what_is_data_already_names_the_way_to_the_reference():
    with airflow.dag() as dag:
        task(task_id="take")(lambda pulled: refpass.load(pulled))(producer(FRAME))
    assert "refpass.pull_reference" in airflow.run(dag).error("take")


def test_a_reference_that_a_plain_task_returns_stays_a_dict():
    def relay(ref: refpass.Ref):
        return ref

    with airflow.dag() as dag:
        task(task_id="take")(lambda given: given["row_count"])(task(relay)(producer(FRAME)))
    assert airflow.run(dag).assert_green().xcom("take") == 2


@pytest.mark.skipif(airflow.VERSION < (3, 0), reason="2.x looks for the other DAG in a file")
def test_a_triggered_runs_conf_has_the_reference_of_a_table_and_other_values_themselves():
    names = [f"name {n}" for n in range(500)]
    with airflow.dag() as child:
        task(task_id="unused")(lambda: 1)()
    airflow.run(child)
    with airflow.dag() as dag:
        conf = {"table": producer(FRAME), "names": producer(names, "names")}
        TriggerDagRunOperator(task_id="trigger", trigger_dag_id=child.dag_id, conf=conf)
    run = airflow.run(dag).assert_green()
    with metadata_db.connect() as db:
        *_, (given,) = db.rows("SELECT conf FROM dag_run WHERE dag_id = :dag ORDER BY id", dag=child.dag_id)
    assert json.loads(given) == {"table": run.xcom("make"), "names": names}


def test_a_generator_of_references_passes_their_data_on():
    def not_empty(parts: list[refpass.Ref]):
        yield from (part for part in parts if part["row_count"])

    def total(rows: pd.DataFrame):
        return int(rows.n.sum())

    with airflow.dag() as dag:
        parts = refpass.task(task_id="part")(lambda rows: pd.DataFrame({"n": [1] * rows})).expand(rows=[0, 2, 3])
        refpass.task(total)(refpass.task(not_empty)(parts))
    assert airflow.run(dag).assert_green().xcom("total") == 5

"""A result's keys and its whole have the same data, however large it is and whatever it holds."""

import io
from collections import OrderedDict
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pytest

import refpass
from tests.airflow.test_previous import run
from tests.rig import airflow
from tests.rig.airflow import task

pytestmark = pytest.mark.usefixtures("base")
FRAME = pd.DataFrame({"n": [1, 2, 3]})
BESIDE = {
    "nothing": {},
    "a long list": {"ids": list(range(1000))},
    "much text": {"a": "x" * 1500, "b": "y" * 1500},
    "what XCom would change": {"settings": OrderedDict(a=1), "pair": ((1, 2), 3)},
}


def streams():
    return {
        "reader": pa.Table.from_pandas(FRAME).to_reader(),
        "generator": ({"n": n} for n in range(3)),
        "file": io.BufferedReader(io.BytesIO(b"abc")),
    }


def sizes(reader, generator, file):
    return [len(reader), len(generator), file.stat().st_size]


def read_both_ways(result):
    task(task_id="whole")(lambda given: sizes(*(given[key] for key in streams())))(result)
    task(task_id="by_key")(sizes)(*(result[key] for key in streams()))


@pytest.mark.parametrize("beside", BESIDE)
def test_a_stream_in_a_dict_is_whole_under_its_key_too(beside):
    with airflow.dag() as dag:
        read_both_ways(refpass.task(task_id="make")(lambda: streams() | BESIDE[beside])())
    done = airflow.run(dag).assert_green()
    assert done.xcom("whole") == done.xcom("by_key") == [3, 3, 3]


def test_so_it_is_under_enable():
    with airflow.dag() as dag:
        read_both_ways(task(task_id="make", multiple_outputs=True)(streams)())
        refpass.enable()
    done = airflow.run(dag).assert_green()
    assert done.xcom("whole") == done.xcom("by_key") == [3, 3, 3]


@pytest.mark.parametrize("beside", BESIDE)
def test_row_count_counts_only_the_tables(beside):
    with airflow.dag() as dag:
        result = refpass.task(task_id="make")(lambda: {"orders": FRAME} | BESIDE[beside])()
        task(task_id="echo")(lambda rows: rows)(result["row_count"])
    assert airflow.run(dag).assert_green().xcom("echo") == 3


def test_a_key_that_a_generator_pushes_at_its_end_wins():
    def pages(ti=None):
        yield FRAME
        ti.xcom_push("row_count", 999)

    with airflow.dag() as dag:
        task(task_id="echo")(lambda rows: rows)(refpass.task(pages)()["row_count"])
    assert airflow.run(dag).assert_green().xcom("echo") == 999


def test_a_file_is_whole_after_a_check_and_a_push_have_read_it():
    def export(ti=None):
        ti.xcom_push("copy", file := io.BufferedReader(io.BytesIO(b"%PDF-1.7")))
        return file

    with airflow.dag() as dag:
        refpass.task(check=lambda file: file.read(4) == b"%PDF")(export)()
    done = airflow.run(dag).assert_green()
    assert [Path(done.xcom("export", key)["path"]).read_bytes() for key in ("copy", "return_value")] == [
        b"%PDF-1.7"
    ] * 2


@pytest.mark.parametrize("rows", [0, 3])
def test_min_rows_holds_for_a_stream_in_a_dict(rows):
    with airflow.dag() as dag:
        refpass.task(task_id="make", min_rows=2)(lambda: {"rows": iter([FRAME[:rows]]), "day": "Monday"})()
    assert airflow.run(dag).states["make"] == ("success" if rows else "failed")


def watermarks(dag_run=None) -> dict:
    """On the first day each key gets an XCom, and from then on there are too many."""
    return {f"table_{n}": f"day {dag_run.conf['day']} " + "." * 20 for n in range(99 + dag_run.conf["day"])}


@pytest.mark.parametrize("is_the_same_dag", [True, False])
def test_previous_finds_a_key_of_a_dict_that_has_grown(is_the_same_dag):
    def mark(earlier: str | None):
        return earlier and earlier[:5]

    with airflow.dag() as producer:
        refpass.task(keep=5)(watermarks)()
    with producer if is_the_same_dag else airflow.dag() as reader:
        refpass.task(mark)(refpass.previous("watermarks", key="table_1", dag_id=producer.dag_id))
    run(producer, 1), run(producer, 2)
    assert run(reader, 3).assert_green().xcom("mark") == "day 2"


def test_a_pull_from_several_tasks_finds_it_too():
    with airflow.dag() as dag:
        results = [
            refpass.task(watermarks)(),
            refpass.task(task_id="few", multiple_outputs=True)(lambda: {"table_1": "own"})(),
        ]
        results >> task(task_id="pull")(lambda ti: list(ti.xcom_pull(["few", "watermarks"], key="table_1")))()
    assert run(dag, 2).assert_green().xcom("pull") == ["own", "day 2 " + "." * 20]


@pytest.mark.parametrize(
    "empty", [lambda: io.BufferedReader(io.BytesIO()), lambda: {"rows": iter([])}], ids=["file", "stream"]
)
def test_too_few_rows_leave_the_earlier_file_at_a_fixed_path(empty, tmp_path):
    (earlier := tmp_path / "orders.jsonl").write_text("yesterday")
    with airflow.dag() as dag:
        refpass.task(str(earlier), task_id="make", min_rows=1)(empty)()
    assert "min_rows is 1" in airflow.run(dag).error("make")
    assert earlier.read_text() == "yesterday"

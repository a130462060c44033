"""Lazy tables and pandera's annotations, in real tasks."""

from collections.abc import Iterator

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import refpass
from tests.rig import airflow
from tests.rig.airflow import task

pytestmark = pytest.mark.usefixtures("base")


def test_a_fan_in_and_earlier_runs_can_be_lazy():
    with airflow.dag() as dag:

        @refpass.task
        def merge(new: pl.LazyFrame, so_far: pl.LazyFrame | None) -> pl.LazyFrame:
            return new if so_far is None else pl.concat([so_far, new])

        @refpass.task
        def count(batches: pa.RecordBatchReader):
            return batches.read_all()["n"].to_pylist()

        each = refpass.task(task_id="each")(lambda n: pd.DataFrame({"n": [n]})).expand(n=[1, 2])
        count(merge(each, refpass.previous("merge")))
    airflow.run(dag, airflow.DAY.replace(day=1)).assert_green()
    assert airflow.run(dag).assert_green().xcom("count") == [1, 2, 1, 2]


def test_a_query_on_an_argument_outlives_a_function_that_does_not_store_it():
    with airflow.dag() as dag:

        @task
        @refpass.inputs
        def double(frame: pl.LazyFrame):
            return frame.select(pl.col("n") * 2)

        doubled = double(refpass.task(task_id="make")(lambda: [{"n": 4}])())
        task(task_id="take")(lambda query: query.collect().item())(doubled)
        refpass.enable()
    assert airflow.run(dag).assert_green().xcom("take") == 8


def test_a_check_sees_all_rows_of_a_large_query(monkeypatch):
    monkeypatch.setattr("refpass.values.kinds.polars.PIECE_BYTES", 1000)

    def is_unique(query):
        return query.select(pl.col("n").is_unique().all()).collect().item()

    with airflow.dag() as dag:
        checked = refpass.task(task_id="make", check=is_unique)
        checked(lambda last: pl.LazyFrame({"n": [*range(300_000), last]})).expand(last=[-1, 0])
    run = airflow.run(dag)
    assert run.xcom("make[0]")["row_count"] == 300_001 and run.error("make[1]").startswith("CheckFailed")


def test_an_argument_that_is_no_table_fails_its_task():
    with airflow.dag() as dag:

        @refpass.task
        def take(orders: pd.DataFrame): ...

        take(task(task_id="ids")(lambda: [1842])())
    assert "is not a record" in airflow.run(dag).error("take")


@pytest.fixture(params=["pandas", "polars", "lazy"])
def orders(request):
    """pandera's annotation, and a function that makes such a table."""
    library = "pandas" if request.param == "pandas" else "polars"
    pandera, typing = (pytest.importorskip(f"pandera.{name}") for name in (library, f"typing.{library}"))

    class Orders(pandera.DataFrameModel):
        cents: int = pandera.Field(ge=0)

    make = {"pandas": pd.DataFrame, "polars": pl.DataFrame, "lazy": pl.LazyFrame}[request.param]
    hint = typing.LazyFrame[Orders] if request.param == "lazy" else typing.DataFrame[Orders]
    return hint, lambda cents: make({"cents": [cents]})


def test_pandera_validates_arguments_results_and_streams(orders):
    hint, make = orders
    with airflow.dag() as dag:

        @refpass.task
        def promise(cents) -> hint:
            return make(cents)

        @refpass.task
        def pair(cents) -> tuple[int, hint]:
            return 1, make(cents)

        @refpass.task
        def stream(cents) -> Iterator[hint]:
            yield from map(make, [1, cents])

        @refpass.task
        def take(table: hint):
            return type(table) is type(make(0))

        for each in (promise, pair, stream):
            each.expand(cents=[5, -5])
        take.expand(table=refpass.task(task_id="records")(lambda: [[{"cents": 5}], [{"cents": -5}]])())
    run = airflow.run(dag)
    for name in ("promise", "pair", "stream", "take"):
        assert run.states[f"{name}[0]"] == "success" and "is not a valid Orders" in run.error(f"{name}[1]")
    assert run.xcom("take[0]") is True


def test_a_table_of_panderas_own_class_is_stored(orders, through):
    hint, make = orders
    assert through(hint({"cents": [5]}), list[dict]) == [{"cents": 5}]
    assert type(through(hint({"cents": [5]}))) is type(make(0))

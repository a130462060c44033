"""A task's function, when something other than Airflow calls it: a retry decorator, or a unit test."""

import dataclasses
from collections.abc import AsyncIterator, Iterator
from pathlib import Path
from typing import Annotated

import pandas as pd
import pytest
import tenacity

import refpass
from tests.rig import airflow

pytestmark = pytest.mark.usefixtures("base")
ROWS = [{"id": n} for n in range(5)]
retried = tenacity.retry(stop=tenacity.stop_after_attempt(2), reraise=True)


def failing_once():
    failures = [ConnectionError("the warehouse is away")]

    def insert(row):
        if row["id"] == 2 and failures:
            raise failures.pop()
        return row["id"]

    return insert


def test_a_retried_function_reads_its_stream_from_the_start():
    insert, insert_too = failing_once(), failing_once()

    @retried
    def load(rows: Iterator[dict]):
        first = next(rows)  # a second loop in one call goes on where the first stopped
        return [first["id"], *map(insert, rows)]

    @retried
    def nested(streams: dict[str, Iterator[dict]]):
        return [insert_too(row) for row in streams["rows"]]

    with airflow.dag() as dag:
        rows = refpass.task(task_id="rows")(lambda: iter(ROWS))()
        refpass.task(load)(rows)
        refpass.task(nested)({"rows": rows})
    run = airflow.run(dag).assert_green()
    assert run.xcom("load") == run.xcom("nested") == [0, 1, 2, 3, 4]


@pytest.mark.skipif(airflow.VERSION < (3, 2), reason="async tasks need Airflow 3.2")
def test_so_does_an_async_one():
    insert = failing_once()

    @retried
    async def load(rows: AsyncIterator[dict]):
        return [insert(row) async for row in rows]

    with airflow.dag() as dag:
        refpass.task(load)(refpass.task(task_id="rows")(lambda: iter(ROWS))())
    assert airflow.run(dag).assert_green().xcom("load") == [0, 1, 2, 3, 4]


@dataclasses.dataclass
class Order:
    id: int


def pages():
    yield ROWS[:2]
    yield ROWS[2:]


def frames():
    yield from map(pd.DataFrame, pages())


def records():
    return ROWS


def as_frame(rows: pd.DataFrame):
    return rows.id.tolist()


def as_models(rows: list[Order]):
    return [row.id for row in rows]


def as_stream(rows: Iterator[dict]):
    return [row["id"] for row in rows]


def some(rows: Annotated[pd.DataFrame, refpass.Read(filters=[("id", "<", 2)])]):
    return rows.id.tolist()


def as_file(rows: Path):
    return rows.suffix


def unannotated(rows):
    return type(rows).__name__


@pytest.mark.parametrize("produce", [pages, frames, records])
def test_a_function_takes_what_another_returned_as_it_does_in_a_run(produce):
    producer = refpass.task(produce)
    consumers = list(map(refpass.task, [as_frame, as_models, as_stream, some, as_file, unannotated]))
    with airflow.dag() as dag:
        result = producer()
        for consumer in consumers:
            consumer(result)
    run = airflow.run(dag).assert_green()
    for consumer in consumers:
        assert consumer.function(producer.function()) == run.xcom(consumer.function.__name__)


def test_a_unit_test_meets_the_refusal_that_a_run_would():
    with pytest.raises(refpass.LossyValue, match="register"):
        refpass.task(unannotated).function(refpass.task(task_id="odd")(lambda: [object()]).function())


def test_a_value_that_a_test_wrote_itself_is_passed_as_it_is():
    mine = [object()]
    assert refpass.task(task_id="same")(lambda rows: rows).function(mine) is mine


def test_two_consumers_get_all_of_one_generator():
    rows = refpass.task(task_id="rows")(lambda: (row for row in ROWS)).function()
    count = refpass.task(task_id="count")(lambda rows: len(rows)).function
    assert [count(rows), count(rows)] == [5, 5]


@pytest.mark.parametrize("container", [list, iter])
def test_read_selects_from_a_stream_that_a_test_wrote(container):
    @refpass.task
    def ids(tables: Annotated[Iterator[pd.DataFrame], refpass.Read(filters=[("id", ">", 2)])]):
        return [each for table in tables for each in table.id]

    assert ids.function(container([pd.DataFrame(ROWS)])) == [3, 4]


def test_a_sample_file_becomes_the_annotated_table(tmp_path):
    @refpass.task
    def count(rows: pd.DataFrame):
        return len(rows)

    pd.DataFrame(ROWS).to_parquet(tmp_path / "rows.parquet")
    assert count.function(tmp_path / "rows.parquet") == 5

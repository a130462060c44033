"""Results that are computed while they are stored: DuckDB's relations, and readers of chunks."""

import datetime as dt
import io
import sqlite3
from contextlib import closing

import pandas as pd
import pytest

import refpass

duckdb = pytest.importorskip("duckdb")


@pytest.mark.parametrize(
    "cell", ["'12:00:00+02'::TIMETZ", "'101'::BIT", "123::VARINT", "1::UHUGEINT", "{'bits': ['1'::BIT]}"]
)
def test_a_type_that_arrow_would_change_is_refused_and_the_advised_cast_works(cell, through):
    with pytest.raises(refpass.LossyValue, match=r"column 'x'.*VARCHAR"):
        through(duckdb.sql(f"SELECT {cell} AS x"))
    as_text = duckdb.sql(f"SELECT CAST({cell} AS VARCHAR) AS x")
    assert through(as_text, list[str]) == list(as_text.fetchall()[0])


@pytest.mark.parametrize(
    "spans", [[dt.timedelta(days=400_000, microseconds=1), None, dt.timedelta(hours=-30)], [None], []], ids=len
)
def test_an_interval_is_a_duration(spans, through):
    relation = duckdb.sql("SELECT unnest(CAST(? AS INTERVAL[])) AS took", params=[spans])
    assert through(relation, list[dt.timedelta]) == spans


def test_an_interval_of_months_is_refused(through):
    with pytest.raises(refpass.LossyValue, match=r"column 'x'.*no fixed length"):
        through(duckdb.sql("SELECT INTERVAL 1 MONTH AS x"))


def test_an_enum_keeps_its_order(through):
    relation = duckdb.sql("SELECT CAST(unnest(['low', 'high']) AS ENUM ('low', 'high')) AS level")
    assert through(relation, list[str], filters=[("level", ">", "low")]) == ["high"]


def test_categories_without_an_order_get_none(through):
    relation = duckdb.sql("SELECT CAST('north' AS ENUM ('north', 'south')) AS shop")
    assert not through(relation, pd.DataFrame).shop.cat.ordered


def test_two_relations_of_one_connection(through):
    numbers = duckdb.sql("SELECT range AS n FROM range(200000)")
    found = through({"even": numbers.filter("n % 2 = 0"), "odd": numbers.filter("n % 2 = 1")})
    assert [table["n"].to_pylist() for table in found.values()] == [list(range(n, 200_000, 2)) for n in (0, 1)]


def test_two_generators_may_use_the_tasks_own_connection(through):
    with closing(sqlite3.connect(":memory:")) as connection:

        def rows(number):
            yield from ({"n": n} for (n,) in connection.execute("SELECT ?", [number]))

        assert through({"a": rows(1), "b": rows(2)}) == {"a": [{"n": 1}], "b": [{"n": 2}]}


@pytest.mark.parametrize(
    "reader",
    [
        lambda: pd.read_csv(io.StringIO("n\n1\n2\n"), chunksize=1),
        lambda: pd.read_json(io.StringIO('{"n": 1}\n{"n": 2}\n'), lines=True, chunksize=1),
    ],
    ids=["csv", "json"],
)
def test_a_reader_of_chunks_is_a_stream_of_frames(reader, through):
    with reader() as chunks:
        assert through(chunks).n.tolist() == [1, 2]

"""Whatever a plain task passes, and more."""

import dataclasses
import datetime as dt
import enum
import json
import sqlite3
from collections import defaultdict, deque, namedtuple
from collections.abc import Iterator
from contextlib import closing
from fractions import Fraction
from pathlib import Path
from types import MappingProxyType
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.dataset
import pytest
import sqlalchemy as sa

import refpass
from tests.rig import airflow, database
from tests.rig.same import assert_same

FRAME = pd.DataFrame({"n": [1, 2]})
QUERY = "select 1 as id, 'a' as name union all select 2, null"
RECORDS = [{"id": 1, "name": "a"}, {"id": 2, "name": None}]


class Status(enum.Enum):
    PAID = "paid"


class Row(NamedTuple):
    id: int
    status: Status


class Splits(NamedTuple):
    train: pd.DataFrame
    seed: int


@dataclasses.dataclass
class Trained:
    splits: Splits
    weights: np.ndarray
    report: Path
    status: Status


class Plain(dict):
    pass


class Text(str):
    __slots__ = ()


@pytest.mark.parametrize(
    "value",
    [defaultdict(list, a=[1]), defaultdict(None), deque([1, FRAME], 2), range(1, 9, 2), Fraction(1, 3)],
    ids=lambda value: type(value).__name__,
)
def test_it_comes_back_as_itself(value, through):
    back = through([value])[0]
    assert (type(back), repr(back)) == (type(value), repr(value)) == (type(through(value)), repr(through(value)))


@pytest.mark.parametrize(
    ("value", "plain"),
    [
        (Plain(a=1), {"a": 1}),
        (Text("a"), "a"),
        (type("Items", (list,), {})([1]), [1]),
        (memoryview(b"ab"), b"ab"),
        ({"a": 1}.items(), [("a", 1)]),
        (MappingProxyType({"a": 1}), {"a": 1}),
        (defaultdict(lambda: 0, a=1), {"a": 1}),
    ],
    ids=lambda value: type(value).__name__,
)
def test_it_comes_back_as_its_plain_type(value, plain, through):
    assert_same([through(value), through({"deep": [value]})], [plain, {"deep": [plain]}])


def test_state_of_its_own_is_never_dropped(through):
    value = Plain(a=1)
    value.source = "crm"
    with pytest.raises(refpass.LossyValue, match=r"refpass\.register"):
        through(value)


def test_a_model_may_hold_tables_arrays_and_paths(through, tmp_path):
    (report := tmp_path / "report.txt").write_text("fine")
    back = through(Trained(Splits(FRAME, 7), np.arange(3), report, Status.PAID), Trained)
    assert_same([back.splits, back.weights, back.status], [Splits(FRAME, 7), np.arange(3), Status.PAID])
    assert back.report != report and back.report.read_text() == "fine"
    assert_same(through(Plain(train=FRAME)), {"train": FRAME})


def test_a_path_in_a_pydantic_model_is_only_a_name(through):
    pydantic = pytest.importorskip("pydantic")
    model = pydantic.create_model("Job", folder=(Path, ...))
    assert through(model(folder="/absent"), model).folder == Path("/absent")


def test_tuples_become_the_table_that_is_asked_for(through):
    assert through([(1, "a"), (2, None)], pd.DataFrame)[0].tolist() == [1, 2]
    assert through([namedtuple("Row", "id name")(1, "a")], pa.Table).to_pylist() == RECORDS[:1]
    with pytest.raises(refpass.LossyValue, match="differ in their lengths"):
        through([(1,), (1, 2)], pd.DataFrame)


@pytest.fixture
def sqlite():
    with closing(sqlite3.connect(":memory:")) as connection:
        connection.row_factory = sqlite3.Row
        yield connection


@pytest.mark.parametrize("exact", [True, False])
def test_rows_of_sqlite(exact, sqlite, through):
    assert_same(through(sqlite.execute(QUERY).fetchall(), exact=exact), RECORDS)


def test_a_cursor_of_sqlite(sqlite, through):
    assert_same(through(sqlite.execute(QUERY)), RECORDS)


def test_rows_with_two_columns_of_one_name_are_refused(sqlite, through):
    with pytest.raises(refpass.LossyValue, match="two columns of one name"):
        through(sqlite.execute("select 1 as a, 2 as a").fetchall())


def test_rows_of_sqlalchemy(through):
    with sa.create_engine("sqlite://").connect() as connection:
        rows = connection.execute(sa.text(QUERY)).fetchall()
        assert [row._asdict() for row in through(rows)] == through(rows, pa.Table).to_pylist() == RECORDS


def test_mappings_of_sqlalchemy(through):
    with sa.create_engine("sqlite://").connect() as connection:
        assert_same(through(connection.execute(sa.text(QUERY)).mappings().all()), RECORDS)


@pytest.mark.parametrize("factory", ["RealDictCursor", "DictCursor", "NamedTupleCursor"])
def test_rows_of_psycopg2(factory, through, postgres_server):
    import psycopg2.extras

    query = "select 1 as id, now() as at, 1.50 as price, 'ab'::bytea as raw"
    with closing(psycopg2.connect(database.create(postgres_server).replace("+psycopg2", ""))) as connection:
        cursor = connection.cursor(cursor_factory=getattr(psycopg2.extras, factory))
        cursor.execute(query)
        (row,) = cursor.fetchall()
        record = row._asdict() if hasattr(row, "_asdict") else dict(row)
        (back,) = through([row])
        assert (back._asdict() if hasattr(back, "_asdict") else back) == record | {"raw": b"ab"}


BOTO = """
import boto3, refpass, sys
client = boto3.client("s3", endpoint_url=sys.argv[3])
client.put_object(Bucket=sys.argv[1], Key="a", Body=b"body")
listing, answer = client.list_objects_v2(Bucket=sys.argv[1]), client.get_object(Bucket=sys.argv[1], Key="a")
assert refpass.load(refpass.save(listing, sys.argv[2])) == listing
back = refpass.load(refpass.save(answer, sys.argv[2]))
assert (back["Body"].read_bytes(), back["LastModified"]) == (b"body", answer["LastModified"])
"""


@pytest.mark.parametrize("zone", ["UTC", "Europe/London", "America/New_York"])
def test_a_boto3_response_on_a_worker_in_any_zone(zone, s3, tmp_path):
    arguments = [s3.uri.removeprefix("s3://"), tmp_path, s3.options["endpoint_url"]]
    assert airflow.command("python", "-c", BOTO, *arguments, env=s3.env | {"TZ": zone}).returncode == 0


def test_the_workers_own_zone_keeps_its_offset(through):
    from dateutil.tz import tzlocal

    moment = dt.datetime(2026, 7, 1, tzinfo=tzlocal())
    assert through([moment])[0].isoformat() == moment.isoformat()


@pytest.mark.parametrize("rows", [0, 2])
@pytest.mark.parametrize("exact", [True, False])
@pytest.mark.parametrize("source", ["query", "reader", "dataset"])
def test_a_query_or_a_reader_is_a_stream_of_arrow_tables(source, rows, exact, through):
    duckdb = pytest.importorskip("duckdb")
    table = pa.Table.from_pylist(RECORDS)[:rows]
    make = {"query": duckdb.from_arrow, "reader": pa.Table.to_reader, "dataset": pyarrow.dataset.dataset}[source]
    assert through(make(table), exact=exact).equals(table)
    assert pa.concat_tables(through({"t": make(table)}, dict[str, Iterator[pa.Table]])["t"]).equals(table)


def test_a_value_has_the_oldest_version_that_can_hold_it(tmp_path):
    values = [RECORDS, [Status.PAID], [range(3)], pd.DataFrame({"cell": [Fraction(1, 3)]})]
    assert [refpass.save(value, tmp_path)["refpass"] for value in values] == [1, 3, 2, 2]
    assert json.loads(Path(refpass.save([Row(1, Status.PAID)], tmp_path, exact=False)["path"]).read_text()) == [
        {"id": 1, "status": "paid"}
    ]

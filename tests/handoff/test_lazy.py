"""Tables for other engines: lazy arguments, one plain file, and a query as a result."""

import datetime as dt
import json
from collections.abc import Iterator
from decimal import Decimal
from pathlib import Path
from typing import Annotated

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet as pq
import pytest

import refpass
from refpass.values.kinds import polars as polars_kind
from tests.rig.same import assert_same
from tests.rig.samples import table_with_late_gaps

pl = pytest.importorskip("polars")
LEVELS = ["low", "mid", "high"]


def records_of_a_relation(relation):
    return [dict(zip(relation.columns, row, strict=True)) for row in relation.fetchall()]


@pytest.fixture(params=["polars", "duckdb", "dataset", "reader"])
def engine(request):
    """The annotation, and how to get the records of such an argument."""
    if request.param == "duckdb":
        return pytest.importorskip("duckdb").DuckDBPyRelation, records_of_a_relation
    return {
        "polars": (pl.LazyFrame, lambda found: found.collect().to_dicts()),
        "dataset": (pyarrow.dataset.Dataset, lambda found: found.to_table().to_pylist()),
        "reader": (pa.RecordBatchReader, lambda found: found.read_all().to_pylist()),
    }[request.param]


@pytest.fixture
def duckdb():
    return pytest.importorskip("duckdb")


ROWS = [
    {"id": 1, "amount": Decimal("9.5"), "took": dt.timedelta(seconds=3), 'a "b"': "x", "user": {"a": 1, "b": None}},
    {"id": 2, "amount": Decimal("10.25"), "took": None, 'a "b"': None, "user": {"a": 2, "b": "y"}},
]
SOURCES = {
    "frame": lambda: pd.DataFrame(ROWS),
    "named index": lambda: pd.DataFrame(ROWS).set_index("id"),
    "records": lambda: ROWS,
    "stream of records": lambda: iter([ROWS[:1], ROWS[1:]]),
    "stream of frames": lambda: (pd.DataFrame([row]) for row in ROWS),
    "polars": lambda: pl.DataFrame(ROWS),
}


@pytest.mark.parametrize("source", SOURCES)
def test_a_lazy_argument_has_the_rows(source, engine, through):
    annotation, records = engine
    found = through(SOURCES[source](), annotation)
    assert isinstance(found, annotation) and records(found) == ROWS


def test_several_results_get_one_schema(engine, tmp_path):
    results = [[{"n": 1}], pd.DataFrame({"n": [2.5], "late": ["x"]}), pa.table({"n": pa.nulls(1)})]
    found = refpass.load([refpass.save(each, tmp_path) for each in results], engine[0])
    assert engine[1](found) == [{"n": 1, "late": None}, {"n": 2.5, "late": "x"}, {"n": None, "late": None}]


@pytest.mark.parametrize(("least", "expected"), [(2, [{"id": 2}]), (3, [])])
def test_read_selects_for_a_lazy_argument(least, expected, engine, through):
    found = through(pd.DataFrame(ROWS), engine[0], columns=["id"], filters=[("id", ">=", least)])
    assert engine[1](found) == expected


def test_the_temporary_folder_may_have_the_name_of_a_pattern(engine, through, tmp_path, monkeypatch):
    (folder := tmp_path / "tmp[1]*").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(folder))
    annotation, records = engine
    assert records(through([{"id": 1}], annotation)) == [{"id": 1}]


def test_min_rows_counts_a_lazy_arguments_rows(engine, through):
    with pytest.raises(refpass.EmptyData, match="it has 2 rows"):
        through(ROWS, Annotated[engine[0], refpass.Read(min_rows=3)])


@pytest.mark.parametrize("holder", [list, Iterator])
def test_each_table_of_a_list_or_a_stream_can_be_lazy(holder, engine, through):
    hint = holder[engine[0]]
    assert list(map(engine[1], through((pd.DataFrame([row]) for row in ROWS), hint))) == [ROWS[:1], ROWS[1:]]


def test_a_damaged_part_fails_before_the_engine_sees_a_row(engine, tmp_path):
    ref = refpass.save(iter([pd.DataFrame(ROWS)] * 3), tmp_path)
    last = Path(ref["path"], "part-00002.parquet")
    last.write_bytes(last.read_bytes().replace(b"x", b"z"))
    with pytest.raises(refpass.CorruptData):
        refpass.load(ref, engine[0])


def test_a_scan_does_not_follow_a_file_that_is_replaced(engine, tmp_path):
    found = refpass.load(refpass.save([{"n": 1}], tmp_path / "a.parquet"), engine[0])
    refpass.save([{"n": 2}], tmp_path / "a.parquet")
    assert engine[1](found) == [{"n": 1}]


@pytest.mark.parametrize("as_file", [False, True])
def test_a_column_without_a_single_type_is_named(as_file, engine, through):
    hint = Path if as_file else engine[0]
    with pytest.raises(refpass.LossyValue, match="column 'code'"):
        through(pd.DataFrame({"code": [1, "A7"]}), hint)


@pytest.mark.parametrize("library", ["pandas", "arrow", "polars"])
def test_ordered_categories_keep_their_order(library, through, duckdb):
    frame = pd.DataFrame({"level": pd.Categorical(["high", "mid"], LEVELS, ordered=True)})
    as_polars = pl.DataFrame({"level": pl.Series(["high", "mid"], dtype=pl.Enum(LEVELS))})
    value = {"pandas": frame, "arrow": pa.Table.from_pandas(frame), "polars": as_polars}[library]
    assert through(value, pl.DataFrame)["level"].max() == "high"
    assert through(value, pl.LazyFrame).max().collect().item() == "high"
    assert through(value, pd.DataFrame).level.max() == "high"
    assert through(value, duckdb.DuckDBPyRelation).max("level").fetchall() == [("high",)]


def test_an_order_that_polars_cannot_keep_is_refused(through):
    with pytest.raises(refpass.LossyValue, match="'stars' has ordered categories"):
        through(pd.DataFrame({"stars": pd.Categorical([5, 1], [5, 3, 1], ordered=True)}), pl.DataFrame)


def test_duckdb_is_not_given_what_it_would_round(through, duckdb):
    with pytest.raises(refpass.LossyValue, match="column 'at': DuckDB would round"):
        through(pa.table({"at": pa.array([1], pa.timestamp("ns", "UTC"))}), duckdb.DuckDBPyRelation)


@pytest.mark.parametrize("name", ["*", "^a.*$"])
def test_a_polars_column_may_have_the_name_of_a_pattern(name, through):
    frame = pl.DataFrame({name: pl.Series(["low"], dtype=pl.Enum(LEVELS)), "ab": [1]})
    assert through(frame).schema == frame.schema and through(frame).rows() == [("low", 1)]


def test_a_path_is_one_file_at_any_size(tmp_path):
    frame = table_with_late_gaps().query("id != 3")
    ref = refpass.save(frame, tmp_path)
    assert ref["parts"] > 1
    pd.testing.assert_frame_equal(pd.read_parquet(refpass.load(ref, Path)), frame.reset_index(drop=True))


def test_a_path_does_not_take_days_for_months(tmp_path):
    pieces = (pd.DataFrame({"when": pd.period_range("2026-01-01", periods=2, freq=each)}) for each in "MD")
    with pytest.raises(refpass.LossyValue, match="periods of several lengths"):
        refpass.load(refpass.save(pieces, tmp_path), Path)


def test_a_path_joins_pieces_and_results(tmp_path):
    pieces = (pd.DataFrame({"amount": [Decimal(text)]}) for text in ("9.5", "10.25"))
    refs = [refpass.save(each, tmp_path) for each in (pieces, pd.DataFrame({"amount": [None]}))]
    assert pq.read_table(refpass.load(refs, Path))["amount"].to_pylist() == [Decimal("9.5"), Decimal("10.25"), None]


@pytest.mark.parametrize("is_stream", [False, True])
def test_a_path_to_records_has_no_tags(is_stream, through, duckdb):
    rows = [{"day": dt.date(2026, 1, day), "amount": Decimal(text)} for day, text in ((1, "9.5"), (2, "10.25"))]
    path = through(iter([rows[:1], rows[1:]]) if is_stream else rows, Path)
    assert duckdb.connect().execute("SELECT max(day), max(amount) FROM read_json(?)", [str(path)]).fetchone() == (
        *rows[1].values(),
    )


def test_a_path_to_a_file_of_an_earlier_release_is_plain_too(monkeypatch):
    monkeypatch.chdir(Path(__file__).parents[1] / "fixtures/v1")
    ref = json.loads(Path("references.json").read_text())["records"]
    assert pq.read_table(refpass.load(ref, Path)).column_names == ["a", "day", "b"]


@pytest.mark.parametrize("read", [{}, {"columns": ["text"]}, {"filters": [("id", ">", 2000)]}], ids=str)
def test_what_is_kept_aside_is_verified(read, tmp_path):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"id": range(20_000), "text": "a"}, index=rng.integers(2**60, size=20_000))
    ref = refpass.save(frame, tmp_path)
    assert len(refpass.load(ref, **read).index.intersection(frame.index)) > 17_000
    start, stop = map(int, pq.read_metadata(ref["path"]).metadata[b"refpass.aside"].split(b":"))
    data = bytearray(Path(ref["path"]).read_bytes())
    data[(start + stop) // 2] ^= 1
    Path(ref["path"]).write_bytes(data)
    with pytest.raises(refpass.CorruptData):
        refpass.load(ref, **read)


def test_a_stream_to_one_file_keeps_its_index_and_its_kinds_of_missing_value(tmp_path):
    piece = pd.DataFrame({"v": pd.Series(["a", None, np.nan], [7, 3, 4], object)})
    ref = refpass.save(iter([piece, piece]), tmp_path / "one.parquet")
    assert_same(refpass.load(ref), pd.concat([piece, piece]))
    assert pq.read_table(ref["path"]).to_pydict() == {"v": ["a", None, None] * 2}


@pytest.mark.skipif(not hasattr(pl.LazyFrame, "collect_batches"), reason="this Polars cannot stream a result")
@pytest.mark.parametrize("name", ["parts/", "one.parquet"])
def test_a_large_query_is_written_in_pieces_and_comes_back_as_one_lazy_table(name, tmp_path, monkeypatch):
    monkeypatch.setattr(polars_kind, "PIECE_BYTES", 1000)
    frame = pl.DataFrame({"n": range(400_000)}).with_columns(level=pl.lit("mid", pl.Enum(LEVELS)))
    ref = refpass.save(frame.lazy().filter(pl.col("n") > 4), f"{tmp_path}/{name}")
    assert ref.get("parts", 2) > 1
    found = refpass.load(ref).collect()
    assert found.equals(frame[5:]) and found.schema == frame.schema
    assert len(refpass.load(ref, list[pd.DataFrame])) == 1


def test_a_query_that_fails_publishes_nothing(tmp_path):
    query = pl.LazyFrame({"n": [*map(str, range(400_000)), "x"]}).cast(pl.Int64)
    with pytest.raises(pl.exceptions.PolarsError):
        refpass.save(query, tmp_path)
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


@pytest.mark.parametrize(("first", "last", "joined"), [(float("nan"), "text", None), (0, Decimal("1.50"), 0)])
def test_pages_of_records_get_the_type_that_one_page_would(first, last, joined, engine, through):
    annotation, records = engine
    assert records(through(iter([[{"x": first}], [{"x": last}]]), annotation)) == [{"x": joined}, {"x": last}]


def test_nan_beside_numbers_stays(through):
    found = through(iter([[{"x": float("nan")}], [{"x": 1}]]), pa.RecordBatchReader).read_all()
    assert str(found["x"].to_pylist()) == "[nan, 1.0]"


def ordered_pieces(*orders):
    return (pd.DataFrame({"level": pd.Categorical(order, order, ordered=True)}) for order in orders)


def test_duckdb_gets_the_order_of_the_piece_that_has_all_categories(through, duckdb):
    found = through(ordered_pieces(LEVELS[1:], LEVELS), duckdb.DuckDBPyRelation)
    assert found.aggregate("min(level), max(level)").fetchall() == [("low", "high")]


@pytest.mark.parametrize("other", [["high", "mid"], ["low", "mid"]])
def test_orders_that_give_no_one_order_are_refused(other, through, duckdb):
    with pytest.raises(refpass.LossyValue, match="column 'level' is ordered as"):
        through(ordered_pieces(LEVELS[1:], other), duckdb.DuckDBPyRelation)


def test_a_column_of_empty_dicts_is_named(through, duckdb):
    with pytest.raises(refpass.LossyValue, match="column 'tags' holds only empty dicts"):
        through([{"id": 1, "tags": {}}], duckdb.DuckDBPyRelation)


def test_an_empty_piece_adds_no_column_to_the_file(through):
    assert pq.read_schema(through(iter([pd.DataFrame(), pd.DataFrame({"n": [1]})]), Path)).names == ["n"]


def test_a_file_of_rows_without_columns_keeps_their_number(through):
    assert pq.read_metadata(through((pd.DataFrame(index=range(2)) for _ in "ab"), Path)).num_rows == 4


def test_infinity_does_not_become_null_in_a_file(through):
    rows = [{"limit": float("inf")}]
    with pytest.raises(refpass.LossyValue, match="format='parquet'"):
        through(rows, Path)
    assert pq.read_table(through(rows, Path, format="parquet")).to_pylist() == rows

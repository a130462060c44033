import datetime as dt
from collections.abc import Iterator
from decimal import Decimal
from typing import Annotated
from uuid import UUID

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import refpass
from tests.rig.same import assert_same

pl = pytest.importorskip("polars")

BIG = 2**53 + 1
RECORDS = [
    {"id": BIG, "ok": True, "name": "a", "day": dt.date(2026, 1, 31), "price": Decimal("1.50"), "tags": [BIG, None]},
    {"id": None, "ok": None, "name": None, "day": None, "price": None, "tags": None},
]
SOURCES = {
    "records": lambda: RECORDS,
    "arrow": lambda: pa.Table.from_pylist(RECORDS),
    "polars": lambda: pl.DataFrame(RECORDS),
    "pandas": lambda: pd.DataFrame(RECORDS, dtype=object).astype({"id": "Int64", "ok": "boolean", "name": "string"}),
}
AS_RECORDS = {
    list[dict]: list,
    pa.Table: pa.Table.to_pylist,
    pl.DataFrame: pl.DataFrame.to_dicts,
    pl.LazyFrame: lambda frame: frame.collect().to_dicts(),
    pd.DataFrame: lambda frame: frame.astype(object).where(frame.notna(), None).to_dict("records"),
    Iterator[dict]: list,
}


@pytest.mark.parametrize("wanted", AS_RECORDS, ids=str)
@pytest.mark.parametrize("source", SOURCES)
def test_any_table_becomes_any_other_with_every_value_kept(source, wanted, through):
    assert_same(AS_RECORDS[wanted](through(SOURCES[source](), wanted)), RECORDS)


def test_keys_that_the_first_record_lacks_become_columns(through):
    assert through([{"a": 1}, {"b": "x"}], pa.Table).to_pydict() == {"a": [1, None], "b": [None, "x"]}


def test_an_index_that_is_data_becomes_a_column(through):
    totals = pd.DataFrame({"k": ["a", "a"], "v": [1, 2]}).groupby("k").sum()
    assert through(totals, list[dict]) == [{"k": "a", "v": 3}]


@pytest.mark.parametrize("cells", [[BIG, 0.5], [1, "1"], [True, 2], [{"a": 1}, {"a": "x"}]], ids=repr)
@pytest.mark.parametrize("wanted", [pa.Table, pl.DataFrame])
def test_a_conversion_that_would_change_a_value_names_the_column(cells, wanted, through):
    records = [{"mixed": cell} for cell in cells]
    with pytest.raises(refpass.LossyValue, match="column 'mixed'"):
        through(records, wanted)
    assert_same(through(records, pd.DataFrame)["mixed"].tolist(), cells)


@pytest.mark.parametrize("wanted", [pa.Table, pl.DataFrame])
def test_a_key_that_a_nested_dict_lacks_is_null(wanted, through):
    found = AS_RECORDS[wanted](through([{"user": {"a": 1}}, {"user": {"a": 2, "b": "x"}}], wanted))
    assert found == [{"user": {"a": 1, "b": None}}, {"user": {"a": 2, "b": "x"}}]


def test_elements_are_never_coerced(through):
    assert_same(through(["1", 2.0], list[int]), ["1", 2.0])


@pytest.mark.parametrize("wanted", [pd.DataFrame, pa.Table, pl.DataFrame, list[dict]], ids=str)
def test_joined_pieces_take_each_others_types(wanted, through):
    pieces = [pd.DataFrame({"memo": [None], "id": [BIG]}), pd.DataFrame({"memo": ["x"], "id": [None]})]
    assert_same(
        AS_RECORDS[wanted](through(iter(pieces), wanted)), [{"memo": None, "id": BIG}, {"memo": "x", "id": None}]
    )


@pytest.mark.parametrize("make", [pd.DataFrame, pa.table, pl.DataFrame])
def test_joining_never_rounds(make, through):
    with pytest.raises(refpass.LossyValue, match="column 'id'"):
        through(iter([make({"id": [BIG]}), make({"id": [0.5]})]))


FILTERS = [
    ([("n", ">=", 2), ("name", "!=", "c")], [3]),
    ([[("n", "=", 0)], [("name", "in", ["d"])]], [0, 3]),
    ([("name", "not in", ["a", "c"])], [1, 3]),
    ([("day", "<", dt.date(2026, 1, 2))], [0]),
    ([("n", ">", 2.5)], [3]),
    ([("n", ">", 99)], []),
    ([("n", "in", pd.Series([3, 2]))], [2, 3]),
    ([("n", "not in", pa.array([3, 2]))], [0, 1]),
    ([("name", "in", ["a", float("nan")])], [0, 1]),
    ([("day", "==", "2026-01-02")], [1]),
    ([("day", "in", ["2026-01-02"])], [1]),
]


@pytest.mark.parametrize(("filters", "expected"), FILTERS)
@pytest.mark.parametrize("format", ["parquet", "json"])
@pytest.mark.parametrize("make", [list, pd.DataFrame, pa.Table.from_pylist, pl.DataFrame])
def test_read_options_give_the_right_rows(make, format, filters, expected, through):
    rows = [{"n": n, "name": name, "day": dt.date(2026, 1, n + 1)} for n, name in enumerate(["a", None, "c", "d"])]
    wanted = Annotated[list[dict], refpass.Read(columns=["n"], filters=filters)]
    assert through(make(rows), wanted, format=format) == [{"n": n} for n in expected]


def test_a_selection_keeps_the_index_and_the_order_asked_for(through):
    frame = pd.DataFrame(
        {"a": [1, 2, 3], 5: ["x", "y", "z"], "c.d": [0.1, 0.2, 0.3]}, index=pd.Index([9, 8, 7], name="k")
    )
    assert_same(through(frame, columns=["c.d", 5], filters=[("a", ">", 1)]), frame.loc[[8, 7], ["c.d", 5]])


@pytest.mark.parametrize("format", ["parquet", "json"])
@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"columns": ["nmae"]}, "no column 'nmae'"),
        ({"filters": [("nmae", "=", 1)]}, "no column 'nmae'"),
        ({"filters": [("name", ">", 1)]}, "compares"),
        ({"filters": [("name", "==", 1)]}, "compares"),
        ({"filters": [("name", "in", [1])]}, "compares"),
        ({"filters": ["name > 1"]}, "must be a list of"),
        ({"columns": "name"}, "must be a list"),
    ],
)
def test_a_wrong_selection_is_an_error_and_never_zero_rows(options, reason, format, through):
    with pytest.raises(refpass.ConfigError, match=reason):
        through([{"name": "a"}], format=format, **options)


def test_min_rows_counts_what_is_left_after_the_filters(through):
    with pytest.raises(refpass.EmptyData, match="1 row, and min_rows is 2"):
        through([{"n": 1}, {"n": 2}], Annotated[list, refpass.Read(filters=[("n", ">", 1)], min_rows=2)])


LEVELS = ["low", "medium", "high"]


@pytest.mark.parametrize(
    ("table", "term", "rows"),
    [
        (pd.DataFrame({"c": pd.Categorical(LEVELS, LEVELS, ordered=True)}), (">=", "medium"), 2),
        (pl.DataFrame({"c": pl.Series(LEVELS, dtype=pl.Enum(LEVELS))}), (">", "high"), 0),
        (pd.DataFrame({"c": [UUID(int=1), UUID(int=2)]}), ("==", str(UUID(int=1))), 1),
        (pd.DataFrame({"c": pd.period_range("2026-01", periods=3, freq="M")}), (">", "2026-01"), 2),
        (pa.table({"c": pa.array([0.1], "float32")}), ("in", [0.1]), 1),
        (pa.table({"c": [float("nan"), None, 1]}), ("in", [None]), 2),
        (pd.DataFrame({"c": [10, 20, 30], "v": 1}).set_index("c"), ("==", 20), 1),
        ([{"c": 1}, {"c": "a"}], ("==", "a"), 1),
        ([{"c": dt.datetime(2026, 1, 2)}], ("==", dt.date(2026, 1, 2)), 1),
    ],
)
def test_a_filter_compares_as_the_column_does(table, term, rows, through):
    assert len(through(table, filters=[("c", *term)])) == rows


@pytest.mark.parametrize("format", ["parquet", "json"])
def test_a_date_is_no_moment_in_a_zoned_column(format, through):
    frame = pd.DataFrame({"at": pd.date_range("2026-01-01", periods=2, tz="America/New_York")})
    with pytest.raises(refpass.ConfigError, match="compares"):
        through(frame, format=format, filters=[("at", "==", dt.date(2026, 1, 2))])


@pytest.mark.parametrize("format", ["parquet", "json"])
def test_records_that_a_filter_empties_keep_their_columns(format, through):
    assert list(through([{"a": 1, "b": 2}], pd.DataFrame, format=format, filters=[("a", ">", 5)])) == ["a", "b"]


@pytest.mark.parametrize("wanted", [np.ndarray, list[float], Iterator[float], pl.Series], ids=str)
@pytest.mark.parametrize(
    "value",
    [
        pd.Series([1.5, 2.5], pd.Index([7, 9], name="id")),
        pd.DataFrame({"x": [1.5, 2.5]}),
        pl.Series([1.5, 2.5]),
        [1.5, 2.5],
    ],
    ids=["series", "frame", "polars", "list"],
)
def test_one_column_becomes_its_values(value, wanted, through):
    assert list(through(value, wanted)) == [1.5, 2.5]


def test_uuids_are_text_to_polars(through):
    assert through([{"id": UUID(int=1)}], pl.DataFrame)["id"].to_list() == [str(UUID(int=1))]


def test_joining_keeps_an_enum_and_never_rounds_a_level_of_the_index(through):
    level = pl.Series(["low"], dtype=pl.Enum(LEVELS))
    assert through(iter([pl.DataFrame({"e": level, "memo": [memo]}) for memo in (None, "x")]))["e"].dtype == level.dtype
    with pytest.raises(refpass.LossyValue, match="the index"):
        through(iter([pd.DataFrame({"a": [1], "b": [b], "v": [1]}).set_index(["a", "b"]) for b in (BIG, 0.5)]))


def test_a_named_range_is_data_in_one_file_too(tmp_path):
    piece = pd.DataFrame({"v": [5, 6]}).rename_axis("id")
    ref = refpass.save(iter([piece, piece]), tmp_path / "a.parquet")
    assert refpass.load(ref).index.tolist() == pl.read_parquet(ref["path"])["id"].to_list() == [0, 1, 0, 1]
    assert pd.read_parquet(refpass.save(piece, tmp_path)["path"]).equals(piece)

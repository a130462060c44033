"""Filters that once gave other rows in one format than in another."""

import datetime as dt
from collections.abc import Iterator
from decimal import Decimal

import pandas as pd
import pendulum
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import refpass

pl = pytest.importorskip("polars")

LEVELS = ["low", "mid", "high"]
PRICES = [Decimal("1.10"), Decimal("19.99")]
NEW_YORK = pd.date_range("2026-03-01", periods=2, tz="America/New_York")
every_format = pytest.mark.parametrize("format", ["parquet", "json", "jsonl"])


@every_format
@pytest.mark.parametrize(
    ("cells", "term", "kept"),
    [
        (PRICES, ("<=", 19.99), [0, 1]),
        (PRICES, ("==", 19.99), [1]),
        (PRICES, ("not in", [19.994]), [0, 1]),
        (PRICES, (">=", 1.1), [0, 1]),
        ([1.0, float("nan"), 2.0], ("!=", 1.0), [2]),
        ([0.0, -0.0], ("in", [0]), [0, 1]),
        (pd.array([0.1, 0.2], "float32"), ("<=", 0.1), [0]),
        ([dt.date(2026, 3, 1)], ("in", [dt.datetime(2026, 3, 1, 12)]), []),
        (NEW_YORK.as_unit("ns"), (">", pendulum.datetime(2026, 3, 1, 5)), [1]),
        (NEW_YORK.as_unit("ms"), ("==", pendulum.datetime(2026, 3, 1, 5)), [0]),
    ],
    ids=repr,
)
def test_the_right_rows_are_kept(cells, term, kept, format, through):
    frame = pd.DataFrame({"id": range(len(cells)), "c": cells})
    assert through(frame, format=format, filters=[("c", *term)])["id"].tolist() == kept


@every_format
@pytest.mark.parametrize("op", ["==", "in"])
def test_zones_count_although_pandera_told_arrow_to_ignore_them(op, format, through, monkeypatch):
    monkeypatch.setenv("PYARROW_IGNORE_TIMEZONE", "1")
    table, first = pa.table({"c": NEW_YORK.as_unit("us")}), NEW_YORK[0].to_pydatetime()
    assert through(table, format=format, filters=[("c", op, [first] if op == "in" else first)]) == table[:1]


def test_outside_readers_see_the_instant_although_pandera_told_arrow_to_ignore_zones(tmp_path, monkeypatch):
    monkeypatch.setenv("PYARROW_IGNORE_TIMEZONE", "1")
    ref = refpass.save([{"c": NEW_YORK[0].to_pydatetime()}], tmp_path, format="parquet")
    assert pd.read_parquet(ref["path"])["c"][0] == NEW_YORK[0]


@every_format
def test_in_refuses_what_equals_refuses(format, through):
    berlin = pd.DataFrame({"c": pd.date_range("2026-03-01", periods=2, freq="h", tz="Europe/Berlin")})
    with pytest.raises(refpass.ConfigError, match="compares times with a zone"):
        through(berlin, format=format, filters=[("c", "in", [dt.datetime(2026, 3, 1)])])


ORDERED = [
    pd.DataFrame({"c": pd.Categorical(LEVELS, LEVELS, ordered=True)}),
    pa.table({"c": pa.DictionaryArray.from_arrays([0, 1, 2], LEVELS, ordered=True)}),
    pl.DataFrame({"c": pl.Series(LEVELS, dtype=pl.Enum(LEVELS))}),
]


@pytest.mark.parametrize("table", ORDERED, ids=["pandas", "arrow", "polars"])
@pytest.mark.parametrize("lossy", [{"format": "json"}, {"exact": False}], ids=str)
def test_ordered_categories_use_their_order_or_say_that_it_is_not_stored(table, lossy, through):
    assert through(table, list[str], filters=[("c", ">=", "mid")]) == ["mid", "high"]
    with pytest.raises(refpass.ConfigError, match="Use 'in'"):
        through(table, filters=[("c", ">=", "mid")], **lossy)
    assert through(table, list[str], filters=[("c", "in", ["mid", "high"])], **lossy) == ["mid", "high"]


@every_format
def test_in_looks_each_cell_up_and_does_not_scan_the_values(format, through):
    comparisons = []

    class Counted(Decimal):
        __hash__ = Decimal.__hash__

        def __eq__(self, other):
            comparisons.append(other)
            return Decimal.__eq__(self, other)

    rows = through(
        [{"id": n} for n in range(2000)], format=format, filters=[("id", "in", [*map(Counted, range(1000))])]
    )
    assert len(rows) == 1000 and len(comparisons) < 10_000


@pytest.mark.parametrize("make", [pa.table, pl.DataFrame, pd.DataFrame])
@pytest.mark.parametrize("wanted", [list[dict], Iterator[dict]], ids=str)
def test_a_piece_that_lacks_the_selected_column_keeps_its_rows(make, wanted, through):
    pieces = iter([make({"a": [1, 2]}), make({"a": [3], "b": ["x"]})])
    assert list(through(pieces, wanted, columns=["b"])) == [{"b": None}, {"b": None}, {"b": "x"}]


@every_format
def test_a_later_piece_is_checked_as_the_first_one_is(format, through):
    with pytest.raises(refpass.ConfigError, match="compares text"):
        through(iter([pa.table({"a": [1]}), pa.table({"a": ["x"]})]), format=format, filters=[("a", ">", 0)])


@every_format
def test_wide_records_that_a_filter_empties_keep_every_column(format, through):
    records = [{f"column_{n}": n for n in range(300)}]
    assert through(records, pd.DataFrame, format=format, filters=[("column_0", ">", 0)]).shape == (0, 300)


@pytest.mark.parametrize("expression", [pc.field("a") > 0, pl.col("a") > 0, [pl.col("a") > 0]], ids=type)
def test_an_expression_is_no_filter(expression, through):
    with pytest.raises(refpass.ConfigError, match="must be a list of"):
        through([{"a": 1}], filters=expression)

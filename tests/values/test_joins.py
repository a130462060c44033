"""One rule for every join: columns are matched by name, and every value is kept or the result is a LossyValue."""

import datetime as dt
import tempfile
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import refpass
from refpass.transfer import batches
from refpass.values import tables
from refpass.values.type_names import is_missing

pl = pytest.importorskip("polars")

CELLS = {
    "small": [0, 1, -7],
    "large": [2**53 + 1],
    "floats": [0.5, 2.0],
    "booleans": [True, False],
    "text": ["", "1"],
    "bytes": [b"1"],
    "cents": [Decimal("1.10")],
    "mills": [Decimal("0.001")],
    "dates": [dt.date(2026, 3, 1)],
    "naive": [dt.datetime(2026, 3, 1, 12)],
    "instants": [dt.datetime(2026, 3, 1, tzinfo=dt.timezone.utc)],
    "lists": [[1], [2**53 + 1]],
    "lists of floats": [[0.5]],
}
KINDS = {
    pa.Table: (pa.table, pa.Table.to_pylist),
    pl.DataFrame: (lambda columns: pl.from_arrow(pa.table(columns)), pl.DataFrame.to_dicts),
    pd.DataFrame: (
        lambda columns: tables.kind_of(pd.DataFrame()).from_arrow(pa.table(columns)),
        lambda frame: frame.astype(object).where(frame.notna(), None).to_dict("records"),
    ),
    list[dict]: (lambda columns: pa.table(columns).to_pylist(), list),
}


@st.composite
def piece(draw):
    """Its columns, and for each the name of its type."""
    rows = draw(st.integers(1, 3))
    names = draw(st.permutations("abc"))[: draw(st.integers(1, 3))]
    types = {name: draw(st.sampled_from(["small", "small", "small", *CELLS])) for name in names}
    cells = {name: st.sampled_from([*CELLS[each], None]) for name, each in types.items()}
    return {name: draw(st.lists(cell, min_size=rows, max_size=rows)) for name, cell in cells.items()}, types


def meaning(cell):
    """A join may widen a number, but only if it stays equal. It never turns one type of value into another."""
    family = next((cls for cls in (bool, dt.datetime, dt.date, str, bytes) if isinstance(cell, cls)), None)
    if is_missing(cell):  # pandas marks a missing float as NaN
        return None, None
    return family, list(map(meaning, cell)) if isinstance(cell, list) else cell


@settings(max_examples=400)
@given(
    st.lists(piece(), min_size=2, max_size=3),
    st.sampled_from(list(KINDS)),
    st.sampled_from(list(KINDS)),
    st.sampled_from(["parts/", "one.parquet"]),
)
def test_a_join_keeps_every_value_or_refuses(pieces, stored, wanted, name):
    expected = [row for columns, _ in pieces for row in pa.table(columns).to_pylist()]
    types = [{each[column] for _, each in pieces if column in each} for column in "abc"]
    with tempfile.TemporaryDirectory() as folder:
        try:
            ref = refpass.save((KINDS[stored][0](columns) for columns, _ in pieces), f"{folder}/{name}")
            joined = KINDS[wanted][1](refpass.load(ref, wanted))
        except refpass.LossyValue:
            assert any(len(each) > 1 for each in types), "the pieces agree in their types"
            return
    assert [[meaning(row.get(c)) for c in "abc"] for row in joined] == [
        [meaning(row.get(c)) for c in "abc"] for row in expected
    ]


def test_numbers_and_text_join_as_objects_in_pandas_and_not_at_all_in_arrow(through):
    def pieces():
        return iter([pd.DataFrame({"a": [1]}), pd.DataFrame({"a": ["x"]})])

    assert through(pieces())["a"].tolist() == [1, "x"]
    with pytest.raises(refpass.LossyValue, match="take the pieces as a list"):
        through(pieces(), pa.Table)
    assert [each["a"].to_pylist() for each in through(pieces(), list[pa.Table])] == [[1], ["x"]]


def test_index_levels_are_joined_by_name(through):
    frame = pd.DataFrame({"shop": ["north"], "sku": ["tea"], "n": [1]})
    joined = through(iter([frame.set_index(["shop", "sku"]), frame.set_index(["sku", "shop"])]))
    assert joined.index.tolist() == [("north", "tea")] * 2
    with pytest.raises(refpass.LossyValue, match="reset_index"):
        through(iter([frame.set_index("shop"), frame.set_index("sku")]))
    assert len(through(iter([frame.set_index(name).reset_index() for name in ("shop", "sku")]))) == 2


def test_records_keep_their_own_offsets(through):
    records = [{"at": dt.datetime.fromisoformat(f"2026-03-01T12:00{offset}")} for offset in ("+02:00", "-05:00")]
    assert [each.isoformat() for each in through(records, pd.DataFrame)["at"]] == [r["at"].isoformat() for r in records]
    with pytest.raises(refpass.LossyValue, match="column 'at'"):
        through(records, pa.Table)


@pytest.mark.parametrize("transposed", [False, True])
def test_the_levels_of_an_index_keep_their_order(transposed, through):
    sales = pd.DataFrame({"shop": "north", "month": ["Jan", "Feb", "Mar"], "n": 1})
    totals = sales.groupby(["shop", "month"], sort=False).sum()
    loaded = through(totals.T).T if transposed else through(totals)
    assert list(loaded.n.unstack()) == list(totals.n.unstack()) == ["Jan", "Feb", "Mar"]


@pytest.mark.parametrize("make", [pa.table, pl.DataFrame, lambda columns: pd.DataFrame(columns, copy=False)])
@pytest.mark.parametrize("chunk_rows", [3, 100])
def test_chunks_hold_each_batch_as_it_was_when_it_was_yielded(make, chunk_rows):
    def refilling():
        buffer = np.zeros(2, "int64")
        for n in range(3):
            buffer[:] = n
            yield make({"n": buffer})

    chunks = batches.rechunk(batches.from_items(refilling(), exact=True), chunk_rows)
    assert [row["n"] for chunk in chunks for row in tables.to_list(chunk)] == [0, 0, 1, 1, 2, 2]

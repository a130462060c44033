"""What every kind of table must do. A new kind needs a line in SAMPLES."""

from importlib import import_module

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import refpass
from refpass.values import kinds, tables
from tests.rig.same import assert_same

CELLS = [3, 2**53 + 1, -1]
SAMPLES = {
    "pandas.DataFrame": lambda: pd.DataFrame({"value": CELLS}),
    "pandas.Series": lambda: pd.Series(CELLS, name="value"),
    "pyarrow.Table": lambda: pa.table({"value": CELLS}),
    "pyarrow.RecordBatch": lambda: pa.record_batch({"value": CELLS}),
    "polars.DataFrame": lambda: import_module("polars").DataFrame({"value": CELLS}),
    "polars.LazyFrame": lambda: import_module("polars").LazyFrame({"value": CELLS}),
    "polars.Series": lambda: import_module("polars").Series("value", CELLS),
    "numpy.ndarray": lambda: np.array(CELLS),
    "list": lambda: [{"value": cell} for cell in CELLS],
}


@pytest.fixture(params=kinds.names())
def kind(request):
    if request.param.startswith("polars"):
        pytest.importorskip("polars")
    return kinds.named(request.param)


@pytest.fixture
def value(kind):
    return SAMPLES[kind.name]()


def cells(kind, value):
    assert tables.kind_of(value) is kind
    return kind.to_arrow(value)["value"].to_pylist()


def test_it_counts_and_takes_rows(kind, value):
    assert (kind.count_rows(value), cells(kind, kind.take(value, 1, 3))) == (3, CELLS[1:])
    assert kind.count_rows(kind.take(value, 0, 0)) == 0


def test_decode_undoes_encode(kind, value):
    encoded = kind.encode(value)
    decoded = kind.decode(encoded.take(0, 3), encoded.stored_layout(), range(3))
    assert cells(kind, decoded) == CELLS
    assert_same(kind.to_records(decoded), kind.to_records(value))


def test_it_decodes_some_rows(kind, value):
    encoded = kind.encode(value)
    some = kind.decode(encoded.take(0, 3).take([0, 2]), encoded.stored_layout(), np.array([0, 2]))
    assert cells(kind, some) == CELLS[::2]


def test_it_goes_through_arrow_and_records(kind, value):
    assert cells(kind, kind.from_arrow(kind.to_arrow(value))) == CELLS
    assert cells(kind, kind.from_plain_arrow(kind.to_arrow(value, exact=False))) == CELLS
    assert cells(kind, kind.from_records(kind.to_records(value))) == CELLS
    assert cells(kind, kind.from_json_records(kind.to_records(value, for_json=True))) == CELLS


def test_it_joins_in_order(kind, value):
    assert cells(kind, kind.join([kind.take(value, 2, 3), kind.take(value, 0, 0), value])) == [CELLS[2], *CELLS]


def test_a_join_never_rounds(kind, value):
    try:
        joined = kind.join([value, kind.from_arrow(pa.table({"value": [0.5]}))])
    except refpass.LossyValue:
        return
    assert [row["value"] for row in kind.to_records(joined)] == [*CELLS, 0.5]


def test_it_is_stored_and_filtered(kind, value, through):
    assert cells(kind, through(value, format="parquet", filters=[("value", ">", 0)])) == CELLS[:2]

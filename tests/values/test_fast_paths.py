"""Typed rows, models, many categories and sparse columns have faster paths, which must change nothing."""

import dataclasses
import datetime as dt
from collections.abc import Iterator
from decimal import Decimal
from typing import Any, NamedTuple
from uuid import UUID
from zoneinfo import ZoneInfo

import msgspec
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import refpass
from refpass.formats import json as json_format
from refpass.values import tagged_json, walk
from refpass.values.tagged_json import columnwise
from tests.rig.same import assert_same

ZONES = st.sampled_from([None, dt.timezone.utc, dt.timezone(dt.timedelta(hours=-3)), ZoneInfo("Europe/Berlin")])
USUAL = [st.uuids(), st.decimals(allow_nan=False), st.dates(), st.integers(), st.text(), st.floats()]
USUAL += [st.datetimes(dt.datetime(1970, 1, 2), dt.datetime(2100, 1, 1), timezones=ZONES)]
ODD = st.sampled_from([None, True, "\ud800", (1,), [dt.date.min], {"$refpass": "uuid.UUID", "value": "x"}, {1: 2}])


@st.composite
def records(draw):
    """Enough rows for the fast path, with a few odd cells."""
    pools = [
        draw(st.lists(cells, min_size=1, max_size=3)) for cells in draw(st.lists(st.sampled_from(USUAL), max_size=4))
    ]
    rows = [{f"c{n}": pool[row % len(pool)] for n, pool in enumerate(pools)} for row in range(columnwise.LEAST_ROWS)]
    for row, column, cell in draw(
        st.lists(st.tuples(st.integers(0, 49), st.integers(0, 4), ODD | st.one_of(USUAL)), max_size=2)
    ):
        rows[row][f"c{column}"] = cell
    return rows


@settings(max_examples=300)
@given(records())
def test_records_come_back_the_same_on_either_path(rows):
    general = msgspec.json.encode(tagged_json.Encoder().encode(rows))
    data, has_tags = tagged_json.serialize(rows, msgspec.json.encode)
    assert data == general or not has_tags
    assert_same(json_format.parse(data, has_tags=has_tags), rows)
    assert_same(json_format.to_lines(rows, exact=True).value(), rows)


def test_keys_in_another_order_keep_it(through):
    rows = [{"id": UUID(int=n), "n": n} for n in range(6000)]
    for is_lines, data in [(False, tagged_json.dumps(rows)), (True, json_format.to_lines(rows, exact=True).data)]:
        first = columnwise.first_record(data, is_lines=is_lines)
        assert columnwise.parse(data, first, tagged_json.decode, is_lines=is_lines) == rows
    rows[60] = {"n": 60, "id": UUID(int=60)}
    assert list(map(list, through(rows))) == list(map(list, rows))


class Entry(NamedTuple):
    id: UUID
    day: dt.date | None
    note: Any


@pytest.mark.parametrize("make", [tuple, Entry._make, walk.named_tuple("Row", Entry._fields)._make])
@pytest.mark.parametrize("format", ["json", "jsonl"])
def test_tuple_rows_with_an_odd_one_among_them(make, format, through):
    rows = [make((UUID(int=n), dt.date.min if n % 3 else None, n % 2 and "a")) for n in range(3000)]
    other = walk.named_tuple("Other", Entry._fields)(*rows[0])
    for odd in (rows[0], make((1, (2, 3), {"a": (4,)})), (1, 2), other, list(rows[0]), None):
        assert_same(through([*rows, odd], format=format), [*rows, odd])


def test_what_only_looks_like_a_tag_stays_as_it_is_far_from_any_real_tag(through):
    rows = [{"day": dt.date.min}] + [{"day": {"$refpass": "datetime.date", "value": "2026-01-31"}}] * 3000
    assert through(rows) == rows and through(rows[::-1]) == rows[::-1]


@dataclasses.dataclass
class Payment:
    id: UUID
    amount: Decimal | None
    note: object = None


def test_a_long_list_of_models_with_an_odd_field(through):
    payments = [Payment(UUID(int=n), Decimal(n) / 10 if n % 3 else None) for n in range(2100)]
    assert through(payments, list[Payment]) == payments
    payments[70].note = (1, float("inf"))
    assert through(payments, list[Payment]) == payments
    payments[2080].note = object()
    with pytest.raises(refpass.LossyValue, match=r"\[2080\]"):
        through(payments)


@pytest.mark.parametrize(
    "categories", [[f"c{n}" for n in range(30_000)][::-1], range(60_000, 0, -2)], ids=["text", "int"]
)
def test_many_categories_keep_their_order_and_those_that_are_unused(categories, through):
    codes = np.random.default_rng(0).integers(-1, 20_000, 50_000)
    frame = pd.DataFrame({"kind": pd.Categorical.from_codes(codes, categories, ordered=True)})
    assert_same(through(frame), frame)
    assert_same(through(frame, filters=[("kind", "<", categories[9])]), frame[frame.kind < categories[9]])


@pytest.mark.parametrize(
    ("values", "fill"),
    [
        ([0.0, 1.5, np.nan], 0.0),
        ([np.nan, -0.0], np.nan),
        ([0, 2**63 - 1], 0),
        ([False, True], False),
        (["a", None], None),
    ],
)
def test_sparse_columns(values, fill, through):
    frame = pd.DataFrame({"a": pd.arrays.SparseArray(values * 3, fill_value=fill)})
    assert_same(through(frame), frame)
    assert_same(through(frame[:0]), frame[:0])


@pytest.mark.parametrize("name", ["", "one.parquet"])
def test_a_few_huge_rows_are_streamed_in_bounded_batches(name, tmp_path):
    table = pa.table({"text": ["x" * 10 * 2**20] * 12 + ["y"] * 100_000})
    location = tmp_path / name
    sizes = [batch.nbytes for batch in refpass.load(refpass.save(table, location), Iterator[pa.Table])]
    assert max(sizes) < 40 * 2**20 and sum(sizes) > 120 * 2**20


def test_running_out_of_memory_is_not_a_reason_to_try_another_way(tmp_path):
    def no_memory(_):
        raise pa.ArrowMemoryError("malloc failed")

    class Large:
        pass

    refpass.register(Large, dump=no_memory, load=lambda _: Large())
    with pytest.raises(MemoryError):
        refpass.save(pd.DataFrame({"a": [Large()]}), tmp_path)


def test_without_exact_times_are_in_microseconds_which_spark_reads(tmp_path):
    times = pd.Series(["2026-01-31 12:00:00.000001"], dtype="datetime64[ns]")
    frame = pd.DataFrame(
        {"at": times, "zoned": times.dt.tz_localize("UTC"), "took": times - pd.Timestamp("2026-01-31")}
    )
    table = pq.read_table(refpass.save(frame, tmp_path, exact=False)["path"])
    assert [field.type.unit for field in table.schema] == ["us"] * 3
    assert table.to_pylist() == frame.to_dict("records")

"""Every format, stored kind and consumer type against one simple implementation of docs/filters.md."""

import datetime as dt
import operator
import tempfile
from collections.abc import Iterator
from decimal import Decimal
from uuid import UUID
from zoneinfo import ZoneInfo

import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import refpass
from refpass.values import kinds

pl = pytest.importorskip("polars")

ERROR = "ConfigError"
ORDERINGS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


def is_missing(value):
    return value is None or value != value


def comparable_pair(cell, value):
    """The two as Python compares them by the rules, or None if they cannot be compared."""
    pair = [cell, value]
    if all(isinstance(each, int | float | Decimal) for each in pair):
        has_decimal = Decimal in map(type, pair)
        return [Decimal(repr(each)) if has_decimal and type(each) is float else each for each in pair]
    if all(isinstance(each, dt.date) for each in pair):
        pair = [each if isinstance(each, dt.datetime) else dt.datetime.combine(each, dt.time()) for each in pair]
        return pair if (pair[0].tzinfo is None) == (pair[1].tzinfo is None) else None
    return pair if type(cell) is type(value) else None


def equals(cell, value):
    return not is_missing(value) and (pair := comparable_pair(cell, value)) is not None and pair[0] == pair[1]


def passes(cell, op, value):
    if op == "not in":
        return not passes(cell, "in", value)
    if op == "in":
        return any(is_missing(each) if is_missing(cell) else equals(cell, each) for each in value)
    if is_missing(cell) or is_missing(value):
        return False
    return ORDERINGS[op](*comparable_pair(cell, value)) if op in ORDERINGS else equals(cell, value) == (op == "==")


def is_an_error(cells, op, value):
    present = [cell for cell in cells if not is_missing(cell)]
    for each in value if "in" in op else [value]:
        fits = [comparable_pair(cell, each) is not None for cell in present]
        if fits and not is_missing(each) and not (all(fits) if op in ORDERINGS else any(fits)):
            return True
    return False


def expected_ids(cells, clauses):
    if any(is_an_error(cells, op, value) for clause in clauses for _, op, value in clause):
        return ERROR
    return [n for n, cell in enumerate(cells) if any(all(passes(cell, *t[1:]) for t in clause) for clause in clauses)]


def at(hours, zone):
    return (dt.datetime(2026, 3, 1, tzinfo=dt.timezone.utc) + dt.timedelta(hours=hours)).astimezone(ZoneInfo(zone))


NAN = float("nan")
INTEGERS = [-1, 0, 1, 2, 2**53, 2**53 + 1, 2**63 - 1]
FLOATS = [-0.0, 0.0, 0.1, 1.0, 1.1, 19.99, 19.994, 2.0**53, float("inf"), NAN]
DECIMALS = list(map(Decimal, ["0.00", "0.10", "1.00", "1.10", "19.99", "-1.00"]))
NUMBERS = [*INTEGERS, *FLOATS, *DECIMALS, Decimal("19.994"), 2**70, True]
DATES = [dt.date(2026, 3, 1), dt.date(2026, 3, 2)]
NAIVE = [dt.datetime(2026, 3, 1), dt.datetime(2026, 3, 1, 12), dt.datetime(2026, 3, 2, 0, 0, 0, 1000)]
ZONED = [at(hours, "America/New_York") for hours in (0, 1, 400)]
TIMES = [*DATES, *NAIVE, dt.datetime(2026, 3, 1, 0, 0, 0, 1), *ZONED, at(1, "UTC"), at(0, "Europe/Berlin")]
DURATIONS = [dt.timedelta(0), dt.timedelta(seconds=1), dt.timedelta(days=-1)]
TEXTS = ["", "a", "B", "é", "a "]
UUIDS = [UUID(int=1), UUID(int=2**127)]

# For each column: its values, what a filter compares it with, and the Arrow types that hold it.
COLUMNS = {
    "integers": (INTEGERS, NUMBERS, [pa.int64()]),
    "small integers": ([0, 1, 2, 255], NUMBERS, [pa.uint8(), pa.int16()]),
    "floats": (FLOATS, NUMBERS, [pa.float64()]),
    "decimals": (DECIMALS, NUMBERS, [pa.decimal128(10, 2)]),
    "booleans": ([False, True], NUMBERS, [pa.bool_()]),
    "text": (TEXTS, TEXTS, [pa.string(), pa.large_string(), pa.dictionary(pa.int32(), pa.string())]),
    "dates": (DATES, TIMES, [pa.date32()]),
    "naive": (NAIVE, TIMES, [pa.timestamp(unit) for unit in ("ms", "us", "ns")]),
    "zoned": (ZONED, TIMES, [pa.timestamp(unit, "America/New_York") for unit in ("ms", "us", "ns")]),
    "durations": (DURATIONS, [*DURATIONS, dt.timedelta(microseconds=1)], [pa.duration("ms"), pa.duration("ns")]),
    "UUIDs": (UUIDS, UUIDS, []),
    "mixed numbers": ([1, 1.5, Decimal("1.10"), Decimal(2), NAN], NUMBERS, []),
    "mixed": ([1, "a", 0.1, DATES[0], ZONED[0]], [1, "a", "b", *TIMES], []),
}


def stored_kinds(cells, arrow_type):
    records = [{"id": n, "c": cell} for n, cell in enumerate(cells)]
    yield records
    yield pd.DataFrame({"id": range(len(cells)), "c": pd.Series(cells, dtype=object)})
    if arrow_type is not None:
        table = pa.table({"id": range(len(cells)), "c": pa.array(cells, arrow_type)})
        yield from (table, pl.from_arrow(table), kinds.named("pandas.DataFrame").from_arrow(table))


CONSUMERS = {
    list[dict]: lambda rows: [row["id"] for row in rows],
    Iterator[dict]: lambda rows: [row["id"] for row in rows],
    pd.DataFrame: lambda frame: frame["id"].tolist(),
    pa.Table: lambda table: table["id"].to_pylist(),
    pl.DataFrame: lambda frame: frame["id"].to_list(),
}


@st.composite
def cases(draw, column):
    values, wanted, arrow_types = COLUMNS[column]
    value = st.sampled_from([*wanted, *wanted, None, NAN, 3, "x"])
    term = st.one_of(
        st.tuples(st.just("c"), st.sampled_from(["==", "!=", *ORDERINGS]), value),
        st.tuples(st.just("c"), st.sampled_from(["in", "not in"]), st.lists(value, max_size=3)),
    )
    return (
        draw(st.lists(st.sampled_from([*values, None]), min_size=2, max_size=6)),
        draw(st.sampled_from(arrow_types or [None])),
        draw(st.lists(st.lists(term, min_size=1, max_size=2), min_size=1, max_size=2)),
    )


@pytest.mark.parametrize("column", COLUMNS)
@settings(max_examples=25)
@given(data=st.data())
def test_a_filter_gives_the_same_rows_or_the_same_error_everywhere(column, data):
    cells, arrow_type, clauses = data.draw(cases(column))
    expected = expected_ids(cells, clauses)
    with tempfile.TemporaryDirectory() as folder:
        for value in stored_kinds(cells, arrow_type):
            for format in ("parquet", "json", "jsonl"):
                is_streamed, consumer = data.draw(st.booleans()), data.draw(st.sampled_from(list(CONSUMERS)))
                ref = refpass.save(iter([value[:1], value[1:]]) if is_streamed else value, folder, format=format)
                try:
                    found = CONSUMERS[consumer](refpass.load(ref, consumer, columns=["id"], filters=clauses))
                except refpass.ConfigError:
                    found = ERROR
                assert found == expected, (type(value), format, is_streamed, consumer)

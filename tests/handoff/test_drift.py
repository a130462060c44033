import datetime as dt
import logging
from decimal import Decimal
from functools import partial

import pandas as pd
import pyarrow as pa
import pytest

import refpass
from refpass.handoff import results
from refpass.handoff.drift import Baseline, DriftCheck
from refpass.handoff.options import Write
from refpass.storage.local import LocalStore
from refpass.transfer.destination import Destination


@pytest.fixture
def days(tmp_path):
    """Publishes each value in turn, with those before it as its baseline."""

    def publish(*values, on_schema_change="fail", max_row_drop=None, allows_empty=False):
        baselines = []
        for number, value in enumerate(values):
            drift = DriftCheck(on_schema_change, max_row_drop, baselines[:7], allows_empty=allows_empty, remedy="")
            results.send(
                value, Write("task 't'", drift=drift), partial(Destination, LocalStore(), f"{tmp_path}/{number}")
            )
            baselines.insert(0, Baseline(f"day {number}", drift.profile))
        return baselines[0].profile

    return publish


def column(cells, dtype=None):
    return pd.DataFrame({"id": range(len(cells)), "c": pd.Series(cells, dtype=dtype)})


def arrow(cells, arrow_type=None):
    return pa.table({"c": pa.array(cells, arrow_type)})


ORDINARY = {
    "all missing": [column(["a"]), column([None]), column([float("nan")]), column(["b"])],
    "integers with a gap": [column([1, 2]), column([1, None]), column([1, 2])],
    "other categories": [column(["a"], "category"), column([f"c{n}" for n in range(300)], "category")],
    "a wider decimal": [arrow([Decimal("1.5")]), arrow([Decimal("1234.567")]), [{"c": Decimal(1)}]],
    "other units": [column(["2026-01-01"], "datetime64[ns]"), column(["2026-01-01"], "datetime64[s]")],
    "empty lists": [arrow([[1]]), arrow([[]]), arrow([None], pa.list_(pa.int64())), arrow([[2]])],
    "whole prices": [[{"c": 1.5}, {"c": 2}], [{"c": 2}], [{"c": None}], [{"c": 2}, {"c": 0.5}]],
    "an empty day": [[{"c": 1}], [], pd.DataFrame(), [{"c": 2}]],
    "a filtered frame": [column([1, 2, 3, 4]), column([1, 2, 3, 4]).iloc[[0, 1, 3]], column([1])],
    "no records beside a cursor": [{"rows": [{"c": 1}], "next": "a"}, {"rows": [], "next": "b"}],
    "an empty table in a list": [[column([1]), column([2])], [column([1]), pd.DataFrame()], [column([3])]],
    "different tables in a list": [[column([1]), arrow([1])]] * 2,
    "a pair of record lists": [([{"a": 1}], [{"b": 1}])] * 2,
    "nested dicts that differ": [[{"c": {"x": 1}}], [{"c": {"x": 1}}, {"c": {"y": 1}}], [{"c": None}]],
    "more pieces": [[column([1])], [column([1]), column([2])], [column([3])]],
}


@pytest.mark.parametrize("name", ORDINARY)
def test_an_ordinary_day_raises_no_alarm(name, days, logged):
    assert days(*ORDINARY[name])
    assert not [line for line in logged(logging.WARNING) if "schema" in line]


@pytest.mark.parametrize(
    ("values", "line"),
    [
        ([column([1]), column(["1"])], "c +int64 +string"),
        ([column([1]), column([0.5])], "c +int64 +double"),
        ([column([1]), column([None]), column(["a"])], "c +int64 +string"),
        ([[{"a": 1, "b": 2}], [], [{"a": 1}]], "b +int64 +-"),
        ([[{"a": dt.date(2026, 1, 1)}], [{"a": "2026-01-01"}]], "a +date +string"),
        ([arrow([{"x": 1, "y": 2}]), arrow([{"x": 1}])], r"c\.y +int64 +-"),
        ([{"train": column([1]), "seed": 1}, {"train": column(["a"])}], r"\['train'\] c +int64 +string"),
        ([{"a": column([1]), "b": column([1])}, {"a": column([1])}], r"\['b'\] +a table +-"),
        ([[{"user": {"id": 1}}], [{"user": {"name": "a"}}]], r"user\.id +int64 +-"),
        ([{"a": column([1]), "b": [(1, 2)]}, {"a": column([1]), "b": [(1,)]}], r"\['b'\] 1 +int64 +-"),
        ([[[{"a": 1}], [{"a": 2}]], [[{"z": 1}], [{"z": 2}]]], r"\[\*\] a +int64 +-"),
        ([[column([1]), column([2])], [column([1]), column([2])[["id"]]]], r"\[\*\] c +in all tables +in some"),
        ([iter([column([1])]), iter([column([1]), column(["a"])])], r"c +int64 +int64 \| string"),
    ],
)
def test_a_removed_or_retyped_column_fails(values, line, days):
    with pytest.raises(refpass.CheckFailed, match=line):
        days(*values)


def test_a_new_column_and_warn_only_warn(days, logged):
    days([{"a": 1}], [{"a": 1, "b": 2}])
    days([{"a": 1}], [{"a": "x"}], on_schema_change="warn")
    assert [line.splitlines()[-1].split() for line in logged(logging.WARNING)] == [
        ["b", "-", "int64"],
        ["a", "int64", "string"],
    ]


def with_rows(days, *counts, **options):
    return days(*([{"n": 1}] * count for count in counts), on_schema_change="ignore", max_row_drop=0.3, **options)


def test_rows_are_compared_with_the_median(days):
    assert with_rows(days, 10, 10, 1000, 7)[""].rows == 7


def test_rows_may_follow_days_that_were_allowed_to_be_empty(days):
    assert with_rows(days, 10, 0, 0, 0, 9, allows_empty=True)[""].rows == 9


@pytest.mark.parametrize("counts", [[10, 10, 1000, 6], [10, 0]], ids=["fewer", "none"])
def test_far_fewer_rows_than_the_median_fail(counts, days):
    with pytest.raises(refpass.CheckFailed, match="fewer rows than the median"):
        with_rows(days, *counts)


def test_a_value_without_rows_is_refused(days):
    with pytest.raises(refpass.ConfigError, match="need tables or lists"):
        days("text")


def test_tables_that_are_gone_count_as_rows_that_are_gone(days):
    with pytest.raises(refpass.CheckFailed, match=r"all tables +3 +1"):
        days(dict.fromkeys("abc", column([1])), {"a": column([1])}, on_schema_change="ignore", max_row_drop=0.5)


def test_tables_under_new_keys_are_no_drop(days):
    assert days({"Monday": column([1])}, {"Tuesday": column([1])}, on_schema_change="ignore", max_row_drop=0.5)


@pytest.mark.parametrize("member", ["stream", "reference"])
def test_a_member_that_cannot_be_compared_is_refused(member, days, tmp_path):
    events = iter([column([1])]) if member == "stream" else refpass.save(column([1]), tmp_path)
    with pytest.raises(refpass.ConfigError, match=r"cannot see into .* at \['events'\]"):
        days({"orders": column([1]), "events": events})

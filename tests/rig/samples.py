"""The values of which tests/fixtures holds a stored sample, by format version."""

import datetime as dt
from collections import Counter, OrderedDict, defaultdict, deque, namedtuple
from dataclasses import dataclass
from decimal import Decimal
from enum import Enum
from fractions import Fraction
from pathlib import PurePosixPath
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pendulum
import polars as pl
import pyarrow as pa

MOMENT = dt.datetime(2026, 1, 31, 12, 30, tzinfo=ZoneInfo("Europe/Berlin"))
TAGGED = [
    *(float("nan"), 10**4001, "\ud800", {1: 2}, (1,), {1}, frozenset([1]), 1j, b"a", bytearray(b"a")),
    *(OrderedDict(a=1), Counter(a=1), Decimal("1.50"), UUID(int=1), MOMENT, MOMENT.date(), MOMENT.time()),
    *(dt.timedelta(1), pendulum.date(2026, 1, 31), pendulum.datetime(2026, 1, 31), pendulum.time(1)),
    *(pendulum.duration(months=1), np.float32(0.1), np.arange(2), pd.NA, pd.NaT, pd.Timestamp(MOMENT)),
    *(pd.Timedelta(1), pd.Period("2026-01"), pd.Interval(0, 1), pd.offsets.MonthEnd()),
    *(pd.Index([2, 1], name="k"), pd.array([1, None])),
]
FRAME = pd.DataFrame(
    {
        "n": pd.array([2**53 + 1, None]),
        "kind": pd.Categorical([2, 1], [2, 1, 3], ordered=True),
        "at": pd.Series([MOMENT, None], dtype="datetime64[us, Europe/Berlin]").array,
        "month": pd.period_range("2026-01", periods=2, freq="M"),
        "text": pd.array(["é", None], "string[pyarrow]"),
        "id": [UUID(int=1), None],
        "vector": [np.zeros(2, "float32"), np.ones(2, "float32")],
        7: [(1, 2), {"a": Decimal(1)}],
    },
    index=pd.MultiIndex.from_tuples([(1, 0.5), (2, 0.5)], names=["k", None]),
)
RECORDS = [{"a": 1, "day": MOMENT.date()}, {"b": None}]
WIDE = pa.table({"a": np.arange(3), "b": [np.random.default_rng(n).bytes(24_000) for n in range(3)]})
# name: (value, suffix)
VERSION_1 = {
    "frame": (FRAME, ".parquet"),
    "series": (FRAME["n"], ".parquet"),
    "arrow": (
        pa.table({"d": pa.array(["x", None]).dictionary_encode(), "t": pa.array([1, 2], "time32[s]")}),
        ".parquet",
    ),
    "blocks": (WIDE, ".parquet"),
    "polars": (pl.DataFrame({"e": pl.Series(["b"], dtype=pl.Enum(["b", "a"]))}), ".parquet"),
    "array": (np.arange(6, dtype="int16").reshape(2, 3), ".parquet"),
    "records": (RECORDS, ".parquet"),
    "plain": ([{"$refpass": "no tag"}], ".json"),
    "tagged": (TAGGED, ".json"),
    "lines": (RECORDS, ".jsonl"),
    "bytes": (b"a,b\n", ".csv"),
}
MONTHS = pd.MultiIndex([["north"], ["Jan", "Feb"]], [[0, 0], [0, 1]], names=["shop", "month"])
Point = namedtuple("Point", "x y")
NEW_TAGGED = [
    namedtuple("Point", Point._fields, module="not_importable")(1, 2),
    defaultdict(list, a=[1]),
    deque([1], 2),
    range(3),
    Fraction(1, 3),
    PurePosixPath("a/b"),
]
VERSION_2 = {
    "tagged": (NEW_TAGGED, ".json"),
    "many_categories": (pd.Series(pd.Categorical([7, None], range(20_001, 0, -1))), ".parquet"),
    "level_order": (pd.DataFrame({"n": [1, 2]}, MONTHS), ".parquet"),
}
CELLS = {"amount": [Decimal("9.5"), Decimal("10.25"), None], "note": ["paid", None, float("nan")]}


class State(Enum):
    PAID = "paid"


@dataclass
class Invoice:
    state: State
    at: Any

    def __post_init__(self):
        self.doubled = self.at * 2


INVOICES = [Invoice(State.PAID, 1), {"state": None, "at": Invoice(State.PAID, Point(1, 2))}]
VERSION_3 = {
    "own_classes": (INVOICES, ".json"),
    "models": (INVOICES[:1] * 2, ".parquet"),
    "aside": (pd.DataFrame({name: pd.Series(cells, [7, 3, 4], object) for name, cells in CELLS.items()}), ".parquet"),
    "records": (RECORDS, ".parquet"),
}
SAMPLES = {1: VERSION_1, 2: VERSION_2, 3: VERSION_3}


def table_with_late_gaps(rows=500_000):
    """Large enough for several parts. Only its last row has missing values."""
    numbers = np.arange(rows)
    times = pd.to_datetime(numbers, unit="s").as_unit("us")
    frame = pd.DataFrame({"id": numbers, "full": numbers / 2, "even": numbers % 2 == 0, "x": numbers / 4, "at": times})
    frame.loc[rows - 1, ["x", "at"]] = np.nan, pd.NaT
    return frame

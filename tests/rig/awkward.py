"""Values that a careless round trip changes. Each is built anew by its function, so that no test can alter it.

As a program, this reads each reference in a folder's refs.json and stores its value again.
"""

import datetime as dt
import json
import sys
from collections import Counter, OrderedDict, defaultdict, deque
from decimal import Decimal
from fractions import Fraction
from functools import partial
from pathlib import Path
from uuid import UUID
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa

import refpass

NAN, INF = float("nan"), float("inf")
NO_FLOAT = 2**53 + 1  # the first integer that a float cannot hold
DAY = dt.date(2026, 10, 25)
TWICE = dt.datetime(2026, 10, 25, 2, 30, tzinfo=ZoneInfo("Europe/Oslo"))  # the clocks go back that night
NEPAL = dt.timezone(dt.timedelta(hours=5, minutes=45))
TEXTS = ["", " ", "007", "1e3", "NA", "null", "nan", "2026-10-25", "a\x00b", "a\r\nb", "\u2028", "e\u0301", "é", "🦉"]


def objects(*cells):
    column = np.empty(len(cells), object)
    for number, cell in enumerate(cells):
        column[number] = cell
    return pd.Series(column, dtype=object)


def times(unit, zone=None):
    return pd.date_range("2026-10-24 23:30", periods=4, freq="60min", tz=zone).as_unit(unit)


def sales():
    return pd.DataFrame({"till": [2, 1, 2, 1], "item": ["tea", "tea", "jam", "oat"], "pence": [310, 95, 240, 180]})


def with_attrs():
    frame = sales()
    frame.attrs = {"as_of": DAY, "range": (1, 2), "source": {"rows": NO_FLOAT}}
    return frame


def in_column(build):
    return pd.DataFrame({"v": build()})


def in_table(build):
    return pa.table({"v": build()})


COLUMNS = {
    "int8": lambda: np.array([-128, 0, 127], "int8"),
    "int64": lambda: np.array([-(2**63), NO_FLOAT, 2**63 - 1]),
    "uint64": lambda: np.array([0, 2**63, 2**64 - 1], "uint64"),
    "float32": lambda: np.array([0.1, NAN, -0.0], "float32"),
    "float64": lambda: [0.1 + 0.2, -0.0, 5e-324, INF, -INF, NAN],
    "whole_floats": lambda: [1.0, 2.0],
    "booleans": lambda: [True, False],
    "nullable_integers": lambda: pd.array([NO_FLOAT, None], "Int64"),
    "nullable_without_gaps": lambda: pd.array([1, 2], "UInt16"),
    "nullable_floats": lambda: pd.array([0.1, None], "Float64"),
    "nullable_booleans": lambda: pd.array([None, False, True], "boolean"),
    "text": lambda: TEXTS,
    "text_as_objects": lambda: objects(*TEXTS, None),
    "python_strings": lambda: pd.array(["", None, "x"], "string[python]"),
    "arrow_strings": lambda: pd.array(["", None, "x"], "string[pyarrow]"),
    "bytes": lambda: objects(b"", b"\xff\x00", None),
    "only_none": lambda: objects(None, None),
    "only_nan": lambda: [NAN, NAN],
    "each_missing_value": lambda: objects("x", None, NAN, pd.NA, pd.NaT),
    "integers_as_objects": lambda: objects(NO_FLOAT, None, -1),
    "booleans_as_objects": lambda: objects(True, None, False),
    "decimals": lambda: objects(Decimal("4.20"), Decimal("-0.5"), Decimal(100), None),
    "dates": lambda: objects(dt.date.min, DAY, None),
    "clock_times": lambda: objects(dt.time(0), dt.time(23, 59, 59, 999999), None),
    "uuids": lambda: objects(UUID(int=2**128 - 1), None),
    "seconds": lambda: times("s"),
    "milliseconds": lambda: times("ms").insert(1, pd.NaT),
    "nanoseconds": lambda: times("ns") + pd.Timedelta(1),
    "utc": lambda: times("us", "UTC"),
    "a_repeated_hour": lambda: times("us", "UTC").tz_convert("Europe/Oslo"),
    "an_offset": lambda: times("us", NEPAL),
    "durations": lambda: np.array([-1, "NaT", 10**15], "timedelta64[ns]"),
    "unused_categories": lambda: pd.Categorical(["low", None, "high"], ["low", "mid", "high"], ordered=True),
    "categories_of_integers": lambda: pd.Categorical([10, 30], [30, 20, 10]),
    "categories_of_times": lambda: pd.Categorical(times("us", "UTC")),
    "bins": lambda: pd.cut([1, 5, 99], [0, 2, 10]),
    "months": lambda: pd.PeriodIndex(["1969-12", None, "2026-10"], freq="M"),
    "intervals": lambda: pd.interval_range(0.0, 1.0, 2, closed="left"),
    "lists": lambda: objects([1, None], [], None),
    "dicts": lambda: objects({"b": 1, "a": None}, {"a": 2}, None),
    "vectors": lambda: objects(np.zeros(3, "float32"), np.ones(3, "float32")),
    "arrow_decimals": lambda: pd.array([Decimal("1.250"), None], pd.ArrowDtype(pa.decimal128(9, 3))),
}
# Parquet has no type for these, or other readers have none.
ODD_COLUMNS = {
    "float16": lambda: np.array([0.1, INF], "float16"),
    "complex": lambda: [1 - 2j, complex(NAN, -0.0)],
    "sparse": lambda: pd.arrays.SparseArray([7, 7, 1], fill_value=7),
    "huge_integers": lambda: objects(2**64, -(10**50)),
    "equal_numbers": lambda: objects(1, 1.0, True, Decimal(1), "1"),
    "a_last_cell_of_another_type": lambda: objects(*range(5000), "n/a"),
    "decimals_that_are_no_numbers": lambda: objects(Decimal("NaN"), Decimal("-Infinity"), Decimal("-0")),
    "dates_and_times": lambda: objects(DAY, dt.datetime(2026, 10, 25), pd.Timestamp(DAY)),
    "several_zones": lambda: objects(TWICE, TWICE.replace(fold=1), TWICE.astimezone(NEPAL), TWICE.replace(tzinfo=None)),
    "far_times": lambda: np.array(["0001-01-01", "9999-12-31"], "datetime64[s]"),
    "half_a_character": lambda: objects("\udc80", "ok"),
    "collections": lambda: objects((1, 2), [1, 2], {1, 2}, frozenset()),
    "empty_dicts": lambda: objects({}, {}),
    "dicts_with_any_key": lambda: objects({1: "a"}, {"1": "a"}, {None: ()}),
    "ragged_arrays": lambda: objects(np.arange(2), np.ones((2, 2), "float32"), None),
    "no_categories": lambda: pd.Categorical([None, None], pd.Index([], "int64")),
    "fiscal_quarters": lambda: pd.period_range("2026Q1", periods=2, freq="Q-MAR"),
}
FRAMES = {name: partial(in_column, build) for name, build in COLUMNS.items()} | {
    "no_rows": lambda: sales()[:0],
    "filtered": lambda: sales()[sales().pence > 100],
    "reversed": lambda: sales()[::-1],
    "repeated_index": lambda: sales().set_index("till"),
    "index_named_as_a_column": lambda: sales().set_index("item", drop=False),
    "regular_times_as_index": lambda: sales().set_index(times("us", "UTC").rename("at")),
    "grouped": lambda: sales().groupby(["till", "item"]).sum(),
    "integer_labels": lambda: pd.DataFrame(np.eye(2)),
    "attrs": with_attrs,
}
ODD_FRAMES = {name: partial(in_column, build) for name, build in ODD_COLUMNS.items()} | {
    "nothing": pd.DataFrame,
    "no_columns": lambda: sales()[[]],
    "pivoted": lambda: sales().pivot_table(["pence"], "till", "item", ["sum", "max"]),
    "transposed": lambda: sales().T,
    "equal_labels": lambda: sales().set_axis(["a", "a", "A"], axis=1),
    "labels_of_several_types": lambda: sales().set_axis([1, "1", DAY], axis=1),
    "labels_that_writers_reserve": lambda: sales().set_axis(["__index_level_0__", "__rows__", ""], axis=1)[::-2],
    "times_as_labels": lambda: pd.DataFrame([range(4)], columns=times("us")),
    "gaps_in_the_index": lambda: sales().set_index(pd.MultiIndex.from_arrays([[1, NAN, 1, 2], ["a", "b", None, "a"]])),
    "bins_as_index": lambda: sales().set_index(pd.cut(sales().pence, 2)),
}
ARROW_COLUMNS = {
    "nan_beside_null": lambda: pa.array([NAN, None, -0.0]),
    "only_nulls": lambda: pa.nulls(2),
    "large_text": lambda: pa.array(TEXTS, pa.large_string()),
    "fixed_bytes": lambda: pa.array([b"\x00\x01", None], pa.binary(2)),
    "seconds": lambda: pa.array([-1, None], pa.timestamp("s", "Asia/Kathmandu")),
    "date64": lambda: pa.array([DAY, None], pa.date64()),
    "time32": lambda: pa.array([86399, None], pa.time32("s")),
    "wide_decimals": lambda: pa.array([Decimal(10**50), None], pa.decimal256(60, 2)),
    "dictionary": lambda: pa.DictionaryArray.from_arrays(pa.array([2, None, 0], "int8"), [30, 20, 10], ordered=True),
    "map": lambda: pa.array([[("b", 1), ("a", None)], [], None], pa.map_(pa.string(), pa.int8())),
    "nulls_at_each_depth": lambda: pa.array([[{"a": [None, 1]}, {"a": None}, None], [], None]),
    "fixed_lists": lambda: pa.array([[1, 2], [3, None]], pa.list_(pa.float32(), 2)),
    "a_slice_of_chunks": lambda: pa.chunked_array([[1, 2], [], [3, 4]], pa.uint32())[1:3],
}
ARRAYS = {
    "vector": lambda: np.array([NAN, -0.0, INF], "float32"),
    "no_dimensions": lambda: np.array(3, "uint8"),
    "no_elements": lambda: np.zeros((0, 4)),
    "cube": lambda: np.arange(24, dtype="int16").reshape(2, 3, 4),
    "strided": lambda: np.arange(24).reshape(4, 6).T[::2, ::-1],
    "big_endian": lambda: np.array([1, 256], ">i4"),
    "text": lambda: np.array(["a", "🦉"], "U7"),
    "bytes": lambda: np.array([b"a\x00b", b""]),
    "days": lambda: np.array([DAY, "NaT"], "datetime64[D]"),
    "fields": lambda: np.array([(1, [0.5, 2])], [("id", "u2"), ("at", "f4", 2)]),
    "objects": lambda: np.array([1, "1", None], object),
}
PLAIN = {
    "numbers": lambda: [0, -0.0, 1.0, True, NO_FLOAT, 10**400, 5e-324, NAN, -INF, 1j, Fraction(2, 6), Decimal("1E+2")],
    "texts": lambda: [*TEXTS, "\udc80", "{{ ds }}"],
    "bytes": lambda: [b"", bytes(range(256)), bytearray(b"\x00")],
    "times": lambda: [DAY, TWICE, TWICE.replace(fold=1), dt.datetime.max, dt.time(1, tzinfo=NEPAL), dt.timedelta.min],
    "empty_things": lambda: [None, "", [], {}, (), set(), frozenset(), [[]], range(0)],
    "keys": lambda: {"z": 0, 1: 1, "1": 2, None: 3, (1, DAY): 4, 0.5: 5, b"k": 6},
    "keys_that_serializers_reserve": lambda: [{"$refpass": "tuple"}, {"__classname__": "a", "__data__": 1}, (1,)],
    "collections": lambda: [OrderedDict(b=1, a=2), Counter("aab"), defaultdict(set, a={1}), deque([1, 2], 3)],
    "numpy_scalars": lambda: [np.int8(-1), np.float32(0.1), np.bool_(True), np.str_("a"), np.datetime64("2026-10")],
    "pandas_scalars": lambda: [pd.NA, pd.NaT, pd.Timestamp(1, tz="UTC"), pd.Timedelta(-1), pd.Interval(0, 1, "both")],
    "tables_among_values": lambda: {"pair": (sales(), np.arange(2)), 7: [pa.table({"a": [1]}), None], "day": DAY},
}
RECORDS = {
    "absent_or_none": lambda: [{"a": 1, "b": None}, {"a": 2}, {}],
    "keys_in_any_order": lambda: [{"a": 1, "b": 2}, {"b": 3, "a": 4}],
    "integers_beside_floats": lambda: [{"n": NO_FLOAT}, {"n": 0.5}, {"n": 1}, {"n": 1.0}],
    "nested": lambda: [{"a": {"b": [{"c": ()}]}}, {"a": {"b": []}}, {"a": {}}],
    "typed": lambda: [{"id": UUID(int=7), "at": TWICE.replace(fold=1), "net": Decimal("0.10"), "raw": b"\xfe"}],
    "a_key_that_comes_late": lambda: [*({"n": n} for n in range(5000)), {"n": None, "late": DAY}],
}
OTHER_TABLES = {
    "series_without_a_name": lambda: pd.Series([0.5, NAN]),
    "series_of_counts": lambda: sales().till.value_counts(),
    "series_named_by_a_tuple": lambda: pd.Series([1], [DAY], name=("pence", 2)),
    "series_of_one_row": lambda: sales().iloc[2],
    "arrow_metadata": lambda: pa.table([[1]], pa.schema([pa.field("a", pa.int8(), False)], {b"k": b"\xff"})),
    "arrow_batch": lambda: pa.record_batch({"a": [1, None]}),
    "polars_numbers": lambda: pl.DataFrame({"f": [NAN, None], "u": pl.Series([2**64 - 1, None], dtype=pl.UInt64)}),
    "polars_enum": lambda: pl.DataFrame({"v": pl.Series(["low", None], dtype=pl.Enum(["none", "low", "high"]))}),
    "polars_nested": lambda: pl.DataFrame({"v": [{"a": [1, None]}, {"a": None}, None]}),
    "polars_times": lambda: pl.DataFrame({"at": [TWICE], "day": [DAY], "for": [dt.timedelta(-1)]}),
    "polars_series": lambda: pl.Series("", [[1, 2]], pl.Array(pl.Int8, 2)),
}


def _named(prefix, builders):
    return {f"{prefix}_{name}": build for name, build in builders.items()}


# What pipelines pass every day.
ORDINARY = _named("frame", FRAMES) | _named("records", RECORDS)
EXACT = {
    **ORDINARY,
    **_named("frame", ODD_FRAMES),
    **_named("arrow", {name: partial(in_table, build) for name, build in ARROW_COLUMNS.items()}),
    **_named("array", ARRAYS),
    **_named("plain", PLAIN),
    **OTHER_TABLES,
}


class Ledger(pd.DataFrame):
    pass


REFUSED = {
    "an_unknown_cell": lambda: in_column(lambda: objects(1, object())),
    "a_function": lambda: {"then": len},
    "a_subclass_of_a_frame": lambda: Ledger(sales()),
    "a_masked_array": lambda: np.ma.masked_equal([1, 2], 2),
    "polars_objects": lambda: pl.Series([object()], dtype=pl.Object),
}

if __name__ == "__main__":
    index = Path(sys.argv[1], "refs.json")
    refs = json.loads(index.read_text())
    index.write_text(json.dumps({name: refpass.save(refpass.load(ref), index.parent) for name, ref in refs.items()}))

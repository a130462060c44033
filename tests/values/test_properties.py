import datetime as dt
import json
from collections import defaultdict, deque, namedtuple
from contextlib import suppress
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import refpass
from refpass.values import tagged_json
from refpass.values.dtypes.numpy import object_array
from refpass.values.tagged_json import codecs
from tests.rig.same import assert_same

ZONES = st.sampled_from(
    [None, dt.timezone.utc, ZoneInfo("Europe/Oslo"), dt.timezone(dt.timedelta(hours=-3, minutes=-30))]
)
MOMENTS = st.datetimes(dt.datetime(1980, 1, 1), dt.datetime(2037, 1, 1))  # pytz, under pandas 2, ends there
NUMPY_SCALARS = (
    st.sampled_from(["i1", "u8", "f4", "f8", "?", "M8[ns]", "m8[s]"]).map(np.dtype).flatmap(arrays.from_dtype)
)
KINDS = [
    st.booleans(),
    st.integers(),
    st.floats(),
    st.text(st.characters(), max_size=6),
    st.binary(max_size=6),
    st.decimals(allow_nan=False),
    st.decimals(-100, 100, places=2),
    st.uuids(),
    st.dates(),
    st.times(),
    st.timedeltas(),
    st.datetimes(timezones=ZONES),
    st.builds(lambda moment, zone: pd.Timestamp(moment, tz="UTC").tz_convert(zone), MOMENTS, ZONES),
    st.sampled_from([pd.NA, pd.NaT]),
    NUMPY_SCALARS,
    st.fractions(),
    st.builds(range, st.integers(0, 9), st.integers(0, 9), st.sampled_from([-1, 1, 3])),
]
SCALARS = st.one_of(st.none(), *KINDS)
KEYS = st.one_of(st.text(max_size=3), st.integers(), st.dates(), st.sampled_from(["$refpass", "value", None, (1, "a")]))
NESTED = st.recursive(
    SCALARS | arrays.arrays(arrays.floating_dtypes(), arrays.array_shapes(min_side=0, max_side=2)),
    lambda inner: st.one_of(
        st.lists(inner, max_size=3),
        st.lists(inner, max_size=3).map(tuple),
        st.dictionaries(KEYS, inner, max_size=3),
        st.frozensets(st.integers(), max_size=3),
        st.builds(namedtuple("Pair", "left right"), inner, inner),
        st.lists(inner, max_size=3).map(deque),
        st.dictionaries(KEYS, inner, max_size=2).map(lambda pairs: defaultdict(list, pairs)),
    ),
    max_leaves=8,
)


def columns(rows):
    def of(cells, dtype):
        return st.lists(cells, min_size=rows, max_size=rows).map(
            lambda items: pd.Series(object_array(items) if dtype is object else items, dtype=dtype)
        )

    native = st.sampled_from(["i1", "i8", "u8", "f2", "f4", "f8", "?", "c16", "m8[ns]", "M8[ns]"])
    return st.one_of(
        native.flatmap(lambda dtype: arrays.arrays(dtype, rows)).map(pd.Series),
        of(st.none() | st.integers(-(2**63), 2**63 - 1), object).map(lambda column: column.astype("Int64")),
        of(st.none() | st.booleans(), "boolean"),
        of(st.none() | st.text(max_size=3), "string"),
        of(st.none() | st.sampled_from(["b", "a", ""]), pd.CategoricalDtype(["b", "unused", "a", ""], ordered=True)),
        of(st.none() | MOMENTS, "datetime64[us]").map(lambda c: c.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo")),
        st.sampled_from(KINDS).flatmap(lambda cells: of(st.none() | cells, object)),
        of(st.none() | st.lists(st.none() | st.floats(), max_size=2), object),
        of(st.none() | st.fixed_dictionaries({"a": st.none() | st.integers(0, 9)}), object),
        of(NESTED, object),
    )


@st.composite
def frames(draw):
    rows = draw(st.integers(0, 4))
    frame = pd.DataFrame(dict(enumerate(draw(st.lists(columns(rows), max_size=4)))), index=range(rows))
    labels = draw(st.lists(KEYS, min_size=frame.shape[1], max_size=frame.shape[1]))
    frame.columns = pd.Index(labels, tupleize_cols=False)
    level = st.one_of(
        *(st.lists(cells, min_size=rows, max_size=rows) for cells in (st.integers(0, 3), st.text(max_size=2), MOMENTS))
    )
    if levels := draw(st.lists(level, max_size=2)):
        frame.index = pd.MultiIndex.from_arrays(levels) if levels[1:] else pd.Index(levels[0], name=draw(KEYS))
    return frame


@settings(max_examples=300)
@given(NESTED)
def test_a_nested_value_comes_back_exactly(value):
    assert_same(refpass.load(refpass.save(value, "memory://nested/")), value)


@settings(max_examples=300)
@given(frames())
def test_a_frame_comes_back_exactly(frame):
    assert_same(refpass.load(refpass.save(frame, "memory://frames/")), frame)


@given(st.lists(st.dictionaries(KEYS, NESTED, max_size=3), max_size=4), st.sampled_from(["parquet", "jsonl"]))
def test_records_come_back_exactly_from_any_format(records, format):
    assert_same(refpass.load(refpass.save(records, "memory://records/", format=format)), records)


@given(
    arrays.arrays(arrays.scalar_dtypes() | arrays.unicode_string_dtypes(), arrays.array_shapes(min_dims=0, min_side=0))
)
def test_an_array_comes_back_exactly(array):
    assert_same(refpass.load(refpass.save(array, "memory://arrays/")), array)


PAYLOADS = st.recursive(
    st.one_of(
        st.none(),
        st.booleans(),
        st.integers(),
        st.text(max_size=4),
        st.sampled_from(["f8", "O", "V9999999999", "2026-01-31", "UTC", "../x", "Day"]),
    ),
    lambda inner: st.one_of(
        st.lists(inner, max_size=4),
        st.dictionaries(st.text(max_size=2), inner, max_size=2),
        st.fixed_dictionaries({"$refpass": st.sampled_from([*codecs.CODECS, "os.system"]) | inner, "value": inner}),
    ),
)


@settings(max_examples=1000)
@given(PAYLOADS.map(json.dumps) | st.text())
def test_any_text_gives_the_decoder_a_value_or_a_refpass_error(text):
    with suppress(refpass.RefpassError):
        value = tagged_json.loads(text)
        assert "$refpass" in text or value == json.loads(text)


def test_stored_data_cannot_name_code_to_run():
    with pytest.raises(refpass.CorruptData):
        tagged_json.loads('{"$refpass": "os.system", "value": "true"}')


def nested(depth):
    value = []
    for _ in range(depth - 1):
        value = [value]
    return value


def loop():
    value = {"wide": list(range(100))}
    value["again"] = [value, value]
    return value


def test_nesting_is_kept_up_to_the_limit(through):
    assert through(nested(100)) == nested(100)


@pytest.mark.parametrize("exact", [True, False])
@pytest.mark.parametrize(
    "wrap", [lambda v: v, lambda v: pd.DataFrame({"cell": [{"in": v}]}), lambda v: [pd.Series([1]), v]]
)
@pytest.mark.parametrize("build", [lambda: nested(103), lambda: nested(5000), loop])
def test_what_is_too_deep_or_contains_itself_is_refused(build, wrap, exact, through):
    with pytest.raises(refpass.LossyValue, match=r"levels deep|contains itself"):
        through(wrap(build()), exact=exact)

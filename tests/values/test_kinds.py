import dataclasses
import datetime as dt
import enum
import json
from decimal import Decimal
from pathlib import Path
from typing import NamedTuple
from uuid import UUID

import attrs
import numpy as np
import pandas as pd
import pendulum
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import refpass
from tests.rig.same import assert_same

DAY = dt.date(2026, 1, 31)


class Span(NamedTuple):
    lo: int
    hi: int


class Colour(enum.Enum):
    RED = "red"


@dataclasses.dataclass(frozen=True)
class Line:
    price: Decimal
    colour: Colour


@attrs.define
class Order:
    day: dt.date
    lines: list[Line]
    note: str | None = None


@pytest.mark.parametrize(
    "value",
    [
        {"mean": np.float64(2.5), "n": np.int64(4), "ok": np.bool_(True), "f": np.float32(0.1)},
        pd.DataFrame({"note": pd.Series(["late", None], dtype=object)}),
        pd.DataFrame({"a": [1, 2]}, index=pd.date_range("2026-01-01", periods=2, tz="Europe/Oslo", name="day")),
        pd.DataFrame({"k": ["a", "b", "a"], "v": [1, 2, 3]}).groupby("k").agg({"v": ["sum", "max"]}),
        pd.DataFrame({"bin": pd.cut([1, 5], [0, 2, 9]), "month": pd.period_range("2026-01", periods=2, freq="M")}),
        pd.Series([1, None], dtype="Int8", name=("a", 1)),
        pa.table(
            {"s": pa.array([1], pa.timestamp("s")), "d": pa.array([7]).dictionary_encode()}, metadata={"by": "me"}
        ),
        pa.record_batch({"n": [1, None]}),
        np.arange(24, dtype="float32").reshape(2, 3, 4).transpose(),
        [{"at": pendulum.datetime(2026, 1, 31, tz="Asia/Tokyo"), "for": pendulum.duration(months=1, hours=2)}],
        {"train": pd.DataFrame({"a": [1]}), "sizes": (1, 2), 7: [np.zeros(2), b"x"]},
        [{"$refpass": "tuple", "value": [1]}],
        b"",
        None,
    ],
    ids=lambda value: type(value).__name__,
)
def test_it_comes_back_exactly(value, through):
    assert_same(through(value), value)


def test_polars_keeps_its_dtypes(through):
    pl = pytest.importorskip("polars")
    frame = pl.DataFrame(
        {"e": ["b", None], "c": ["x", "y"], "v": [[1, 2], None], "s": [{"d": DAY}, None], "t": [dt.time(1), None]},
        schema_overrides={"e": pl.Enum(["b", "a"]), "c": pl.Categorical, "v": pl.Array(pl.Int8, 2)},
    )
    assert_same([through(frame), through(frame["e"]), through(frame.lazy()).collect()], [frame, frame["e"], frame])


def test_a_consumer_may_change_what_it_gets(through):
    frame, array = (
        through(pd.DataFrame({"n": [1], "x": [0.5], "at": pd.to_datetime([0], utc=True)})),
        through(np.ones(2)),
    )
    frame.loc[0, ["n", "x", "at"]] = [2, 1.5, pd.Timestamp(0, tz="UTC")]
    array += 1
    assert (frame.n[0], frame.x[0], array[0]) == (2, 1.5, 2)


@pytest.mark.parametrize(
    ("value", "place"),
    [
        ({"rows": [{"lock": object()}]}, r"at \['rows'\]\[0\]\['lock'\].*refpass\.register"),
        (pd.DataFrame({"where": ["a", Path("b")]}), "column 'where': in row 1"),
        (type("Mine", (pd.DataFrame,), {})(), "plain pandas.DataFrame"),
    ],
)
def test_a_refusal_names_the_place_and_a_remedy(value, place, through):
    with pytest.raises(refpass.LossyValue, match=place):
        through(value)


@pytest.mark.parametrize("format", ["json", "parquet"])
def test_models_are_rebuilt_from_the_annotation_and_are_dicts_without_one(format, through):
    orders = [Order(DAY, [Line(Decimal("1.50"), Colour.RED)])]
    assert through(orders, list[Order], format=format) == orders
    assert through(orders, format=format) == [
        {"day": DAY, "lines": [{"price": Decimal("1.50"), "colour": Colour.RED}], "note": None}
    ]
    with pytest.raises(refpass.LossyValue, match="does not fit Line"):
        through(orders, list[Line], format=format)


def test_pydantic_models_come_back_without_being_validated_again(through):
    pydantic = pytest.importorskip("pydantic", "2.11")

    class User(pydantic.BaseModel):
        id: UUID = pydantic.Field(alias="ID")
        site: pydantic.HttpUrl

    class Doubled(pydantic.BaseModel):
        n: int
        _double = pydantic.field_validator("n")(lambda n: n * 2)

    user = User(ID=UUID(int=1), site="https://example.org/")
    assert through(user, User) == user
    assert through([Doubled(n=1)], list[Doubled])[0].n == 2


def test_plain_data_is_plain_json_and_only_the_rest_is_tagged(tmp_path):
    ref = refpass.save([{"n": 1, "day": DAY, "more": [None, "x"]}], tmp_path)
    tagged = {"$refpass": "datetime.date", "value": "2026-01-31"}
    assert json.loads(Path(ref["path"]).read_text()) == [{"n": 1, "day": tagged, "more": [None, "x"]}]


def test_exact_false_writes_for_outside_readers(tmp_path):
    frame = pd.DataFrame({"day": [DAY, None], "x": [np.nan, 1.5], "any": [Span(1, 2), UUID(int=1)]}, index=[7, 3])
    as_json = json.loads(Path(refpass.save(frame, tmp_path / "a.json", exact=False)["path"]).read_text())
    assert as_json == [
        {"day": "2026-01-31", "x": None, "any": {"lo": 1, "hi": 2}},
        {"day": None, "x": 1.5, "any": str(UUID(int=1))},
    ]
    table = pq.read_table(refpass.save(frame, tmp_path / "a.parquet", exact=False)["path"])
    assert table.to_pydict() == {"day": [DAY, None], "x": [None, 1.5], "any": ['{"lo":1,"hi":2}', str(UUID(int=1))]}


@pytest.mark.parametrize("format", ["json", "jsonl"])
def test_a_frame_in_a_chosen_format_keeps_every_cell(format, through):
    frame = pd.DataFrame({"id": pd.array([2**53 + 1, None]), "day": [DAY, DAY], "x": [np.inf, 0.1]})
    assert_same(through(frame, format=format), frame)
    assert list(through(frame[:0], format=format).columns) == ["id", "day", "x"]


class Rights(enum.Flag):
    READ = 1
    WRITE = 2


@dataclasses.dataclass(frozen=True)
class GiftLine(Line):
    pass


def xcom(hint, value):
    return dataclasses.make_dataclass("Holder", [("field", hint)])(value)


@pytest.mark.parametrize(
    "model",
    [
        xcom(Line, GiftLine(Decimal(1), Colour.RED)),
        xcom(Colour | str, Colour.RED),
        xcom(dict, {"colour": Colour.RED}),
        xcom(Line | GiftLine, Line(Decimal(1), Colour.RED)),
    ],
)
def test_a_field_comes_back_as_it_was_whatever_its_annotation_says(model, through):
    assert through([model], list[type(model)]) == [model]


@pytest.mark.parametrize(("format", "exact"), [("json", True), ("parquet", True), ("parquet", False)])
def test_flags_and_nested_models_come_back_in_any_format(format, exact, through):
    for model in (xcom(Rights, Rights.READ | Rights.WRITE), xcom(list[Line], [Line(Decimal(1), Colour.RED)])):
        assert through([model], list[type(model)], format=format, exact=exact) == [model]


def test_unique_values_and_labels_come_back(through):
    frame = pd.DataFrame(
        {"k": ["a", None], "at": pd.date_range("2026-01-01", periods=2, tz="UTC"), "n": pd.array([1, None])}
    )
    for value in (frame.columns, *(frame[label].unique() for label in frame), frame.k.astype("category").unique()):
        back = through({"found": value})["found"]
        assert (type(back), back.dtype, repr(list(back))) == (type(value), value.dtype, repr(list(value)))
    assert through(frame.columns, exact=False) == ["k", "at", "n"]
    with pytest.raises(refpass.LossyValue, match="tolist"):
        through(pd.MultiIndex.from_tuples([(1, 2)]))


def test_for_outside_readers_an_array_keeps_its_shape_and_a_dtype_is_text(through):
    assert_same(through(np.zeros((2, 3, 4)), exact=False), np.zeros((2, 3, 4)))
    assert through(pd.DataFrame({"n": [1]}).dtypes, exact=False).tolist() == ["int64"]


def test_a_gap_in_text_is_null_in_json(tmp_path):
    refpass.save(pd.DataFrame({"text": pd.Series(["x", np.nan], dtype=object)}), tmp_path / "a.json")
    assert json.loads((tmp_path / "a.json").read_text()) == [{"text": "x"}, {"text": None}]

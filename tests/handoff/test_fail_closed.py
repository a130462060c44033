"""What refpass cannot do as asked is an error. The annotations here are postponed."""

from __future__ import annotations

import io
import logging
from typing import TYPE_CHECKING, Annotated

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import refpass
from refpass.handoff.contracts import Contract
from refpass.storage import uri

if TYPE_CHECKING:
    Positive = Annotated[pd.DataFrame, refpass.Read(filters=[("a", ">", 0)])]

FRAME = pd.DataFrame({"a": [-1, 1]})


class Orders(pd.DataFrame):
    pass


def with_a_typo(rows: Annotated[pd.DataFrame, refpass.Read(filter=[("a", ">", 0)])]): ...
def with_a_bare_read(rows: Annotated[pd.DataFrame, refpass.Read]): ...


@pytest.mark.parametrize("function", [with_a_typo, with_a_bare_read])
def test_a_typo_in_read_is_an_error(function, tmp_path):
    with pytest.raises(refpass.ConfigError, match="Read"):
        refpass.inputs(function)(refpass.save(FRAME, tmp_path))


def test_an_alias_for_type_checkers_counts(tmp_path):
    def aliased(rows: Positive):
        return len(rows)

    assert refpass.inputs(aliased)(refpass.save(FRAME, tmp_path)) == 1


@pytest.mark.parametrize(
    ("value", "wanted"),
    [
        *[(FRAME, wanted) for wanted in (dict, int)],
        (b"a", list[dict]),
        ([1], dict),
        ("text", bytes),
    ],
    ids=lambda each: str(each)[:12],
)
def test_a_type_that_cannot_be_met_fails_load_and_warns_a_task(value, wanted, tmp_path, logged):
    def take(given):
        return given

    ref, take.__annotations__["given"] = refpass.save(value, tmp_path), wanted
    with pytest.raises(refpass.LossyValue, match="cannot become"):
        refpass.load(ref, wanted)
    assert type(refpass.inputs(take)(ref)) is type(refpass.load(ref)) is type(value)
    assert "Correct the annotation" in logged(logging.WARNING)[0]


@pytest.mark.parametrize(
    ("value", "wanted"),
    [(FRAME, Orders), ({"a": 1}, pd.DataFrame), ([1842], pd.DataFrame), ([1842], list[pd.DataFrame]), (7, pd.Series)],
    ids=lambda each: str(each)[:12],
)
@pytest.mark.parametrize("is_stored", [False, True])
def test_a_table_that_cannot_be_met_fails_a_task(is_stored, value, wanted, tmp_path):
    def take(given):
        return given

    take.__annotations__["given"] = wanted
    given = refpass.save(value, tmp_path) if is_stored else value
    with pytest.raises(refpass.LossyValue, match=r"cannot become|is not a table"):
        refpass.inputs(take)(given)


@pytest.mark.parametrize(
    "check",
    [
        lambda frame: pc.all(pc.greater(pa.array(frame.a), 0)),
        lambda frame: pc.greater(pa.chunked_array([frame.a]), 0),
        lambda frame: frame.where(frame > 0).notna(),
        lambda frame: np.asarray(frame) > 0,
        lambda frame: [a > 0 for a in frame.a],
        lambda frame: frame.a.astype("Int64").where(frame.a > 0) > 0,
    ],
)
def test_any_false_or_missing_truth_fails_a_check(check):
    Contract(check=check).enforce_check(FRAME.abs())
    with pytest.raises(refpass.CheckFailed, match="returned False"):
        Contract(check=check).enforce_check(FRAME)


@pytest.mark.parametrize("check", [len, lambda f: "bad", lambda f: f[f.a < 0], lambda f: f.a, lambda f: iter([False])])
def test_a_verdict_that_cannot_be_read_is_an_error(check):
    with pytest.raises(refpass.CheckFailed, match="neither yes nor no"):
        Contract(check=check).enforce_check(FRAME)


@pytest.mark.parametrize(
    "text", ["$AIRFLOW_HOME/x/", "${HOME}/x", "s3://$BUCKET/x", r"C:\data\o.parquet", "'s3://b/x'", '"/a"']
)
def test_a_uri_that_would_become_a_relative_path_is_refused(text):
    with pytest.raises(refpass.ConfigError, match="cannot be used"):
        uri.parse(text)


def test_spaces_around_a_uri_are_dropped():
    assert [uri.parse(" /data/").uri, uri.suffix("o.parquet "), uri.suffix("/a.b/ ")] == ["/data", ".parquet", ""]


class Unknown:
    def __str__(self):
        return "Unknown(...)"


@pytest.mark.parametrize(
    "value", [Unknown(), [{"cell": Unknown()}], pd.DataFrame({"cell": [Unknown()]})], ids=["alone", "record", "frame"]
)
def test_exact_false_turns_no_unknown_object_into_its_summary(value, through):
    with pytest.raises(refpass.LossyValue):
        through(value, exact=False)


def test_exact_false_is_not_advised_for_an_unknown_object(through):
    with pytest.raises(refpass.LossyValue) as refusal:
        through(Unknown())
    assert "exact=False" not in str(refusal.value)


@pytest.mark.parametrize("buffer", [io.BytesIO(), io.StringIO()], ids=type)
def test_a_buffer_comes_back_whole(buffer, through):
    FRAME.to_csv(buffer)
    back = through(buffer)
    assert (type(back), back.getvalue(), back.tell()) == (type(buffer), buffer.getvalue(), buffer.tell())

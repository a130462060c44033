"""What few pipelines do, and no other test reaches."""

import asyncio
import pickle
from collections import namedtuple
from collections.abc import AsyncIterator

import pandas as pd
import pyarrow as pa
import pytest
from pydantic import BaseModel

import refpass
from refpass.values import walk


class Order(BaseModel):
    id: int


def test_dicts_are_validated_as_the_annotated_pydantic_model(through):
    assert through([{"id": 1}, {"id": "2"}], list[Order]) == [Order(id=1), Order(id=2)]


def test_an_asynchronous_stream(through):
    async def rows(batches):
        return [len(batch) async for batch in batches]

    frame = pd.DataFrame({"id": [1, 2]})
    assert asyncio.run(rows(through(iter([frame, frame[:1]]), AsyncIterator[pd.DataFrame]))) == [2, 1]


@pytest.mark.parametrize("format", ["json", "parquet"])
def test_a_filter_on_cells_that_are_containers(format, through):
    rows = [{"tags": {"a": [1]}}, {"tags": {"a": [2]}}]
    assert through(rows, format=format, filters=[("tags", "==", {"a": [2]})]) == rows[1:]


@pytest.mark.skipif(not hasattr(pa, "json_"), reason="this pyarrow has no such type")
@pytest.mark.parametrize("as_pandas", [False, True])
def test_a_filter_on_a_column_of_an_extension_type(as_pandas, through):
    table = pa.table({"id": [1, 2], "doc": pa.array(["[1]", "[2]"], pa.json_())})
    value = table.to_pandas(types_mapper=pd.ArrowDtype) if as_pandas else table
    assert through(value, list[dict], columns=["id"], filters=[("doc", "==", "[2]")]) == [{"id": 2}]


def test_a_series_cannot_hold_two_columns(through):
    with pytest.raises(refpass.LossyValue, match="Choose one"):
        through(pd.DataFrame({"a": [1], "b": [2]}), pd.Series)


def test_a_named_tuple_whose_class_is_absent_can_be_pickled_without_refpass():
    data = pickle.dumps(walk.named_tuple("Point", ("x", "y"))(1, 2))
    assert b"refpass" not in data
    assert pickle.loads(data)._asdict() == namedtuple("Point", "x y")(1, 2)._asdict()


def test_the_public_names_are_listed_for_completion():
    assert dir(refpass) == sorted(refpass.__all__)

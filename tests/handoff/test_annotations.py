from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, NewType, TypedDict

import pandas as pd
import pytest

import refpass
from refpass.handoff.annotations import Shape, parse


@dataclass
class Order:
    id: int


class Splits(TypedDict):
    train: pd.DataFrame


@pytest.mark.parametrize(
    ("hint", "shape", "is_optional"),
    [
        (pd.DataFrame, Shape.TABLE, False),
        (pd.DataFrame | None, Shape.TABLE, True),
        (NewType("Orders", pd.DataFrame), Shape.TABLE, False),
        (Annotated[list[dict], "a note"], Shape.LIST, False),
        (Sequence[int], Shape.LIST, False),
        (Iterator[dict], Shape.ITERATOR, False),
        (Order, Shape.RECORD, False),
        (Splits, Shape.RECORD, False),
        (bytes, Shape.BYTES, False),
        (refpass.Ref, Shape.REFERENCE, False),
        (Any, Shape.OTHER, True),
        (int, Shape.OTHER, True),
    ],
    ids=str,
)
def test_an_annotation_has_a_shape(hint, shape, is_optional):
    assert (parse(hint).shape, parse(hint).is_optional) == (shape, is_optional)


def test_read_options_reach_down_to_the_members():
    read = refpass.Read(columns=["a"])
    member = parse(Annotated[Splits | None, read]).member("train")
    assert (member.hint, member.read) == (pd.DataFrame, read)


def test_a_union_gives_the_member_that_the_value_already_is():
    spec = parse(pd.DataFrame | list[dict] | bytes)
    assert [spec.for_type(name).hint for name in ("list", "bytes", "pyarrow.Table")] == [
        list[dict],
        bytes,
        pd.DataFrame,
    ]


def test_a_key_that_is_not_required_keeps_its_annotation(through):
    from typing import Annotated

    from typing_extensions import NotRequired, TypedDict

    class Tables(TypedDict):
        orders: NotRequired[Annotated[list[dict], refpass.Read(filters=[("id", ">", 2)])]]

    assert through({"orders": pd.DataFrame({"id": [1, 2, 3]})}, Tables) == {"orders": [{"id": 3}]}

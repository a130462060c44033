"""A table or a `Read` inside an annotation applies to that member, whether or not it has a file of its own."""

from collections import namedtuple
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, NamedTuple, TypedDict

import pandas as pd
import pydantic
import pytest

import refpass

ROWS = [{"id": 1, "paid": True}, {"id": 2, "paid": False}]
ONLY_PAID = refpass.Read(filters=[("paid", "==", True)], columns=["id"])
Paid = Annotated[list[dict], ONLY_PAID]
PAID = [{"id": 1}]


class Typed(TypedDict):
    orders: Paid


class Named(NamedTuple):
    orders: Paid


@dataclass(frozen=True)
class Batch:
    orders: Paid


class Page(pydantic.BaseModel):
    orders: Paid


CONTAINERS = {
    "dict": (lambda rows: {"orders": rows}, dict[str, Paid]),
    "nested dicts": (lambda rows: {"shop": {"orders": rows}}, dict[str, dict[str, Paid]]),
    "optional": (lambda rows: {"orders": rows}, dict[str, Paid] | None),
    "tuple": (lambda rows: (rows, 7), tuple[Paid, int]),
    "list": (lambda rows: [rows, rows], list[Paid]),
    "list of dicts": (lambda rows: [{"orders": rows}], list[Typed]),
    "TypedDict": (lambda rows: {"orders": rows}, Typed),
    "named tuple": (Named, Named),
    "dataclass": (Batch, Batch),
    "Pydantic": (lambda rows: Page.model_construct(orders=rows), Page),
}


@pytest.mark.parametrize("table", [list, pd.DataFrame])
@pytest.mark.parametrize("name", CONTAINERS)
def test_read_applies_to_its_member(name, table, through):
    container, hint = CONTAINERS[name]
    assert through(container(table(ROWS)), hint) == container(PAID)


def test_so_it_does_for_a_small_value_in_a_task():
    @refpass.task
    def paid(given: dict[str, Paid]):
        return given

    assert paid.function({"orders": ROWS}) == {"orders": PAID}


def test_and_for_each_item_of_a_stream(through):
    assert list(through(iter([{"orders": ROWS}] * 2), Iterator[Typed])) == [{"orders": PAID}] * 2


def test_read_on_the_records_of_a_list_selects_from_the_list(through):
    assert through(ROWS, list[Annotated[dict, ONLY_PAID]]) == PAID


def test_records_in_a_dict_become_the_annotated_table(through):
    assert through({"orders": ROWS}, dict[str, pd.DataFrame])["orders"].to_dict("records") == ROWS


@pytest.mark.parametrize("table", [list, pd.DataFrame])
def test_a_member_has_its_own_min_rows(table, through):
    with pytest.raises(refpass.EmptyData, match="it has 2 rows, and min_rows is 3"):
        through({"orders": table(ROWS)}, dict[str, Annotated[pd.DataFrame, refpass.Read(min_rows=3)]])


def test_min_rows_of_a_container_counts_the_rows_of_its_tables(through):
    with pytest.raises(refpass.EmptyData, match="it has no rows"):
        through([pd.DataFrame(), pd.DataFrame()], Annotated[list[pd.DataFrame], refpass.Read(min_rows=1)])


def test_min_rows_inside_a_stream_is_refused(through):
    with pytest.raises(refpass.ConfigError, match="around the Iterator"):
        through(ROWS, Iterator[Annotated[pd.DataFrame, refpass.Read(min_rows=3)]])


TOTALS = pd.DataFrame({"customer": [7, 8], "cents": [300, 50]}).set_index("customer")


Total = namedtuple("Total", "customer cents")
FORMS = {
    "frame": TOTALS,
    "Series": TOTALS.cents,
    "records": TOTALS.reset_index().to_dict("records"),
    "named tuples": [Total(7, 300), Total(8, 50)],
}


@pytest.mark.parametrize("form", FORMS)
def test_one_column_as_a_list_of_its_values(form, through):
    assert through(FORMS[form], list[int], columns=["cents"]) == [300, 50]


@pytest.mark.parametrize("form", FORMS)
def test_a_named_tuple_is_a_whole_row(form, through):
    assert through(FORMS[form], list[Total]) == FORMS["named tuples"]


def test_a_series_does_not_give_its_values_for_its_index(through):
    with pytest.raises(refpass.ConfigError, match="reset_index"):
        through(TOTALS.cents, list[int], columns=["customer"])
    assert through(TOTALS.cents.reset_index(), list[int], columns=["customer"]) == [7, 8]


@pytest.mark.parametrize(("hint", "expected"), [(list[dict], PAID), (list, [(1,)])], ids=str)
def test_the_named_tuples_of_a_query_have_columns_to_select(hint, expected, through):
    rows = [namedtuple("Row", "id paid")(**row) for row in ROWS]
    assert through(rows, Annotated[hint, ONLY_PAID]) == expected


def test_a_row_mapping_with_a_repeated_column_is_refused(through):
    sa = pytest.importorskip("sqlalchemy")
    with sa.create_engine("sqlite://").connect() as connection:
        rows = connection.execute(sa.text("SELECT 1 AS id, 2 AS id")).mappings().all()
    with pytest.raises(refpass.LossyValue, match="two columns of one name"):
        through(rows)


def test_read_leaves_a_stored_dict_beside_a_table_as_it_is(tmp_path):
    result = {"orders": refpass.save(ROWS, tmp_path), "meta": refpass.save({"page": 1}, tmp_path)}
    assert refpass.load(result, Annotated[dict, ONLY_PAID]) == {"orders": PAID, "meta": {"page": 1}}


def test_read_is_refused_for_a_container_without_rows(tmp_path):
    with pytest.raises(refpass.ConfigError, match="a table or a list of records"):
        refpass.load({"meta": refpass.save({"page": 1}, tmp_path)}, Annotated[dict, ONLY_PAID])


def test_duckdb_says_why_it_cannot_take_an_empty_list(through):
    with pytest.raises(refpass.EmptyData, match="no rows and no columns"):
        through([], pytest.importorskip("duckdb").DuckDBPyRelation)

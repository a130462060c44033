"""The results of several task instances, as one argument."""

import json
from collections import namedtuple
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import pandas as pd
import polars as pl
import pytest

import refpass
from refpass.handoff import annotations
from refpass.handoff.arguments import Receiver
from refpass.handoff.incoming import FanIn
from refpass.handoff.resolver import Resolver
from refpass.storage.local import LocalStore


class Wrapper:
    def __init__(self, table):
        self.table = table

    def __iter__(self):
        return iter(self.table.n)


refpass.register(Wrapper, dump=lambda wrapper: wrapper.table, load=Wrapper)


@pytest.fixture
def gathered(tmp_path):
    return lambda results, hint: refpass.load([refpass.save(each, tmp_path / "store") for each in results], hint)


def test_json_files_with_one_object_each_are_records(gathered, tmp_path):
    records = [{"id": 1, "cents": 250}, {"id": 2, "cents": 5}]
    for number, record in enumerate(records):
        (tmp_path / f"{number}.json").write_text(json.dumps(record))
    assert gathered(sorted(tmp_path.glob("*.json")), list[dict]) == records


def test_objects_that_are_stored_as_tables_stay_objects(gathered):
    found = gathered([Wrapper(pd.DataFrame({"n": [1, 2]}))] * 2, list[Wrapper])
    assert list(map(type, found)) == [Wrapper, Wrapper]


def test_named_tuples_are_the_rows_of_a_table(gathered):
    row = namedtuple("Row", "id cents")
    assert gathered([row(1, 250), row(2, 5)], pd.DataFrame).to_dict("list") == {"id": [1, 2], "cents": [250, 5]}


def test_an_empty_list_among_records_is_a_file_as_they_are(gathered):
    assert [json.loads(path.read_text()) for path in gathered([[{"n": 1}], []], list[Path])] == [[{"n": 1}], []]


def test_an_empty_list_is_no_file(through):
    assert list(through([], Iterator[Path])) == []


ORDERS = [{"id": 1, "paid": True, "coupon": "A"}, {"id": 2, "paid": False}, {"id": 3, "paid": True}]
ONLY_PAID = refpass.Read(columns=["id"], filters=[("paid", "==", True)])


def received(results, hint):
    """As records, whatever the annotation."""
    receiver = Receiver("orders", Resolver(lambda location: LocalStore()))
    data = receiver.receive(FanIn(results), annotations.parse(hint))
    if isinstance(data, pl.LazyFrame):
        return data.collect().to_dicts()
    return data.to_dict("records") if isinstance(data, pd.DataFrame) else list(data)


@pytest.fixture(params=["small", "stored"])
def sent(request, tmp_path):
    return lambda results: [refpass.save(each, tmp_path) if request.param == "stored" else each for each in results]


@pytest.mark.parametrize("hint", [Any, list, list[dict], Iterator[dict], pd.DataFrame, pl.LazyFrame], ids=str)
def test_read_selects_among_instances_that_return_one_record(hint, sent):
    assert received(sent(ORDERS), Annotated[hint, ONLY_PAID]) == [{"id": 1}, {"id": 3}]


@pytest.mark.parametrize("hint", [list[Annotated[dict, ONLY_PAID]], Iterator[Annotated[dict, ONLY_PAID]]], ids=str)
@pytest.mark.parametrize("results", [ORDERS, [ORDERS[:1], *ORDERS[1:]]], ids=["records", "a list and records"])
def test_read_may_annotate_the_record(results, hint, sent):
    assert received(sent(results), hint) == [{"id": 1}, {"id": 3}]


def test_read_is_refused_for_instances_that_return_a_number():
    with pytest.raises(refpass.ConfigError, match="a table or a list of records"):
        received([1, 2], Annotated[list[int], ONLY_PAID])


@pytest.mark.parametrize("hint", [list[dict], Iterator[dict], pd.DataFrame, pl.LazyFrame], ids=str)
@pytest.mark.parametrize("table", [list, pd.DataFrame])
class TestAColumnThatSomeResultsLack:
    def test_is_missing_in_their_rows(self, table, hint, sent):
        read = refpass.Read(columns=["id", "coupon"], filters=[("coupon", "==", "A")])
        found = received(sent([table(ORDERS[1:]), table(ORDERS[:1])]), Annotated[hint, read])
        assert found == [{"id": 1, "coupon": "A"}]

    @pytest.mark.parametrize("read", [{"columns": ["cupon"]}, {"filters": [("cupon", "==", "A")]}], ids=str)
    def test_is_an_error_if_all_lack_it(self, read, table, hint, sent):
        with pytest.raises(refpass.ConfigError, match="no column 'cupon'"):
            received(sent([table(ORDERS[1:]), table(ORDERS[:1])]), Annotated[hint, refpass.Read(**read)])


@pytest.mark.parametrize("hint", [Any, list[list[dict]]], ids=str)
def test_min_rows_counts_the_records_of_all_instances(hint, sent):
    assert received(sent([ORDERS, []]), Annotated[hint, refpass.Read(min_rows=3)]) == [ORDERS, []]
    with pytest.raises(refpass.EmptyData, match="it has no rows"):
        received(sent([[], []]), Annotated[hint, refpass.Read(min_rows=1)])


def test_an_empty_result_in_another_format_does_not_prevent_one_file(gathered):
    assert pd.read_parquet(gathered([iter([]), pd.DataFrame({"id": [1]})], Path)).id.tolist() == [1]


def test_an_empty_frame_may_have_the_index_of_the_others_as_a_column(gathered):
    totals = pd.DataFrame({"customer": [7], "cents": [300]}).set_index("customer")
    found = gathered([pd.DataFrame(columns=["customer", "cents"]), totals], pd.DataFrame)
    assert found.reset_index().to_dict("records") == [{"customer": 7, "cents": 300}]
